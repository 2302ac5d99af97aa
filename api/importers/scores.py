"""Which of a harness's scores counts, and what passes."""

import math
from collections.abc import Iterable, Sequence

from evidence_ledger.protocols.graded.grades import LARGEST, number
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

from .logs import Choices, Design, Log, Sample, label

_LISTED = 20


def storable(grade: Json) -> Json:
    """A grade as strict JSON. NaN is how harnesses say that there is none."""
    if isinstance(grade, float) and math.isnan(grade):
        return None
    if grade is None or (isinstance(grade, int | float) and abs(grade) <= LARGEST):
        return grade
    return label(grade)


def names_in(samples: Iterable[Sample]) -> list[str]:
    return list(dict.fromkeys(name for sample in samples for name in sample.scores))


def numeric_names(samples: Iterable[Sample]) -> set[str]:
    return {n for sample in samples for n, v in sample.scores.items() if number(v) is not None}


def choose(wanted: str | None, names: Sequence[str], preferred: Iterable[str] = ()) -> str | None:
    """The score asked for, which may be named by its first part. Or else the first preferred."""
    if wanted is None:
        return next((name for name in (*preferred, *names) if name in names), None)
    if wanted in names:
        return wanted
    for name in names:
        if name.startswith((f"{wanted}.", f"{wanted},")):
            return name
    known = f"Its scores are {listed(names)}." if names else "It has no scores."
    raise InvalidInput("unknown_score", f"--score: the log has no score {quoted(wanted)}. {known}")


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(quoted, names[:_LISTED])) + more


def rule(design: Design, score: str | None, choices: Choices) -> JsonObject:
    """The plan's intake rule."""
    terms = {
        "harness": design.harness,
        "task": design.task,
        "score": score,
        "pass_min": choices.pass_min,
        "pass_max": choices.pass_max,
    }
    return {key: value for key, value in terms.items() if value is not None}


def require_pass_mark(log: Log, choices: Choices) -> None:
    """Only on a scale from 0 to 1, with 1 the best, is it plain what passes."""
    if log.score is None or choices.pass_min is not None or choices.pass_max is not None:
        return
    values = [v for s in log.samples if (v := number(s.scores.get(log.score))) is not None]
    if values and log.lower_is_better:
        reason = "is better when lower. Say what passes with --pass-max N"
    elif values and not 0 <= min(values) <= max(values) <= 1:
        reason = (
            f"runs from {min(values):g} to {max(values):g}, not from 0 to 1. "
            "Say what passes with --pass-min N or --pass-max N"
        )
    else:
        return
    others = [name for name in log.result.scores if name != log.score]
    otherwise = f", or choose another with --score: {listed(others)}" if others else ""
    raise InvalidInput("pass_mark_needed", f"The score {quoted(log.score)} {reason}{otherwise}.")
