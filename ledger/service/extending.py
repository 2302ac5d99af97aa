"""Telling whether a log extends a checkpoint, without which it must not be signed again."""

from ..chain import merkle
from ..chain.checkpoints import Checkpoint
from ..chain.keys import Keys
from ..records.errors import IntegrityError
from ..store.contract import Log
from ..store.disk import successor_advice
from .transaction import Storage


def frontier(log: Log, size: int | None = None) -> merkle.Frontier:
    size = log.size() if size is None else size
    return merkle.Frontier(size, [log.node(*peak) for peak in merkle.subtrees(0, size)])


def extends(log: Log, signed: Checkpoint) -> bool:
    """Whether the log begins with the events that a checkpoint signed."""
    tree = frontier(log)
    if signed.size > tree.size:
        return False
    proof = merkle.consistency_proof(signed.size, tree.size, log.node)
    return merkle.extends(tree.root(), tree.size, signed.root, signed.size, proof)


def may_follow_a_rotation(note: str, keys: Keys, size: int) -> bool:
    """Whether a checkpoint is of this origin, beyond a log's `size`, and by none of its keys."""
    stated = Checkpoint.unverified(note)
    is_beyond = stated.origin == keys.first.name and stated.size > size
    return is_beyond and not keys.may_have_signed(note)


def require_extension(storage: Storage, log: Log, note: str) -> int | None:
    """Refuse a log that forks from its last checkpoint. Returns that one's size, unless torn."""
    keys = storage.keys(log)
    try:
        signed = Checkpoint.unverified(note)
        if not may_follow_a_rotation(note, keys, log.size()):
            Checkpoint.verified(note, keys)
    except IntegrityError:
        return None
    if extends(log, signed):
        return signed.size
    raise IntegrityError(
        "behind_checkpoint",
        f"This ledger has {log.size()} events, which do not extend the {signed.size} that it "
        f"last signed, so it will not sign again. Restore a newer copy, or "
        f"{successor_advice(storage.store.location)}",
    )
