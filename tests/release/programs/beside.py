"""Read every run of the server at URL with TOKEN, as a program that knows of no task would."""

import json
import sys

from evidence_ledger import Client

with Client(*sys.argv[1:]) as client:
    client.suites()
    read = {}
    for each in client.runs()["runs"]:
        name = each["run"]
        read[name] = {"run": client.run(name), "trials": client.trials(name)}
        if each["state"] != "open":
            read[name] |= {"report": client.report(name), "findings": client.findings(name)}
print(json.dumps(read))
