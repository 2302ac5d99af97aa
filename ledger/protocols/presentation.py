"""How views show a stored report. Nothing here reaches a stored byte.

A protocol may have two more attributes than its contract demands, each a tuple of strings:

- `headline_keys`: the keys of its report that stand beside a run, in lists and among siblings.
- `ratio_paths`: where its reports and records hold numbers that are not counts, beyond `RATIOS`.
  A path is keys joined by `/`, with `*` for any key or item. Records are at `trials/*`.
"""

from functools import cache

from ..records.strict_json import Json, JsonObject
from . import registry

HEADLINE = ("agreements", "agreement_over_planned_trials", "interval")
RATIOS = (
    "agreement_over_planned_trials",
    "agreement_over_valid_responses",
    "agreement_range",
    "agreement_with_retried_as_missing",
    "by_group/*/agreement",
    "by_tag/*/agreement",
    "consistency/share",
    "interval",
)
"""Those of `agreement.figures`."""


def headline(protocol: str, version: int, report: JsonObject) -> JsonObject:
    keys = getattr(registry.find(protocol, version), "headline_keys", HEADLINE)
    return {key: report[key] for key in keys if key in report}


def with_floats(protocol: str, version: int, report: JsonObject) -> JsonObject:
    """RFC 8785 writes 1.0 as 1. Make ratios floats again, in place, in all or part of a report."""
    for path in _paths(protocol, version):
        _follow(report, path)
    return report


@cache
def _paths(protocol: str, version: int) -> list[list[str]]:
    own = getattr(registry.find(protocol, version), "ratio_paths", ())
    return [path.split("/") for path in (*RATIOS, *own)]


def _follow(value: Json, path: list[str]) -> Json:
    """Every number at or below the end of the path becomes a float."""
    if not isinstance(value, dict | list):
        return float(value) if type(value) is int and not path else value
    step, *rest = path or ["*"]
    if step == "*":
        for key in value if isinstance(value, dict) else range(len(value)):
            value[key] = _follow(value[key], rest)
    elif isinstance(value, dict) and step in value:
        value[step] = _follow(value[step], rest)
    return value
