"""Write a ledger whose responses report tokens, with a backup and a mirror from before a redaction.

Response n used 10n input tokens and n output tokens.
"""

import json
import subprocess
import sys
from pathlib import Path

from evidence_ledger import Ledger, read_suite


def cli(*arguments):
    command = [Path(sys.executable).with_name("evidence-ledger"), *arguments]
    subprocess.run(command, check=True, capture_output=True)


cli("starter", "suite")
with Ledger.create("ledger") as ledger:
    suite, key = ledger.register(read_suite("suite"))["id"], ledger.identity()["vkey"]
    for run in ("open", "r"):
        ledger.plan(suite, run, "model")
        trials = [each["trial"] for each in ledger.trials(run)["trials"]]
        for n, trial in enumerate(trials[:4], start=1):
            call = {"tokens": {"input": 10 * n, "output": n}, "latency_ms": 100 * n}
            ledger.respond(run, trial, b"{}", attachments={"call": json.dumps(call).encode()})
    ledger.seal("r")
    ledger.score("r")
    ledger.rescore("r", "again", intake={"format": "json"})
    cli("backup", "backup", "--ledger", "ledger")
    cli("mirror", "mirror", "--ledger", "ledger", "--key", key)
    ledger.redact("r", "Private.", trial=trials[3])
    cli("mirror", "mirror", "--ledger", "ledger", "--key", key)
print(json.dumps(key))
