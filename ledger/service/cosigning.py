"""Keeping cosigned checkpoints, and what rests on them: a run's leave to begin, and proofs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..chain import blobs, merkle
from ..chain.checkpoints import Checkpoint
from ..chain.notes import encode_base64
from ..records.errors import IntegrityError, InvalidInput, NotFound
from ..records.events import EventType
from ..records.runs import Run
from ..records.witnessing import POLICY, Cosigned, Proof
from ..runs import lifecycle, witnessing
from .stored_evidence import StoredEvidence
from .transaction import Snapshot, Storage, Transaction

if TYPE_CHECKING:
    from ..chain.policies import Policy


def keep(transaction: Transaction, storage: Storage, note: str, vkeys: Sequence[str]) -> Cosigned:
    """Record cosignatures, unless the same witnesses have signed for all but other cosignatures.

    Otherwise keeping one would itself be news to cosign, and an idle log would grow for ever.
    """
    log = transaction.log
    keys = storage.keys(log)
    try:
        draft = witnessing.keep(note, vkeys)
        witnessing.require_own(note, keys, log.size(), lambda size: merkle.root(size, log.node))
    except IntegrityError as error:
        # It is what was sent that is false, and not the ledger.
        raise InvalidInput(error.code, error.message) from None
    for each in covering(transaction, draft.data["size"]):
        if witnessing.signers(each).issuperset(vkeys):
            return each
    return witnessing.of(transaction.record(draft))


def covering(snapshot: Snapshot, size: int) -> list[Cosigned]:
    """The kept checkpoints that hold the first `size` events, but for cosignatures at their end."""
    last = size - 1
    while snapshot.log.entry(last).type == EventType.CHECKPOINT_COSIGNED:
        last -= 1
    return list(witnessing.holding(last, StoredEvidence(snapshot).cosigned(last)))


def note_of(snapshot: Snapshot, seq: int) -> str:
    """The checkpoint that an event keeps."""
    event = snapshot.event(seq) if 0 <= seq < snapshot.log.size() else None
    if event is None or event.type != EventType.CHECKPOINT_COSIGNED:
        raise NotFound("unknown_event", f"Event {seq} keeps no cosigned checkpoint.")
    return witnessing.of(event)["checkpoint"]


def is_awaited(snapshot: Snapshot, run: Run) -> bool:
    """Whether a run's plan names a quorum, which has yet to cosign it and any study of it."""
    key = "may begin", run.plan.hash
    if not run.is_open or snapshot.memory.records.get(key):
        return False
    if policy := _frozen_policy(snapshot, run):
        evidence = StoredEvidence(snapshot)
        study = evidence.study_of(run)
        frozen = study.frozen["seq"] if study else run.plan.seq
        later = witnessing.holding(frozen, evidence.cosigned(frozen))
        if not any(policy.is_met(witnessing.signers(each)) for each in later):
            return True
        if evidence.begun(run) is None:
            return False  # It may yet join a study.
    snapshot.memory.records[key] = True
    return False


def _frozen_policy(snapshot: Snapshot, run: Run) -> "Policy | None":
    ids = snapshot.event(run.plan.seq).blobs.get(POLICY)
    content = blobs.whole(snapshot.log, ids) if ids else None
    if content is None:
        return None
    from ..chain.policies import Policy

    try:
        policy = Policy.parse(content.decode(errors="replace"))
    except InvalidInput:
        return None  # An attachment may hold anything.
    return None if policy.is_met(()) else policy


def proof(snapshot: Snapshot, run: Run, latest: str) -> Proof:
    """Prove a run's report under the checkpoint that has most cosignatures, or else `latest`."""
    lifecycle.require(run, "be proved", *lifecycle.CONCLUDED)
    seq, log = run.report_seq or 0, snapshot.log
    best = witnessing.fullest(witnessing.holding(seq, StoredEvidence(snapshot).cosigned(seq)))
    note = best["checkpoint"] if best else latest
    size = Checkpoint.unverified(note).size
    if size <= seq:
        raise NotFound("unsigned_event", f'No checkpoint holds the report of "{run.name}" yet.')
    path = "".join(encode_base64(n) + "\n" for n in merkle.inclusion_proof(seq, size, log.node))
    entry = log.entry(seq)
    return {
        "seq": entry.event().seq,
        "event": entry.body.decode(),
        "proof": f"c2sp.org/tlog-proof@v1\nindex {seq}\n{path}\n{note}",
        "cosignatures": best["cosignatures"] if best else [],
    }
