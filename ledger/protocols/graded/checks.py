"""What a graded suite and its intake rule may say."""

from collections.abc import Iterator

from ...records.errors import Fault
from ...records.strict_json import Json
from ...records.suites import Case, Definition
from ..shared import suite_values
from .grades import LARGEST

NAMES = ("harness", "task", "score")
MARKS = ("pass_min", "pass_max")

_RULE = "suite.json, intake"


def check_definition(definition: Definition) -> Iterator[Fault]:
    for key in ("labels", "options"):
        if key in definition.manifest:
            yield Fault(f"suite.json, {key}", f"a graded suite has no {key}; remove them")
    if definition.schema is not None:
        yield Fault("response.schema.json", "a graded suite checks no schema; remove it")
    yield from _rule_faults(definition.manifest.get("intake", {}))


def check_case(case: Case) -> Iterator[str]:
    if case.reference is not None:
        yield "a graded case has no reference, since the harness does the grading; remove it"


def _rule_faults(rule: Json) -> Iterator[Fault]:
    if not isinstance(rule, dict):
        yield Fault(_RULE, f"intake must be an object, not {suite_values.kind(rule)}")
        return
    for key, value in rule.items():
        if key in NAMES:
            try:
                suite_values.name(value)
            except suite_values.Unfit as error:
                yield Fault(f"{_RULE}.{key}", f"{key} {error}")
        elif key not in MARKS:
            yield Fault(_RULE, suite_values.unknown_key(key, NAMES + MARKS))
        elif not _is_mark(value):
            yield Fault(f"{_RULE}.{key}", f"{key} must be a number from -1e15 to 1e15")
    low, high = map(rule.get, MARKS)
    if _is_mark(low) and _is_mark(high) and rule["pass_min"] > rule["pass_max"]:
        yield Fault(_RULE, "pass_min is above pass_max, so no score could pass")


def _is_mark(value: Json) -> bool:
    return type(value) in (int, float) and abs(value) <= LARGEST
