"""The rule of keeping cosignatures, and what those that were kept show of a plan."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice, takewhile

from ..chain.checkpoints import Checkpoint
from ..chain.cosignatures import NoteKey, time_of
from ..chain.keys import Keys
from ..chain.notes import Note
from ..protocols import registry
from ..records.errors import IntegrityError, InvalidInput, Refused, quoted
from ..records.events import Draft, Event, EventType, timestamp
from ..records.runs import Run
from ..records.witnessing import Cosignature, Cosigned, Witnessing
from .evidence import Evidence

_CONSIDERED = 100
"""How many checkpoints a report chooses from. A plan may wait while thousands are cosigned."""


def keep(note: str, witnesses: Sequence[str]) -> Draft:
    """Record a checkpoint whose lines are the ledger's, then a true one of each witness in turn."""
    from ..chain import policies

    keys, parsed = list(map(NoteKey.parse, witnesses)), Note.parse(note)
    if not 1 <= len(keys) == len({key.public for key in keys}) <= policies.WITNESSES:
        why = f"witnesses: give 1 to {policies.WITNESSES} keys, each of them once."
        raise InvalidInput("invalid_field", why)
    for key in keys:
        if not (key.is_checkable and key.cosignature(parsed)):
            why = f"It has no cosignature of {quoted(key.name, 200)} that can be checked."
            raise IntegrityError("bad_cosignature", why)
    if [(name, raw[:4]) for name, raw in parsed.signatures[1:]] != [(k.name, k.id) for k in keys]:
        why = "After the ledger's signature it must have one line for each witness, in order."
        raise IntegrityError("bad_cosignature", why)
    size = Checkpoint.unverified(note).size
    data = {"size": size, "checkpoint": note, "witnesses": list(witnesses)}
    return Draft(EventType.CHECKPOINT_COSIGNED, None, data)


def require_own(note: str, keys: Keys, size: int, root_at: Callable[[int], bytes | None]) -> None:
    """Require that the ledger signed this checkpoint, and that its `size` events extend it."""
    signed = Checkpoint.verified(note, keys)
    if not 0 < signed.size <= size or root_at(signed.size) != signed.root:
        raise IntegrityError(
            "history_rewritten",
            f"The cosigned checkpoint, of size {signed.size}, is of another history than this one.",
        )


def of(event: Event) -> Cosigned:
    """What an event kept. Its cosignatures were checked when it was recorded or replayed."""
    data = event.data
    lines = Note.parse(data["checkpoint"]).signatures[1:]
    return {
        "seq": event.seq,
        "size": data["size"],
        "checkpoint": data["checkpoint"],
        "cosignatures": [
            shown(vkey, raw[4:]) for vkey, (_, raw) in zip(data["witnesses"], lines, strict=True)
        ],
    }


def shown(vkey: str, cosignature: bytes) -> Cosignature:
    time = timestamp(datetime.fromtimestamp(time_of(cosignature), UTC))
    return {"witness": vkey.partition("+")[0], "vkey": vkey, "time": time}


def signers(cosigned: Cosigned) -> set[str]:
    return {each["vkey"] for each in cosigned["cosignatures"]}


def fullest(candidates: Iterable[Cosigned]) -> Cosigned | None:
    """The checkpoint with the most cosignatures. A tie goes to the earliest."""
    return max(candidates, key=lambda each: len(each["cosignatures"]), default=None)


def holding(seq: int, kept: Iterable[Cosigned]) -> Iterator[Cosigned]:
    """The checkpoints whose trees hold the event `seq`."""
    return (each for each in kept if each["size"] > seq)


def in_time(
    evidence: Evidence, runs: Sequence[Run], frozen: int, kept: Iterable[Cosigned]
) -> Iterator[Cosigned]:
    """The checkpoints that hold the event `frozen`, and were kept before any of the runs began.

    That a tree holds no attempt is not enough: an operator could save its checkpoint, and have it
    cosigned only on liking the results.
    """
    begun = [seq for run in runs if (seq := evidence.begun(run)) is not None]
    first = min(begun, default=None)
    return holding(frozen, takewhile(lambda each: first is None or each["seq"] < first, kept))


def judged(runs: Sequence[Run], cosigned: Cosigned | None) -> Witnessing:
    """What a checkpoint that came in time, or the lack of one, shows of the runs' plans."""
    plans = [run.plan for run in runs]
    if any(registry.nearest(plan.protocol, plan.scorer).is_grading for plan in plans):
        return {"status": "grading", "cosignatures": []}
    if any(plan.retrospective for plan in plans):
        return {"status": "retrospective", "cosignatures": []}
    if cosigned is None:
        return {"status": "not_witnessed", "cosignatures": []}
    return {"status": "witnessed", "cosignatures": cosigned["cosignatures"]}


def stated(evidence: Evidence, runs: Sequence[Run], frozen: int) -> Witnessing | None:
    """Who cosigned the event `frozen` in time, by keys that are only the operator's word.

    None in a ledger that has no cosignatures.
    """
    if next(iter(evidence.cosigned(0)), None) is None:
        return None
    candidates = in_time(evidence, runs, frozen, evidence.cosigned(frozen))
    return judged(runs, fullest(islice(candidates, _CONSIDERED)))


def awaited(run: str) -> Refused:
    """The refusal to begin a run whose plan names a quorum that has not cosigned it."""
    return Refused(
        "awaits_witnesses",
        f'Run "{run}" was planned with --policy, and that quorum has not cosigned its plan, so no '
        "model is asked. To finish: evidence-ledger cosign --policy FILE. To do without "
        "witnesses, abandon the run and plan another.",
    )
