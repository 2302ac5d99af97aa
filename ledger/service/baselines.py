"""A gate that limits how far a run may fall behind another, its baseline."""

import math

from ..protocols.contract import AGREEMENT
from ..records.errors import Fault, InvalidInput, Refused, quoted
from ..records.reports import Comparison, GateCheck
from ..records.runs import Run
from ..records.strict_json import Json, JsonObject
from ..records.views import GateResult
from ..runs import gradings
from . import comparing, reporting
from .transaction import Snapshot

_ON_A_VALUE = {"min_agreement", "min_value", "max_value"}


def gate(snapshot: Snapshot, run: Run, limits: JsonObject | None) -> GateResult:
    """Hold a run to its limits, which may include a `baseline` and the `max_drop` from it."""
    others = dict(limits or {})
    name, bound = others.pop("baseline", None), others.pop("max_drop", None)
    if name is None and bound is None:
        return reporting.gate(snapshot, run, limits)
    metric = others.get("metric")
    if faults := _faults(run, name, bound, metric):
        raise InvalidInput("invalid_gate", "The gate cannot be applied.", faults)
    if _ON_A_VALUE.isdisjoint(others):
        others.pop("metric", None)
    comparison = _compared(snapshot, run, snapshot.run(name), metric)
    worst, best = comparison.get("scale", (0, 1))
    drop = (comparison["difference"] or 0) * (-1 if best > worst else 1) or 0.0
    check: GateCheck = {
        "limit": "max_drop",
        "bound": bound,
        "value": drop,
        "met": drop <= bound,
        "metric": comparison.get("metric", AGREEMENT.name),
        "frozen": False,
    }
    return {**reporting.gate(snapshot, run, others, [check]), "comparison": comparison}


def _faults(run: Run, name: Json, bound: Json, metric: Json) -> list[Fault]:
    faults = []
    if not isinstance(name, str):
        faults.append(Fault("baseline", "name the run from which the drop is measured."))
    elif name == run.name:
        faults.append(Fault("baseline", "a run cannot be its own baseline."))
    if type(bound) not in (int, float) or not 0 <= bound < math.inf:
        faults.append(Fault("max_drop", "give a number from 0 up, on the metric's own scale."))
    if not isinstance(metric, str | None):
        faults.append(Fault("metric", "must be a metric's name."))
    return faults


def _compared(snapshot: Snapshot, run: Run, baseline: Run, metric: str | None) -> Comparison:
    """The run minus a baseline that still stands, on the same cases and references."""
    _require_standing(baseline, f'The baseline "{baseline.name}"')
    comparison = comparing.compare(snapshot, run, baseline, False, metric)
    if comparison.get("difference") is None:
        why = f'Run "{run.name}" has no single figure to hold against a baseline. Use compare.'
        raise Refused("no_agreement", why)
    if comparison["changed_references"]:
        raise Refused(
            "different_cases",
            f"The baseline has another reference for {comparison['changed_references']:,} of the "
            "cases. Rescore one of the runs on the other's suite.",
        )
    measured = comparison.get("metric", "")
    if grading := gradings.of(snapshot.state, baseline).get(measured):
        _require_standing(grading, f"The grading of {quoted(measured)} in the baseline")
    return comparison


def _require_standing(run: Run, subject: str) -> None:
    if run.is_withdrawn:
        how = "retracted" if run.retracted else "abandoned"
        raise Refused(f"run_{how}", f"{subject} is {how}. Choose another baseline.")
