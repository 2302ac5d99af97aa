"""Run one stage's commands with --json in the current folder, and print how each ended.

`begin` works on a copy of the golden ledger, and leaves work unfinished. `read` looks at what
it left, and `finish` takes it up. So one version can go on from where another stopped.
"""

import io
import json
import os
import shlex
import shutil
import sys
from contextlib import redirect_stdout
from importlib import metadata
from pathlib import Path

(SCRIPT,) = metadata.entry_points(group="console_scripts", name="evidence-ledger")
results = {}


def run(line, **values):
    """`values` fill the line's braces. They may differ between two runs of a stage."""
    words = [word.format(**values) for word in shlex.split(line)]
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)) as out:
        code = SCRIPT.load()([*words, "--json"])
    printed = json.loads(out.buffer.getvalue() or "null")
    results[line] = {"code": code, "json": printed}
    return printed


def quietly(line, **values):
    printed = run(line, **values)
    del results[line]
    return printed


def write(path, value):
    Path(path).write_text(json.dumps(value) + "\n")


def inspect_log():
    choice = {"message": {"role": "assistant", "content": "4"}, "stop_reason": "stop"}
    sample = {"epoch": 1, "target": "4", "output": {"model": "m", "choices": [choice]}}
    samples = [
        sample | {"id": n, "input": f"{n} + 2?", "scores": {"match": {"value": grade}}}
        for n, grade in ((1, "I"), (2, "C"))
    ]
    task = {"task": "sums", "model": "lab/m", "dataset": {"sample_ids": [1, 2]}, "config": {}}
    return {"version": 2, "status": "success", "eval": task, "samples": samples}


def begin():
    run("demo")
    run("init other --origin example.org/other")
    run("starter suite")
    run("check suite")
    run("register suite")
    run("plan suite --run new --candidate c --init --ledger newer")
    run("plan suite --run held --candidate c --max-invalid 0 --note Note.")
    run("collect held --provider constant:hold --limit 5 --receipts held.jsonl")
    run("plan suite --run by-hand --candidate c --output by-hand")
    run("trials by-hand --output again")
    run("plan suite --run batched --candidate c --provider openai --model m")
    run("batch batched requests.jsonl")
    write("log.json", inspect_log())
    run("adopt log.json --run adopted")
    run("token create --role collector --run held --expires-in 1h")
    run("checkpoint --output kept.checkpoint")
    run("export begun.zip")
    run("mirror mirror --key {key}", key=KEY)
    run("backup backup")
    run("reflect corpus corpus")
    cases = Path("corpus/cases.jsonl")
    cases.write_text("".join(cases.read_text().splitlines(keepends=True)[::20]))
    run("reflect run corpus --adapter mock --run whole")
    run("reflect run corpus --adapter mock --run mock --plan-only")
    del os.environ["EVIDENCE_LEDGER_DIR"]
    study = run("blind sample study")
    run("blind automated {results}", **study)
    run("blind export {results} review --seed {seed} --redact {redact}", **study)
    write("study.json", study)


def read():
    for each in run("runs")["runs"]:
        for command in ("report", "trials", "responses", "rejections"):
            run(f"{command} {each['run']}")
    run("runs --state scored --protocol decision")
    run("suites")
    run("log")
    run("log --run graded --after 3 --limit 2")
    run("token list")
    run("checkpoint")
    for each in run("trials decision-collected --no-agrees")["trials"]:
        run(f"trial decision-collected {each['trial']}")
    run("report decision-collected --no-trials")
    run("compare decision-collected decision-abandoned --shared-cases")
    run("compare decision-collected decision-abandoned decision-derived --shared-cases")
    run("gate decision-collected --min-agreement 0.9")
    run("report nothing")


def finish():
    run("collect held --provider constant:hold --receipts held.jsonl --score")
    trial = min(quietly("trials by-hand")["trials"], key=lambda each: each["case"])["trial"]
    write("responses.jsonl", {"trial": trial, "text": "hold"})
    run("import by-hand responses.jsonl --receipts imported.jsonl")
    run("seal by-hand")
    run("score by-hand --output scored")
    run("annotate by-hand --text Note. --trial {trial}", trial=trial)
    trial = quietly("trials held")["trials"][0]["trial"]
    run("judge held {trial} --verdict right", trial=trial)
    write("intake.json", {"format": "text"})
    run("rescore held --run derived --intake intake.json")
    quietly("plan suite --run held-too --candidate c")
    quietly("collect held-too --provider constant:deny --score")
    Path("rubric.md").write_text("## careful\n\nIt gives a reason.\n")
    run("blind build held held-too --rubric rubric.md --reviewer person --run built")
    review_packets("built")
    run("blind finish built")
    run("close held")
    run("retract held --reason Rehearsed. --by me")
    run("abandon batched --reason Unwanted.")
    run("token revoke {id}", **quietly("token create --role reader"))
    run("reflect collect mock --adapter mock")
    run("reflect smoke")
    run("reflect search --model scripted --run search")
    run("reflect export people")
    run("rebuild")
    run("mirror mirror --key {key}", key=KEY)
    run("verify --key {key} --checkpoint kept.checkpoint --receipts held.jsonl", key=KEY)
    run("verify begun.zip")
    run("redact held --trial {trial} --reason Private.", trial=trial)
    run("restore backup --ledger restored")
    del os.environ["EVIDENCE_LEDGER_DIR"]
    study = json.loads(Path("study.json").read_text())
    run("blind verify {results} review", **study)
    run("blind audit-sample {results} review --seed 1", **study)
    shutil.copytree(study["reviewer"], "review", dirs_exist_ok=True)
    run("blind review {results} review", **study)
    run("blind close {results} review", **study)


def review_packets(name):
    """Fail every answer, since that needs no quote."""
    from evidence_ledger import Ledger

    failed = {"verdict": "FAIL", "required": [{"applies": True, "quote": None}], "prohibited": []}
    with Ledger("ledger") as ledger:
        for trial in ledger.trials(name, state="open")["trials"]:
            lines = [
                failed | {"answer": answer["label"], "criterion": "careful"}
                for answer in trial["input"]["answers"]
            ]
            lines.append({"done": True, "judgments": len(lines)})
            ledger.respond(name, trial["trial"], "\n".join(map(json.dumps, lines)).encode())


if __name__ == "__main__":
    KEY = Path("vkey").read_text()
    os.environ |= {"EVIDENCE_LEDGER_DIR": "ledger", "XDG_STATE_HOME": os.path.abspath("state")}
    {"begin": begin, "read": read, "finish": finish}[sys.argv[1]]()
    print(json.dumps(results))
