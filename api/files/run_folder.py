"""A run as a folder of files: `plan --output` writes it, and `import` reads it back.

It holds nothing private. Reading compares the folder with what this module would write, so the
bytes of format 1 never change.
"""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

from evidence_ledger.protocols.shared import prompts
from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, IntegrityError, InvalidInput, quoted
from evidence_ledger.records.events import TRIAL_ID
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.views import RunView, TrialPage

from .long_json import object_lines
from .response_file import ResponseRow
from .text_file import Unreadable

PLAN = "plan.json"
INPUTS = "inputs"
MESSAGES = "messages"
RESPONSES = "responses"

_OWNER = re.compile(rb'"run": "([\w.-]+)",\s+"plan_hash": "([0-9a-f]{64})"')
_CHANGED = "this differs from what the plan froze"


def response_name(trial: str) -> str:
    """The name of the file, under `responses`, that holds a trial's response."""
    return f"{trial}.txt"


def safe_id(trial: str) -> str:
    """A trial's id, checked before it becomes a file's name, since a server may have sent it."""
    if not TRIAL_ID.fullmatch(trial):
        raise IntegrityError("bad_reply", f"The ledger gave {quoted(trial)} as a trial's id.")
    return trial


def write(ledger: Connection, run: str, folder: Path) -> None:
    """Fill an empty folder. `plan.json` comes last, so one that was cut off is never imported."""
    view, shared = ledger.run(run), ledger.trials(run, limit=1)
    (folder / INPUTS).mkdir()
    (folder / RESPONSES).mkdir()
    for name, content in _shared_files(shared).items():
        (folder / name).write_bytes(content)
    trials = []
    for trial, files in _trial_files(ledger, run, shared):
        if MESSAGES in files:
            (folder / MESSAGES).mkdir(exist_ok=True)
        for part, content in files.items():
            with open(f"{folder}/{part}/{trial}.json", "xb") as file:
                file.write(content)
        trials.append(trial)
    with (folder / PLAN).open("xb") as file:
        file.writelines(plan_lines(view, shared, trials))


def read(ledger: Connection, view: RunView, folder: Path) -> Iterator[ResponseRow | Fault]:
    """The responses in a folder, and a fault for each file that is changed, absent or stray.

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
    for name, content in _shared_files(shared).items():
        yield from _changed(folder, name, content)
    trials, strays = [], set(os.listdir(folder / INPUTS))
    # The messages only repeat the prompt and the inputs, so a folder need not have them.
    parts = [part for part in (INPUTS, MESSAGES) if os.path.lexists(folder / part)]
    for trial, files in _trial_files(ledger, view["run"], shared):
        trials.append(trial)
        strays.discard(f"{trial}.json")
        for part in parts:
            if part in files:
                yield from _changed(folder, f"{part}/{trial}.json", files[part])
    for name in sorted(strays):
        yield Fault(_shown(INPUTS, name), "the plan has no such input; move it out of the folder")
    yield from _changed_plan(folder, plan_lines(view, shared, trials))
    yield from _responses(folder, trials)


def _shared_files(shared: TrialPage) -> dict[str, bytes]:
    """The files that all trials share, by name: the prompt, and the schema if there is one."""
    files = {"prompt.md": shared["prompt"].encode()}
    if shared["schema"] is not None:
        files["response.schema.json"] = strict_json.dumps(shared["schema"]) + b"\n"
    return files


def _trial_files(
    ledger: Connection, run: str, shared: TrialPage
) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Each trial's id, with its file for each folder, in the plan's shuffled order.

    A trial has messages too if its prompt is a template, or its input a conversation.
    """
    is_template = shared.get("template", False)
    for trial in every("trials", ledger.trials, run, limit=limits.PAGE_ITEMS):
        given = trial["input"]
        files = {INPUTS: strict_json.dumps(given) + b"\n"}
        if is_template or prompts.is_conversation(given):
            messages = prompts.conversation(shared["prompt"], is_template, given)
            files[MESSAGES] = strict_json.dumps({"messages": messages}) + b"\n"
        yield safe_id(trial["trial"]), files


def plan_lines(view: RunView, shared: TrialPage, trials: Iterable[str]) -> Iterator[bytes]:
    """The lines of `plan.json`. They are the same for any token, at any time."""
    plan = view["plan"]
    head = {
        "format": 1,
        "run": view["run"],
        "plan_hash": plan["hash"],
        "frozen": plan["time"],
        "candidate": view["candidate"],
        "settings": plan["settings"],
        "labels": shared["labels"],
    }
    rows = (
        {
            "trial": trial,
            "input": f"{INPUTS}/{trial}.json",
            "response": f"{RESPONSES}/{response_name(trial)}",
        }
        for trial in trials
    )
    return (f"{line}\n".encode() for line in object_lines(head, "trials", rows))


def _responses(folder: Path, trials: list[str]) -> Iterator[ResponseRow | Fault]:
    names = set(os.listdir(folder / RESPONSES))
    for trial in trials:
        name = response_name(trial)
        if name in names:
            names.remove(name)
            yield _response(folder, f"{RESPONSES}/{name}", trial)
    for name in sorted(names):
        message = "this is not <trial>.txt for a trial of the plan; move it out of the folder"
        yield Fault(_shown(RESPONSES, name), message)


def _response(folder: Path, name: str, trial: str) -> ResponseRow | Fault:
    try:
        with _plain_file(folder, name) as file:
            if os.fstat(file.fileno()).st_nlink > 1:
                return Fault(name, "this is a hard link; put a copy of the file here")
            body = file.read(limits.RESPONSE_BYTES + 1)
    except Unreadable as error:
        return error.fault
    if len(body) > limits.RESPONSE_BYTES:
        return Fault(name, "this is larger than 1 MiB, the most that a response may have")
    return ResponseRow(name, body, trial)


def _foreign(folder: Path, view: RunView) -> Iterator[Fault]:
    """A fault if `plan.json` says that the folder belongs to another run."""
    owner = None
    with suppress(Unreadable), _plain_file(folder, PLAN) as file:
        owner = _OWNER.search(file.read(1024))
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
        with _plain_file(folder, name) as file:
            found = file.read(2 * len(frozen) + 1)
    except Unreadable as error:
        yield error.fault
        return
    if found != frozen:
        only_endings = found.replace(b"\r\n", b"\n") == frozen
        yield Fault(name, _CHANGED + (", in its line endings" if only_endings else ""))


def _changed_plan(folder: Path, lines: Iterator[bytes]) -> Iterator[Fault]:
    try:
        with _plain_file(folder, PLAN) as file:
            if any(file.read(len(line)) != line for line in lines) or file.read(1):
                yield Fault(PLAN, _CHANGED)
    except Unreadable as error:
        yield error.fault


@contextmanager
def _plain_file(folder: Path, name: str) -> Iterator[BufferedReader]:
    """Open a regular file, or raise `Unreadable`. It follows no link, and waits on no pipe."""
    try:
        with open(f"{folder}/{name}", "rb", opener=_without_following) as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Unreadable(name, "this is not a plain file")
            yield file
    except OSError as error:
        known = {
            errno.ENOENT: "this file is absent",
            errno.ELOOP: "this is a link; put the file itself here",
            errno.EISDIR: "this is a folder, not a plain file",
        }
        why = known.get(error.errno or 0, f"cannot be read ({error.strerror})")
        raise Unreadable(name, why) from None


def _without_following(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _shown(folder: str, name: str) -> str:
    return f"{folder}/{quoted(name, 255)[1:-1]}"
