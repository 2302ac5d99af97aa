"""A report as a folder: the figures, every trial's record, and the responses byte for byte."""

import base64
from collections.abc import Iterator
from pathlib import Path

from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection, every
from .long_json import object_lines
from .run_folder import RESPONSES, response_name, safe_id

REPORT = "report.json"


def report_lines(ledger: Connection, report: JsonObject) -> Iterator[str]:
    """The whole of a report that was fetched without its `trials`."""
    trials = every("findings", ledger.findings, report["run"], limit=limits.PAGE_ITEMS)
    return object_lines(report, "trials", trials)


def write(ledger: Connection, report: JsonObject, folder: Path) -> tuple[int, int]:
    """Fill an empty folder. Returns how many responses were written, and how many are redacted."""
    (folder / RESPONSES).mkdir()
    written = redacted = 0
    for response in every("responses", ledger.responses, report["run"], limit=limits.PAGE_ITEMS):
        if response["base64"] is None:
            redacted += 1
            continue
        name = response_name(safe_id(response["trial"]))
        with open(f"{folder}/{RESPONSES}/{name}", "xb") as file:
            file.write(base64.b64decode(response["base64"]))
        written += 1
    with (folder / REPORT).open("xb") as file:
        file.writelines(f"{line}\n".encode() for line in report_lines(ledger, report))
    return written, redacted
