"""Copying a ledger that is in use, and bringing one back without forking its log."""

import fcntl
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from ..audit.anchors import Anchor
from ..audit.bundle import blob_order
from ..chain import merkle
from ..chain.checkpoints import Checkpoint
from ..chain.notes import VerifierKey
from ..records.errors import IntegrityError, InvalidInput, Refused
from ..records.events import EventType
from ..store import lock
from ..store.database import DATABASE, Store
from ..store.log import Log, damaged
from . import folder

_DATABASE_FILES = (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm", f"{DATABASE}-journal")
_OWN_FILES = (*_DATABASE_FILES, folder.KEY, folder.CHECKPOINT, "lock", "lost+found")
_SCRATCH = ".copying-"
_SET_ASIDE = "replaced-"


@dataclass(frozen=True, slots=True)
class BackedUp:
    events: int
    vkey: str
    has_key: bool


@dataclass(frozen=True, slots=True)
class Restored:
    events: int
    vkey: str
    has_key: bool
    signed_events: int
    """The size of the last checkpoint that is known."""
    is_behind: bool
    was_compared: bool
    """Whether any checkpoint was known but the backup's own."""
    set_aside: Path | None


class _Copy(NamedTuple):
    note: str
    size: int
    redacted_but_held: int


def back_up(source: Path, destination: Path, *, with_key: bool = True) -> BackedUp:
    """The database appears last, so a folder that has one is a whole backup."""
    store, key = folder.open_guarded(source, folder.WAIT_SECONDS, repairing=False)
    with closing(store), _new_folder(destination), _scratch(destination) as scratch:
        note, size, _ = _copy(store, key, scratch)
        has_key = with_key and (source / folder.KEY).exists()
        with store.translating():
            if has_key:
                folder.write_new(scratch / folder.KEY, (source / folder.KEY).read_bytes(), 0o600)
            folder.write_new(scratch / folder.CHECKPOINT, note.encode(), 0o644)
            for name in (*[folder.KEY] * has_key, folder.CHECKPOINT, DATABASE):
                _move(scratch / name, destination / name)
            folder.sync(destination)
    return BackedUp(size, str(key), has_key)


def restore(backup: Path, where: Path, checkpoints: Sequence[Anchor] = ()) -> Restored:
    """What `where` holds is set aside, and its last checkpoint is kept, so that nothing forks."""
    store, key = folder.open_guarded(backup, folder.WAIT_SECONDS, repairing=False)
    with closing(store), ExitStack() as stack:
        if where.exists() and where.samefile(backup):
            raise InvalidInput("invalid_field", "A backup cannot be restored onto itself.")
        known = [_signed_by(key, anchor) for anchor in checkpoints]
        if where.is_dir() and any(where.iterdir()):
            _require_ledger_folder(where)
        else:
            stack.enter_context(_new_folder(where))
        scratch = stack.enter_context(_scratch(where))
        own, size, redacted_but_held = _copy(store, key, scratch)
        if redacted_but_held:
            raise Refused(
                "holds_redacted",
                f"{backup} still holds blobs that were redacted, and would bring them back. "
                f"Restore from a clean copy: evidence-ledger mirror CLEAN --ledger {backup} "
                f"--key {key}",
            )
        stack.enter_context(store.translating())
        stack.enter_context(lock.locked(where / "lock", folder.WAIT_SECONDS))
        known += _last_checkpoint(where, key, is_needed=not known)
        note, is_behind = _newest(scratch, [own, *known])
        folder.write_new(scratch / folder.CHECKPOINT, note.encode(), 0o644)
        brought = [folder.CHECKPOINT, DATABASE]
        if (backup / folder.KEY).exists() and not _holds_key(where, key):
            folder.write_new(scratch / folder.KEY, (backup / folder.KEY).read_bytes(), 0o600)
            brought.insert(1, folder.KEY)
        with _unused(where):
            aside = _swap(where, scratch, brought)
    signed = Checkpoint.unverified(note).size
    return Restored(size, str(key), _holds_key(where, key), signed, is_behind, bool(known), aside)


def _copy(store: Store, key: VerifierKey, scratch: Path) -> _Copy:
    """A checked copy of the database, in `scratch`."""
    source = store.folder
    has_key = (source / folder.KEY).exists()
    with ExitStack() as locked:
        if (source / "lock").exists():
            locked.enter_context(store.locked())
        note = folder.read_checkpoint(source) if has_key else folder.last_signed(store, key)
        if has_key:
            # Writers may go on, since the copy can be signed wherever it ends.
            locked.close()
        store.copy_to(scratch)
    with closing(Store(scratch, folder.WAIT_SECONDS)) as copy, copy.read() as snapshot:
        tree, held = _checked(snapshot.log)
        signed = None
        with suppress(IntegrityError):
            signed = Checkpoint.verified(note, key)
        if signed and not _extends(snapshot.log, signed):
            raise IntegrityError(
                "behind_checkpoint",
                f"{source} has {tree.size:,} events, which do not extend the {signed.size:,} "
                "that its checkpoint signed, so it was not copied. Check it with: "
                "evidence-ledger verify",
            )
    with store.translating():
        (scratch / DATABASE).chmod(0o600)
        folder.sync(scratch / DATABASE)
        if has_key:
            note = folder.read_signer(source, key).sign(
                Checkpoint(key.name, tree.size, tree.root()).text
            )
    return _Copy(note, tree.size, held)


def _checked(log: Log) -> tuple[merkle.Frontier, int]:
    """The tree, and how many redacted blobs remain. A copy of damage would pass for a backup."""
    tree, held = merkle.Frontier(), 0
    absent: dict[str, int] = {}
    for row in log.rows():
        event = row.event()
        if row.seq != tree.size or b"".join(tree.append(row.subtrees[:32])) != row.subtrees:
            raise damaged(f"event {row.seq} does not follow the one before it")
        for blob_id in blob_order(event):
            if blob_id in log:
                log[blob_id]  # Reading a blob checks it against its id.
            else:
                absent[blob_id] = row.seq
        for erased in event.data["blobs"] if event.type == EventType.BLOB_REDACTED else ():
            held += absent.pop(erased, None) is None
    if absent:
        raise damaged(f"a blob of event {min(absent.values())} is absent, and was not redacted")
    return tree, held


def _extends(log: Log, signed: Checkpoint) -> bool:
    return signed.size <= log.size() and merkle.root(signed.size, log.node) == signed.root


def _newest(scratch: Path, notes: list[str]) -> tuple[str, bool]:
    """The checkpoint to keep, and whether the copy fails to extend it. Such a one comes first."""
    with closing(Store(scratch, folder.WAIT_SECONDS)) as copy, copy.read() as snapshot:
        ranked = [
            (not _extends(snapshot.log, signed), signed.size, note)
            for note, signed in zip(notes, map(Checkpoint.unverified, notes), strict=True)
        ]
    is_behind, _, note = max(ranked)
    return note, is_behind


def _signed_by(key: VerifierKey, anchor: Anchor) -> str:
    try:
        Checkpoint.verified(anchor.note, key)
    except IntegrityError:
        raise Refused(
            "another_ledger",
            f"{anchor.name} is not a checkpoint of the ledger in this backup. Nothing was changed.",
        ) from None
    return anchor.note


def _last_checkpoint(where: Path, key: VerifierKey, is_needed: bool) -> list[str]:
    note = folder.read_checkpoint(where)
    try:
        Checkpoint.unverified(note)
    except IntegrityError:
        if is_needed and (where / DATABASE).exists():
            raise Refused(
                "no_checkpoint",
                f"{where / folder.CHECKPOINT} is absent or torn, so nothing tells whether the "
                "backup is behind. Give the newest one that you have with --checkpoint FILE.",
            ) from None
        return []
    return [_signed_by(key, Anchor(str(where / folder.CHECKPOINT), note))]


def _holds_key(where: Path, key: VerifierKey) -> bool:
    try:
        folder.read_signer(where, key)
    except (IntegrityError, Refused):
        return False
    return True


def _require_ledger_folder(where: Path) -> None:
    names = (path.name for path in where.iterdir())
    if not any(name in _OWN_FILES or name.startswith((_SCRATCH, _SET_ASIDE)) for name in names):
        raise InvalidInput("output_exists", f"{where} is neither empty nor a ledger's folder.")


@contextmanager
def _unused(where: Path) -> Iterator[None]:
    """An open connection keeps a shared lock on these files, and would write to the old ones."""
    with ExitStack() as held:
        for name in (DATABASE, f"{DATABASE}-shm"):
            with suppress(FileNotFoundError):
                file = held.enter_context((where / name).open("r+b"))
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    raise Refused(
                        "ledger_in_use",
                        f"A server or another command has {where} open. Stop it, then restore.",
                    ) from None
        yield


def _swap(where: Path, scratch: Path, brought: list[str]) -> Path | None:
    """Stopped at any point, the folder has its newest checkpoint, and every old file is kept."""
    old = [name for name in dict.fromkeys((*brought, *_DATABASE_FILES)) if (where / name).exists()]
    aside = None
    if old:
        prefix = f"{_SET_ASIDE}{datetime.now(UTC):%Y%m%dT%H%M%SZ}-"
        aside = Path(tempfile.mkdtemp(prefix=prefix, dir=where))
        if folder.CHECKPOINT in old:
            kept = (where / folder.CHECKPOINT).read_bytes()
            folder.write_new(aside / folder.CHECKPOINT, kept, 0o644)
    _move(scratch / folder.CHECKPOINT, where / folder.CHECKPOINT)
    for name in old:
        if aside and name != folder.CHECKPOINT:
            os.replace(where / name, aside / name)
    if aside:
        folder.sync(aside)
    for name in brought[1:]:
        _move(scratch / name, where / name)
    return aside


def _move(source: Path, target: Path) -> None:
    os.replace(source, target)
    folder.sync(target)


@contextmanager
def _new_folder(path: Path) -> Iterator[None]:
    existed = path.exists()
    folder.make_empty(path)
    try:
        yield
    except BaseException:
        if not existed:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent) as name:
        yield Path(name)
