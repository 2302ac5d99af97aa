"""The discipline protocol's part of a report in the terminal."""

from evidence_ledger.records.strict_json import JsonObject

from ..reflect.app import wording
from .show_report import show_blocks


def show(report: JsonObject) -> None:
    show_blocks(wording.blocks(report))
