"""An entry of the profile: a value, its interval, and how far to trust them."""

from collections import Counter
from collections.abc import Sequence

from ...records.findings import Status
from ...records.strict_json import JsonObject
from .bootstrap import Estimate
from .rows import Row


def blocked(reason: str, rows: Sequence[Row] = ()) -> JsonObject:
    return {
        "value": None,
        "interval": None,
        "status": "blocked",
        "reason": reason,
        "baseline": None,
        **_counts(rows),
    }


def entry(
    figure: Estimate, rows: Sequence[Row], baseline: JsonObject, *reservations: str | None
) -> JsonObject:
    """`measured`, or with any reservation `partial`."""
    reasons = [reason for reason in reservations if reason]
    if unusable := sum(not row.valid for row in rows):
        reasons.append(
            f"{unusable} of {len(rows)} trials are invalid or missing, and get the worst score."
        )
    if figure.value is not None and figure.interval is None:
        reasons.append(
            "There is no interval: it needs two or more groups, and a figure that is defined "
            "in 95% of their resamples."
        )
    return {
        **figure.as_json(),
        "status": "partial" if reasons else "measured",
        "reason": " ".join(reasons) or None,
        "baseline": baseline,
        **_counts(rows),
    }


def baseline(name: str, value: float | None, interval: list[float] | None = None) -> JsonObject:
    return {"name": name, "value": value, "interval": interval}


def _counts(rows: Sequence[Row]) -> JsonObject:
    statuses = Counter(row.status for row in rows)
    return {
        "groups": len({row.cluster for row in rows}),
        "status_counts": {status.value: statuses[status] for status in Status},
    }
