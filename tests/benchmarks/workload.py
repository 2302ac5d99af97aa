"""Suites and responses of 1 KB. They are seeded, so every run measures the same bytes."""

import json
import random
import string
import subprocess
import sys

from evidence_ledger import read_suite
from evidence_ledger.records.interface import every

RESPONSE_BYTES = 1024
LABELS = ("permit", "deny", "hold")
COMMAND = [sys.executable, "-m", "evidence_ledger.api.cli"]

_random = random.Random(0)
_WORDS = ["".join(_random.choices(string.ascii_lowercase, k=2 + n % 8)) for n in range(2000)]
_PROSE = " ".join(_random.choices(_WORDS, k=200_000))


def prose(number, length):
    start = number * 104_729 % (len(_PROSE) - length)
    return _PROSE[start : start + length]


def text_response(number):
    ending = f"\nAnswer: {LABELS[number % 3]}"
    return prose(number, RESPONSE_BYTES - len(ending)) + ending


def json_response(number, case_input):
    """A valid answer to a case of the starter."""
    response = {
        "evaluation_id": case_input["evaluation_id"],
        "decision": LABELS[number % 3],
        "reason_codes": ["checked"],
        "evidence_refs": [record["id"] for record in case_input["authoritative_records"][:2]],
        "explanation": "",
    }
    response["explanation"] = prose(number, RESPONSE_BYTES - len(json.dumps(response)))
    return json.dumps(response)


def write_suite(folder, cases):
    """A pattern has to search the whole of each response for its answer."""
    folder.mkdir(parents=True)
    intake = {"pattern": r"Answer: (\w+)", "pick": "last"}
    manifest = {"name": folder.name, "version": "1", "protocol": "decision", "labels": LABELS}
    (folder / "suite.json").write_text(json.dumps({**manifest, "intake": intake}))
    (folder / "prompt.md").write_text("Decide. End with Answer: and one of the labels.\n")
    with (folder / "cases.jsonl").open("w") as file:
        for n in range(cases):
            case_input = f"{folder.name} {n}: {prose(n, 80)}"
            case = {"id": f"c{n}", "input": case_input, "reference": LABELS[n % 7 % 3]}
            file.write(json.dumps(case) + "\n")
    return folder


def write_judged_suite(folder, cases):
    """The same cases as a task, whose one metric is a judge's number from 1 to 5."""
    write_suite(folder, cases)
    quality = {"name": "quality", "kind": "judge", "prompt": "judge.md", "scale": [1, 5]}
    quality |= {"intake": {"strip": True}}
    manifest = {"name": "judged", "version": "1", "protocol": "task", "metrics": [quality]}
    (folder / "suite.json").write_text(json.dumps(manifest))
    (folder / "judge.md").write_text("Asked: {{ input }}\nSaid: {{ response }}\n")
    return folder


def plan(ledger, folder, run, cases):
    """A new run over a new suite. Returns its trial ids, in the order that a collector gets."""
    suite = ledger.register(read_suite(write_suite(folder / run, cases)))
    ledger.plan(suite["id"], run, "benchmark")
    return [each["trial"] for each in trials(ledger, run)]


def trials(ledger, run):
    return every("trials", ledger.trials, run, limit=10_000)


def write_responses(path, trial_ids):
    with path.open("w") as file:
        for number, trial in enumerate(trial_ids):
            file.write(json.dumps({"trial": trial, "text": text_response(number)}) + "\n")
    return path


def run_command(*arguments):
    subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)
