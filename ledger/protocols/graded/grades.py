"""Reading a harness's grade. The response itself is never judged here.

Stored findings follow from these rules, so a change of any result is a new protocol version.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import ClassVar

from ...records import strict_json
from ...records.findings import Finding, Problem
from ...records.strict_json import Json, JsonObject

SCORES = "scores"
"""The attachment that holds a response's grades: a JSON object of names and values."""

LARGEST = 10**15
"""Beyond this a number may not be written and read back as canonical JSON."""

# Inspect's letters: correct, partial, incorrect, no answer.
_LETTERS = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}
_WORDS = {b"yes": 1.0, b"true": 1.0, b"no": 0.0, b"false": 0.0}
_DECIMAL = re.compile(
    r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})(?:[eE][+-]?[0-9]{1,3})?"
)


def number(grade: Json) -> float | None:
    """What a grade is worth. None where that would be a guess."""
    if isinstance(grade, str):
        if grade in _LETTERS:
            return _LETTERS[grade]
        if not _DECIMAL.fullmatch(grade):
            return _WORDS.get(grade.encode(errors="replace").lower())
        grade = float(grade)
    if isinstance(grade, int | float) and abs(grade) <= LARGEST:
        return float(grade)
    return None


def selected(wanted: str | None, names: Collection[str]) -> str | None:
    """The score of that name, or else the first part of it, as `judge.tone` is of `judge`.

    A live run is planned before any score is seen, and so may know only the scorer, or nothing.
    """
    if wanted in names:
        return wanted
    return next((name for name in names if wanted is None or name.startswith(f"{wanted}.")), None)


@dataclass(frozen=True, slots=True)
class GradeJudge:
    """Without a pass mark, scores run from 0 to 1 and only a full score passes."""

    score: str | None
    pass_min: float | None
    pass_max: float | None

    needs_input: ClassVar[bool] = False
    attachments: ClassVar[tuple[str, ...]] = (SCORES,)

    @classmethod
    def of(cls, rule: JsonObject) -> "GradeJudge":
        return cls(rule.get("score"), rule.get("pass_min"), rule.get("pass_max"))

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        grade = self._grade(attachments.get(SCORES, b""))
        if grade is None:
            return _invalid("unscored")
        score = number(grade)
        if score is None:
            return _invalid("not_a_number")
        if self.pass_min is None and self.pass_max is None:
            if not 0 <= score <= 1:
                return _invalid("off_scale", score)
            return Finding((), {"score": score, "passed": score == 1})
        too_low = self.pass_min is not None and score < self.pass_min
        too_high = self.pass_max is not None and score > self.pass_max
        return Finding((), {"score": score, "passed": not (too_low or too_high)})

    def _grade(self, attachment: bytes) -> Json:
        try:
            scores = strict_json.loads(attachment)
        except strict_json.JsonError:
            return None
        return scores.get(selected(self.score, scores)) if isinstance(scores, dict) else None


def _invalid(code: str, score: float | None = None) -> Finding:
    return Finding((Problem(code),), {"score": score, "passed": None})
