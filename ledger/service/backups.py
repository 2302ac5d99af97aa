"""Copying a ledger folder that is in use, and bringing one back without forking its log."""

import fcntl
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ..audit.anchors import Anchor
from ..audit.bundle import blob_order
from ..chain.checkpoints import Checkpoint
from ..chain.keys import Keys
from ..records.errors import IntegrityError, InvalidInput, Refused, Unavailable
from ..store import disk
from ..store.key_file import KeyFile, Locked
from ..store.sqlite.database import CHECKPOINT, DATABASE, DATABASE_FILES, SqliteStore
from . import extending, history
from .opening import KEY, LEDGER_FILES, open_storage
from .transaction import Storage

_SCRATCH = ".copying-"
_SET_ASIDE = "replaced-"


@dataclass(frozen=True, slots=True)
class BackedUp:
    events: int
    vkey: str
    has_key: bool


@dataclass(frozen=True, slots=True)
class Restored(BackedUp):
    signed_events: int
    """The size of the last checkpoint that is known."""
    is_behind: bool
    """Whether the backup fails to extend that checkpoint, so that it will not sign again."""
    was_compared: bool
    """Whether any checkpoint was known but the backup's own."""
    set_aside: Path | None
    """The folder that holds the files which were replaced."""


@dataclass(frozen=True, slots=True)
class _Copy:
    """A database that was copied and checked, and what belongs beside it."""

    size: int
    keys: Keys
    note: str
    pem: bytes | None
    """The file of the current key, as it was."""
    holds_redacted: bool


def back_up(source: Path, destination: Path, *, with_key: bool = True) -> BackedUp:
    """Copy a ledger to a new folder. The database appears last, so one that has it is whole."""
    storage = open_storage(source, log_only=True)
    with closing(storage.store), _scratch_in(destination, is_new=True) as scratch:
        copy = _copy(source, storage, scratch)
        pem = copy.pem if with_key else None
        with disk.StorageErrors():
            for name in _complete(scratch, copy.note, pem):
                disk.move(scratch / name, destination / name)
            disk.sync(destination)
    return BackedUp(copy.size, str(copy.keys.current), pem is not None)


def restore(backup: Path, where: Path, checkpoints: Sequence[Anchor] = ()) -> Restored:
    """Put a backup in `where`. Its old files are set aside, and its last checkpoint is kept."""
    storage = open_storage(backup, log_only=True)
    key_file, target = KeyFile(where / KEY), SqliteStore(where)
    with closing(storage.store), ExitStack() as stack:
        if where.exists() and where.samefile(backup):
            raise InvalidInput("invalid_field", "A backup cannot be restored onto itself.")
        names = os.listdir(where) if where.is_dir() else []
        if names and not any(map(_belongs_to_a_ledger, names)):
            raise InvalidInput("output_exists", f"{where} is neither empty nor a ledger's folder.")
        scratch = stack.enter_context(_scratch_in(where, is_new=not names))
        copy = _copy(backup, storage, scratch)
        key, known = copy.keys.current, [_of_its_ledger(copy, each) for each in checkpoints]
        if copy.holds_redacted:
            raise Refused(
                "holds_redacted",
                f"{backup} still holds blobs that were redacted, and would bring them back. "
                f"Restore from a clean copy: evidence-ledger mirror CLEAN --ledger {backup} "
                f"--key {key}",
            )
        key_file.ask()
        stack.enter_context(target.locked())
        known += _last_checkpoint(target, copy, is_needed=not known)
        is_behind, signed, note = _newest(scratch, [copy.note, *known])
        had_key = key_file.holds(key)
        brought = _complete(scratch, note, None if had_key else copy.pem)
        with _unused(where):
            aside = _swap(where, scratch, brought)
    has_key = had_key or copy.pem is not None
    return Restored(copy.size, str(key), has_key, signed, is_behind, bool(known), aside)


def _copy(source: Path, storage: Storage, scratch: Path) -> _Copy:
    key_file = storage.key_file
    with ExitStack() as paused:
        paused.enter_context(storage.store.paused())
        key, signer = storage.key, None
        pem = key_file.of(key).read_bytes() if key_file.exists() else None
        with suppress(Locked):
            signer = None if pem is None else key_file.signer(key)
        note = storage.store.checkpoint() if signer else storage.last_signed()
        if signer:
            # Writers may go on, since the copy can be signed wherever it ends.
            paused.close()
        SqliteStore(source).copy_to(scratch)
    with closing(SqliteStore(scratch)) as copy, copy.read() as session:
        log, holds_redacted, signed = session.log, False, None
        for event, _ in history.checked_events(log):
            for blob_id in blob_order(event):
                log.get(blob_id)  # Reading a blob checks it against its id.
            holds_redacted |= any(each in log for each in history.erased_by(event))
        tree, keys = extending.frontier(log), storage.keys(log)
        if keys.current != key:
            raise Unavailable("key_rotated", "The key was rotated during the copy. Try again.")
        with suppress(IntegrityError):
            signed = Checkpoint.verified(note, keys)
        if signed and not extending.extends(log, signed):
            raise IntegrityError(
                "behind_checkpoint",
                f"{source} has {tree.size:,} events, which do not extend the {signed.size:,} "
                "that its checkpoint signed, so it was not copied. Check it with: "
                "evidence-ledger verify",
            )
        if signer:
            note = signer.sign(Checkpoint(key.name, tree.size, tree.root()).text)
    return _Copy(tree.size, keys, note, pem, holds_redacted)


def _complete(scratch: Path, note: str, pem: bytes | None) -> list[str]:
    """Put the checkpoint and the key beside a copied database. Returns the order to move them."""
    (scratch / DATABASE).chmod(0o600)
    disk.sync(scratch / DATABASE)
    disk.write_new(scratch / CHECKPOINT, note.encode())
    if pem is None:
        return [CHECKPOINT, DATABASE]
    disk.write_new(scratch / KEY, pem, 0o600)
    return [CHECKPOINT, KEY, DATABASE]


def _newest(scratch: Path, notes: list[str]) -> tuple[bool, int, str]:
    """The checkpoint to keep: one that the copy is behind, if there is any, and the largest."""
    with closing(SqliteStore(scratch)) as copy, copy.read() as session:
        return max(
            (not extending.extends(session.log, signed), signed.size, note)
            for note, signed in zip(notes, map(Checkpoint.unverified, notes), strict=True)
        )


def _of_its_ledger(copy: _Copy, anchor: Anchor) -> str:
    try:
        if extending.may_follow_a_rotation(anchor.note, copy.keys, copy.size):
            raise Refused(
                "another_ledger",
                f"{anchor.name} is signed by a key that this backup does not know. If the key was "
                "rotated since, the backup must not sign again. Nothing was changed. Restore a "
                "later one or a mirror, or continue with: "
                "evidence-ledger init NEW --succeeds BACKUP",
            )
        Checkpoint.verified(anchor.note, copy.keys)
    except IntegrityError:
        raise Refused(
            "another_ledger",
            f"{anchor.name} is not a checkpoint of the ledger in this backup. Nothing was changed.",
        ) from None
    return anchor.note


def _last_checkpoint(target: SqliteStore, copy: _Copy, is_needed: bool) -> list[str]:
    """The checkpoint of the ledger that is being replaced, if it has a whole one."""
    anchor = Anchor(target.checkpoint_location, target.checkpoint())
    try:
        Checkpoint.unverified(anchor.note)
    except IntegrityError:
        if is_needed and target.exists():
            raise Refused(
                "no_checkpoint",
                f"{anchor.name} is absent or torn, so nothing tells whether the "
                "backup is behind. Give the newest one that you have with --checkpoint FILE.",
            ) from None
        return []
    return [_of_its_ledger(copy, anchor)]


def _belongs_to_a_ledger(name: str) -> bool:
    return name in (*LEDGER_FILES, "lost+found") or name.startswith((_SCRATCH, _SET_ASIDE))


@contextmanager
def _unused(where: Path) -> Iterator[None]:
    """Refuse while the database is open, which shows as a shared lock on its files."""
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
    """Replace a ledger's files. Cut short, it loses none, and leaves the newest checkpoint."""
    old = [name for name in dict.fromkeys((*brought, *DATABASE_FILES)) if (where / name).exists()]
    aside = None
    if old:
        prefix = f"{_SET_ASIDE}{datetime.now(UTC):%Y%m%dT%H%M%SZ}-"
        aside = Path(tempfile.mkdtemp(prefix=prefix, dir=where))
        if CHECKPOINT in old:
            disk.write_new(aside / CHECKPOINT, (where / CHECKPOINT).read_bytes())
            old.remove(CHECKPOINT)
    disk.move(scratch / CHECKPOINT, where / CHECKPOINT)
    if aside:
        for name in old:
            os.replace(where / name, aside / name)
        disk.sync(aside)
    for name in brought[1:]:
        disk.move(scratch / name, where / name)
    return aside


@contextmanager
def _scratch_in(folder: Path, is_new: bool) -> Iterator[Path]:
    """A temporary folder inside `folder`. If that was made for it, a failure removes it too."""
    existed = folder.exists()
    if is_new:
        disk.make_empty(folder)
    try:
        with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as name:
            yield Path(name)
    except BaseException:
        if not existed:
            with suppress(OSError):
                folder.rmdir()
        raise
