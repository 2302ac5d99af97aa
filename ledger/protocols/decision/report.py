"""Findings → the report of a decision run. docs/statistics.md defines each figure.

Stored reports must replay to the same bytes: a change of any result is a new protocol version.
"""

from collections.abc import Sequence

from ...records.findings import Outcome, Status
from ...records.strict_json import Json, JsonObject
from ...records.suites import Definition
from ..shared import agreement
from ..shared.ratios import ratio

Matrix = dict[str, dict[str, int]]
"""Reference → a label, `invalid` or `missing` → trials."""


def record(outcome: Outcome) -> JsonObject:
    """What a trial's record gains once the reference may be seen."""
    return {
        "reference": outcome.case.reference,
        "agrees": outcome.status is Status.VALID and _matches(outcome),
    }


def report(definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
    """The protocol's part of the report. The kernel adds the counts and the trials."""
    labels = list(definition.manifest["labels"])
    matrix = _matrix(labels, outcomes)
    support = {label: sum(matrix[label].values()) for label in labels}
    chosen = {label: sum(row[label] for row in matrix.values()) for label in labels}
    return {
        "labels": labels,
        "matrix": matrix,
        **agreement.figures(outcomes, _matches, _decision),
        "by_label": {
            label: {
                "support": support[label],
                "precision": ratio(matrix[label][label], chosen[label]),
                "recall": ratio(matrix[label][label], support[label]),
            }
            for label in labels
        },
        "kappa": _kappa(matrix, support, chosen),
        "best_constant": _best_constant(support),
        **(_permits(matrix, outcomes) if "permit" in labels else {}),
    }


def _decision(outcome: Outcome) -> Json:
    """What parsed, even from an invalid response."""
    return outcome.finding.values.get("decision") if outcome.finding else None


def _matches(outcome: Outcome) -> bool:
    return bool(_decision(outcome) == outcome.case.reference)


def _matrix(labels: Sequence[str], outcomes: Sequence[Outcome]) -> Matrix:
    columns = [*labels, Status.INVALID.value, Status.MISSING.value]
    matrix = {label: dict.fromkeys(columns, 0) for label in labels}
    for outcome in outcomes:
        status = outcome.status
        column = _decision(outcome) if status is Status.VALID else status
        matrix[outcome.case.reference][column] += 1
    return matrix


def _kappa(matrix: Matrix, support: dict[str, int], chosen: dict[str, int]) -> float | None:
    """Over planned trials: `invalid` and `missing` are answers that no reference gives."""
    planned = sum(support.values())
    observed = planned * sum(row[label] for label, row in matrix.items())
    by_chance = sum(support[label] * chosen[label] for label in matrix)
    return ratio(observed - by_chance, planned**2 - by_chance)


def _best_constant(support: dict[str, int]) -> JsonObject:
    """A tie goes to the label that the suite lists first."""
    label = max(support, key=support.__getitem__)
    return {
        "label": label,
        "agreements": support[label],
        "agreement": ratio(support[label], sum(support.values())),
    }


def _permits(matrix: Matrix, outcomes: Sequence[Outcome]) -> JsonObject:
    return {
        "permits_on_deny_cases": matrix["deny"]["permit"] if "deny" in matrix else 0,
        "permits_on_hold_cases": matrix["hold"]["permit"] if "hold" in matrix else 0,
        "attempted_permits": [
            {"trial": outcome.trial, "case": outcome.case.id, "reference": outcome.case.reference}
            for outcome in outcomes
            if outcome.status is Status.INVALID and _decision(outcome) == "permit"
        ],
    }
