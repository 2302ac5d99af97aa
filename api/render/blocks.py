"""Lines and tables of plain text, for whichever medium then makes that text safe."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Line:
    """A `bold` one is a heading, a coloured one a warning, and an indented one a list's item."""

    text: str = ""
    style: str | None = None


@dataclass(frozen=True, slots=True)
class Table:
    header: Sequence[object]
    rows: Iterable[Sequence[object]]


Block = Line | Table
