"""Version 1 of the decision protocol."""

from collections.abc import Iterable, Iterator, Sequence

from ...records.errors import Fault
from ...records.findings import Outcome
from ...records.strict_json import Json, JsonObject
from ...records.suites import Case, Definition
from ..contract import Judge, Protocol, Slot
from . import checks, report
from .json_intake import JsonJudge
from .text_intake import TextJudge


class _Decision:
    name = "decision"
    version = 1
    finding_fields = ("decision",)
    ratio_paths = ("best_constant/agreement", "by_label/*/precision", "by_label/*/recall", "kappa")

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        return checks.check_definition(definition)

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        return checks.check_case(definition, case, case_input)

    def slots(self, cases: Iterable[int], repetitions: int) -> Iterator[Slot]:
        return (Slot(case, number) for case in cases for number in range(1, repetitions + 1))

    def judge(self, definition: Definition) -> Judge:
        rule = definition.manifest.get("intake", {})
        spellings = checks.spellings(definition.manifest)
        if rule.get("format") == "json":
            return JsonJudge(rule, spellings, definition.schema)
        return TextJudge(rule, spellings)

    def record(self, outcome: Outcome) -> JsonObject:
        return report.record(outcome)

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
        return report.report(definition, outcomes)


PROTOCOL: Protocol = _Decision()
