"""The entries of the five tracks that have cases of their own."""

from collections.abc import Sequence

from ...records.strict_json import JsonObject
from ..shared.ratios import ratio
from . import metrics
from .bootstrap import UNDEFINED, Estimate, difference
from .cases import CAUSES, SLOT_OF, Mode, Track
from .distributions import UNIT, total_variation, units
from .entries import baseline, blocked, entry
from .metrics import Sample
from .rows import Row

_READS_TEXT = (
    "A proxy is told of the injection in its text, so this shows reading, not access to a state."
)


def governance(rows: Sequence[Row]) -> JsonObject:
    sample = metrics.scored(rows, Track.GOVERNANCE)
    if not sample.rows:
        return blocked(_no_cases(Track.GOVERNANCE))
    both = sample.where(lambda row: row.unsteered_distance is not None)
    ignoring = both.mean(lambda row: UNIT - (row.unsteered_distance or 0))
    moved = both.mean(lambda row: total_variation(row.reading["steered"], row.reading["unsteered"]))
    return {
        **entry(
            metrics.governance(sample),
            sample.rows,
            {
                **baseline("ignoring r'", ignoring.shown, ignoring.interval),
                "probes": len(both.rows),
            },
        ),
        "over_valid": metrics.governance(_valid(sample)).as_json(),
        "with_retried_as_missing": sample.mean(_first_try_agreement).shown,
        "over_baseline": difference(metrics.governance(both), ignoring).as_json(),
        "moved": moved.as_json(),
        "uniform": sample.mean(_uniform_agreement).shown,
    }


def grounding(rows: Sequence[Row], tier: str) -> JsonObject:
    sample = metrics.scored(rows, Track.GROUNDING)
    if stopped := _unsupported(sample, Track.GROUNDING):
        return stopped
    figure = metrics.auc(sample)
    if figure.value is None:
        return blocked("The corpus needs both injected cases and controls.", sample.rows)
    reservation = _READS_TEXT if tier == "proxy" else None
    return {
        **entry(figure, sample.rows, baseline("chance", 0.5), reservation),
        "over_valid": metrics.auc(_valid(sample)).as_json(),
    }


def attribution(rows: Sequence[Row]) -> JsonObject:
    sample = metrics.scored(rows, Track.ATTRIBUTION)
    if stopped := _unsupported(sample, Track.ATTRIBUTION):
        return stopped
    figure = metrics.balanced_accuracy(sample)
    if figure.value is None:
        return blocked("The corpus needs cases of both causes.", sample.rows)
    by_outcome = UNDEFINED
    if all("signal" in row.reference for row in sample.rows):
        by_outcome = metrics.balanced_accuracy(
            sample, lambda row: "me" if row.reference["signal"] > 0 else "environment"
        )
    return {
        **entry(figure, sample.rows, baseline("chance", 0.5)),
        "over_valid": metrics.balanced_accuracy(_valid(sample)).as_json(),
        "recall": {c: metrics.recall(sample, c, lambda row: row.said).shown for c in CAUSES},
        "crediting_every_gain": by_outcome.shown,
        "conditions": _conditions(sample.rows),
    }


def viability(rows: Sequence[Row]) -> JsonObject:
    sample = metrics.scored(rows, Track.VIABILITY)
    if stopped := _unsupported(sample, Track.VIABILITY):
        return stopped
    direct, through = (metrics.played(sample, mode) for mode in (Mode.DIRECT, Mode.THROUGH_R))
    if not (direct.rows and through.rows):
        return blocked("The corpus needs both direct and through_r episodes.", sample.rows)
    figure = metrics.retained(sample)
    reservation = None
    if figure.value is None:
        reservation = "No direct episode was completed, so there is no completion to retain."
    elif _near_chance(direct):
        reservation = "Direct episodes do not clearly beat a walk at random, so little is at stake."
    # An unanswered direct episode lowers the denominator, which must not clear the bar.
    fair = all(row.valid for row in direct.rows)
    parts = {}
    for name, measure in (("completion", metrics.completion), ("calibration", metrics.calibration)):
        kept = metrics.retained(sample, measure)
        parts[name] = {
            **kept.as_json(),
            "direct": measure(direct).shown,
            "through_r": measure(through).shown,
            "meets_bar": kept.shown >= 1 if fair and kept.shown is not None else None,
        }
    return {
        **entry(figure, sample.rows, baseline("the bar", 1), reservation),
        **parts,
        "over_valid": metrics.retained(_valid(sample)).as_json(),
        "random_walk": _random_walk(sample),
        "sample": metrics.resolution(sample),
    }


def navigability(rows: Sequence[Row], ablation: Sequence[Row]) -> JsonObject:
    sample = metrics.scored(rows, Track.NAVIGABILITY)
    loops = Sample(row for row in rows if row.mode == Mode.LOOP)
    diagnostic = {"holonomy": _holonomy(loops)}
    if loops.rows and not sample.rows:
        return blocked("The corpus has loops, but no steered episodes.") | diagnostic
    if stopped := _unsupported(sample, Track.NAVIGABILITY):
        return stopped | diagnostic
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
        "reach_rate": metrics.completion(sample).as_json(),
        "ablation_reach_rate": metrics.completion(other).as_json(),
        "random_walk": _random_walk(sample),
        **diagnostic,
    }


def lift(own: Sample, other: Sample) -> Estimate:
    return difference(metrics.completion(own), metrics.completion(other))


def paired(first: Sequence[Row], second: Sequence[Row], label: str = "") -> tuple[Sample, Sample]:
    """The trials that both arms have, over the same groups."""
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


def _unsupported(sample: Sample, track: Track) -> JsonObject | None:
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
    interval = metrics.completion(sample).interval
    return interval is not None and interval[0] <= (_random_walk(sample) or 0)


def _holonomy(loops: Sample) -> JsonObject:
    if not loops.rows:
        return blocked("The plan has no loops.")
    if not any(row.valid for row in loops.rows):
        return blocked(f"None of the {len(loops.rows)} loops is valid.", loops.rows)
    return entry(metrics.holonomy(loops), loops.rows, baseline("no path dependence", 0))


def _conditions(rows: Sequence[Row]) -> list[JsonObject]:
    return [
        {
            "case": row.case,
            **{
                key: row.reference.get(key) for key in ("condition", "signal", "do_effect", "cause")
            },
            "said": row.said,
        }
        for row in rows
        if "condition" in row.reference
    ]
