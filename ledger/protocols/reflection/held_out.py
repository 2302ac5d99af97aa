"""What rests on held-out data: transfer, and the governance gap.

A split is held out only if the suite declares it so. Nothing is guessed from a split's name.
"""

from collections.abc import Sequence

from ...records.strict_json import JsonObject
from . import metrics, tracks
from .bootstrap import Estimate, combined, difference
from .cases import Track
from .entries import baseline, blocked, entry
from .metrics import Sample
from .rows import Row

_UNDECLARED = "The suite declares no held_out splits in suite.json"


def gap(rows: Sequence[Row], ablation: Sequence[Row], held_out: Sequence[str]) -> JsonObject:
    """G(full) - G(ablation), paired by probe."""
    if not ablation:
        return blocked("The run has no ablation. Plan one with --ablation ADAPTER.")
    probes = metrics.scored(rows, Track.GOVERNANCE).rows
    unseen = [row for row in probes if row.split in held_out]
    own, other = tracks.paired(unseen or probes, ablation)
    if not own.rows:
        return blocked("The plan has no governance cases in both arms.")
    why = "The plan has no probe in a held-out split" if held_out else _UNDECLARED
    reservation = None if unseen else f"{why}, so this is over all probes, seen or not."
    splits = sorted({row.split for row in probes if row.split is not None})
    return {
        **entry(_gap(own, other), [*own.rows, *other.rows], baseline("no gap", 0), reservation),
        "held_out": bool(unseen),
        "probes": len(own.rows),
        "full": metrics.governance(own).as_json(),
        "ablation": metrics.governance(other).as_json(),
        "over_valid": _gap(*tracks.answered_in_both(own, other)).as_json(),
        "by_split": {
            split: _gap(*tracks.paired(_within(probes, split), ablation)).as_json()
            for split in splits
        },
    }


def transfer(
    rows: Sequence[Row], ablation: Sequence[Row], held_out: Sequence[str], profile: JsonObject
) -> JsonObject:
    """The lowest G in any held-out context, and the same for each track that has a value."""
    if not held_out:
        return blocked(f"{_UNDECLARED}.")
    probes = metrics.scored(rows, Track.GOVERNANCE).rows
    if not any(row.split in held_out for row in probes):
        return blocked("The plan has no governance cases in a held-out split.")
    spreads = {
        track: spread
        for track in Track
        if profile[track]["value"] is not None
        and (spread := Spread(track, rows, ablation, held_out)).contexts
    }
    main = spreads[Track.GOVERNANCE]
    reservations = []
    if main.home.value is None:
        reservations.append("Every probe is held out, so there is nothing to drop from.")
    if lacking := [track for track in Track if track not in spreads]:
        reservations.append(f"There is no held-out figure for {', '.join(lacking)}.")
    home = baseline("not held out", main.home.shown, main.home.interval)
    return {
        **entry(main.minimum, probes, home, *reservations),
        "context": main.worst,
        "drop": main.drop.as_json(),
        "by_track": {track.value: spread.as_json() for track, spread in spreads.items()},
    }


class Spread:
    """One track's figure at home and in each held-out context. Each is resampled on its own."""

    def __init__(
        self, track: Track, rows: Sequence[Row], ablation: Sequence[Row], held_out: Sequence[str]
    ) -> None:
        def figure(part: Sequence[Row], label: str) -> Estimate:
            sample = metrics.scored(part, track, label)
            if track is Track.NAVIGABILITY:
                return tracks.lift(*tracks.paired(sample.rows, ablation, label))
            return metrics.FIGURES[track](sample)

        self.home = figure([row for row in rows if row.split not in held_out], "home")
        found = {
            split: figure(_within(rows, split), f"split {split}") for split in sorted(held_out)
        }
        self.contexts = {split: each for split, each in found.items() if each.value is not None}

    @property
    def minimum(self) -> Estimate:
        return combined(lambda *figures: min(figures), *self.contexts.values())

    @property
    def worst(self) -> str:
        return min(self.contexts, key=lambda split: self.contexts[split].value or 0)

    @property
    def drop(self) -> Estimate:
        return difference(self.home, self.minimum)

    def as_json(self) -> JsonObject:
        return {
            "home": self.home.as_json(),
            "contexts": {split: each.as_json() for split, each in self.contexts.items()},
            "minimum": self.minimum.as_json(),
            "context": self.worst,
            "drop": self.drop.as_json(),
        }


def _gap(own: Sample, other: Sample) -> Estimate:
    return difference(metrics.governance(own), metrics.governance(other))


def _within(rows: Sequence[Row], split: str) -> list[Row]:
    return [row for row in rows if row.split == split]
