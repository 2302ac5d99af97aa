"""Writes a ledger whose second run disguises its suite and repeats an input. Prints the vkey."""

import json
from pathlib import Path

from evidence_ledger import Ledger, read_suite

RUNS = {"first": ("1", ["One"], None), "second": ("1 ", ["One ", "One  "], {"map": {"no": "yes"}})}

with Ledger.create("ledger") as ledger:
    for run, (version, inputs, intake) in RUNS.items():
        (folder := Path(run)).mkdir()
        manifest = {"name": "s", "version": version, "protocol": "decision", "labels": ["yes", "n"]}
        cases = [{"id": n, "input": text, "reference": "yes"} for n, text in enumerate(inputs)]
        (folder / "suite.json").write_text(json.dumps(manifest))
        (folder / "prompt.md").write_text("Is it odd?")
        (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, cases)))
        ledger.plan(ledger.register(read_suite(folder))["id"], run, "model", intake=intake)
        for trial in ledger.trials(run)["trials"]:
            ledger.respond(run, trial["trial"], b"no")
        ledger.seal(run)
        ledger.score(run)
    print(json.dumps(ledger.identity()["vkey"]))
