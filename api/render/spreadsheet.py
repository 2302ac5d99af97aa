"""CSV in which no cell is a formula, and every row is one line."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from evidence_ledger.records.strict_json import Json

from .wording import inert

# Where commas are decimal marks, a spreadsheet starts a new cell at each semicolon.
_FORMULA = re.compile(r'(?:^|(?<=;))(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')
_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")
_CHUNK_CHARACTERS = 64 * 1024


def write(columns: Sequence[str], rows: Iterable[Mapping[str, Json]]) -> Iterator[str]:
    """RFC 4180, in chunks. The header is there even if no row is."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    for cells in chain([columns], ([_cell(row.get(name)) for name in columns] for row in rows)):
        writer.writerow(cells)
        if buffer.tell() >= _CHUNK_CHARACTERS:
            yield buffer.getvalue()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue()


def _cell(value: Json) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return str(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if text.isalnum() or _NUMBER.fullmatch(text) else _FORMULA.sub("'", inert(text))
