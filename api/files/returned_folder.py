"""Reading a run's folder when it comes back. Whoever filled it may have changed anything in it."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

from evidence_ledger.records import limits
from evidence_ledger.records.errors import Fault, InvalidInput, quoted
from evidence_ledger.records.views import RunView

from ..client.connection import Connection
from . import run_folder
from .response_file import ResponseRow
from .run_folder import INPUTS, PLAN, RESPONSES

_OWNER = re.compile(rb'"run": "([\w.-]+)",\s+"plan_hash": "([0-9a-f]{64})"')
_LINK = "this is a link; put the file itself here"
_CHANGED = "this differs from what the plan froze"


class _Unfit(Exception):
    """Why a file cannot be taken."""


def read_folder(ledger: Connection, view: RunView, folder: Path) -> Iterator[ResponseRow | Fault]:
    """The responses, and a fault for whatever stops the import.

    Frozen files are compared with the ledger, since hashes kept beside them could change with them.
    """
    if not any(os.path.lexists(folder / name) for name in (PLAN, INPUTS, RESPONSES)):
        raise InvalidInput(
            "not_a_run_folder",
            f"{quoted(folder, 300)} has no {PLAN}, {INPUTS} or {RESPONSES}. "
            "Name the whole folder that plan --output wrote, or a file of responses.",
        )
    if faults := [*_foreign(folder, view), *_unfit_folders(folder)]:
        yield from faults
        return
    shared = ledger.trials(view["run"], limit=1)
    for name, content in run_folder.shared_files(shared).items():
        yield from _changed(folder, name, content)
    trials, strays = [], set(os.listdir(folder / INPUTS))
    for trial, content in run_folder.inputs(ledger, view["run"]):
        trials.append(trial)
        strays.discard(run_folder.input_name(trial))
        yield from _changed(folder, f"{INPUTS}/{run_folder.input_name(trial)}", content)
    for name in sorted(strays):
        yield Fault(_shown(INPUTS, name), "the plan has no such input; move it out of the folder")
    yield from _changed_plan(folder, run_folder.plan_lines(view, shared, trials))
    yield from _responses(folder, trials)


def _responses(folder: Path, trials: list[str]) -> Iterator[ResponseRow | Fault]:
    names = set(os.listdir(folder / RESPONSES))
    for trial in trials:
        name = run_folder.response_name(trial)
        if name in names:
            names.remove(name)
            where = f"{RESPONSES}/{name}"
            try:
                yield ResponseRow(where, _response(f"{folder}/{where}"), trial)
            except _Unfit as unfit:
                yield Fault(where, str(unfit))
    for name in sorted(names):
        message = "this is not <trial>.txt for a trial of the plan; move it out of the folder"
        yield Fault(_shown(RESPONSES, name), message)


def _response(path: str) -> bytes:
    with _plain_file(path) as (file, status):
        if status.st_nlink > 1:
            raise _Unfit("this is a hard link; put a copy of the file here")
        body = file.read(limits.RESPONSE_BYTES + 1)
    if len(body) > limits.RESPONSE_BYTES:
        raise _Unfit("this is larger than 1 MiB, the most that a response may have")
    return body


def _foreign(folder: Path, view: RunView) -> Iterator[Fault]:
    try:
        with _plain_file(f"{folder}/{PLAN}") as (file, _):
            owner = _OWNER.search(file.read(1024))
    except _Unfit:
        return
    if owner and owner[2].decode() != view["plan"]["hash"]:
        run = owner[1].decode()
        whose = f"run {quoted(run)}" + (" of another ledger" if run == view["run"] else "")
        yield Fault(PLAN, f"this is the folder of {whose}, not of this run")


def _unfit_folders(folder: Path) -> Iterator[Fault]:
    for name in (INPUTS, RESPONSES):
        if (folder / name).is_symlink():
            yield Fault(name, "this is a link; put the folder itself here")
        elif not (folder / name).is_dir():
            yield Fault(name, "there is no such folder")


def _changed(folder: Path, name: str, frozen: bytes) -> Iterator[Fault]:
    try:
        with _plain_file(f"{folder}/{name}") as (file, _):
            found = file.read(2 * len(frozen) + 1)
    except _Unfit as unfit:
        yield Fault(name, str(unfit))
        return
    if found != frozen:
        only_endings = found.replace(b"\r\n", b"\n") == frozen
        yield Fault(name, _CHANGED + (", in its line endings" if only_endings else ""))


def _changed_plan(folder: Path, lines: Iterator[bytes]) -> Iterator[Fault]:
    frozen = hashlib.sha256()
    for line in lines:
        frozen.update(line)
    try:
        with _plain_file(f"{folder}/{PLAN}") as (file, _):
            if hashlib.file_digest(file, "sha256").digest() != frozen.digest():
                raise _Unfit(_CHANGED)
    except _Unfit as unfit:
        yield Fault(PLAN, str(unfit))


@contextmanager
def _plain_file(path: str) -> Iterator[tuple[BufferedReader, os.stat_result]]:
    """What was opened is what is examined: a link is never followed, nor a pipe waited on."""
    try:
        with open(path, "rb", opener=_without_following) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise _Unfit("this is not a plain file")
            yield file, status
    except OSError as error:
        known = {
            errno.ENOENT: "this file is absent",
            errno.ELOOP: _LINK,
            errno.EISDIR: "this is a folder, not a plain file",
        }
        raise _Unfit(known.get(error.errno or 0, f"cannot be read ({error.strerror})")) from None


def _without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _shown(folder: str, name: str) -> str:
    return f"{folder}/{quoted(name, 255)[1:-1]}"
