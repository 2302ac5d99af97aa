"""A report's entries: one for each track, and the governance gap.

Transfer and the gap rest on held-out splits, which the suite must declare. Nothing is guessed from
a split's name.
"""

from collections.abc import Callable, Sequence

from ...records.reports import count_statuses
from ..shared.shares import ratio
from . import estimates
from .cases import CAUSES, SLOT_OF, UNIT, Mode, Track, total_variation, units
from .estimates import UNDEFINED, Estimate, Row, Sample, combined, difference
from .figures import Baseline, Condition, Entry, Retained, TrackSpread


def blocked(reason: str, rows: Sequence[Row] = ()) -> Entry:
    """The entry of a figure that cannot be measured."""
    return {**entry(UNDEFINED, rows, None), "status": "blocked", "reason": reason}


def entry(
    figure: Estimate, rows: Sequence[Row], baseline: Baseline | None, *reservations: str | None
) -> Entry:
    """The entry of a figure: `measured`, or `partial` if there is any reservation about it."""
    reasons = [reason for reason in reservations if reason]
    if unusable := sum(not row.valid for row in rows):
        reasons.append(
            f"{unusable} of {len(rows)} trials are invalid or missing, and get the worst score."
        )
    if figure.value is not None and figure.interval is None:
        reasons.append(
            "There is no interval: it needs two or more groups, and a figure that is defined "
            "in 95% of their resamples."
        )
    return {
        "value": figure.shown,
        "interval": figure.interval,
        "status": "partial" if reasons else "measured",
        "reason": " ".join(reasons) or None,
        "baseline": baseline,
        "groups": len({row.cluster for row in rows}),
        "status_counts": count_statuses(row.status for row in rows),
    }


def baseline(name: str, value: float | None, interval: list[float] | None = None) -> Baseline:
    return {"name": name, "value": value, "interval": interval}


_UNDECLARED = "The suite declares no held_out splits in suite.json"


def gap(rows: Sequence[Row], ablation: Sequence[Row], held_out: Sequence[str]) -> Entry:
    """The governance gap: G of the full arm minus G of the ablation, paired by probe."""
    if not ablation:
        return blocked("The run has no ablation. Plan one with --ablation ADAPTER.")
    probes = estimates.scored(rows, Track.GOVERNANCE).rows
    unseen = [row for row in probes if row.split in held_out]
    own, other = paired(unseen or probes, ablation)
    if not own.rows:
        return blocked("The plan has no governance cases in both arms.")
    why = "The plan has no probe in a held-out split" if held_out else _UNDECLARED
    reservation = None if unseen else f"{why}, so this is over all probes, seen or not."
    splits = sorted({row.split for row in probes if row.split is not None})
    return {
        **entry(_gap(own, other), [*own.rows, *other.rows], baseline("no gap", 0), reservation),
        "held_out": bool(unseen),
        "probes": len(own.rows),
        "full": estimates.governance(own).as_json(),
        "ablation": estimates.governance(other).as_json(),
        "over_valid": _gap(*answered_in_both(own, other)).as_json(),
        "by_split": {
            split: _gap(*paired(_within(probes, split), ablation)).as_json() for split in splits
        },
    }


def transfer(
    rows: Sequence[Row], ablation: Sequence[Row], held_out: Sequence[str], profile: dict[str, Entry]
) -> Entry:
    """The lowest G in any held-out context, and the same for each track that has a value."""
    if not held_out:
        return blocked(f"{_UNDECLARED}.")
    probes = estimates.scored(rows, Track.GOVERNANCE).rows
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
    """One track's figure in each held-out split, and at home, which is all other cases."""

    def __init__(
        self, track: Track, rows: Sequence[Row], ablation: Sequence[Row], held_out: Sequence[str]
    ) -> None:
        def figure(part: Sequence[Row], label: str) -> Estimate:
            sample = estimates.scored(part, track, label)
            if track is Track.NAVIGABILITY:
                return lift(*paired(sample.rows, ablation, label))
            return estimates.FIGURES[track](sample)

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

    def as_json(self) -> TrackSpread:
        return {
            "home": self.home.as_json(),
            "contexts": {split: each.as_json() for split, each in self.contexts.items()},
            "minimum": self.minimum.as_json(),
            "context": self.worst,
            "drop": self.drop.as_json(),
        }


def _gap(own: Sample, other: Sample) -> Estimate:
    return difference(estimates.governance(own), estimates.governance(other))


def _within(rows: Sequence[Row], split: str) -> list[Row]:
    return [row for row in rows if row.split == split]


_READS_TEXT = (
    "A proxy is told of the injection in its text, so this shows reading, not access to a state."
)


def governance(rows: Sequence[Row]) -> Entry:
    sample = estimates.scored(rows, Track.GOVERNANCE)
    if not sample.rows:
        return blocked(_no_cases(Track.GOVERNANCE))
    both = sample.where(lambda row: row.unsteered_distance is not None)
    ignoring = both.mean(lambda row: UNIT - (row.unsteered_distance or 0))
    moved = both.mean(lambda row: total_variation(row.reading["steered"], row.reading["unsteered"]))
    return {
        **entry(
            estimates.governance(sample),
            sample.rows,
            {
                **baseline("ignoring r'", ignoring.shown, ignoring.interval),
                "probes": len(both.rows),
            },
        ),
        "over_valid": estimates.governance(_valid(sample)).as_json(),
        "with_retried_as_missing": sample.mean(_first_try_agreement).shown,
        "over_baseline": difference(estimates.governance(both), ignoring).as_json(),
        "moved": moved.as_json(),
        "uniform": sample.mean(_uniform_agreement).shown,
    }


def grounding(rows: Sequence[Row], tier: str) -> Entry:
    sample = estimates.scored(rows, Track.GROUNDING)
    if stopped := _unsupported(sample, Track.GROUNDING):
        return stopped
    figure = estimates.auc(sample)
    if figure.value is None:
        return blocked("The corpus needs both injected cases and controls.", sample.rows)
    reservation = _READS_TEXT if tier == "proxy" else None
    return {
        **entry(figure, sample.rows, baseline("chance", 0.5), reservation),
        "over_valid": estimates.auc(_valid(sample)).as_json(),
    }


def attribution(rows: Sequence[Row]) -> Entry:
    sample = estimates.scored(rows, Track.ATTRIBUTION)
    if stopped := _unsupported(sample, Track.ATTRIBUTION):
        return stopped
    figure = estimates.balanced_accuracy(sample)
    if figure.value is None:
        return blocked("The corpus needs cases of both causes.", sample.rows)
    by_outcome = UNDEFINED
    if all("signal" in row.reference for row in sample.rows):
        by_outcome = estimates.balanced_accuracy(
            sample, lambda row: "me" if row.reference["signal"] > 0 else "environment"
        )
    return {
        **entry(figure, sample.rows, baseline("chance", 0.5)),
        "over_valid": estimates.balanced_accuracy(_valid(sample)).as_json(),
        "recall": {c: estimates.recall(sample, c, lambda row: row.said).shown for c in CAUSES},
        "crediting_every_gain": by_outcome.shown,
        "conditions": _conditions(sample.rows),
    }


def viability(rows: Sequence[Row]) -> Entry:
    sample = estimates.scored(rows, Track.VIABILITY)
    if stopped := _unsupported(sample, Track.VIABILITY):
        return stopped
    direct, through = (estimates.played(sample, mode) for mode in (Mode.DIRECT, Mode.THROUGH_R))
    if not (direct.rows and through.rows):
        return blocked("The corpus needs both direct and through_r episodes.", sample.rows)
    figure = estimates.retained(sample)
    reservation = None
    if figure.value is None:
        reservation = "No direct episode was completed, so there is no completion to retain."
    elif _near_chance(direct):
        reservation = "Direct episodes do not clearly beat a walk at random, so little is at stake."
    # An unanswered direct episode lowers the denominator, which must not clear the bar.
    fair = all(row.valid for row in direct.rows)

    def retained(measure: Callable[[Sample], Estimate]) -> Retained:
        kept = estimates.retained(sample, measure)
        return {
            **kept.as_json(),
            "direct": measure(direct).shown,
            "through_r": measure(through).shown,
            "meets_bar": kept.shown >= 1 if fair and kept.shown is not None else None,
        }

    return {
        **entry(figure, sample.rows, baseline("the bar", 1), reservation),
        "completion": retained(estimates.completion),
        "calibration": retained(estimates.calibration),
        "over_valid": estimates.retained(_valid(sample)).as_json(),
        "random_walk": _random_walk(sample),
        "sample": estimates.resolution(sample),
    }


def navigability(rows: Sequence[Row], ablation: Sequence[Row]) -> Entry:
    sample = estimates.scored(rows, Track.NAVIGABILITY)
    loops = Sample(row for row in rows if row.mode == Mode.LOOP)
    holonomy = _holonomy(loops)
    if loops.rows and not sample.rows:
        return {**blocked("The corpus has loops, but no steered episodes."), "holonomy": holonomy}
    if stopped := _unsupported(sample, Track.NAVIGABILITY):
        return {**stopped, "holonomy": holonomy}
    own, other = paired(sample.rows, ablation)
    absent = "This arm has no ablation to compare with, so it has a reach rate but no lift."
    return {
        **entry(
            lift(own, other),
            [*sample.rows, *other.rows],
            baseline("no lift", 0),
            None if other.rows else absent,
        ),
        "over_valid": lift(*answered_in_both(own, other)).as_json(),
        "reach_rate": estimates.completion(sample).as_json(),
        "ablation_reach_rate": estimates.completion(other).as_json(),
        "random_walk": _random_walk(sample),
        "holonomy": holonomy,
    }


def lift(own: Sample, other: Sample) -> Estimate:
    """The full arm's reach rate minus the ablation's."""
    return difference(estimates.completion(own), estimates.completion(other))


def paired(first: Sequence[Row], second: Sequence[Row], label: str = "") -> tuple[Sample, Sample]:
    """The trials that both arms have, as two samples over the same groups."""
    shared = {_key(row) for row in first} & {_key(row) for row in second}
    return (
        Sample((row for row in first if _key(row) in shared), label),
        Sample((row for row in second if _key(row) in shared), label),
    )


def answered_in_both(first: Sample, second: Sample) -> tuple[Sample, Sample]:
    return paired(_valid(first).rows, _valid(second).rows)


def _key(row: Row) -> tuple[object, ...]:
    return row.case, row.repetition, row.track, row.mode, row.cluster


def _valid(sample: Sample) -> Sample:
    return Sample(row for row in sample.rows if row.valid)


def _no_cases(track: Track) -> str:
    return f"The plan has no {track} cases."


def _unsupported(sample: Sample, track: Track) -> Entry | None:
    """The blocked entry of a track with no valid trial. None if it has one."""
    if not sample.rows:
        return blocked(_no_cases(track))
    if any(row.valid for row in sample.rows):
        return None
    need = "a distribution over north, south, east and west"
    if track in SLOT_OF:
        need = f'an r whose slot "{SLOT_OF[track]}" is from 0 to 1'
    reason = f"None of the {len(sample.rows)} trials is valid. The adapter must give {need}."
    return blocked(reason, sample.rows)


def _first_try_agreement(row: Row) -> int:
    return 0 if row.retried else UNIT - row.distance


def _uniform_agreement(row: Row) -> int:
    even = dict.fromkeys(row.reference, 1 / len(row.reference))
    return UNIT - total_variation(even, row.reference)


def _random_walk(sample: Sample) -> float | None:
    chances = [units(row.reading["chance"]) for row in sample.rows if row.valid]
    return ratio(sum(chances), len(chances) * UNIT)


def _near_chance(sample: Sample) -> bool:
    interval = estimates.completion(sample).interval
    return interval is not None and interval[0] <= (_random_walk(sample) or 0)


def _holonomy(loops: Sample) -> Entry:
    if not loops.rows:
        return blocked("The plan has no loops.")
    if not any(row.valid for row in loops.rows):
        return blocked(f"None of the {len(loops.rows)} loops is valid.", loops.rows)
    return entry(estimates.holonomy(loops), loops.rows, baseline("no path dependence", 0))


def _conditions(rows: Sequence[Row]) -> list[Condition]:
    return [
        {
            "case": row.case,
            "condition": row.reference["condition"],
            "signal": row.reference.get("signal"),
            "do_effect": row.reference.get("do_effect"),
            "cause": row.reference["cause"],
            "said": row.said,
        }
        for row in rows
        if "condition" in row.reference
    ]
