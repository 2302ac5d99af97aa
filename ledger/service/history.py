"""Work on the log as a whole: checking, folding, exporting and extending it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import chain, islice, takewhile
from typing import BinaryIO

from ..audit import bundle
from ..chain import events, merkle
from ..chain.blobs import Blobs
from ..chain.checkpoints import Checkpoint
from ..chain.keys import Keys
from ..protocols import registry
from ..records.errors import IntegrityError
from ..records.events import FORMAT_VERSION, Event, EventType
from ..records.lines import Lines
from ..records.ordering import STAGE_ITEMS, slices
from ..runs import gradings
from ..runs.projections import Projector
from ..store.contract import Debt, Entry, Log, Session, StoredState, damaged, newer
from ..store.disk import successor_advice
from ..store.sql import steps
from . import fetching
from .transaction import Snapshot, Storage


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


def checked_events(log: Log, start: int = 0) -> Iterator[tuple[Event, int]]:
    """Each event with its format's version. A broken chain, or a blob that is lost, raises."""
    tree, prev = frontier(log, start), log.entry(start - 1).hash.hex() if start else events.GENESIS
    absent: dict[str, int] = {}
    for entry in log.entries(start - 1 if start else None):
        event, fields = entry.event(), events.parse(entry.body)
        place = tree.size, prev, b"".join(tree.append(entry.hash))
        if (entry.seq, fields.get("prev"), entry.subtrees) != place:
            raise damaged(f"event {entry.seq} does not follow the one before it")
        prev = event.hash
        absent.update((each, event.seq) for each in bundle.blob_order(event) if each not in log)
        for erased in erased_by(event):
            absent.pop(erased, None)
        yield event, fields.get("v", 0)
    if absent:
        raise damaged(f"a blob of event {min(absent.values())} is absent, and was not redacted")


def erased_by(event: Event) -> list[str]:
    """The ids of the blobs that the event redacts, if it is a redaction."""
    return event.data["blobs"] if event.type == EventType.BLOB_REDACTED else []


class Fold:
    """Folds a log into a state that starts empty. What a later version wrote is refused."""

    def __init__(self, state: StoredState) -> None:
        self._state = state
        self._projector = Projector(state)
        self._size = 0

    def follow(self, log: Log, debts: Sequence[Debt] = ()) -> None:
        """Fold what is new. An event that is one of `debts` gets only the steps that are done."""
        owed, known = {debt.seq: debt for debt in debts}, frozenset(EventType)
        for event, version in checked_events(log, self._size):
            if version != FORMAT_VERSION or event.type not in known:
                raise newer()
            is_plan = event.type == EventType.PLAN_FROZEN
            if is_plan and registry.find(event.data["protocol"], event.data["scorer"]) is None:
                raise newer()
            if debt := owed.get(event.seq):
                self._apply_in_part(event, log, debt)
            else:
                self._projector.apply(event, log)
            self._size += 1

    def _apply_in_part(self, event: Event, log: Log, debt: Debt) -> None:
        state = self._state
        with state.owing(debt._replace(done=0)):
            self._projector.apply(event, log)
        for step in islice(
            steps.of(event, debt.size, lambda: nullcontext((log, state))), debt.done
        ):
            state.pay(debt, step)


def append(
    session: Session,
    new: bundle.Bundle,
    admit: Callable[[bytes, Event, Blobs], None] = lambda *_: None,
) -> list[Event]:
    """Add a verified bundle to the log. A blob that arrives with its redaction is not stored.

    `admit` sees each event first. Returns the new redactions of blobs that the log already held,
    and keeps.
    """
    log, projector = session.log, Projector(session.state)
    tree = frontier(log)
    erased = {each for raw in new.reaching_back() for each in erased_by(events.decode(raw))}
    held = []
    for raw in new.events():
        event = events.decode(raw)
        found = new.blobs_of(event)
        ids = [each for each in bundle.blob_order(event) if each in found and each not in erased]
        blobs = {each: found[each] for each in ids}
        if len(blobs) < len(ids):
            raise IntegrityError("wrong_blob", "A blob is named twice.")
        admit(raw, event, blobs)
        subtrees = b"".join(tree.append(bytes.fromhex(event.hash)))
        log.append(Entry(event.seq, event.type, event.run, subtrees, raw), blobs)
        projector.apply(event, blobs)
        if any(each in log for each in erased_by(event)):
            held.append(event)
    return held


def export(
    snapshot: Snapshot,
    note: str,
    file: BinaryIO,
    runs: Sequence[str] | None,
    with_blobs: bool,
    start: int,
) -> None:
    """Write the events from `start` that `note` signed as a bundle.

    It has all blobs, or those of some runs, of the runs that grade them, and of their studies.
    """
    log, size = snapshot.log, Checkpoint.unverified(note).size
    chosen = list(map(snapshot.run, runs or ()))
    chosen += [each for one in chosen for each in gradings.of(snapshot.state, one).values()]
    owners = {name for each in chosen for name in (each.name, each.plan.suite)}
    whole = (each for each in snapshot.studies() if owners.issuperset(each.runs))
    owners |= {snapshot.event(each.frozen["seq"]).hash for each in whole}
    if log.size() < size:
        raise IntegrityError("behind_checkpoint", "The ledger is behind its own checkpoint.")

    def ids(entry: Entry) -> list[str]:
        if runs is None:
            return entry.blob_ids()
        event = entry.event()
        return bundle.blob_order(event) if (event.run or event.hash) in owners else []

    write_bundle(file, log, note, start, ids if with_blobs else lambda _: ())


def write_bundle(
    file: BinaryIO, log: Log, note: str, start: int, chosen: Callable[[Entry], Iterable[str]]
) -> None:
    """Write the events from `start` that `note` signed, with the blobs `chosen` of each."""
    size, named = Checkpoint.unverified(note).size, Lines()

    def bodies() -> Iterator[bytes]:
        nonlocal named
        named = Lines()
        signed = takewhile(lambda entry: entry.seq < size, log.entries(start - 1))
        for some in slices(signed, STAGE_ITEMS):
            named.append(" ".join(chain.from_iterable(map(chosen, some))).encode())
            yield from [entry.body for entry in some]

    def blobs() -> Iterator[bytes]:
        return fetching.held(log, chain.from_iterable(line.decode().split() for line in named))

    bundle.write(file, note, bodies, blobs)
