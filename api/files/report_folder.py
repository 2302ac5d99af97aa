"""A report as a folder: the figures, every trial's record, and the responses byte for byte."""

from collections.abc import Iterator

from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection, every
from .long_json import object_lines


def report_lines(ledger: Connection, report: JsonObject) -> Iterator[str]:  # SHIM
    """The whole of a report that was fetched without its `trials`."""
    trials = every("findings", ledger.findings, report["run"], limit=limits.PAGE_ITEMS)
    return object_lines(report, "trials", trials)
