"""Limits that a report must keep. Meeting them is a fact about one run, and authorises nothing.

A frozen gate's result is part of the stored report, so none of these rules may change.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from ...records.errors import Fault, quoted
from ...records.strict_json import Json, JsonObject

LIMITS = ("min_agreement", "max_invalid", "max_missing", "max_cells")
_OUTCOMES = ("invalid", "missing")


def faults(gate: JsonObject, labels: Sequence[str] | None, agreement: bool) -> Iterator[Fault]:
    """`agreement` is whether the run's protocol measures any."""
    if not gate:
        yield Fault("gate", f"it sets no limit. The limits are {', '.join(LIMITS)}.")
    for name, bound in gate.items():
        if name not in LIMITS:
            yield Fault("gate", f"{quoted(name)} is not one of {', '.join(LIMITS)}.")
        elif name == "max_cells":
            yield from (Fault(name, why) for why in _cell_faults(bound, labels))
        elif name != "min_agreement":
            if not _is_count(bound):
                yield Fault(name, "must be a number of trials, from 0.")
        elif type(bound) not in (int, float) or not 0 <= bound <= 1:
            yield Fault(name, "must be a share from 0 to 1, such as 0.9.")
        elif not agreement:
            yield Fault(name, "this run's protocol does not measure agreement.")


def checks(gate: JsonObject, report: JsonObject) -> list[JsonObject]:
    """One for each limit. Agreement is over planned trials, and is compared before rounding."""
    found = []
    if "min_agreement" in gate:
        bound = gate["min_agreement"]
        met = report["agreements"] >= Fraction(repr(bound)) * report["planned_trials"]
        found.append(_check("min_agreement", bound, report["agreement_over_planned_trials"], met))
    for status in _OUTCOMES:
        if (bound := gate.get(f"max_{status}")) is not None:
            count = report["status_counts"][status]
            found.append(_check(f"max_{status}", bound, count, count <= bound))
    for cell in gate.get("max_cells", ()):
        count = report["matrix"][cell["reference"]][cell["decision"]]
        named = {"reference": cell["reference"], "decision": cell["decision"]}
        found.append(_check("max_cell", cell["max"], count, count <= cell["max"]) | named)
    return found


def result(gate: JsonObject, report: JsonObject) -> JsonObject:
    found = checks(gate, report)
    return {"met": all(check["met"] for check in found), "checks": found}


def _check(limit: str, bound: Json, value: Json, met: bool) -> JsonObject:
    return {"limit": limit, "bound": bound, "value": value, "met": met}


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
            for side, known in (("reference", labels), ("decision", (*labels, *_OUTCOMES))):
                if cell[side] not in known:
                    yield f"the {side} {quoted(cell[side])} is not one of {', '.join(known)}."
            if not _is_count(cell["max"]):
                yield "max must be a number of trials, from 0."
