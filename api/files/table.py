"""From the cells of a table to rows, for delimited text and workbooks alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from evidence_ledger.records.errors import Fault, quoted

from .columns import IGNORE, Columns, Field, plain
from .json_rows import Row
from .text_file import Unreadable

HEADER_WITHIN = 50
"""How many rows are searched for the header."""


@dataclass(frozen=True, slots=True)
class NotText:
    """A workbook's cell that does not hold what was typed into it."""

    what: str
    digits: str | None = None
    """Of a plain whole number, which can serve as an id."""


Cells = Sequence[str | NotText]


def is_header(cells: Cells, columns: Columns) -> bool:
    return not _absent(cells, columns)


def no_header(name: str, candidates: Iterable[Cells], columns: Columns) -> Unreadable:
    """Says what the likeliest of the first rows lacks."""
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


def table_rows(
    above: Iterable[tuple[str, Cells]], rows: Iterator[tuple[str, Cells]], columns: Columns
) -> Iterator[Row | Fault]:
    """`rows` begins with the header. The rows `above` it are titles, unless they look like data."""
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
