"""A report in GitHub's Markdown, in which anyone's text stays text."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection, every
from . import figures
from .blocks import Block, Line, Table
from .wording import inert, problems_in_words

_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&#$@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # Within a word, an underscore is only that.
    r"|:(?=//)|(?<=www)\.",  # Bare addresses would become links.
    re.IGNORECASE,
)
_LIST_MARK = re.compile(r"^([0-9]+(?=[.)](?: |$))|(?=[-+]))")


def write(ledger: Connection, report: JsonObject) -> Iterator[str]:
    blocks = chain(figures.whole(ledger, report), _unusable(ledger, report))
    return (f"{line}\n" for line in _lines(blocks))


def _unusable(ledger: Connection, report: JsonObject) -> Iterator[Block]:
    for status in ("invalid", "missing"):
        if count := report["status_counts"][status]:
            run = report["run"]
            records = every(
                "findings", ledger.findings, run, status=status, limit=limits.PAGE_ITEMS
            )
            yield Line(f"Every {status} trial ({count:,})", "bold")
            yield Table(
                ["case", "repetition", "why", "trial"],
                (
                    (r["case"], r["repetition"], r["cause"] or problems_in_words(r), r["trial"])
                    for r in records
                ),
            )


def _lines(blocks: Iterable[Block]) -> Iterator[str]:
    started = in_list = False
    for block in blocks:
        if block == Line():
            continue
        is_item = isinstance(block, Line) and block.text.startswith("  ")
        if started and not (is_item and in_list):
            yield ""
        if isinstance(block, Table):
            yield _row(block.header)
            yield "|" + "---|" * len(block.header)
            yield from map(_row, block.rows)
        else:
            mark = _mark(block) if started else "# "
            yield mark + _LIST_MARK.sub(r"\1\\", _text(block.text))
        started, in_list = True, is_item


def _mark(line: Line) -> str:
    if line.text.startswith("  "):
        return "  - " if line.text.startswith("    ") else "- "
    return {None: "", "bold": "## "}.get(line.style, "> ")


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _text(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", inert(value).strip())
