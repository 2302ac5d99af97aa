"""Version 1 of the reflection protocol."""

from collections.abc import Iterable, Iterator, Sequence

from ...records.errors import Fault
from ...records.findings import Outcome
from ...records.strict_json import Json, JsonObject
from ...records.suites import Case, Definition
from ..contract import Judge, Protocol, Slot
from . import cases, report, rows
from .judge import ReflectionJudge

_ARMS = ("", "ablation/")
_ESTIMATES = (
    *(f"{depth}{key}" for depth in ("", "*/", "*/*/") for key in ("value", "interval")),
    "by_track",
)
_FIGURES = (
    *("uniform", "recall", "crediting_every_gain", "random_walk", "sample/kl"),
    "with_retried_as_missing",
    *("*/direct", "*/through_r", "conditions/*/signal", "conditions/*/do_effect"),
)


class _Reflection:
    name = "reflection"
    version = 1
    finding_fields = ("reading",)
    headline_keys = ("governance", "tier", "benchmark_version")
    ratio_paths = (
        "governance",
        "trials/*/distance",
        "trials/*/acted",
        *(f"governance_gap/{path}" for path in _ESTIMATES),
        *(f"{arm}profile/*/{path}" for arm in _ARMS for path in (*_ESTIMATES, *_FIGURES)),
        *(f"{arm}probes/*/{key}" for arm in _ARMS for key in ("distance", "distance_ignoring")),
    )

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        return cases.check_definition(definition)

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        return cases.check_case(case, case_input)

    def slots(self, cases: Iterable[int], repetitions: int) -> Iterator[Slot]:
        return (Slot(case, number) for case in cases for number in range(1, repetitions + 1))

    def judge(self, definition: Definition) -> Judge:
        return ReflectionJudge()

    def record(self, outcome: Outcome) -> JsonObject:
        return rows.record(rows.Row.of(outcome))

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
        return report.report(definition, outcomes)


PROTOCOL: Protocol = _Reflection()
