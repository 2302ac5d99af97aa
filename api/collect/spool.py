"""The spool: responses on disk until their receipts arrive, and then the receipts.

Each collector has a folder in it, named for its worker id and locked while it lives. Whoever can
take the lock inherits the folder's responses and its claims.
"""

import base64
import fcntl
import json
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from evidence_ledger.records.errors import Fault, InvalidInput
from evidence_ledger.records.events import WORKER_ID
from evidence_ledger.records.runs import Submission
from evidence_ledger.records.views import Receipt, RunView

from ..files.response_file import row_from_json

_RECEIPT_OPENING = b'{"run": '


class Spool:
    """One run's part of the spool. Nothing is written before `open`."""

    def __init__(self, root: Path | None, view: RunView, receipts: Path | None = None) -> None:
        self.folder = (root or _default_root()) / f"{view['run']}-{view['plan']['hash'][:12]}"
        self.receipts = receipts or self.folder / "receipts.jsonl"
        self.worker = secrets.token_hex(8)
        self._locks: dict[str, int] = {}

    def open(self) -> None:
        """Make this collector's folder, and lock it."""
        if self.receipts.exists() and not _holds_receipts(self.receipts):
            message = f"--receipts: {self.receipts} is something other than a file of receipts."
            raise InvalidInput("invalid_file", message)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(
                "invalid_file",
                f"The spool {self.folder} cannot be made: {error.strerror}. "
                "Name another folder for it in EVIDENCE_LEDGER_SPOOL.",
            ) from None
        self.receipts.touch()
        # It gets its name only once it is locked, so that nobody takes it for abandoned.
        unnamed = self.folder / f".{self.worker}"
        unnamed.mkdir()
        self._lock(self.worker, unnamed)
        unnamed.rename(self.folder / self.worker)
        for folder in (self.folder, self.folder.parent, self.receipts.parent):
            _sync(folder)

    def close(self, *, claims_left: bool = False, finished: bool = False) -> None:
        """Let go of the locks. Remove each empty folder whose id can hold no claim."""
        for worker, lock in self._locks.items():
            folder = self.folder / worker
            if finished or (worker == self.worker and not claims_left):
                with suppress(OSError):
                    if os.listdir(folder) == ["lock"]:
                        (folder / "lock").unlink()
                        folder.rmdir()
            os.close(lock)
        self._locks.clear()

    @property
    def workers(self) -> list[str]:
        """This collector's id, and those that it inherited."""
        return list(self._locks)

    def inherit(self) -> Iterator[Path]:
        """Take over from the collectors that have ended, and list what they left."""
        for name in sorted(os.listdir(self.folder)):
            if WORKER_ID.fullmatch(name) and name not in self._locks:
                with suppress(BlockingIOError, FileNotFoundError):
                    self._lock(name, self.folder / name)
                    yield from sorted((self.folder / name).glob("*.jsonl"))

    def holds_responses(self) -> bool:
        """Whether any collector's folder holds a response. It can be asked before `open`."""
        return any(WORKER_ID.fullmatch(path.parent.name) for path in self.folder.glob("*/*.jsonl"))

    def waiting(self) -> int:
        """How many responses wait in the folders that this collector holds."""
        return sum(len(list((self.folder / each).glob("*.jsonl"))) for each in self._locks)

    def save(self, submission: Submission) -> Path:
        """Write a response durably, as one line that `import` can read."""
        line = {
            "trial": submission.trial,
            "attempt": submission.attempt,
            **_content(submission.body),
            "attachments": {role: _content(each) for role, each in submission.attachments.items()},
        }
        path = self.folder / self.worker / f"{submission.trial}.{submission.attempt}.jsonl"
        with path.open("xb") as file:
            file.write(json.dumps(line).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        _sync(path.parent)
        return path

    def load(self, path: Path) -> Submission | None:
        """Read a response back. None if its file was cut off, or has been damaged since."""
        try:
            row = row_from_json(path.name, json.loads(path.read_bytes()), strict=True)
        except ValueError:
            return None
        if isinstance(row, Fault) or row.trial is None:
            return None
        return Submission(row.body, row.trial, attempt=row.attempt, attachments=row.attachments)

    def keep(self, path: Path) -> Path:
        """Set aside a file that the ledger does not hold in full."""
        kept = self.folder / "kept"
        kept.mkdir(exist_ok=True)
        return path.rename(kept / f"{path.stem}.{path.parent.name}.jsonl")

    def save_receipt(self, receipt: Receipt) -> None:
        """Append a receipt durably, unless a collector saved it before it was killed."""
        whole = json.dumps({"run": receipt["run"], **receipt}).encode()
        with self.receipts.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if receipt["duplicate"]:
                file.seek(0)
                mark = f'"hash": "{receipt["hash"]}"'.encode()
                size = 0
                for line in file:
                    if not line.endswith(b"\n") and line.startswith(_RECEIPT_OPENING[: len(line)]):
                        # Half a receipt: its response is still spooled, and brings a whole one.
                        file.truncate(size)
                    elif mark in line:
                        return
                    size += len(line)
            size = file.seek(0, os.SEEK_END)
            apart = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write((b"\n" if apart else b"") + whole + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def server(self) -> str | None:
        """The base URL that the run was last collected from, on this machine."""
        with suppress(FileNotFoundError):
            return (self.folder / "server").read_text(errors="replace") or None
        return None

    def remember_server(self, public_url: str) -> None:
        (self.folder / "server").write_text(public_url)

    def _lock(self, worker: str, folder: Path) -> None:
        lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(lock)
            raise
        self._locks[worker] = lock


def _default_root() -> Path:
    """The user's own spool. It is not in the current directory, so that any resume finds it."""
    if named := os.environ.get("EVIDENCE_LEDGER_SPOOL"):
        return Path(named)
    state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state) / "evidence-ledger"


def _holds_receipts(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline(65536)
    torn = not first.endswith(b"\n") and first.startswith(_RECEIPT_OPENING[: len(first)])
    return torn or (first.startswith(b"{") and b'"checkpoint"' in first)


def _content(content: bytes) -> dict[str, str]:
    try:
        return {"text": content.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode()}


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
