"""A gate in words. They say whether limits were kept, and never that a candidate passed."""

from collections.abc import Iterable

from evidence_ledger.records.strict_json import JsonObject

from .blocks import Table
from .wording import clipped

_NAMES = {
    "min_agreement": "agreement over planned trials",
    "max_invalid": "invalid trials",
    "max_missing": "missing trials",
}


def limits_in_words(limits: JsonObject) -> str:
    checks = [{"limit": name, "bound": limits[name]} for name in _NAMES if name in limits]
    checks += [{"limit": "max_cell", "bound": c["max"], **c} for c in limits.get("max_cells", ())]
    return "; ".join(f"{_subject(check)} {_bound(check)}" for check in checks)


def outcome(report: JsonObject) -> str:
    """Of a report's frozen gate, as of now."""
    context = report["context"]
    return verdict(report["gate"]["met"], context["state"], bool(context["retraction"]))


def verdict(met: bool, state: str, retracted: bool) -> str:
    if retracted or state == "abandoned":
        return f"not met, since the run is {'retracted' if retracted else 'abandoned'}"
    return "met" if met else "not met"


def table(checks: Iterable[JsonObject]) -> Table:
    return Table(
        ["limit on", "bound", "value", "met", "set"],
        [
            (
                _subject(check),
                _bound(check),
                check["value"],
                "yes" if check["met"] else "NO",
                "in the plan" if check["frozen"] else "after scoring",
            )
            for check in checks
        ],
    )


def _subject(check: JsonObject) -> str:
    if check["limit"] == "max_cell":
        return f"reference {clipped(check['reference'])}, decision {clipped(check['decision'])}"
    return _NAMES.get(check["limit"], str(check["limit"]))


def _bound(check: JsonObject) -> str:
    return f"at {'least' if check['limit'] == 'min_agreement' else 'most'} {check['bound']}"
