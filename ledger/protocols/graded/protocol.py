"""Version 1 of the graded protocol: another harness grades, and the ledger counts."""

from collections.abc import Iterable, Iterator, Sequence

from ...records.errors import Fault
from ...records.findings import Outcome
from ...records.strict_json import Json, JsonObject
from ...records.suites import Case, Definition
from ..contract import Judge, Protocol, Slot
from . import checks, report
from .grades import GradeJudge

RESULT = "harness_result"
"""The kind of annotation, and the key of the report, that holds what the harness concluded."""


class _Graded:
    name = "graded"
    version = 1
    finding_fields = ("score", "passed")
    statements = (RESULT,)
    ratio_paths = (
        "harness/pass_max",
        "harness/pass_min",
        f"{RESULT}/headline/value",
        f"{RESULT}/metrics/*/value",
        "mean_score_over_planned_trials",
        "mean_score_over_valid_responses",
        "score_range",
        "trials/*/score",
    )

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        return checks.check_definition(definition)

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        return checks.check_case(case)

    def slots(self, cases: Iterable[int], repetitions: int) -> Iterator[Slot]:
        return (Slot(case, number) for case in cases for number in range(1, repetitions + 1))

    def judge(self, definition: Definition) -> Judge:
        return GradeJudge.of(definition.manifest.get("intake", {}))

    def record(self, outcome: Outcome) -> JsonObject:
        return {"agrees": report.agrees(outcome)}

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
        return report.report(definition, outcomes)


PROTOCOL: Protocol = _Graded()
