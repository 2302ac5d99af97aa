"""Tables in .xlsx workbooks. Importing this needs the `xlsx` extra."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import iterparse

from evidence_ledger.records import limits
from evidence_ledger.records.errors import Fault, quoted

from . import table
from .columns import Columns
from .json_rows import Row
from .table import Cells, NotText
from .text_file import Unreadable, file_name, opened

_CELL_UNITS = 32_767
_EXACT_DIGITS = 15
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell ref=["']([A-Z]+(\d{1,7}):[A-Z]+(\d{1,7}))["']""")
_KINDS = {"f": "a formula", "e": "an error value", "b": "TRUE or FALSE", "d": "a date or a time"}


class _Reader(ExcelReader):
    def read_strings(self) -> None:
        """openpyxl deletes every `x005F_`, after which escapes cannot be told from text."""
        strings: list[Any] = []
        package: Any = self.package
        if part := package.find(SHARED_STRINGS):
            with self.archive.open(part.PartName[1:]) as source:
                for _, node in iterparse(source):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        string: Any = Text.from_tree(node)
                        strings.append(string.content)
                        node.clear()
        self.shared_strings = strings


def workbook_rows(path: Path, columns: Columns) -> Iterator[Row | Fault]:
    """The rows of the one visible sheet that has the header."""
    name = file_name(path)
    with opened(path) as stream:
        with _guarded(name):
            reader: Any = _Reader(stream, read_only=True, keep_links=False)
            if sum(part.file_size for part in reader.archive.infolist()) > limits.SUITE_BYTES:
                raise Unreadable(name, "is too large when unpacked; save it as CSV UTF-8")
            reader.read()
            parts = {sheet.name: part.target for sheet, part in reader.parser.find_sheets()}
        sheet, position = _find_header(name, reader.wb.worksheets, columns)
        with _guarded(name):
            merged = _MERGED.findall(reader.archive.read(parts[sheet.title]))
        for cells, top, bottom in merged:
            if top != bottom and int(bottom) > position + 1:
                raise Unreadable(
                    f"{name}, row {int(top)}",
                    f"the cells {cells.decode()} are merged; give each row its own value",
                )
        rows = _rows(name, sheet)
        yield from table.table_rows(list(islice(rows, position)), rows, columns)


@contextmanager
def _guarded(name: str) -> Iterator[None]:
    """openpyxl meets a damaged file with errors of any class, and styles with warnings."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Unreadable:
        raise
    except Exception as error:
        raise Unreadable(
            name, f"is damaged, encrypted or not an .xlsx workbook ({quoted(error)})"
        ) from None


def _find_header(name: str, sheets: list[Any], columns: Columns) -> tuple[Any, int]:
    openings, found = [], []
    for sheet in sheets:
        if sheet.sheet_state == "visible":
            opening = [cells for _, cells in islice(_rows(name, sheet), table.HEADER_WITHIN)]
            openings.append(opening)
            headers = (i for i, cells in enumerate(opening) if table.is_header(cells, columns))
            found += [(sheet, position) for position in islice(headers, 1)]
    if not found:
        raise table.no_header(name, chain(*openings), columns)
    if len(found) > 1:
        titles = ", ".join(quoted(sheet.title) for sheet, _ in found)
        raise Unreadable(name, f"the sheets {titles} all have the header; hide all but one")
    return found[0]


def _rows(name: str, sheet: Any) -> Iterator[tuple[str, Cells]]:
    # Some programs declare a smaller sheet than they write, and openpyxl would believe them.
    sheet.reset_dimensions()
    source = enumerate(sheet.iter_rows(), 1)
    width = 0
    while True:
        with _guarded(name):
            batch = [(number, list(map(_cell, row))) for number, row in islice(source, 100)]
        if not batch:
            return
        for number, cells in batch:
            width = max(width, len(cells))
            yield f"{name}, row {number}", cells + [""] * (width - len(cells))


def _cell(cell: Any) -> str | NotText:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type in _KINDS:
        return NotText(_KINDS[cell.data_type])
    if isinstance(value, str):
        units = _ESCAPE.sub(lambda m: chr(int(m[1], 16)), value).encode(
            "utf-16-le", "surrogatepass"
        )
        text = units.decode("utf-16-le", "surrogatepass")
        if _CELL_UNITS in (len(text), len(units) // 2):
            return NotText(f"{_CELL_UNITS:,} characters long, where spreadsheets cut text off")
        return text
    is_plain = cell.number_format in ("General", "0", "@") and abs(value) < 10**_EXACT_DIGITS
    return NotText("a number", str(int(value)) if is_plain and value == int(value) else None)
