"""Version 1 of the answers protocol: free text with no reference, kept for a later review."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...records.errors import Fault
from ...records.findings import Finding, Outcome, Problem
from ...records.strict_json import Json, JsonObject
from ...records.suites import Case, Definition
from ..contract import Judge, Protocol, Slot
from ..shared.characters import is_blank

_UNUSED = "answers are free text, so this has no use; remove it"


class _AnyText:
    needs_input = False
    attachments = ()

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        try:
            text = body.decode()
        except UnicodeDecodeError:
            return Finding((Problem("not_utf8"),))
        return Finding((Problem("empty"),) if is_blank(text) else ())


class _Answers:
    name = "answers"
    version = 1
    finding_fields = ()
    headline_keys = ()

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        for key in ("labels", "intake"):
            if definition.manifest.get(key):
                yield Fault(f"suite.json, {key}", _UNUSED)
        if definition.schema is not None:
            yield Fault("response.schema.json", _UNUSED)

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        if case.reference is not None:
            yield "an answers suite has no references; remove it, or use the decision protocol."

    def slots(self, cases: Iterable[int], repetitions: int) -> Iterator[Slot]:
        return (Slot(case, number) for case in cases for number in range(1, repetitions + 1))

    def judge(self, definition: Definition) -> Judge:
        return _AnyText()

    def record(self, outcome: Outcome) -> JsonObject:
        return {}

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
        return {"cases": len({outcome.case.id for outcome in outcomes})}


PROTOCOL: Protocol = _Answers()
