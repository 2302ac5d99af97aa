"""Judging a response under its plan's frozen rule."""

from collections.abc import Mapping

from ..protocols import registry
from ..protocols.contract import Judge
from ..records import limits, strict_json
from ..records.findings import Finding
from ..records.runs import RegisteredSuite, Run, Trial
from ..records.strict_json import JsonObject
from .planning import with_intake
from .state import State

CALL_FACTS = ("reported_model", "response_id", "stop_reason")
_CACHED_JUDGES = 64


class Intake:
    """Judges, each built once for its plan."""

    def __init__(self) -> None:
        self._judges: dict[str, tuple[Judge, RegisteredSuite]] = {}

    def find(
        self,
        state: State,
        run: Run,
        trial: Trial,
        body: bytes,
        attachments: Mapping[str, bytes | None],
    ) -> Finding | None:
        """None if something that the rule reads is absent, or its version is unknown."""
        prepared = self._judges.get(run.plan.hash) or self._prepare(state, run)
        if prepared is None:
            return None
        judge, suite = prepared
        needed = {}
        for role in judge.attachments:
            if role in attachments:
                if (content := attachments[role]) is None:
                    return None
                needed[role] = content
        if not judge.needs_input:
            return judge.find(body, None, needed)
        case_input = state.input(suite, trial.case)
        if case_input is None:
            return None
        return judge.find(body, strict_json.loads(case_input), needed)

    def _prepare(self, state: State, run: Run) -> tuple[Judge, RegisteredSuite] | None:
        plan = run.plan
        suite = state.suite(plan.suite)
        protocol = registry.find(plan.protocol, plan.scorer)
        if not (suite and suite.definition and protocol and plan.terms):
            return None
        if len(self._judges) >= _CACHED_JUDGES:
            self._judges.clear()
        judge = protocol.judge(with_intake(suite.definition, plan.term("intake")))
        self._judges[plan.hash] = prepared = judge, suite
        return prepared


def call_facts(attachment: bytes) -> JsonObject:
    """What a report keeps of a `call` attachment. Anything malformed says nothing."""
    try:
        call = strict_json.loads(attachment)
    except strict_json.JsonError:
        return {}
    if not isinstance(call, dict):
        return {}
    return {
        name: call[name][: limits.NAME_CHARACTERS]
        for name in CALL_FACTS
        if isinstance(call.get(name), str)
    }
