"""Tables in text: commas, semicolons, tabs or bars, quoted as in RFC 4180."""

import csv
from collections.abc import Iterator
from itertools import chain, islice

from evidence_ledger.records.errors import Fault

from . import table
from .columns import Columns
from .json_rows import Row
from .text_file import LINE_BYTES, Unreadable

_SEPARATORS = ",;\t|"
_HEADER_CHARACTERS = 65_536


def delimited_rows(name: str, lines: Iterator[str], columns: Columns) -> Iterator[Row | Fault]:
    """The separator is the one that makes a header of a line, so the data cannot mislead it."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))
    above: list[str] = []
    for line in islice(lines, table.HEADER_WITHIN):
        for separator in _SEPARATORS:
            if table.is_header(_split(line, separator), columns):
                titles = [
                    (f"{name}, line {number}", _split(title, separator))
                    for number, title in enumerate(above, 1)
                    if not title.startswith("#")
                ]
                records = _records(name, chain([line], lines), separator, len(above))
                return table.table_rows(titles, records, columns)
        above.append(line)
    candidates = (_split(line, separator) for line in above[:10] for separator in _SEPARATORS)
    raise table.no_header(name, candidates, columns)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:_HEADER_CHARACTERS]], delimiter=separator), [])


def _records(
    name: str, lines: Iterator[str], separator: str, skipped: int
) -> Iterator[tuple[str, table.Cells]]:
    latest = ""

    def watched() -> Iterator[str]:
        nonlocal latest
        for line in lines:
            latest = line
            yield line

    reader = csv.reader(watched(), delimiter=separator, strict=True)
    width = 0
    while True:
        where = f"{name}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise Unreadable(where, _explained(error)) from None
        width = width or len(cells)
        if len(cells) < width and "".join(cells).strip() and not latest.endswith(("\n", "\r")):
            raise Unreadable(where, f"the row has {len(cells)} of {width} cells; is it cut off?")
        yield where, cells


def _explained(error: csv.Error) -> str:
    if "end of data" in str(error):
        return "a quoted cell in this row is never closed; is the file cut off?"
    if "field limit" in str(error):
        return "a cell in this row is too long, or its quotes are never closed"
    return 'text follows a closing quote in this row; inside a quoted cell, write " as ""'
