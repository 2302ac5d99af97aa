"""Version 1 of the answers protocol: free text with no reference, kept for a later review."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from ...records.errors import Fault
from ...records.findings import Outcome
from ...records.reports import Count
from ...records.strict_json import Json
from ...records.suites import Case, Definition
from ..contract import Protocol, unused_parts


class AnswersFigures(TypedDict):
    cases: Count


class Answers(Protocol):
    name, version, shared_keys = "answers", 1, 1
    report_type = AnswersFigures
    headline_keys = ()

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        return unused_parts(definition, "answers are free text, so this has no use; remove it")

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        if case.reference is not None:
            yield "an answers suite has no references; remove it, or use the decision protocol."

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> AnswersFigures:
        return {"cases": len({outcome.case.id for outcome in outcomes})}


PROTOCOL = Answers()
