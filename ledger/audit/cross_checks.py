"""What can still be held against a report that absent blobs keep from being recomputed."""

from collections.abc import Mapping

import orjson

from ..chain import blobs as chain_blobs
from ..chain.blobs import Blobs
from ..protocols.shared.ratios import ratio
from ..records.errors import quoted
from ..records.events import Event
from ..records.runs import Run, Trial
from ..records.strict_json import JsonObject
from ..runs import context
from .differences import require_keys, wrong
from .state import most_trials


def check_totals(run: Run, stored: JsonObject) -> None:
    """The events alone give these."""
    plan, planned = run.plan, run.planned
    if plan.terms is None:
        # Only the list of trials tells how many reserves opened.
        planned = max(planned, min(stored["planned_trials"], most_trials(run)))
    expected: JsonObject = {
        "run": run.name,
        "protocol": plan.protocol,
        "scorer": plan.scorer,
        "retrospective": plan.retrospective,
        "rejections": run.rejections,
        "planned_trials": planned,
        "status_counts": context.counts(run._replace(planned=planned)),
    }
    require_keys(stored, expected)
    if "agreements" in stored:
        agreements = stored["agreements"]
        require_between(agreements, 0, run.valid)
        shares = {
            "agreement_over_planned_trials": ratio(agreements, planned),
            "agreement_over_valid_responses": ratio(agreements, run.valid),
        }
        require_keys(stored, shares)


def require_between(agreements: int, least: int, most: int) -> None:
    if not least <= agreements <= most:
        claimed = quoted(agreements)
        raise wrong("report", f"agreements is {claimed}, but can only be from {least} to {most}")


def check_findings(
    trials: Mapping[str, Trial], event: Event, blobs: Blobs, stored: JsonObject | None
) -> None:
    """The stored findings must agree with the events, and the stored report with them."""
    if not chain_blobs.holds(blobs, event.blobs["findings"]):
        return
    answered = {name: trial.response for name, trial in trials.items() if trial.response}
    count = agreements = 0
    for record in map(orjson.loads, chain_blobs.lines(blobs, event.blobs["findings"])):
        response = answered.pop(record["trial"], None)
        recorded = (response.status, response.seq) if response else ("missing", None)
        if (record["status"], record["seq"]) != recorded:
            raise wrong("findings", f"the events do not bear out trial {quoted(record['trial'])}")
        count += 1
        agreements += record["status"] == "valid" and record.get("agrees") is True
    for name in answered:
        raise wrong("findings", f"there is none for trial {name}")
    if stored is not None:
        totals = {"planned_trials": count, "agreements": agreements}
        require_keys(stored, {key: totals[key] for key in totals if key in stored})
