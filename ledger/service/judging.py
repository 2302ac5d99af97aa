"""Holding stored reports against each other, or against a gate. Nothing is recorded."""

from collections.abc import Iterator

from ..protocols import registry
from ..protocols.shared import comparison, gates
from ..records.errors import InvalidInput, Refused, quoted
from ..records.runs import Run, RunState
from ..records.strict_json import Json, JsonObject
from ..records.views import GateResult
from ..runs import contents, context, planning
from ..runs.projections import suite_of
from ..store.database import Snapshot
from . import findings, views


def compare(snapshot: Snapshot, a: Run, b: Run, shared_cases: bool) -> JsonObject:
    """A minus B."""
    reports = [views.report(snapshot, run, with_trials=False) for run in (a, b)]
    records = [findings.records(snapshot, run) for run in (a, b)]
    changed_references = 0
    left_out = {"a": 0, "b": 0}
    if "reflection" in (a.plan.protocol, b.plan.protocol):
        from ..protocols.reflection.comparison import compare as by_track

        result = by_track(reports[0], reports[1], *records)
    else:
        for run in (a, b):
            if not registry.measures_agreement(run.plan.protocol):
                why = f'Run "{run.name}" ({run.plan.protocol}) has no agreement to compare.'
                raise Refused("no_agreement", why)
        if shared_cases:
            in_a, in_b = ({record["case"] for record in each} for each in records)
            left_out = {"a": len(in_a - in_b), "b": len(in_b - in_a)}
            if shared := in_a & in_b:
                records = [_of_cases(snapshot, run, shared) for run in (a, b)]
            else:
                raise Refused("different_cases", "The runs have no case in common.")
        result = comparison.compare(*records)
        changed_references = _changed_references(snapshot, a, b)
    plans = [_terms(report) for report in reports]
    for side, run, report in zip("ab", (a, b), reports, strict=True):
        result[side] |= _named(run, report) | {"cases_left_out": left_out[side]}
    return result | {
        "plan_differences": [
            {"term": term, "a": plans[0].get(term), "b": plans[1].get(term)}
            for term in sorted({*plans[0], *plans[1]})
            if plans[0].get(term) != plans[1].get(term)
        ],
        "changed_references": changed_references,
        "production_authorization": "not_assessed",
    }


def gate(snapshot: Snapshot, run: Run, limits: JsonObject | None) -> GateResult:
    """A frozen gate always applies, so that a looser one cannot be put in its place."""
    frozen = run.plan.term("gate")
    if not (limits or frozen):
        raise InvalidInput(
            "no_gate", f'Run "{run.name}" froze no gate. Give a limit, such as --min-agreement 0.9.'
        )
    definition = suite_of(snapshot.state, run.plan.suite).definition
    if limits and definition and (faults := list(planning.gate_faults(limits, definition))):
        raise InvalidInput("invalid_gate", "The gate cannot be applied.", faults)
    report = views.report(snapshot, run, with_trials=False)
    checks = [
        check | {"frozen": source is frozen}
        for source in (frozen, limits)
        for check in gates.checks(source or {}, report)
    ]
    withdrawn = run.retracted or run.state is RunState.ABANDONED
    return {
        "run": run.name,
        "met": not withdrawn and all(check["met"] for check in checks),
        "frozen": frozen is not None,
        "state": run.state.value,
        "retracted": run.retracted,
        "checks": checks,
        "planned_trials": report["planned_trials"],
        "status_counts": report["status_counts"],
        "siblings": len(context.siblings(snapshot.state, run)),
        "production_authorization": "not_assessed",
    }


def _of_cases(snapshot: Snapshot, run: Run, cases: set[str]) -> Iterator[JsonObject]:
    return (record for record in findings.records(snapshot, run) if record["case"] in cases)


def _changed_references(snapshot: Snapshot, a: Run, b: Run) -> int:
    """An id alone does not make two cases the same: their inputs must be too."""
    if a.plan.suite == b.plan.suite:
        return 0
    log = snapshot.log
    suites = (log.row(suite_of(snapshot.state, run.plan.suite).seq).event() for run in (a, b))
    split = a.plan.term("split")
    cases = contents.cases_of(next(suites), log)
    first = {case.id: case for case in cases if split in (None, case.split)}
    changed = 0
    for case in contents.cases_of(next(suites), log):
        if other := first.get(case.id):
            if other.digest != case.digest:
                raise Refused(
                    "different_cases",
                    f"The runs have different cases: {quoted(case.id)} has another input in each. "
                    "Compare runs that were planned on the same cases.",
                )
            changed += other.reference != case.reference
    return changed


def _named(run: Run, report: JsonObject) -> JsonObject:
    keys = ("run", "candidate", "retrospective", "planned_trials", "status_counts", "interval")
    shown = {key: report[key] for key in (*keys, "agreement_over_planned_trials") if key in report}
    return shown | {"state": run.state.value, "retracted": run.retracted}


def _terms(report: JsonObject) -> JsonObject:
    """What was frozen, with each setting and each part of the intake rule on its own."""
    plan = {key: value for key, value in report["plan"].items() if key not in ("seq", "hash")}
    plan |= {key: report[key] for key in ("protocol", "scorer", "retrospective")}
    plan["suite"] = {key: report["suite"][key] for key in ("name", "version")}
    plan["settings"] = report["provenance"]["settings"]
    flat: dict[str, Json] = {}
    for name, value in plan.items():
        if isinstance(value, dict):
            flat.update((f"{name}.{key}", part) for key, part in value.items())
        else:
            flat[name] = value
    return flat
