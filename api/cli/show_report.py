"""A report in the terminal."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec

from evidence_ledger.protocols import registry
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection
from ..render import outline
from ..render.blocks import Block, Line
from ..render.wording import clipped
from .output import say, table


def show(ledger: Connection, report: JsonObject, *, breakdown: bool = True) -> None:
    """Print a report of any protocol. It need not hold its `trials`."""
    protocol = report["protocol"]
    module = f"{__package__}.show_{protocol}"
    show_blocks(outline.opening(report))
    if protocol == "decision":
        show_blocks(outline.of_decisions(ledger, report, breakdown))
    elif protocol in registry.NAMES and find_spec(module):
        import_module(module).show(report)
    else:
        say(f"The figures of the protocol {clipped(protocol)} are in the report's JSON: --json")
    show_blocks(outline.closing(report))


def show_blocks(blocks: Iterable[Block]) -> None:
    for block in blocks:
        if isinstance(block, Line):
            say(block.text, block.style)
        else:
            table(block.header, block.rows)
