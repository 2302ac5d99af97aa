"""The spool: responses on disk until their receipts arrive, and then the receipts.

Each collector has a folder in it, named for its worker id and locked while it lives. Whoever can
take the lock inherits the folder's responses and its claims. Responses are added to a file there,
a line each, until it is next tidied. The file goes once all of their receipts are on disk.
"""

import base64
import fcntl
import json
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from evidence_ledger.records.errors import Fault, InvalidInput
from evidence_ledger.records.events import TRIAL_ID, WORKER_ID
from evidence_ledger.records.runs import Submission
from evidence_ledger.records.views import Receipt, RunView

_RECEIPT_OPENING = b'{"run": '
_HASH = re.compile(rb'"hash": "[0-9a-f]{64}"')


class Line(NamedTuple):
    """A line of a file in the spool."""

    file: Path
    number: int
    content: bytes


Saved = Callable[[Line | OSError], object]
"""What is told once a response is on disk, or why it is not."""


@dataclass(slots=True)
class _File:
    lines: int = 0
    held: int = 0
    """How many of its lines have not been released."""
    size: int = 0
    """How many bytes this collector has written to it."""
    is_listed: bool = False
    """Whether its folder has been flushed since it was made."""


class Spool:
    """One run's part of the spool. Nothing is written before `open`."""

    def __init__(self, root: Path | None, view: RunView, receipts: Path | None = None) -> None:
        self.folder = (root or _default_root()) / f"{view['run']}-{view['plan']['hash'][:12]}"
        self.receipts = receipts or self.folder / "receipts.jsonl"
        self.worker = secrets.token_hex(8)
        self._locks: dict[str, int] = {}
        self._mutex = threading.Lock()
        self._files: dict[Path, _File] = {}
        self._growing: tuple[Path, int] | None = None
        """The file that takes the next response, and its open descriptor."""
        self._unflushed: list[tuple[Line, Saved]] = []
        self._is_flushing = self._has_unflushed_receipts = False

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
        with suppress(OSError):
            self.tidy()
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
        files = (file for each in self._locks for file in (self.folder / each).glob("*.jsonl"))
        return sum(self._files[f].held if f in self._files else len(_lines(f)) for f in files)

    def save(self, submission: Submission, then: Saved) -> None:
        """Write a response at once, as a line that `import` can read, and have it flushed.

        Responses that come during a flush share the next. The thread that is flushing makes that
        one too, and calls `then` for each.
        """
        fields = {
            "trial": submission.trial,
            "attempt": submission.attempt,
            **_content(submission.body),
            "attachments": {role: _content(each) for role, each in submission.attachments.items()},
        }
        content = json.dumps(fields).encode() + b"\n"
        with self._mutex:
            try:
                self._add(f"{submission.trial}.{submission.attempt}", content, then)
            except OSError as error:
                then(error)
            if self._is_flushing:
                return
            self._is_flushing = True
        while unflushed := self._next_to_flush():
            troubles = {path: self._flush(path) for path in {line.file for line, _ in unflushed}}
            for line, tell in unflushed:
                tell(troubles[line.file] or line)

    def _add(self, name: str, content: bytes, then: Saved) -> None:
        if self._growing is None:
            path = self.folder / self.worker / f"{name}.jsonl"
            self._growing = path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
            self._files[path] = _File()
        path, descriptor = self._growing
        known, rest = self._files[path], memoryview(content)
        try:
            while rest:
                rest = rest[os.write(descriptor, rest) :]
        except OSError:
            self._stop_growing()
            os.truncate(path, known.size)
            raise
        known.size += len(content)
        known.lines += 1
        known.held += 1
        self._unflushed.append((Line(path, known.lines, content), then))

    def _stop_growing(self) -> None:
        growing, self._growing = self._growing, None
        if growing:
            os.close(growing[1])

    def _next_to_flush(self) -> list[tuple[Line, Saved]]:
        with self._mutex:
            unflushed, self._unflushed = self._unflushed, []
            self._is_flushing = bool(unflushed)
        return unflushed

    def _flush(self, path: Path) -> OSError | None:
        known = self._files[path]
        try:
            _sync(path)
            if not known.is_listed:
                _sync(path.parent)
                known.is_listed = True
        except OSError as error:
            return error
        return None

    def load(self, path: Path) -> list[tuple[Submission | None, Line]]:
        """Read a file's responses back. One that was cut off, or has been damaged, is None."""
        lines = _lines(path)
        self._files[path] = _File(len(lines), len(lines))
        return [(_read(path.name, each), Line(path, n, each)) for n, each in enumerate(lines, 1)]

    def release(self, line: Line) -> None:
        """Let go of a line whose receipt has been saved. `tidy` then removes it."""
        with self._mutex:
            self._files[line.file].held -= 1

    def keep(self, line: Line, response: Submission | None) -> Path:
        """Set aside, in a file of its own, a line that the ledger does not hold in full."""
        name = f"{line.file.stem}.line-{line.number}"
        if response and TRIAL_ID.fullmatch(str(response.trial)):
            name = f"{response.trial}.{response.attempt}"
        kept = self.folder / "kept" / f"{name}.{line.file.parent.name}.jsonl"
        kept.parent.mkdir(exist_ok=True)
        kept.write_bytes(line.content)
        for path in (kept, kept.parent, self.folder):
            _sync(path)
        self.release(line)
        return kept

    def save_receipts(self, receipts: Sequence[Receipt]) -> None:
        """Append receipts, but for those that a collector saved before it was killed."""
        self._has_unflushed_receipts = True
        with self.receipts.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if any(receipt["duplicate"] for receipt in receipts):
                receipts = _unsaved(file, receipts)
            size = file.seek(0, os.SEEK_END)
            apart = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            lines = (json.dumps({"run": each["run"], **each}) + "\n" for each in receipts)
            file.write((b"\n" if apart else b"") + "".join(lines).encode())

    def tidy(self) -> None:
        """Flush the receipts, and only then remove each file whose lines have all been released."""
        with self._mutex:
            self._stop_growing()
            spent = [path for path, known in self._files.items() if not known.held]
            # If the flush fails they stay, since a second one may pass over what the first lost.
            for path in spent:
                del self._files[path]
        if self._has_unflushed_receipts:
            _sync(self.receipts)
            self._has_unflushed_receipts = False
        for path in spent:
            path.unlink()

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


def _unsaved(file: BinaryIO, receipts: Iterable[Receipt]) -> list[Receipt]:
    """The receipts that a file of them lacks. Half a receipt at its end is cut off."""
    unsaved = {f'"hash": "{receipt["hash"]}"'.encode(): receipt for receipt in receipts}
    size = file.seek(0)
    for line in file:
        if not line.endswith(b"\n") and line.startswith(_RECEIPT_OPENING[: len(line)]):
            # Its response is still spooled, and brings a whole one.
            file.truncate(size)
        elif mark := _HASH.search(line):
            unsaved.pop(mark[0], None)
        size += len(line)
    return list(unsaved.values())


def _lines(path: Path) -> list[bytes]:
    """A file that was cut off before its first byte has one line, which is empty."""
    with path.open("rb") as file:
        return file.readlines() or [b""]


def _read(where: str, line: bytes) -> Submission | None:
    from ..files.response_file import row_from_json  # It loads the readers of every format.

    try:
        row = row_from_json(where, json.loads(line), strict=True)
    except ValueError:
        return None
    if isinstance(row, Fault) or row.trial is None:
        return None
    return Submission(row.body, row.trial, attempt=row.attempt, attachments=row.attachments)


def _content(content: bytes) -> dict[str, str]:
    try:
        return {"text": content.decode()}
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(content).decode()}


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
