"""The files of a ledger folder, beside its database."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..chain.checkpoints import Checkpoint
from ..chain.notes import NOTE_BYTES, Signer, VerifierKey
from ..records.errors import IntegrityError, InvalidInput, NotFound, Refused, quoted
from ..store.database import DATABASE, Store

KEY = "signing.key"
CHECKPOINT = "checkpoint"
WAIT_SECONDS = 30.0


def successor_advice(folder: Path) -> str:
    return f"continue in a new ledger that names it: evidence-ledger init NEW --succeeds {folder}"


def open_store(folder: Path, wait: float = WAIT_SECONDS, new: bool = False) -> Store:
    if not (folder / DATABASE).is_file():
        raise NotFound(
            "no_ledger", f"There is no ledger in {folder}. Make one: evidence-ledger init {folder}"
        )
    store = Store(folder, wait)
    try:
        store.migrate(new)
    except BaseException:
        store.close()
        raise
    return store


def open_guarded(folder: Path, wait: float, repairing: bool) -> tuple[Store, VerifierKey]:
    """A ledger's store and key. Unless `repairing`, its triggers must be as they were made."""
    with ExitStack() as on_failure:
        store = on_failure.enter_context(closing(open_store(folder, wait)))
        with store.read() as snapshot:
            key = VerifierKey.parse(snapshot.log.row(0).event().data["vkey"])
            altered = ", ".join(map(quoted, snapshot.altered_guards()))
        if altered and not repairing:
            raise IntegrityError(
                "guards_altered",
                f"The triggers that protect the log are not as they were made ({altered}). "
                "Run evidence-ledger verify, then evidence-ledger rebuild to put them back.",
            )
        on_failure.pop_all()
    return store, key


def make_empty(folder: Path) -> None:
    """A ledger holds references, so a folder that we make is its owner's alone."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        occupied = any(folder.iterdir())
    except OSError as error:
        raise InvalidInput("output_unwritable", f"{folder}: {error.strerror}.") from None
    if occupied:
        raise InvalidInput("output_exists", f"{folder} is not empty. Nothing is overwritten.")


@contextmanager
def undone_on_failure(folder: Path) -> Iterator[None]:
    """Half a ledger would keep the next try out of an empty folder. Nobody has its key yet."""
    try:
        yield
    except BaseException as error:
        # Of two that make a ledger in one folder at once, the second must leave the first's alone.
        if not isinstance(error.__cause__, FileExistsError):
            journals = (f"{DATABASE}-{kind}" for kind in ("journal", "wal", "shm"))
            for name in (KEY, CHECKPOINT, "lock", *journals, DATABASE):
                with suppress(OSError):
                    (folder / name).unlink()
        raise


def create_store(folder: Path, wait: float = WAIT_SECONDS) -> Store:
    with Store(folder, wait).translating():
        write_new(folder / DATABASE, b"", 0o644)
    return open_store(folder, wait, new=True)


def write_new(path: Path, content: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
    sync(path)


def sync(path: Path) -> None:
    for each in (path, path.parent):
        descriptor = os.open(each, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_key(folder: Path, private: Ed25519PrivateKey) -> None:
    from cryptography.hazmat.primitives import serialization as forms

    pem = private.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    write_new(folder / KEY, pem, 0o600)


def read_signer(folder: Path, key: VerifierKey) -> Signer:
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        private = load_pem_private_key((folder / KEY).read_bytes(), None)
    except FileNotFoundError:
        raise Refused(
            "no_signing_key",
            f"{folder} has no {KEY}, so it can be read but not written. "
            f"If the key is lost, {successor_advice(folder)}",
        ) from None
    except (ValueError, TypeError):
        private = None
    if isinstance(private, Ed25519PrivateKey) and (signer := Signer(key.name, private)).key == key:
        return signer
    raise IntegrityError("wrong_signing_key", f"{folder / KEY} is not this ledger's key.")


def read_checkpoint(folder: Path) -> str:
    """Empty if there is none."""
    try:
        descriptor = os.open(f"{folder}/{CHECKPOINT}", os.O_RDONLY)
    except FileNotFoundError:
        return ""
    try:
        return os.read(descriptor, NOTE_BYTES).decode(errors="replace")
    finally:
        os.close(descriptor)


def last_signed(store: Store, key: VerifierKey) -> str:
    """The `checkpoint` file, for whoever cannot sign a new one."""
    with store.translating():
        note = read_checkpoint(store.folder)
    try:
        Checkpoint.verified(note, key)
    except IntegrityError as error:
        raise IntegrityError(
            error.code,
            f"{store.folder / CHECKPOINT} is absent, torn or not this ledger's. "
            "Put a copy of the last checkpoint in its place.",
        ) from None
    return note


def write_checkpoint(folder: Path, note: str) -> None:
    """In place and without fsync: the file guards against a restored backup, not a crash."""
    content = note.encode()
    descriptor = os.open(f"{folder}/{CHECKPOINT}", os.O_WRONLY | os.O_CREAT, 0o644)
    try:
        if os.write(descriptor, content) != len(content):
            raise OSError("it was written only in part")
        os.ftruncate(descriptor, len(content))
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), CHECKPOINT) from None
    finally:
        os.close(descriptor)
