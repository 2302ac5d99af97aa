"""Applying an event to the state. The live ledger, `rebuild`, scoring and replay all do it here."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby

import orjson

from ..chain import blobs as chain_blobs
from ..chain.blobs import SALT_BYTES, Blobs
from ..protocols import registry
from ..protocols.contract import Judge
from ..protocols.shared.case_lines import CaseLines
from ..records import limits, strict_json
from ..records.access import Grant, Role, Scope
from ..records.errors import IntegrityError, quoted
from ..records.events import Event, EventType, later
from ..records.findings import Finding, Problem, Status
from ..records.reports import CallFacts
from ..records.runs import (
    Attempt,
    Cause,
    Plan,
    RegisteredSuite,
    Remark,
    Response,
    Run,
    RunState,
    Trial,
    Via,
)
from ..records.strict_json import JsonObject
from . import contents, figures, gradings
from .state import MemoryState, State, run_of, suite_of, trial_of

_CACHED_JUDGES = 64


_NO_CALL: JsonObject = {}
_RECEIVED = EventType.RESPONSE_RECEIVED.value
OF_A_TRIAL = frozenset({_RECEIVED, EventType.TRIAL_STARTED.value, EventType.TRIAL_FAILED.value})
"""The types of attempts and responses. None changes what intake finds in a later response."""
_VIA = {via.value: via for via in Via}
_STATUS = {status.value: status for status in Status}


class Intake:
    """Finds what responses say, with a judge that is built once for each plan."""

    def __init__(self) -> None:
        self._judges: dict[str, tuple[Judge, RegisteredSuite]] = {}

    def prepared(self, state: State, plan: Plan) -> tuple[Judge, RegisteredSuite] | None:
        """The plan's judge and suite. None if a blob of them is withheld, or the scorer unknown."""
        if (found := self._judges.get(plan.hash)) is None:
            suite, protocol = state.suite(plan.suite), registry.find(plan.protocol, plan.scorer)
            if not (suite and suite.definition and protocol and plan.terms):
                return None
            if len(self._judges) >= _CACHED_JUDGES:
                self._judges.clear()
            judge = protocol.judge(suite.definition.with_intake(plan.term("intake")))
            found = self._judges[plan.hash] = judge, suite
        return found

    def find(
        self,
        state: State,
        run: Run,
        trial: Trial,
        body: bytes,
        attachments: Mapping[str, bytes | None],
    ) -> Finding | None:
        """The response's finding. None without a judge, or if a blob that it needs is absent."""
        if (prepared := self.prepared(state, run.plan)) is None:
            return None
        judge, suite = prepared
        needed = {}
        for role in judge.attachments:
            if role in attachments:
                if (content := attachments[role]) is None:
                    return None
                needed[role] = content
        case_input = None
        if judge.needs_input:
            if (given := state.input(suite, trial.case)) is None:
                return None
            case_input = strict_json.trusting_reader()(given)
        if judge.assesses and (cases := _cases(state, run)):
            return judge.assess(body, case_input, cases.item(trial.case))
        return judge.find(body, case_input, needed)


def _cases(state: State, run: Run) -> CaseLines | None:
    """The run's cases, in scoring and replay. A store's projections hold no score."""
    return state.cases.get(run.plan.suite) if isinstance(state, MemoryState) else None


def _call_facts(call: JsonObject) -> JsonObject:
    """What a report keeps of a `call` attachment."""
    return {
        name: call[name][: limits.NAME_CHARACTERS]
        for name in CallFacts.__annotations__
        if isinstance(call.get(name), str)
    }


class Projector:
    """Applies events to a state, in order, and notes what absent blobs left unknown."""

    def __init__(self, state: State, intake: Intake | None = None) -> None:
        self.state = state
        self.intake = intake or Intake()
        self.unjudged: dict[str, set[str]] = defaultdict(set)
        """For each run, the trials whose finding cannot be made from the blobs at hand."""
        self.unread_calls: dict[str, set[str]] = defaultdict(set)
        """For each run, the trials whose `call` attachment is absent."""

    def apply(self, event: Event, blobs: Blobs, finding: Finding | None = None) -> None:
        """Apply one event. A response's `finding` may be given, if it was made just now."""
        if event.type == _RECEIVED:
            self._received(event, blobs, finding)
            return
        match event.type:
            case EventType.SUITE_REGISTERED:
                self._registered(event, blobs)
            case EventType.PLAN_FROZEN:
                self._frozen(event, blobs)
            case EventType.ACCESS_GRANTED:
                data = event.data
                grant = Grant(data["token"], Role(data["role"]), data["run"], data["expires"])
                self.state.put_grant(grant)
            case EventType.ACCESS_DESCRIBED:
                self._described(event, blobs)
            case EventType.ACCESS_REVOKED:
                if revoked := self.state.grant(event.data["token"]):
                    self.state.put_grant(replace(revoked, revoked=True))
            case EventType.LEDGER_CREATED | EventType.KEY_ROTATED | EventType.STUDY_FROZEN:
                pass
            case EventType.CHECKPOINT_COSIGNED:
                pass
            case _:
                self.state.put_run(self._changed(run_of(self.state, event), event, blobs))

    def apply_all(self, events: list[Event], blobs: Blobs) -> None:
        """Apply events in order. It is quicker to make many findings first."""
        for _, group in groupby(events, lambda event: event.type in OF_A_TRIAL):
            some = list(group)
            found = [self.finding(each, blobs) if each.type == _RECEIVED else None for each in some]
            for event, finding in zip(some, found, strict=True):
                self.apply(event, blobs, finding)

    def finding(self, event: Event, blobs: Blobs) -> Finding | None:
        """What intake finds in the response of an event, unless a blob that it needs is absent."""
        state, named = self.state, event.blobs
        run = run_of(state, event)
        if (body := chain_blobs.whole(blobs, named["response"])) is None:
            return None
        parts = {}
        if len(named) > 1 and (prepared := self.intake.prepared(state, run.plan)):
            read = (role for role in prepared[0].attachments if role in named)
            parts = {role: chain_blobs.whole(blobs, named[role]) for role in read}
        return self.intake.find(state, run, trial_of(state, run, event), body, parts)

    def _changed(self, run: Run, event: Event, blobs: Blobs) -> Run:
        match event.type:
            case EventType.TRIAL_STARTED | EventType.TRIAL_FAILED:
                return self._attempted(run, event, blobs)
            case EventType.SUBMISSION_REJECTED:
                return self._rejected(run, event)
            case EventType.RUN_SEALED:
                return run._replace(state=RunState.SEALED, last_seq=event.seq)
            case EventType.RUN_SCORED:
                return self._concluded(run, event, blobs)._replace(state=RunState.SCORED)
            case EventType.RUN_ABANDONED:
                self._remark(run, event, contents.json_of(event, "reason", blobs))
                return self._concluded(run, event, blobs)._replace(state=RunState.ABANDONED)
            case EventType.RUN_CLOSED:
                return run._replace(state=RunState.CLOSED)
            case EventType.RUN_ANNOTATED:
                self._remark(run, event, contents.json_of(event, "annotation", blobs))
                return run._replace(last_seq=event.seq) if run.is_open else run
            case EventType.RUN_RETRACTED:
                self._remark(run, event, contents.json_of(event, "reason", blobs))
                return run._replace(retracted=True)
            case EventType.BLOB_REDACTED:
                self._remark(run, event, contents.json_of(event, "reason", blobs))
                figures.redacted(self.state, event)
                suite = suite_of(self.state, run.plan.suite)
                if event.data["event"] == suite.seq:
                    self.state.put_suite(replace(suite, redacted_through=run.name))
                    if suite.definition:  # A suite that a bundle withholds has nothing to erase.
                        self.state.erase_inputs(suite)
                return run
        raise IntegrityError(
            "unknown_event", f"This version does not know events of type {quoted(event.type)}."
        )

    def _described(self, event: Event, blobs: Blobs) -> None:
        data, holder = event.data, contents.json_of(event, "holder", blobs) or {}
        scope = Scope(data["study"], data["prefix"], frozenset(data["runs"]))
        if grant := self.state.grant(data["token"]):
            limited = scope if scope.study or scope.prefix else None
            self.state.put_grant(replace(grant, name=holder.get("name"), scope=limited))

    def _registered(self, event: Event, blobs: Blobs) -> None:
        definition = contents.definition_of(event, blobs)
        fingerprint = None
        if definition:
            parts = (blobs[each][SALT_BYTES:] for each in event.blobs["cases"])
            fingerprint = contents.fingerprint(definition, parts)
        data = event.data
        suite = RegisteredSuite(
            event.hash, event.seq, data["protocol"], data["cases"], definition, fingerprint
        )
        self.state.put_suite(suite)
        if definition:
            ids = event.blobs["inputs"]
            inputs = chain_blobs.lines(blobs, ids) if chain_blobs.holds(blobs, ids) else None
            self.state.add_cases(suite, chain_blobs.lines(blobs, event.blobs["cases"]), inputs)

    def _frozen(self, event: Event, blobs: Blobs) -> None:
        has_trials = chain_blobs.holds(blobs, event.blobs["trials"])
        terms = contents.json_of(event, "plan", blobs) if has_trials else None
        plan = Plan(event.run or "", event.seq, event.hash, event.time, **event.data, terms=terms)
        run = Run(plan, planned=plan.trials, last_seq=event.seq)
        self.state.put_run(run)
        if terms is not None:
            self.state.add_trials(run, contents.trials_of(event, blobs))

    def _attempted(self, run: Run, event: Event, blobs: Blobs) -> Run:
        trial = trial_of(self.state, run, event)
        number = event.data["attempt"]
        if event.type == EventType.TRIAL_STARTED:
            until = later(event.time, run.plan.timeout_seconds)
            attempt = Attempt(number, event.actor, event.data["worker"], until)
            run = run._replace(settings=contents.json_of(event, "settings", blobs) or run.settings)
        elif number <= len(trial.attempts):
            attempt = trial.attempts[-1]._replace(cause=Cause(event.data["cause"]))
        else:
            attempt = Attempt(number, event.actor, None, event.time, Cause(event.data["cause"]))
        self.state.put_trial(run, trial._replace(attempts=(*trial.attempts[: number - 1], attempt)))
        return run._replace(last_seq=event.seq)

    def _received(self, event: Event, blobs: Blobs, finding: Finding | None) -> None:
        state, data = self.state, event.data
        run = run_of(state, event)
        trial = trial_of(state, run, event)
        named = event.blobs
        parts: dict[str, bytes | None] = {}
        if len(named) > 1:
            parts = {r: chain_blobs.whole(blobs, named[r]) for r in named if r != "response"}
        finding = finding or self.finding(event, blobs)
        status = _STATUS[data["status"]]
        if finding is None:
            self.unjudged[run.name].add(trial.id)
        elif finding.status is not status:
            raise IntegrityError(
                "wrong_status",
                f"It records a {status} response that intake finds {finding.status}.",
            )
        call: JsonObject | None = _NO_CALL
        if (attachment := parts.get("call")) is not None:
            call = _call_facts(whole := figures.call_in(attachment))
            if run.plan.derived_from is None:
                figures.received(state, event, whole)
        elif "call" in parts:
            call = None
            self.unread_calls[run.name].add(trial.id)
        actor, via = sys.intern(event.actor), _VIA[data["via"]]
        fields = event.seq, data["attempt"], actor, via, status, finding, call
        state.put_trial(run, trial.with_response(tuple.__new__(Response, fields)))
        is_valid = status == "valid"
        run = run.with_response(event.seq, is_valid)
        if not is_valid and trial.reserve and (reserve := state.trial(run, trial.reserve)):
            state.put_trial(run, reserve._replace(dormant=False))
            run = run._replace(planned=run.planned + 1)
        state.put_run(run)

    def _rejected(self, run: Run, event: Event) -> Run:
        self._remark(run, event, None)
        if event.data["trial"] is None:
            run = run._replace(stray_rejections=run.stray_rejections + 1)
        else:
            trial = trial_of(self.state, run, event)
            self.state.put_trial(run, trial._replace(rejections=trial.rejections + 1))
        if run.is_open:
            return run._replace(rejections=run.rejections + 1, last_seq=event.seq)
        return run._replace(later_rejections=run.later_rejections + 1)

    def _concluded(self, run: Run, event: Event, blobs: Blobs) -> Run:
        self._take_on_trust(run, event, blobs)
        report = chain_blobs.whole(blobs, event.blobs["report"])
        totals = {} if report is None else orjson.loads(report)
        headline = registry.nearest(run.plan.protocol, run.plan.scorer).headline(totals)
        if gradings.SUITES in totals:
            headline[gradings.SUITES] = totals[gradings.SUITES]
        figures.concluded(self.state, event, totals, blobs)
        return run._replace(report_seq=event.seq, headline=headline)

    def _take_on_trust(self, run: Run, event: Event, blobs: Blobs) -> None:
        """Fill in, from the stored findings, what absent blobs kept from being worked out."""
        wanted = self.unjudged.get(run.name, set()) | self.unread_calls.get(run.name, set())
        protocol = registry.find(run.plan.protocol, run.plan.scorer)
        if not (wanted and protocol and chain_blobs.holds(blobs, event.blobs["findings"])):
            return
        prepared = self.intake.prepared(self.state, run.plan)
        is_unassessed = prepared and prepared[0].assesses and not _cases(self.state, run)
        for line in chain_blobs.lines(blobs, event.blobs["findings"]):
            record = orjson.loads(line)
            trial = self.state.trial(run, record["trial"]) if record["trial"] in wanted else None
            if not (trial and (response := trial.response)):
                continue
            finding = response.finding or Finding(
                tuple(Problem(**problem) for problem in record["problems"]),
                {} if is_unassessed else protocol.found_in(record),
            )
            if finding.status is not response.status:
                raise IntegrityError(
                    "wrong_status",
                    f"Its finding for {trial.id} is {finding.status}, "
                    f"but event {response.seq} received that response as {response.status}.",
                )
            call = record.get("call", _NO_CALL) if response.call is None else response.call
            filled = response._replace(finding=finding, call=call)
            self.state.put_trial(run, trial._replace(response=filled))

    def _remark(self, run: Run, event: Event, content: object) -> None:
        trial = event.data.get("trial")
        self.state.add_remark(
            Remark(
                event.seq, event.time, event.actor, event.type, run.name, trial, event.data, content
            )
        )
