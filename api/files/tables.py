"""Reading rows from the files that people bring: JSON, delimited text and workbooks."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from evidence_ledger.records.errors import Fault, quoted

from . import json_rows, workbook
from .columns import IGNORE, Columns, Field, Layout, plain
from .json_rows import BLANK, Row
from .text_file import LINE_BYTES, Unreadable, file_name, read_lines
from .workbook import Cells, NotText

_ROWS_BEFORE_HEADER = 50
_SEPARATORS = ",;\t|"
_HEADER_CHARACTERS = 65_536


def read_rows(
    path: Path, layout: Layout, names: Mapping[str, str] | None, encoding: str | None
) -> Iterator[Row | Fault]:
    """Each row as JSON under the layout's field names, or a fault in its place. Never raises.

    `names` gives the file's own name for a field, as `--column` does.
    """
    try:
        columns = Columns(layout, names)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            yield from _workbook_rows(path, columns)
        else:
            yield from _text_rows(path, columns, encoding)
    except Unreadable as error:
        yield error.fault


def _text_rows(path: Path, columns: Columns, encoding: str | None) -> Iterator[Row | Fault]:
    name, suffix = file_name(path), path.suffix.lower()
    remedy = ", or name its encoding, as in --encoding cp1252"
    number, first, lines = json_rows.first_line(read_lines(path, encoding, remedy))
    if not first:
        return
    if first.startswith("```"):
        message = "this is a Markdown code fence; remove it, and the one at the end"
        raise Unreadable(f"{name}, line {number}", message)
    looks_like_json = first.lstrip(BLANK)[0] in "[{" and suffix not in (".csv", ".tsv")
    if not looks_like_json and suffix not in (".json", ".jsonl", ".ndjson"):
        yield from _delimited_rows(name, lines, columns)
        return
    for row, _ in json_rows.values(name, lines):
        yield row if isinstance(row, Fault) else columns.renamed(*row)
    for key in sorted(columns.unseen):
        yield Fault(name, f"no row has the key {quoted(key)}, which --column names")


def _workbook_rows(path: Path, columns: Columns) -> Iterator[Row | Fault]:
    """The rows of the one visible sheet that has the header."""
    name = file_name(path)
    with workbook.visible_sheets(path) as sheets:
        tops = [[cells for _, cells in islice(s.rows(), _ROWS_BEFORE_HEADER)] for s in sheets]
        found = {}
        for sheet, top in zip(sheets, tops, strict=True):
            if headers := [i for i, cells in enumerate(top) if not _absent(cells, columns)]:
                found[sheet] = headers[0]
        if not found:
            raise _no_header(name, chain(*tops), columns)
        if len(found) > 1:
            titles = ", ".join(quoted(sheet.title) for sheet in found)
            raise Unreadable(name, f"the sheets {titles} all have the header; hide all but one")
        sheet, above = found.popitem()
        sheet.require_unmerged(below=above + 1)
        rows = sheet.rows()
        yield from _table_rows(list(islice(rows, above)), rows, columns)


def _delimited_rows(name: str, lines: Iterator[str], columns: Columns) -> Iterator[Row | Fault]:
    """The rows of CSV and its kin. The separator is whichever splits a line into the header."""
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))
    above: list[str] = []
    for line in islice(lines, _ROWS_BEFORE_HEADER):
        for separator in _SEPARATORS:
            if not _absent(_split(line, separator), columns):
                titles = [
                    (f"{name}, line {number}", _split(title, separator))
                    for number, title in enumerate(above, 1)
                    if not title.startswith("#")
                ]
                records = _records(name, chain([line], lines), separator, len(above))
                return _table_rows(titles, records, columns)
        above.append(line)
    candidates = (_split(line, separator) for line in above[:10] for separator in _SEPARATORS)
    raise _no_header(name, candidates, columns)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:_HEADER_CHARACTERS]], delimiter=separator), [])


def _records(
    name: str, lines: Iterator[str], separator: str, skipped: int
) -> Iterator[tuple[str, Cells]]:
    """The cells of each record, with the line that it starts on. The first is the header."""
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


def _no_header(name: str, candidates: Iterable[Cells], columns: Columns) -> Unreadable:
    """The error for a table with no header. It says what the likeliest of `candidates` lacks."""
    best = min(candidates, key=lambda c: (len(_absent(c, columns)), -len(_headings(c))), default=[])
    if not (headings := _headings(best)):
        return Unreadable(name, "there is no header row and no data")
    absent = _absent(best, columns)
    return Unreadable(
        name,
        f"no header row has a column for {', nor for '.join(absent)}; the nearest has "
        f"{', '.join(quoted(heading, 40) for heading in headings[:12])}. "
        "Add a header, or name your columns with --column FIELD=NAME",
    )


def _table_rows(
    above: Iterable[tuple[str, Cells]], rows: Iterator[tuple[str, Cells]], columns: Columns
) -> Iterator[Row | Fault]:
    """A table's rows as JSON. `rows` begins with the header, and those `above` it are titles."""
    header_at, cells = next(rows)
    header = [cell if isinstance(cell, str) else cell.digits or "" for cell in cells]
    held = [columns.fields_under(heading) for heading in header]
    placed = [(i, field) for i, fields in enumerate(held) for field in fields or ()]
    _require_distinct(header_at, [field for _, field in placed])
    for heading, fields in zip(header, held, strict=True):
        if fields is None and plain(heading):
            yield Fault(
                header_at,
                f"the column {quoted(heading)} is not one of {', '.join(columns.layout.fields)}; "
                f"use --column FIELD=NAME to read it, or --column {IGNORE}=NAME to leave it out",
            )
    needed = [[i for i, f in placed if f.name in either] for either in columns.layout.required]
    for where, cells in above:
        if all(any(i < len(cells) and _filled(cells[i]) for i in either) for either in needed):
            yield Fault(where, "this looks like data, but is above the header; move or remove it")
    headed = {i for i, heading in enumerate(header) if plain(heading) or held[i]}
    for where, cells in rows:
        if any(map(_filled, cells)):
            try:
                _require_headings(cells, headed)
                texts = {
                    field: _text(cells[i], field, header[i], columns)
                    for i, field in placed
                    if i < len(cells)
                }
                yield where, columns.layout.from_cells(texts)
            except ValueError as error:
                yield Fault(where, str(error))


def _headings(cells: Cells) -> list[str]:
    return [cell for cell in cells if isinstance(cell, str) and cell.strip()]


def _absent(cells: Cells, columns: Columns) -> list[str]:
    """The required columns that a row does not name. A header lacks none."""
    found = {field for cell in _headings(cells) for field in columns.fields_under(cell) or ()}
    named = {field: theirs for field, theirs in columns.named.items() if field not in found}
    accounted = {field.name for field in (*found, *named)}
    return [quoted(theirs) for theirs in named.values()] + [
        " or ".join(either) for either in columns.layout.required if accounted.isdisjoint(either)
    ]


def _filled(cell: str | NotText) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _require_distinct(where: str, fields: list[Field]) -> None:
    keys: dict[str, set[str]] = {}
    for field in fields:
        taken = keys.setdefault(field.name, set())
        if taken and (not field.key or field.key in taken or "" in taken):
            raise Unreadable(where, f"more than one column holds {quoted(field)}; keep one")
        taken.add(field.key)


def _require_headings(cells: Cells, headed: set[int]) -> None:
    for i, cell in enumerate(cells):
        if i in headed or not _filled(cell):
            continue
        # pandas and R number the rows in a first column with no heading.
        if i > 0 or not (cell if isinstance(cell, str) else cell.digits or "").isdigit():
            raise ValueError(
                f"column {i + 1} has a value but no heading; give it one, or if the text "
                "holds the separator, put the cell in double quotes"
            )


def _text(cell: str | NotText, field: Field, heading: str, columns: Columns) -> str:
    """A cell's text, or `ValueError` if it may not be what its author wrote."""
    is_verbatim = field.name == columns.layout.verbatim
    if isinstance(cell, NotText):
        if cell.digits is None or (is_verbatim and field.form != "json"):
            raise ValueError(
                f"the cell for {quoted(field)} is {cell.what}, so the spreadsheet may have "
                "changed it; format the column as Text and enter it again, or use JSON Lines"
            )
        return cell.digits
    if not is_verbatim:
        return cell.strip()
    if (heading[:1] == " " == cell[:1]) or (heading[-1:] == " " == cell[-1:]):
        raise ValueError(
            f"the cell for {quoted(field)} is padded with spaces, as its heading is, so they may "
            "not be part of the text; remove them from the heading to keep them in the text"
        )
    return cell
