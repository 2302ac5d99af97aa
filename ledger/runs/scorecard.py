"""What all stored reports and trial records share: counts, the plan, provenance and the gate.

These keys are versioned, and each protocol version names the one that it uses in `shared_keys`.
To change any of them, add a subclass of `Scorecard` to `VERSIONS` and name it from new protocol
versions only. It must still write every key of `Report` and `TrialRecord`, which readers rely on.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import repeat
from operator import add
from typing import cast

from ..chain.canonical import canonical
from ..protocols import registry
from ..protocols.contract import Keys, Protocol
from ..protocols.shared.case_lines import CaseLines
from ..protocols.shared.shares import rounded
from ..records.errors import Fault, Refused, quoted
from ..records.events import EventType
from ..records.findings import Outcome
from ..records.lines import Stored
from ..records.reports import (
    GateCheck,
    Provenance,
    Report,
    ReportedPlan,
    StoredGate,
    count_statuses,
)
from ..records.runs import FREE_CAUSES, NOT_STARTED, Cause, Run, Trial, Via
from ..records.strict_json import Json, JsonObject
from ..records.suites import Case, Definition
from . import contents
from .state import MemoryState, suite_of
from .trial_table import TrialTable

_LIMITS = ("min_agreement", "max_invalid", "max_missing", "max_cells")
_ON_A_VALUE = ("min_agreement", "min_value", "max_value")
_UNUSABLE = ("invalid", "missing")
_SCORE = "score"
_NO_CASE = Case("", None, "")


class Scorecard:
    """A run's report and trial records, under version 1 of the shared keys. It never changes."""

    def __init__(self, state: MemoryState, run: Run) -> None:
        plan = run.plan
        self.run = run
        self.protocol = registry.require(plan.protocol, plan.scorer)
        definition = suite_of(state, plan.suite).definition
        if definition is None:
            raise Refused("suite_withheld", f'The suite of run "{run.name}" is withheld.')
        self.definition = definition.with_intake(plan.term("intake"))
        table = self._table = state.trials[run.name]
        ordered = table.in_suite_order(plan.repetitions)
        self._rows = [row for row in ordered if not table.examples[row].dormant]
        """The trials that count: all but the reserves that never opened."""
        self.cases = state.cases[plan.suite]
        self.outcomes = _Outcomes(table, self._rows, self.cases)
        self.statements: JsonObject = {}
        """For each of the protocol's `statements` that was made, its content. None if withheld."""
        for remark in state.remarks(run.name, EventType.RUN_ANNOTATED):
            kind = remark.data["kind"]
            if remark.seq <= run.last_seq and not remark.trial and kind in self.protocol.statements:
                self.statements.setdefault(kind, remark.content)

    @property
    def trials(self) -> Iterator[Trial]:
        return map(self._table.at, self._rows)

    def findings(self) -> Iterator[bytes]:
        """The lines of the `findings` blob."""
        return (canonical(record) + b"\n" for record in self.records())

    def report(self) -> bytes:
        """The content of the `report` blob."""
        report = {
            **self.protocol.report_on_suite(self.definition, self.cases, self.outcomes),
            **{kind: self.statements.get(kind) for kind in self.protocol.statements},
            **self.totals(),
        }
        if gate := self.run.plan.term("gate"):
            report["gate"] = self.gate_result(gate, report)
        return canonical(report)

    @classmethod
    def gate_result(cls, gate: Keys, report: Keys) -> StoredGate:
        checks = cls.gate_checks(gate, report)
        return {"met": all(check["met"] for check in checks), "checks": checks}

    def records(self) -> Iterator[JsonObject]:
        """Each trial's `TrialRecord`, with its protocol's keys."""
        own, table = self.protocol.recorder(self.definition, self.outcomes), self._table
        unread = dict.fromkeys(self.protocol.finding_fields)

        def fared(trial: Trial) -> tuple[JsonObject, JsonObject]:
            """The keys that the protocol's may replace, and those that it may not."""
            outcome, response = _outcome(trial), trial.response
            finding, last = outcome.finding, JsonObject()
            if trial.reserve_for:
                last["reserve_for"] = trial.reserve_for
            if response and response.call:
                last["call"] = response.call
            return {
                "status": str(outcome.status),
                "cause": outcome.cause,
                "problems": [problem.as_json() for problem in finding.problems] if finding else [],
                "attempts": len(trial.attempts),
                "retried": outcome.retried,
                "via": str(response.via) if response else None,
                **(finding.values if finding else unread),
            }, last

        seqs, all_fared = map(table.seqs.__getitem__, self._rows), table.derived(self._rows, fared)
        for outcome, seq, (first, last) in zip(self.outcomes, seqs, all_fared, strict=True):
            trial, case, repetition = outcome[:3]
            record: JsonObject = {
                "trial": trial,
                "case": case.id,
                "repetition": repetition,
                "group": case.group,
                "seq": seq or None,
                **first,
                **own(outcome),
                **last,
            }
            if case.tags:
                record["tags"] = case.tags
            yield record

    def totals(self) -> Report:
        """The report's shared keys, but for the gate."""
        run, plan, definition = self.run, self.run.plan, self.definition
        statuses, causes, problems, failures = (Counter[str]() for _ in range(4))
        attempts = retried = 0
        for trial, count in self._table.counted(self._rows):
            outcome = _outcome(trial)
            statuses[outcome.status] += count
            retried += count * outcome.retried
            attempts += count * len(trial.attempts)
            if outcome.cause:
                causes[outcome.cause] += count
            for code in {p.code for p in outcome.finding.problems} if outcome.finding else ():
                problems[code] += count
            for attempt in trial.attempts:
                if attempt.cause:
                    failures[attempt.cause.value] += count
        frozen = {
            **(plan.terms or {}),
            **({"derived_from": plan.derived_from} if plan.derived_from else {}),
            "seq": plan.seq,
            "hash": plan.hash,
            "repetitions": plan.repetitions,
            "max_attempts": plan.max_attempts,
            "timeout_seconds": plan.timeout_seconds,
        }
        return {
            "run": run.name,
            "protocol": plan.protocol,
            "scorer": plan.scorer,
            "suite": {"id": plan.suite, "name": definition.name, "version": definition.version},
            "candidate": plan.term("candidate"),
            "retrospective": plan.retrospective,
            "plan": cast(ReportedPlan, frozen),
            "planned_trials": len(self._rows),
            "status_counts": count_statuses(statuses.elements()),
            "missing_causes": causes,
            "problem_counts": problems,
            "rejections": run.rejections,
            "retries": {"attempts": attempts, "failures": failures, "retried_trials": retried},
            "provenance": self._provenance(),
            "production_authorization": "not_assessed",
        }

    def _provenance(self) -> Provenance:
        actors, arrivals = Counter[str](), Counter[str]()
        calls: list[JsonObject] = []
        unattempted = 0
        for trial, count in self._table.counted(self._rows):
            if response := trial.response:
                actors[response.actor] += count
                arrivals[str(response.via)] += count
                unattempted += count * (response.attempt is None)
                calls += [response.call] * count if response.call else ()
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
            "by_actor": actors,
            "by_arrival": arrivals,
            "without_attempt": unattempted,
            "settings": self.run.settings or self.run.plan.term("settings"),
            "reported_models": models,
            "repeated_response_ids": repeated,
            "stop_reasons": Counter(call["stop_reason"] for call in calls if "stop_reason" in call),
            "flags": [flag for flag, raised in flags.items() if raised],
        }

    @staticmethod
    def gate_faults(gate: Keys, protocol: Protocol, definition: Definition) -> Iterator[Fault]:
        """Why these limits cannot be applied to a run of this suite."""
        if not gate:
            yield Fault("gate", f"it sets no limit. The limits are {', '.join(_LIMITS)}.")
        for name, bound in gate.items():
            if name not in _LIMITS:
                yield Fault("gate", f"{quoted(name)} is not one of {', '.join(_LIMITS)}.")
            elif name == "max_cells":
                labels = protocol.matrix_labels(definition)
                yield from (Fault(name, why) for why in _cell_faults(bound, labels))
            elif name != "min_agreement":
                if not _is_count(bound):
                    yield Fault(name, "must be a number of trials, from 0.")
            elif type(bound) not in (int, float) or not 0 <= bound <= 1:
                yield Fault(name, "must be a share from 0 to 1, such as 0.9.")
            elif not protocol.measures_agreement:
                yield Fault(name, "this run's protocol does not measure agreement.")

    @staticmethod
    def gate_checks(gate: Keys, report: Keys) -> list[GateCheck]:
        """Each limit of a gate, held against a report. Agreement is compared before rounding."""
        checks: list[GateCheck] = []
        if "min_agreement" in gate:
            bound, share = gate["min_agreement"], report["agreement_over_planned_trials"]
            met = report["agreements"] >= Fraction(repr(bound)) * report["planned_trials"]
            checks.append({"limit": "min_agreement", "bound": bound, "value": share, "met": met})
        for status in _UNUSABLE:
            if (bound := gate.get(f"max_{status}")) is not None:
                checks.append(_at_most(f"max_{status}", bound, report["status_counts"][status]))
        for cell in gate.get("max_cells", ()):
            reference, decision = cell["reference"], cell["decision"]
            check = _at_most("max_cell", cell["max"], report["matrix"][reference][decision])
            checks.append({**check, "reference": reference, "decision": decision})
        return checks


class MetricScorecard(Scorecard):
    """Version 2, for runs with `metrics`: it names their grading suites, and gates their values."""

    def totals(self) -> Report:
        suites = self.protocol.grading_suites(self.definition, self.run.plan, self.outcomes)
        fingerprints = {
            definition.manifest["grades"]["metric"]: contents.fingerprint(
                definition, contents.of_cases(cases)
            )
            for definition, cases in suites
        }
        return {**super().totals(), "grading_suites": fingerprints}

    @staticmethod
    def gate_faults(gate: Keys, protocol: Protocol, definition: Definition) -> Iterator[Fault]:
        names = [each["name"] for each in definition.manifest.get("metrics", ())]
        bounds = [name for name in _ON_A_VALUE if name in gate]
        others = {name: gate[name] for name in gate if name not in (*_ON_A_VALUE, "metric")}
        if others or not bounds:
            yield from Scorecard.gate_faults(others, protocol, definition)
        for name in bounds:
            if type(gate[name]) not in (int, float):
                yield Fault(name, "must be a number.")
        if bounds and not names:
            yield Fault(bounds[0], "this run has no metric of its own.")
        elif "metric" in gate and gate["metric"] not in names:
            yield Fault("metric", f"{quoted(gate['metric'])} is not one of {', '.join(names)}.")
        elif "metric" in gate and not bounds:
            yield Fault("metric", "it needs a limit on its value: min_value or max_value.")

    @staticmethod
    def gate_checks(gate: Keys, report: Keys) -> list[GateCheck]:
        """A value is compared before rounding, and one that awaits its grader meets no limit.

        A trial with no value counts as the end of the scale that is further from meeting it.
        """
        checks: list[GateCheck] = []
        for limit in filter(gate.__contains__, _ON_A_VALUE):
            name, bound = gate.get("metric", report["metric"]), gate[limit]
            figures, planned = report["metrics"][name], report["planned_trials"]
            value, met = None, False
            if figures["total"] is not None:
                is_ceiling = limit == "max_value"
                ends = [Fraction(repr(end)) for end in figures["scale"]]
                unvalued = planned - report["status_counts"]["valid"] + figures["ungraded"]
                shift = unvalued * ((max(ends) if is_ceiling else min(ends)) - ends[0])
                mean, edge = (
                    (Fraction(repr(figures["total"])) + shift) / planned,
                    Fraction(repr(bound)),
                )
                value, met = rounded(mean), mean <= edge if is_ceiling else mean >= edge
            checks.append(
                {"limit": limit, "bound": bound, "value": value, "met": met, "metric": name}
            )
        others = {name: gate[name] for name in gate if name not in _ON_A_VALUE}
        return checks + Scorecard.gate_checks(others, report)


class ScoreScorecard(Scorecard):
    """Version 3, for runs whose one metric is `score`. It is gated apart from their agreement."""

    @staticmethod
    def gate_faults(gate: Keys, protocol: Protocol, definition: Definition) -> Iterator[Fault]:
        on_score, others = _by_subject(gate)
        if others or not on_score:
            yield from Scorecard.gate_faults(others, protocol, definition)
        if on_score:
            scored = replace(definition, manifest={"metrics": [{"name": _SCORE}]})
            yield from MetricScorecard.gate_faults(on_score, protocol, scored)

    @staticmethod
    def gate_checks(gate: Keys, report: Keys) -> list[GateCheck]:
        """A run with no pass mark for its scores has no agreement, and meets no limit on that."""
        on_score, others = _by_subject(gate)
        checks = MetricScorecard.gate_checks(on_score, {**report, "metric": _SCORE})
        if "min_agreement" in others and "agreements" not in report:
            bound = others.pop("min_agreement")
            checks.append({"limit": "min_agreement", "bound": bound, "value": None, "met": False})
        return checks + Scorecard.gate_checks(others, report)


VERSIONS = {1: Scorecard, 2: MetricScorecard, 3: ScoreScorecard}


def version_for(protocol: Protocol) -> type[Scorecard]:
    return VERSIONS[protocol.shared_keys]


def of(state: MemoryState, run: Run) -> Scorecard:
    """A run's scorecard, in the version that its scorer names."""
    return version_for(registry.require(run.plan.protocol, run.plan.scorer))(state, run)


class _Outcomes(Stored[Outcome]):
    def __init__(self, table: TrialTable, rows: list[int], cases: CaseLines) -> None:
        self._cases = cases
        self._ids = list(map(table.ids.__getitem__, rows))
        self._places = array("q", map(table.cases.__getitem__, rows))
        self._repetitions = array("q", map(table.repetitions.__getitem__, rows))
        self._ends = list(table.derived(rows, lambda trial: _outcome(trial)[3:]))

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[Outcome]:
        starts = zip(self._ids, self._cases.at(self._places), self._repetitions, strict=True)
        return map(tuple.__new__, repeat(Outcome), map(add, starts, self._ends))

    def item(self, place: int) -> Outcome:
        case = self._cases[self._places[place]]
        return Outcome(self._ids[place], case, self._repetitions[place], *self._ends[place])


def _outcome(trial: Trial) -> Outcome:
    """The trial's outcome, but for its case."""
    response = trial.response
    finding, cause = (response.finding, None) if response else (None, _missing_cause(trial))
    is_reserve = trial.reserve_for is not None
    return Outcome(
        trial.id, _NO_CASE, trial.repetition, finding, _was_retried(trial), is_reserve, cause
    )


def _by_subject(gate: Keys) -> tuple[JsonObject, JsonObject]:
    """A gate's limits on a score, and its others."""
    on_score = {name: gate[name] for name in gate if name in ("metric", "min_value", "max_value")}
    return on_score, {name: gate[name] for name in gate if name not in on_score}


def _missing_cause(trial: Trial) -> str:
    if not trial.attempts:
        return NOT_STARTED
    cause = trial.attempts[-1].cause or Cause.INTERRUPTED
    return (Cause.PROVIDER_ERROR if cause in FREE_CAUSES else cause).value


def _was_retried(trial: Trial) -> bool:
    """Whether the model had more than one chance, whatever is said to have gone wrong."""
    if not (trial.attempts and trial.response):
        return len(trial.attempts) > 1
    first = trial.attempts[0]
    return len(trial.attempts) > 1 or first.cause is not None or trial.response.attempt is None


def _at_most(limit: str, bound: int, count: int) -> GateCheck:
    return {"limit": limit, "bound": bound, "value": count, "met": count <= bound}


def _is_count(value: Json) -> bool:
    return type(value) is int and value >= 0


def _cell_faults(cells: Json, labels: Sequence[str] | None) -> Iterator[str]:
    if not (isinstance(cells, list) and cells):
        yield "must be a list of {reference, decision, max}, with at least one."
    elif labels is None:
        yield "this run's protocol has no matrix."
    else:
        for cell in cells:
            if not (isinstance(cell, dict) and cell.keys() == {"reference", "decision", "max"}):
                yield "each cell must have exactly reference, decision and max."
                continue
            for side, known in (("reference", labels), ("decision", (*labels, *_UNUSABLE))):
                if cell[side] not in known:
                    yield f"the {side} {quoted(cell[side])} is not one of {', '.join(known)}."
            if not _is_count(cell["max"]):
                yield "max must be a number of trials, from 0."
