"""Proofs about any earlier size of the tree."""

from ..chain import merkle
from ..records.views import ConsistencyProof, InclusionProof
from ..store.log import Log
from .arguments import within


def inclusion(log: Log, seq: int, size: int) -> InclusionProof:
    within("size", size, 1, log.size())
    within("seq", seq, 0, size - 1)
    proof = [node.hex() for node in merkle.inclusion_proof(seq, size, log.node)]
    return {"seq": seq, "size": size, "hash": log.node(0, seq).hex(), "proof": proof}


def consistency(log: Log, old_size: int, size: int) -> ConsistencyProof:
    within("size", size, 1, log.size())
    within("old_size", old_size, 0, size)
    proof = [node.hex() for node in merkle.consistency_proof(old_size, size, log.node)]
    return {"old_size": old_size, "size": size, "proof": proof}
