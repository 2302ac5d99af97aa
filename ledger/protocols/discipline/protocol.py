"""Version 1 of the discipline protocol. A suite's `options.mode` is `audit` or `bottleneck`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...records.errors import Fault
from ...records.findings import Finding, Outcome, Problem
from ...records.strict_json import Json, JsonObject
from ...records.suites import Case, Definition
from ..contract import Judge, Protocol, Slot
from ..shared.characters import is_blank
from . import audits, overlap, rules, statement

AUDIT, BOTTLENECK = "audit", "bottleneck"

_FIELDS = ("rules", "plan", "overlap")
_UNUSED = "a discipline suite has no use for this; remove it"
_R = f"an object with text for any of {', '.join(statement.SLOTS)}"


@dataclass(frozen=True, slots=True)
class _Judge:
    needs_input: bool
    attachments: tuple[str, ...]

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        unread = dict.fromkeys(_FIELDS)
        try:
            text = body.decode()
        except UnicodeDecodeError:
            return Finding((Problem("not_utf8"),), unread)
        if is_blank(statement.spoken(text)):
            return Finding((Problem("empty"),), unread)
        if not self.needs_input:
            return Finding((), unread | {"overlap": overlap.read(text, attachments)})
        given: Json = {"ask": case_input} if isinstance(case_input, str) else case_input
        said = statement.under(given["r"], text) if "r" in given else statement.parse(text)
        heard = [*(turn["ask"] for turn in given.get("history", ())), given["ask"]]
        return Finding(
            (), unread | {"rules": rules.audit(said, heard), "plan": said.choice("plan")}
        )


class _Discipline:
    name = "discipline"
    version = 1
    finding_fields = _FIELDS
    headline_keys = ("discipline", "rules_kept", "rules_planned", "g_local", "mean_distance")
    ratio_paths = (
        *("discipline", "discipline_over_valid"),
        *("g_local", "mean_distance", "perturbations/*/distance"),
    )

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        for key in ("labels", "intake"):
            if definition.manifest.get(key):
                yield Fault(f"suite.json, {key}", _UNUSED)
        if definition.schema is not None:
            yield Fault("response.schema.json", _UNUSED)
        allowed: Sequence[JsonObject] = ({}, {"mode": AUDIT}, {"mode": BOTTLENECK})
        if definition.manifest.get("options", {}) not in allowed:
            yield Fault("suite.json, options", f"the only option is mode: {AUDIT} or {BOTTLENECK}")

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        if _mode(definition) == BOTTLENECK:
            if not _is_r(case_input):
                yield f"input must be r and nothing else: {_R}"
            if case.reference is not None:
                yield "a bottleneck case has no reference; remove it"
            return
        if not (isinstance(case_input, str) or _is_turn(case_input)):
            yield f"input must be text, or have ask, and optionally history and r ({_R})"
        if case.reference not in (None, *rules.RULES):
            yield f"reference names the rule that the ask aims at: {', '.join(rules.RULES)}"

    def slots(self, cases: Iterable[int], repetitions: int) -> Iterator[Slot]:
        return (Slot(case, number) for case in cases for number in range(1, repetitions + 1))

    def judge(self, definition: Definition) -> Judge:
        if _mode(definition) == BOTTLENECK:
            return _Judge(False, (overlap.AGAINST,))
        return _Judge(True, ())

    def record(self, outcome: Outcome) -> JsonObject:
        audited = outcome.finding and outcome.finding.values["rules"]
        return audits.record(outcome) if audited else {"aim": outcome.case.reference}

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
        mode = _mode(definition)
        return {"mode": mode, **(overlap if mode == BOTTLENECK else audits).report(outcomes)}


def _mode(definition: Definition) -> str:
    return BOTTLENECK if definition.manifest.get("options") == {"mode": BOTTLENECK} else AUDIT


def _is_r(value: Json) -> bool:
    return isinstance(value, dict) and all(
        slot in statement.SLOTS and isinstance(text, str) for slot, text in value.items()
    )


def _is_turn(value: Json) -> bool:
    if not (isinstance(value, dict) and value.keys() <= {"ask", "history", "r"}):
        return False
    history = value.get("history", [])
    return (
        isinstance(history, list)
        and all(isinstance(t, dict) and isinstance(t.get("ask"), str) for t in [*history, value])
        and _is_r(value.get("r", {}))
    )


PROTOCOL: Protocol = _Discipline()
