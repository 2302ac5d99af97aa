"""An auditor's own copy of a ledger: a ledger folder without the key, which only ever grows."""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..audit.bundle import Bundle, blob_order
from ..audit.verdict import Failure
from ..chain import events
from ..chain.notes import VerifierKey
from ..records import limits
from ..records.errors import IntegrityError, InvalidInput
from ..records.events import EventType
from ..records.strict_json import JsonObject
from ..runs.projections import Projector
from ..store import lock
from ..store.database import DATABASE, Snapshot, Store
from ..store.log import Row
from . import folder, mirror_proofs
from .mirror_offers import Export, Offer, frontier
from .mirror_proofs import Signed

_PENDING = "checkpoint.next"
"""The checkpoint of events that are being added, so that a kill never leaves them unsigned."""
_SCRATCH = ".fetching"
_OWN_FILES = (folder.CHECKPOINT, _PENDING, _SCRATCH, mirror_proofs.PROOFS, "lock", "lost+found")
_REDACTED = EventType.BLOB_REDACTED
_HELD_BACK = 16 * limits.MIB


@dataclass(frozen=True, slots=True)
class Mirrored:
    events: int
    new_events: int
    redacted_but_held: list[JsonObject]
    """The new redactions of blobs that were copied earlier. A mirror erases nothing."""
    proofs: list[Path]
    """What earlier refusals left."""


def mirror(where: Path, key: str, export: Export) -> Mirrored:
    """Bring the copy up to date, all or nothing. A refusal leaves its proof, and raises."""
    trusted = VerifierKey.parse(key)
    with _working_in(where, trusted) as scratch:
        is_new = not (where / DATABASE).exists()
        store = folder.create_store(scratch) if is_new else folder.open_store(where)
        with closing(store), store.translating():
            start, signed, held = _update(store, where, scratch, trusted, export)
        if is_new:
            _put(scratch / DATABASE, where / DATABASE)
        if (where / _PENDING).exists():
            _put(where / _PENDING, where / folder.CHECKPOINT)
    return Mirrored(signed.size, signed.size - start, held, mirror_proofs.folders(where))


def _update(
    store: Store, where: Path, scratch: Path, key: VerifierKey, export: Export
) -> tuple[int, Signed, list[JsonObject]]:
    paths = [where / folder.CHECKPOINT, where / _PENDING, *mirror_proofs.kept_checkpoints(where)]
    known = list(mirror_proofs.read_signed(paths, key))
    with store.read() as snapshot:
        start = snapshot.log.size()
        # A redaction between a checkpoint and its export leaves a gap that the next one explains.
        for _ in range(2):
            file = scratch / "new.zip"
            with file.open("w+b") as output:
                export(output, start=start)
            with Bundle(file) as new:
                signed = Signed.of(new.note, key)
            offer = Offer(where, scratch, key, export, snapshot.log, file, signed, known)
            offer.require_extension()
            failure = offer.first_failure() if signed.size > start else None
            if not failure or failure.code != "blob_absent":
                break
            known = [*known, signed]
        if failure:
            raise offer.refusal(failure)
        if folder.read_checkpoint(where) != signed.note or (where / _PENDING).exists():
            folder.write_new(scratch / _PENDING, signed.note.encode(), 0o644)
            _put(scratch / _PENDING, where / _PENDING)
        if signed.size == start:
            return start, signed, []
        try:
            with store.translating(), store.write() as writing, Bundle(file, start) as new:
                return start, signed, _append(writing, new)
        except IntegrityError as error:
            raise offer.refusal(Failure(None, "unstorable", error.message)) from None


def _append(snapshot: Snapshot, new: Bundle) -> list[JsonObject]:
    """A blob that arrives together with its redaction is not stored."""
    log, projector = snapshot.log, Projector(snapshot.state)
    tree, expected, weight = frontier(log), log.count_blobs(), 0
    redactions = (events.decode(raw) for raw in new.reaching_back())
    erased = {each for e in redactions if e.type == _REDACTED for each in e.data["blobs"]}
    held = []
    for raw in new.events():
        event = events.decode(raw)
        found = new.blobs_of(event)
        ids = [each for each in blob_order(event) if each in found and each not in erased]
        blobs = {each: found[each] for each in ids}
        subtrees = b"".join(tree.append(bytes.fromhex(event.hash)))
        log.append(Row(event.seq, event.type, event.run, subtrees, raw), blobs)
        projector.apply(event, blobs)
        if event.type == _REDACTED and event.data["blobs"][0] in log:
            target = {name: event.data[name] for name in ("event", "role")}
            held.append({"seq": event.seq, "run": event.run, **target})
        expected += len(ids)
        weight += len(raw) + sum(map(len, blobs.values()))
        if weight > _HELD_BACK:
            snapshot.flush()
            weight = 0
    if log.count_blobs() != expected:
        raise IntegrityError("wrong_blob", "A blob is named twice.")
    return held


@contextmanager
def _working_in(where: Path, key: VerifierKey) -> Iterator[Path]:
    """The folder, locked, with an empty place for drafts. One that stays empty is removed."""
    existed = where.exists()
    _require_mirror(where, key)
    scratch = where / _SCRATCH
    with lock.locked(where / "lock", folder.WAIT_SECONDS):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            if not existed and os.listdir(where) == ["lock"]:
                with suppress(OSError):
                    (where / "lock").unlink()
                    where.rmdir()


def _require_mirror(where: Path, key: VerifierKey) -> None:
    if (where / folder.KEY).exists():
        raise InvalidInput(
            "not_a_mirror", f"{where} is a ledger with its own key. Give the mirror a new folder."
        )
    if (where / DATABASE).exists():
        store, own = folder.open_guarded(where, folder.WAIT_SECONDS, repairing=False)
        store.close()
        if own != key:
            raise IntegrityError("wrong_key", f"{where} mirrors the ledger of another key: {own}.")
    elif not (where.is_dir() and set(os.listdir(where)) <= set(_OWN_FILES)):
        folder.make_empty(where)


def _put(source: Path, target: Path) -> None:
    folder.sync(source)
    os.replace(source, target)
    folder.sync(target)
