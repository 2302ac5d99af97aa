"""Everything that is kept about one trial, and a run's rejections."""

import json

from ..chain import blobs, merkle
from ..chain.checkpoints import Checkpoint
from ..chain.notes import encode_base64
from ..records.events import EventType
from ..records.runs import Remark, Response, Run, RunState, Trial
from ..records.strict_json import JsonObject
from ..records.views import KeptResponse, Receipt, RejectionPage, RejectionView, TrialDetail
from ..runs import context, lifecycle
from ..runs.projections import suite_of
from ..store.database import Snapshot
from ..store.log import damaged
from ..store.witness import differs
from . import findings, lookups, replies
from .submissions import Received
from .views import page, require_redacted

_SHOWN_REJECTIONS = 100


def trial(snapshot: Snapshot, run: Run, trial_id: str, note: str) -> TrialDetail:
    lifecycle.require(run, "show a trial", RunState.SEALED, *lifecycle.CONCLUDED)
    state = snapshot.state
    found = lookups.trial(state, run, trial_id)
    suite = suite_of(state, run.plan.suite)
    case_input = state.input(suite, found.case)
    record = None
    if run.report_seq is not None:
        matches = findings.query(snapshot, run, {"trial": trial_id}, 0, 1)["findings"]
        record = matches[0] if matches else None
    response = found.response
    if run.report_seq is not None and not _agrees(found, record):
        raise differs(f'trial {found.id} of run "{run.name}"')
    annotations = state.remarks(run.name, EventType.RUN_ANNOTATED)
    return {
        "run": run.name,
        "trial": found.id,
        "case": state.case_id(suite, found.case),
        "repetition": found.repetition,
        "prompt": suite.definition.prompt if suite.definition else "",
        "input": None if case_input is None else json.loads(case_input),
        "record": record,
        "response": response and _response(snapshot, run, found.id, response, note),
        "attempts": [
            {"attempt": each.number, "actor": each.actor, "cause": each.cause and each.cause.value}
            for each in found.attempts
        ],
        "rejections": list(
            map(_rejection, state.first_rejections(run, found.id, _SHOWN_REJECTIONS))
        ),
        "annotations": [context.annotation(each) for each in annotations if each.trial == found.id],
    }


def rejections(snapshot: Snapshot, run: Run, after: int, limit: int) -> RejectionPage:
    taken, more = page(snapshot.state.rejections_after(run, after), limit)
    return {"rejections": list(map(_rejection, taken)), "next": taken[-1].seq if more else None}


def _agrees(found: Trial, record: JsonObject | None) -> bool:
    if record is None:
        return found.dormant
    response = found.response
    problems = response.finding.problems if response and response.finding else ()
    own = response and response.seq, len(found.attempts), [each.as_json() for each in problems]
    return own == (record["seq"], record["attempts"], record["problems"])


def _response(
    snapshot: Snapshot, run: Run, trial_id: str, response: Response, note: str
) -> KeptResponse:
    log = snapshot.log
    row = log.row(response.seq)
    event = row.event()
    (blob_id,) = event.blobs["response"]
    blob = log[blob_id] if blob_id in log else None  # noqa: SIM401
    if blob is None:
        require_redacted(snapshot, run, event)
    signed = Checkpoint.unverified(note)
    size = signed.size
    receipt: Receipt | None = None
    if blob is not None and response.finding and row.seq < size:
        salt = blob[: blobs.SALT_BYTES]
        received = Received(trial_id, row.seq, row.body, salt, response.finding, True)
        receipt = replies.receipt(run.name, received, note, size, log.node)
        proof = list(map(bytes.fromhex, receipt["proof"]))
        if not merkle.includes(signed.root, size, row.seq, bytes.fromhex(event.hash), proof):
            raise damaged(f"the tree above event {row.seq} does not lead to the signed root")
    return {
        "seq": event.seq,
        "time": event.time,
        "actor": event.actor,
        "via": event.data["via"],
        "attempt": event.data["attempt"],
        "status": event.data["status"],
        "base64": None if blob is None else encode_base64(blob[blobs.SALT_BYTES :]),
        "attachments": {role: ids for role, ids in event.blobs.items() if role != "response"},
        "receipt": receipt,
    }


def _rejection(remark: Remark) -> RejectionView:
    return {
        "seq": remark.seq,
        "time": remark.time,
        "actor": remark.actor,
        "trial": remark.trial,
        "reason": remark.data["reason"],
    }
