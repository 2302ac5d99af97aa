"""Moving a ledger between a folder and PostgreSQL, so that at no moment both can be written.

The target is fenced, filled and verified. Then the source is fenced for good, and only then is the
target opened. Each step is one commit, so a move that was cut short goes on from where it stopped.
"""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice

from ..audit.bundle import blob_order
from ..chain.checkpoints import Checkpoint
from ..chain.notes import Signer, VerifierKey
from ..records.errors import IntegrityError, InvalidInput, Refused
from ..records.locations import KEY_FILE, Database, Location
from ..runs.projections import Projector
from ..store import disk
from ..store.contract import Fence, Log, Session, Store
from ..store.key_file import KeyFile
from . import extending, history, opening
from .auditing import verify_ledger
from .transaction import Storage

_EVENTS_AT_ONCE = 20_000


@dataclass(frozen=True, slots=True)
class Moved:
    events: int
    vkey: str


def move(source: Location, target: Location) -> Moved:
    """Writers to the source wait until it is over, and are then refused."""
    if any(isinstance(end, Database) and end.key_file is None for end in (source, target)):
        why = f"Give --key-file FILE, or set {KEY_FILE}: where the database's key is, or is to be."
        raise InvalidInput("no_signing_key", why)
    old = opening.open_storage(source)
    with closing(old.store), closing(opening.prepared(target)) as new:
        # Under the lock, a target that is the source itself would only be waited for.
        _require_movable(old.store, new)
        old.key_file.ask()
        with old.store.locked():
            _require_movable(old.store, new)
            with old.store.read() as session:
                fence = session.log.fence()
            fence = fence or _copy_and_retire(old, new, target)
        with new.locked(), new.write() as session:
            if session.log.fence() == Fence(fence.move, None):
                session.log.set_fence(None)
        with old.store.read() as session:
            return Moved(session.log.size(), str(old.keys(session.log).current))


def _require_movable(old: Store, new: Store) -> None:
    """The target is empty, or a fenced beginning of the source, or where the source has gone."""
    with old.read() as source, new.read() as target:
        gone, fence = source.log.fence(), target.log.fence()
        if gone and gone.target is None:
            why = f"The move to {old.location} is unfinished. Run that again first."
        elif gone:
            is_ours = fence in (None, Fence(gone.move, None))
            if is_ours and _begins_with(target.log, source.log):
                return
            why = f"{old.location} has already been moved, to {gone.target}."
        elif not target.log.size() or (fence and _begins_with(source.log, target.log)):
            return
        else:
            why = f"{new.location} already holds a ledger. Nothing is overwritten."
    raise Refused("not_movable", why)


def _begins_with(log: Log, beginning: Log) -> bool:
    last = beginning.last()
    return last is not None and last.seq < log.size() and log.entry(last.seq) == last


def _copy_and_retire(old: Storage, new: Store, target: Location) -> Fence:
    """Returns the source's fence. The caller has the source's lock."""
    arriving = Fence(os.urandom(8).hex(), None)
    with old.store.write() as session:
        # A role that could not set the fence should learn so before the long work.
        session.log.set_fence(None)
        extending.require_extension(old, session.log, old.store.checkpoint())
        key, tree = old.keys(session.log).current, extending.frontier(session.log)
    signer = _bring_key(old.key_file, opening.key_file_of(target), key)
    note = signer.sign(Checkpoint(key.name, tree.size, tree.root()).text)
    with new.read() as session:
        had_events = session.log.size() > 0
    with old.store.read() as source:
        has_more = True
        while has_more:
            with _behind(arriving, new) as session:
                has_more = _copy_some(source.log, session)
        with _behind(arriving, new) as session:
            held = session.log.secrets()
            for digest, token in source.log.secrets().items():
                if digest not in held:
                    session.log.add_secret(digest, token)
    if had_events:
        new.scrub()
    with new.locked():
        new.keep_checkpoint(note)
    if failures := verify_ledger(target, key=str(key)).failures:
        raise IntegrityError(
            failures[0].code,
            f"The copy in {new.location} does not verify, so {old.store.location} stays in use: "
            f"{failures[0].message}",
        )
    with old.store.write() as session:
        session.log.set_fence(gone := arriving._replace(target=new.location))
    return gone


@contextmanager
def _behind(fence: Fence, store: Store) -> Iterator[Session]:
    """A transaction that may append, though to everyone else the store stays fenced."""
    with store.locked(), store.write() as session:
        if session.log.size() and not session.log.fence():
            raise Refused("not_movable", f"{store.location} has meanwhile been made a ledger.")
        session.log.set_fence(None)
        yield session
        session.log.set_fence(fence)


def _copy_some(source: Log, target: Session) -> bool:
    """Append the next events with their blobs, and say whether any are left."""
    log, projector = target.log, Projector(target.state)
    for entry in islice(source.entries(log.size() - 1), _EVENTS_AT_ONCE):
        event = entry.event()
        blobs = {each: blob for each in blob_order(event) if (blob := source.get(each))}
        log.append(entry, blobs)
        projector.apply(event, blobs)
        # An earlier try may have copied what has been redacted since.
        log.release(erased := history.erased_by(event))
        log.erase(erased)
    return log.size() < source.size()


def _bring_key(old: KeyFile, new: KeyFile, key: VerifierKey) -> Signer:
    """Copy the key's file as it is, unless the target has one, which must then be the same key."""
    if new.exists():
        new.ask()
        return new.signer(key)
    signer = old.signer(key)
    with disk.StorageErrors():
        draft = new.require_new().with_name(f"{new.path.name}.next-draft")
        draft.unlink(missing_ok=True)
        disk.write_new(draft, old.of(key).read_bytes(), 0o600)
        disk.move(draft, new.path)
    return signer
