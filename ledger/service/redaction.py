"""Erasing blobs, on the record."""

from ..records.errors import InvalidInput, NotFound, Refused, quoted
from ..records.events import Event
from ..runs import lifecycle
from ..runs.contents import Contents
from ..runs.projections import suite_of
from . import lookups
from .transaction import Transaction


def redact(
    transaction: Transaction,
    name: str,
    reason: Contents,
    trial: str | None,
    seq: int | None,
    inputs: bool,
    role: str | None,
) -> list[Event]:
    """One event for each role erased. What is already erased is passed over."""
    if [trial is not None, seq is not None, inputs].count(True) != 1:
        raise InvalidInput("invalid_field", "Name one of: a trial, an event, or the inputs.")
    state, log = transaction.state, transaction.log
    run = lookups.run(state, name)
    lifecycle.require(run, "be redacted", *lifecycle.CONCLUDED)
    suite = suite_of(state, run.plan.suite)
    if trial is not None:
        # A reply or a rejected copy often holds the same text as the response.
        mark = lookups.trial(state, run, trial).id.encode()
        rows = transaction.snapshot.events_of(run)
        mentions = (row.event() for row in rows if mark in (row.body or b""))
        targets = [
            e for e in mentions if e.type in lifecycle.OF_A_TRIAL and e.data["trial"] == trial
        ]
    elif seq is not None and not 0 <= seq < log.size():
        raise NotFound("unknown_event", f"There is no event {seq}.")
    else:
        targets = [log.row(suite.seq if seq is None else seq).event()]
        role = "inputs" if inputs else role
    chosen = [(event, each) for event in targets for each in event.blobs if role in (None, each)]
    if not chosen:
        what = "nothing" if role is None else f"no {quoted(role)}"
        raise Refused("not_redactable", f"There is {what} there to redact.")
    recorded = []
    for event, each in chosen:
        try:
            draft = lifecycle.redact(state, run, suite, event, each)
        except Refused as refusal:
            if refusal.code == "already_redacted":
                continue
            raise
        recorded.append(transaction.record(draft, reason))
        log.erase(draft.data["blobs"])
    return recorded
