"""Why a reviewer's response is invalid. Codes are stored, so none ever changes meaning."""

from dataclasses import dataclass

from ...records.errors import quoted
from ...records.findings import Problem
from ..shared.problems import pointer

OF_JUDGMENTS = {
    "absent_judgment": "An answer has no judgment for a criterion.",
    "after_done": "Something follows the done line.",
    "empty_quote": "A quote has no text.",
    "malformed_judgment": "A judgment lacks a field, or has one of the wrong type.",
    "malformed_line": "A line is not a judgment, a problem or the done line.",
    "no_done": "The output does not end with a done line.",
    "quote_not_found": "A quote does not occur in the answer that it is given for.",
    "repeated_judgment": "An answer is judged twice on one criterion.",
    "unknown_judgment": "A judgment names an answer or a criterion that the packet lacks.",
    "verdict_contradicts_quotes": "A verdict does not follow from its quotes.",
    "wrong_count": "The done line does not give the number of judgments.",
}

OF_INTEGRITY = {
    "no_request": "The request that was sent to the reviewer is absent or unreadable.",
    "no_transcript": "The reviewer's transcript is absent.",
    "not_a_person": "A person was to review, but the output came from a model's call.",
    "packet_not_sent": "The request does not hold the packet.",
    "tool_used": "The transcript holds a tool call.",
    "tools_offered": "The reviewer was offered tools, or it is not recorded that it had none.",
    "transcript_init": "The transcript does not have exactly one init message.",
    "transcript_mismatch": "The transcript's result is not the output.",
    "transcript_result": "The transcript does not have exactly one result, a success.",
    "transcript_unreadable": "The transcript is not JSON Lines.",
}

DESCRIPTIONS = OF_JUDGMENTS | OF_INTEGRITY


@dataclass(frozen=True, slots=True)
class Flaw:
    """One thing wrong with a response. Its message may quote the response, so it is not stored."""

    code: str
    message: str
    line: int | None = None
    answer: str | None = None
    """With `criterion`, the judgment that it concerns. Both are the packet's own names."""
    criterion: str | None = None

    @property
    def breaks_integrity(self) -> bool:
        return self.code in OF_INTEGRITY

    def as_problem(self) -> Problem:
        if self.answer is None or self.criterion is None:
            return Problem(self.code)
        return Problem(self.code, pointer(self.answer, self.criterion))

    def __str__(self) -> str:
        places = [] if self.line is None else [f"line {self.line}"]
        if self.answer is not None:
            places.append(f"{self.answer} on {quoted(self.criterion)}")
        return f"{', '.join(places)}: {self.message}" if places else self.message
