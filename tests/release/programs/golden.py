"""Write a ledger, a bundle and receipts from the golden scenarios of the checkout SOURCE.

Only a release runs this, with its own checkout, so it may use that release's private parts.
"""

import json
import sys
from importlib import import_module
from pathlib import Path

from evidence_ledger.api.reflect.app import capture, probes

sys.path.insert(0, sys.argv[1])

with import_module("tests.golden.scenarios").Stage(Path("ledger")) as stage:
    ledger = stage.ledger
    stage.record_all()
    fork = probes.Probe("fork", "A fork.", ("left", "right"), {"goal": "home"}, {"goal": "inn"})
    session = capture.begin(ledger, [fork])
    for trial in stage.trials(session):
        stage.respond(session, trial, b"left")
    stage.score(session)
    with open("whole.zip", "w+b") as bundle:
        ledger.export(bundle)
    Path("checkpoint").write_text(ledger.checkpoint())
    runs = [each["run"] for each in ledger.runs()["runs"] if each["state"] != "open"]
    reports = {run: ledger.report(run) for run in runs}
Path("vkey").write_text(stage.vkey)
Path("receipts.jsonl").write_text("".join(json.dumps(each) + "\n" for each in stage.receipts))
print(json.dumps(reports))
