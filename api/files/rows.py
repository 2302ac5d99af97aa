"""Rows from a file in any of the formats that people bring."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from evidence_ledger.records.errors import Fault, quoted
from evidence_ledger.records.strict_json import Json

from .columns import Columns, Layout
from .delimited import delimited_rows
from .json_rows import BLANK, Row, json_rows
from .text_file import Unreadable, file_name, read_lines

_NAME_THE_ENCODING = ", or name its encoding, as in --encoding cp1252"


def read_rows(
    path: Path, layout: Layout, names: Mapping[str, str] | None, encoding: str | None
) -> Iterator[Row | Fault]:
    """Each row as JSON under our field names, or a fault in its place. Never raises."""
    try:
        columns = Columns(layout, names)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            yield from _workbook_rows(path, columns)
        else:
            yield from _text_rows(path, columns, encoding)
    except Unreadable as error:
        yield error.fault


def _workbook_rows(path: Path, columns: Columns) -> Iterator[Row | Fault]:
    try:
        from .workbook import workbook_rows
    except ImportError:
        message = "reading a workbook needs an extra: pip install '.[xlsx]'"
        raise Unreadable(file_name(path), message) from None
    return workbook_rows(path, columns)


def _text_rows(path: Path, columns: Columns, encoding: str | None) -> Iterator[Row | Fault]:
    name, suffix = file_name(path), path.suffix.lower()
    lines = read_lines(path, encoding, _NAME_THE_ENCODING)
    opening = []
    for line in lines:
        if line.strip(BLANK):
            opening.append(line)
            break
        opening.append("\n")
    else:
        return
    if opening[-1].startswith("```"):
        message = "this is a Markdown code fence; remove it, and the one at the end"
        raise Unreadable(f"{name}, line {len(opening)}", message)
    looks_like_json = opening[-1].lstrip(BLANK)[0] in "[{" and suffix not in (".csv", ".tsv")
    if not looks_like_json and suffix not in (".json", ".jsonl", ".ndjson"):
        yield from delimited_rows(name, chain(opening, lines), columns)
        return
    for row in json_rows(name, opening, lines):
        yield row if isinstance(row, Fault) else _renamed(*row, columns)
    for key in sorted(columns.unseen):
        yield Fault(name, f"no row has the key {quoted(key)}, which --column names")


def _renamed(where: str, value: Json, columns: Columns) -> Row | Fault:
    try:
        return where, columns.renamed(value)
    except ValueError as error:
        return Fault(where, str(error))
