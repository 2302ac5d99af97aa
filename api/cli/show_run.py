"""A run without its results: what was frozen, and how many trials are answered."""

from typing import TYPE_CHECKING

from ..render.gates import limits_in_words
from ..render.wording import accounted, counted, settings_in_words
from .output import say

if TYPE_CHECKING:
    from evidence_ledger.records.views import RunView


def show_plan(view: "RunView") -> None:
    suite, plan = view["suite"], view["plan"]
    split = f", split {plan['split']}" if plan["split"] else ""
    say(f"  suite      {suite['name']}, version {suite['version']}{split}")
    say(f"  candidate  {view['candidate']}")
    say(
        f"  trials     {plan['repetitions']:,} for each case, with up to "
        f"{counted(plan['max_attempts'], 'attempt')} of {plan['timeout_seconds']:,} s"
    )
    if plan["settings"]:
        say(f"  settings   {settings_in_words(plan['settings'])}")
    if plan["gate"]:
        say(f"  gate       {limits_in_words(plan['gate'])}")
    say(f"  plan       event {plan['seq']}, hash {plan['hash']}")
    if view["retrospective"]:
        say("  It is retrospective, and its report will say so.")


def show_unscored(view: "RunView") -> None:
    """Counts only, since watching agreement invites stopping at a good moment."""
    say(f"Run {view['run']} is {view['state']}. Until it is scored, only counts are shown.", "bold")
    show_plan(view)
    say(f"{accounted(view)}.")
    if view["rejections"]:
        say(f"{counted(view['rejections'], 'submission was', 'submissions were')} rejected.")
