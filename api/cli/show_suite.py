"""What a corrected suite means for the runs that came before it."""

from typing import TYPE_CHECKING

from ..client.connection import Connection, every
from ..render.wording import clipped, counted
from .output import say

if TYPE_CHECKING:
    from evidence_ledger.records.views import SuiteListing


def listing(ledger: Connection, suite_id: str) -> "SuiteListing":
    found: SuiteListing = next(s for s in every("suites", ledger.suites) if s["id"] == suite_id)
    return found


def show_affected(suite: "SuiteListing") -> None:
    if not (stated := suite["corrects"]):
        return
    say()
    say(
        f"Version {suite['version']} of {suite['name']} corrects version {stated['version']}: "
        f"{clipped(stated['reason'], 300)}",
        "yellow",
    )
    if affected := suite["affected_runs"]:
        runs = counted(len(affected), "run is", "runs are")
        say(
            f"  {runs} affected: {', '.join(affected)}. Old reports stand, and name the correction."
        )
    else:
        say("  No run in this ledger is affected.")
