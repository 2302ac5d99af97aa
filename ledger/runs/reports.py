"""A run's stored report and findings. They follow from its suite and events up to the seal."""

from collections import Counter
from collections.abc import Iterator

from ..chain.canonical import canonical
from ..protocols.shared import gates
from ..records.errors import Refused
from ..records.events import EventType
from ..records.findings import Outcome, Status
from ..records.runs import FREE_CAUSES, Cause, Remark, Run, Trial, Via
from ..records.strict_json import JsonObject
from .memory import MemoryState
from .planning import scorer_of, with_intake
from .projections import suite_of


def missing_cause(trial: Trial) -> str:
    if not trial.attempts:
        return "not_started"
    cause = trial.attempts[-1].cause or Cause.INTERRUPTED
    return (Cause.PROVIDER_ERROR if cause in FREE_CAUSES else cause).value


def was_retried(trial: Trial) -> bool:
    """Whether the model had more than one chance, whatever is said to have gone wrong."""
    if not (trial.attempts and trial.response):
        return len(trial.attempts) > 1
    first = trial.attempts[0]
    return len(trial.attempts) > 1 or first.cause is not None or trial.response.attempt is None


def _statement(state: MemoryState, run: Run, kind: str) -> Remark | None:
    """The first annotation of this kind on the whole run, if it was made while that was open."""
    for remark in state.remarks(run.name, EventType.RUN_ANNOTATED):
        if remark.seq <= run.last_seq and (remark.data["kind"], remark.trial) == (kind, None):
            return remark
    return None


class Scorecard:
    """Every counted trial of a run, in the suite's order."""

    def __init__(self, state: MemoryState, run: Run) -> None:
        plan = run.plan
        protocol = scorer_of(plan)
        suite = suite_of(state, plan.suite)
        if suite.definition is None:
            raise Refused("suite_withheld", f'The suite of run "{run.name}" is withheld.')
        self._run = run
        self._protocol = protocol
        self._definition = with_intake(suite.definition, plan.term("intake"))
        self._trials = [trial for trial in state.trials[run.name].values() if not trial.dormant]
        stride = 2 * (plan.repetitions + 1)
        self._trials.sort(key=lambda t: t.case * stride + 2 * t.repetition + bool(t.reserve_for))
        cases = state.cases[suite.id]
        self.outcomes = [
            Outcome(
                trial.id,
                cases[trial.case],
                trial.repetition,
                trial.response.finding if trial.response else None,
                was_retried(trial),
                trial.reserve_for is not None,
                None if trial.response else missing_cause(trial),
            )
            for trial in self._trials
        ]
        self._statements: dict[str, Remark | None] = {
            kind: _statement(state, run, kind) for kind in getattr(protocol, "statements", ())
        }

    @property
    def lacks_statement(self) -> bool:
        """Whether the report needs an annotation whose blob is withheld."""
        return any(remark and remark.content is None for remark in self._statements.values())

    def records(self) -> Iterator[JsonObject]:
        unread = dict.fromkeys(self._protocol.finding_fields)
        for trial, outcome in zip(self._trials, self.outcomes, strict=True):
            finding, response, case = outcome.finding, trial.response, outcome.case
            record: JsonObject = {
                "trial": trial.id,
                "case": case.id,
                "repetition": trial.repetition,
                "group": case.group,
                "status": str(outcome.status),
                "cause": outcome.cause,
                "problems": [problem.as_json() for problem in finding.problems] if finding else [],
                "attempts": len(trial.attempts),
                "retried": outcome.retried,
                "seq": response.seq if response else None,
                "via": str(response.via) if response else None,
                **(finding.values if finding else unread),
                **self._protocol.record(outcome),
            }
            if case.tags:
                record["tags"] = case.tags
            if trial.reserve_for:
                record["reserve_for"] = trial.reserve_for
            if response and response.call:
                record["call"] = response.call
            yield record

    def findings(self) -> Iterator[bytes]:
        return (canonical(record) + b"\n" for record in self.records())

    def report(self) -> bytes:
        run, plan, definition = self._run, self._run.plan, self._definition
        statuses = Counter(outcome.status for outcome in self.outcomes)
        report = {
            **self._protocol.report(definition, self.outcomes),
            **{kind: remark and remark.content for kind, remark in self._statements.items()},
            "run": run.name,
            "protocol": plan.protocol,
            "scorer": plan.scorer,
            "suite": {"id": plan.suite, "name": definition.name, "version": definition.version},
            "candidate": plan.term("candidate"),
            "retrospective": plan.retrospective,
            "plan": {
                **(plan.terms or {}),
                **({"derived_from": plan.derived_from} if plan.derived_from else {}),
                "seq": plan.seq,
                "hash": plan.hash,
                "repetitions": plan.repetitions,
                "max_attempts": plan.max_attempts,
                "timeout_seconds": plan.timeout_seconds,
            },
            "planned_trials": len(self._trials),
            "status_counts": {status.value: statuses[status] for status in Status},
            "missing_causes": Counter(each.cause for each in self.outcomes if each.cause),
            "problem_counts": Counter(self._problem_codes()),
            "rejections": run.rejections,
            "retries": self._retries(),
            "provenance": self._provenance(),
            "production_authorization": "not_assessed",
        }
        if gate := plan.term("gate"):
            report["gate"] = gates.result(gate, report)
        return canonical(report)

    def _problem_codes(self) -> Iterator[str]:
        """Each code once for each response that has it."""
        for outcome in self.outcomes:
            if outcome.finding and outcome.finding.problems:
                yield from {problem.code for problem in outcome.finding.problems}

    def _retries(self) -> JsonObject:
        attempts = [attempt for trial in self._trials for attempt in trial.attempts]
        return {
            "attempts": len(attempts),
            "failures": Counter(attempt.cause.value for attempt in attempts if attempt.cause),
            "retried_trials": sum(outcome.retried for outcome in self.outcomes),
        }

    def _provenance(self) -> JsonObject:
        responses = [trial.response for trial in self._trials if trial.response]
        calls = [response.call for response in responses if response.call]
        arrivals = Counter(str(response.via) for response in responses)
        models = Counter(call["reported_model"] for call in calls if "reported_model" in call)
        ids = Counter(call["response_id"] for call in calls if call.get("response_id"))
        repeated = sorted(each for each, count in ids.items() if count > 1)
        flags = {
            "manual_transfer": arrivals[Via.MANUAL.value],
            "repeated_response_id": repeated,
            "several_models": len(models) > 1,
            "synthetic_control": arrivals[Via.SYNTHETIC.value],
        }
        return {
            "by_actor": Counter(response.actor for response in responses),
            "by_arrival": arrivals,
            "without_attempt": sum(response.attempt is None for response in responses),
            "settings": self._run.settings or self._run.plan.term("settings"),
            "reported_models": models,
            "repeated_response_ids": repeated,
            "stop_reasons": Counter(call["stop_reason"] for call in calls if "stop_reason" in call),
            "flags": [flag for flag, raised in flags.items() if raised],
        }
