"""What a sender is told of its submissions, once they are durable."""

from collections.abc import Sequence

from ..chain import merkle
from ..records.errors import Fault
from ..records.views import Batch, LineOutcome, Receipt
from ..store.contract import Store
from .submissions import Acceptable, Received, Rejected, Verdict
from .writer import Signed


def to_one(store: Store, run: str, verdict: Verdict, signed: Signed) -> Receipt:
    if isinstance(verdict, Rejected):
        raise verdict.error()
    assert isinstance(verdict, Received)
    return _receipts(store, run, [verdict], signed)[0]


def to_many(store: Store, run: str, verdicts: Sequence[Verdict], signed: Signed | None) -> Batch:
    """Without `signed`, outcomes carry no receipts."""
    outcomes = [_outcome(line, verdict) for line, verdict in enumerate(verdicts, 1)]
    if signed:
        received = [verdict for verdict in verdicts if isinstance(verdict, Received)]
        taken = (outcome for outcome in outcomes if "status" in outcome)
        for outcome, receipt in zip(taken, _receipts(store, run, received, signed), strict=True):
            outcome["receipt"] = receipt
    return {"outcomes": outcomes}


def require_all(verdicts: Sequence[Verdict]) -> None:
    """An atomic batch fails as its first fault would, and lists them all."""
    refused = [(n, v) for n, v in enumerate(verdicts, 1) if isinstance(v, Rejected)]
    if refused:
        first = refused[0][1].error()
        faults = [Fault(f"line {line}", verdict.message) for line, verdict in refused]
        raise type(first)(first.code, "No response of the batch was recorded.", faults)


def _receipts(store: Store, run: str, received: list[Received], signed: Signed) -> list[Receipt]:
    def proved(nodes: merkle.Nodes) -> list[Receipt]:
        return [receipt(run, each, signed.note, signed.size, nodes) for each in received]

    if not any(each.duplicate for each in received):
        return proved(lambda level, index: signed.nodes[level, index])
    with store.read() as session:
        return proved(lambda *at: signed.nodes.get(at) or session.log.node(*at))


def receipt(run: str, received: Received, note: str, size: int, nodes: merkle.Nodes) -> Receipt:
    proof = merkle.inclusion_proof(received.seq, size, nodes)
    return {
        "run": run,
        "trial": received.trial,
        "seq": received.seq,
        "hash": merkle.leaf_hash(received.event).hex(),
        "salt": received.salt.hex(),
        "status": "invalid" if received.finding.problems else "valid",
        "problems": [
            {"code": p.code, "field": p.field} if p.field else {"code": p.code}
            for p in received.finding.problems
        ],
        "duplicate": received.duplicate,
        "event": received.event.decode(),
        "proof": [node.hex() for node in proof],
        "checkpoint": note,
    }


def _outcome(line: int, verdict: Verdict) -> LineOutcome:
    if isinstance(verdict, Acceptable):
        return {"line": line, "outcome": "acceptable", "trial": verdict.trial.id}
    if isinstance(verdict, Received):
        return {
            "line": line,
            "outcome": "duplicate" if verdict.duplicate else "recorded",
            "trial": verdict.trial,
            "status": "invalid" if verdict.finding.problems else "valid",
        }
    return {
        "line": line,
        "outcome": "rejected",
        "trial": verdict.trial.id if verdict.trial else None,
        "code": verdict.reason.value,
        "detail": verdict.message,
    }
