"""A run as a folder, for those who collect with their own client. It holds nothing private.

`import` compares a folder with what this module writes, so the bytes of format 1 never change.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import IntegrityError, quoted
from evidence_ledger.records.events import TRIAL_ID
from evidence_ledger.records.views import RunView, TrialPage

from ..client.connection import Connection, every
from .long_json import object_lines

PLAN = "plan.json"
INPUTS = "inputs"
RESPONSES = "responses"


def input_name(trial: str) -> str:
    return f"{trial}.json"


def response_name(trial: str) -> str:
    return f"{trial}.txt"


def write(ledger: Connection, run: str, folder: Path) -> None:
    """Fill an empty folder. `plan.json` comes last, so one that was cut off is never imported."""
    view, shared = ledger.run(run), ledger.trials(run, limit=1)
    (folder / INPUTS).mkdir()
    (folder / RESPONSES).mkdir()
    for name, content in shared_files(shared).items():
        (folder / name).write_bytes(content)
    trials = []
    for trial, content in inputs(ledger, run):
        with open(f"{folder}/{INPUTS}/{input_name(trial)}", "xb") as file:
            file.write(content)
        trials.append(trial)
    with (folder / PLAN).open("xb") as file:
        file.writelines(plan_lines(view, shared, trials))


def shared_files(shared: TrialPage) -> dict[str, bytes]:
    """What every trial gets beside its input."""
    files = {"prompt.md": shared["prompt"].encode()}
    if shared["schema"] is not None:
        files["response.schema.json"] = strict_json.dumps(shared["schema"]) + b"\n"
    return files


def inputs(ledger: Connection, run: str) -> Iterator[tuple[str, bytes]]:
    """Each trial's id and input file, in the plan's shuffled order."""
    for trial in every("trials", ledger.trials, run, limit=limits.PAGE_ITEMS):
        yield safe_id(trial["trial"]), strict_json.dumps(trial["input"]) + b"\n"


def plan_lines(view: RunView, shared: TrialPage, trials: Iterable[str]) -> Iterator[bytes]:
    """Only what was frozen, and what a collector may see: the same for any token, at any time."""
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
            "input": f"{INPUTS}/{input_name(trial)}",
            "response": f"{RESPONSES}/{response_name(trial)}",
        }
        for trial in trials
    )
    return (f"{line}\n".encode() for line in object_lines(head, "trials", rows))


def safe_id(trial: str) -> str:
    """An id becomes a file's name, and it may have come from a server."""
    if not TRIAL_ID.fullmatch(trial):
        raise IntegrityError("bad_reply", f"The ledger gave {quoted(trial)} as a trial's id.")
    return trial
