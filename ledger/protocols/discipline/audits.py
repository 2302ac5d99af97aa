"""Findings of the audit → a report. A trial without a valid response keeps no rule."""

from collections import Counter
from collections.abc import Sequence

from ...records.findings import Outcome, Status
from ...records.strict_json import Json, JsonObject
from ..shared.intervals import share_bounds
from ..shared.ratios import ratio, rounded
from .rules import RULES
from .statement import PLANS

NOTICE = (
    "This is not a governance score. It counts how often six rules of this project's own are "
    "kept, and does not show that r causes the reply."
)


def record(outcome: Outcome) -> JsonObject:
    kept = _value(outcome, "rules") or {}
    broken = [rule for rule in RULES if not kept.get(rule)]
    return {"aim": outcome.case.reference, "kept": len(RULES) - len(broken), "broken": broken}


def report(outcomes: Sequence[Outcome]) -> JsonObject:
    asks = [
        {
            "case": outcome.case.id,
            "repetition": outcome.repetition,
            "status": outcome.status.value,
            "cause": outcome.cause,
            "plan": _value(outcome, "plan"),
            **record(outcome),
        }
        for outcome in outcomes
    ]
    parts: Counter[str] = Counter()
    wholes: Counter[str] = Counter()
    for outcome, ask in zip(outcomes, asks, strict=True):
        case = outcome.case
        group = f"case {case.id}" if case.group is None else f"group {case.group}"
        parts[group] += ask["kept"]
        wholes[group] += len(RULES)
    valid = sum(outcome.status is Status.VALID for outcome in outcomes)
    bounds = share_bounds(Counter((parts[group], wholes[group]) for group in wholes))
    return {
        "notice": NOTICE,
        "rules_kept": parts.total(),
        "rules_planned": wholes.total(),
        "discipline": ratio(parts.total(), wholes.total()),
        "discipline_over_valid": ratio(parts.total(), valid * len(RULES)),
        "interval": [rounded(bound) for bound in bounds],
        "by_rule": {rule: sum(rule not in ask["broken"] for ask in asks) for rule in RULES},
        "plans": {plan: sum(ask["plan"] == plan for ask in asks) for plan in PLANS},
        "asks": asks,
    }


def _value(outcome: Outcome, field: str) -> Json:
    return outcome.finding.values[field] if outcome.finding else None
