"""Work on the log as a whole: checking it, folding it, and adding a bundle to it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice

from ..audit import bundle
from ..chain import events
from ..chain.blobs import Blobs
from ..protocols import registry
from ..records.errors import IntegrityError
from ..records.events import FORMAT_VERSION, Event, EventType
from ..runs.projections import Projector
from ..store.contract import Debt, Entry, Log, Session, StoredState, damaged, newer
from ..store.sql import steps
from .extending import frontier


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
