"""What people add to a run in their own words. The words go in blobs, never in the event."""

from ..protocols.shared.characters import is_blank
from ..records.errors import InvalidInput
from ..records.events import Event
from ..records.strict_json import JsonObject
from ..runs import explanations, lifecycle
from ..runs.contents import Contents
from ..runs.planning import stored_form
from . import lookups
from .transaction import Transaction


def reason(why: str, by: str | None) -> Contents:
    if is_blank(why):
        raise InvalidInput("invalid_field", "reason: this must not be blank.")
    return {"reason": [stored_form("reason", {"reason": why, "by": by})]}


def annotate(
    transaction: Transaction, name: str, kind: str, content: JsonObject, trial: str | None
) -> Event:
    run = lookups.run(transaction.state, name)
    about = None if trial is None else lookups.trial(transaction.state, run, trial)
    draft = lifecycle.annotate(run, kind, about)
    if kind == explanations.KIND:
        explanations.require_judgeable(about, content)
    return transaction.record(draft, {"annotation": [stored_form("content", content)]})
