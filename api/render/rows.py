"""Runs and trials as flat rows. Columns may be added, and are never taken away."""

from collections.abc import Mapping
from typing import Any

from evidence_ledger.records.strict_json import JsonObject

RUN_COLUMNS = (
    *("run", "state", "retracted", "retrospective", "derived_from", "protocol", "suite"),
    *("suite_version", "suite_id", "split", "candidate", "repetitions", "frozen_at"),
    *("planned_trials", "valid", "invalid", "missing", "rejections", "agreements"),
    *("agreement_over_planned_trials", "interval_low", "interval_high"),
)
TRIAL_COLUMNS = ("trial", "case", "repetition", "state", "attempts", "input")

_OWN_COLUMNS = {
    "decision": ("reference", "decision", "agrees"),
    "discipline": ("aim", "plan", "kept", "broken"),
    "graded": ("score", "agrees"),
    "reflection": ("track", "arm", "split", "reference", "distance", "said"),
    "review": ("verdicts", "reserve_for"),
}


def finding_columns(protocol: str) -> tuple[str, ...]:
    return (
        *("run", "trial", "case", "repetition", "group", "tags", "status", "problems", "cause"),
        *_OWN_COLUMNS.get(protocol, ()),
        *("attempts", "retried", "seq", "via"),
    )


def of_finding(run: str, record: JsonObject) -> JsonObject:
    return record | {"run": run, "problems": problem_codes(record)}


def problem_codes(record: JsonObject) -> str:
    return " ".join(dict.fromkeys(problem["code"] for problem in record["problems"]))


def of_run(view: Mapping[str, Any]) -> JsonObject:
    suite, plan, headline = view["suite"], view["plan"], view.get("headline", {})
    low, high = headline.get("interval", (None, None))
    return {
        **view,
        **view["status_counts"],
        **{key: plan[key] for key in ("derived_from", "split", "repetitions")},
        **{key: headline.get(key) for key in ("agreements", "agreement_over_planned_trials")},
        "suite": suite["name"],
        "suite_version": suite["version"],
        "suite_id": suite["id"],
        "frozen_at": plan["time"],
        "interval_low": low,
        "interval_high": high,
    }
