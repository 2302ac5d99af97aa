"""The blocks that a document is made of. A document is any iterable of them.

Blocks hold plain text, which each writer makes safe for its own medium. Bars and plots are drawn
only in HTML, so each stands beside words or cells that give the same numbers.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias
from urllib.parse import quote, urlencode

from evidence_ledger.records.reports import Counts

from .wording import Numeral

Tone: TypeAlias = Literal["caution", "grave", "good", "plain", "invalid", "missing"]


@dataclass(frozen=True, slots=True)
class Span:
    """A few words with a look or a link. Outside HTML they are plain text."""

    text: str | int
    style: Literal["", "strong", "quiet", "code", "badge", "tile", "key", "action"] = ""
    """A `tile` fills its cell, a `key` explains a plot's mark, an `action` needs a server."""
    kind: str = ""
    """The outcome that colours a badge or a tile, or the mark that a key stands for."""
    link: str | None = None
    """An `address` among the web pages."""
    hint: str = ""
    """More detail, for a pointer or a screen reader."""


Words: TypeAlias = str | Span | tuple[str | Span, ...]


@dataclass(frozen=True, slots=True)
class Bar:
    """A drawing of trials by outcome."""

    counts: Counts
    agreements: int | None = None
    is_open: bool = False
    run: str | None = None
    """The run whose trials each count links to."""


@dataclass(frozen=True, slots=True)
class Plot:
    """A drawing of a value and its interval on an axis."""

    value: float | None
    interval: Sequence[float] | None = None
    baseline: float | None = None
    other: float | None = None
    """A second value to set beside the first."""
    bounds: Sequence[float | None] | None = None
    """The least and the most that the value could have been."""
    reach: Sequence[float] = ()
    """More values for the axis to cover, so that several plots can share a scale."""
    in_percent: bool = False


Cell: TypeAlias = Words | int | float | Bar | Plot


@dataclass(frozen=True, slots=True)
class Heading:
    """A document's title."""

    title: str
    state: str = ""
    subtitle: str = ""
    badges: Sequence[Span] = ()
    """Reminders of what the document says further down. Only HTML shows them."""


@dataclass(frozen=True, slots=True)
class Text:
    """A paragraph."""

    words: Words
    style: Literal["", "strong", "quiet"] = ""


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning, or a verdict that must not be missed. `code` names its kind."""

    code: str
    words: Words
    tone: Tone = "caution"


@dataclass(frozen=True, slots=True)
class Figure:
    """A named result, with the notes that qualify it."""

    name: str
    value: Words
    notes: Sequence[Words] = ()
    plot: Plot | None = None
    alarming: bool = False
    sign: str = ": "
    """What stands between the name and the value."""


@dataclass(frozen=True, slots=True)
class Facts:
    """Short names with their values. An empty value is left out."""

    values: Mapping[str, Words]


@dataclass(frozen=True, slots=True)
class Items:
    """A list."""

    items: Sequence[Words]


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of cells. A column whose header is None holds drawings or actions, for HTML alone."""

    header: Sequence[Words | None]
    rows: Iterable[Sequence[Cell]]
    total: int = 0
    """How many rows there are in all, if `rows` holds only the first."""
    brief: int | None = None
    """Marks a table that may be long, and says how many of its rows the terminal shows."""
    is_matrix: bool = False

    def written(self) -> Iterator[list[Cell]]:
        """The header and then each row, without the columns that are for HTML alone."""
        yield [title for title in self.header if title is not None]
        for row in self.rows:
            yield [cell for title, cell in zip(self.header, row, strict=True) if title is not None]

    def left_out(self, shown: int, held: int) -> str:
        """The sentence that follows the first `shown` of `held` rows. Empty if that is all."""
        total = max(self.total, held)
        return f"These are the first {shown:,} of {total:,}. The JSON has all." * (shown < total)


@dataclass(frozen=True, slots=True)
class Section:
    """Blocks under a title, which may be empty. On a page it is a card, or part of one."""

    title: Words
    blocks: Sequence["Block"]
    id: str = ""
    layout: Literal["", "half", "folded"] = ""
    """On a page, a `half` can stand beside another, and a `folded` one opens on request."""
    live: str = ""
    """The state during which a page keeps the section fresh."""


Block: TypeAlias = Heading | Section | Text | Notice | Figure | Facts | Items | Table | Bar


def plain(cell: object) -> str:
    """The text of some words or of a cell."""
    if isinstance(cell, tuple):
        return "".join(map(plain, cell))
    return str(cell.text if isinstance(cell, Span) else cell)


def is_number(cell: object) -> bool:
    """Whether a cell is set to the right."""
    return isinstance(cell.text if isinstance(cell, Span) else cell, int | float | Numeral)


def strong(text: str) -> Span:
    return Span(text, "strong")


def code(text: str, link: str | None = None) -> Span:
    return Span(text, "code", link=link)


def badge(text: str, kind: str = "", link: str | None = None) -> Span:
    """A badge for each comma-separated word, coloured by `kind` or else by the word."""
    return Span(text, "badge", kind, link)


def address(*parts: str, **query: object) -> str:
    """A page's address, as in `address("runs", "a", "trials", status="invalid")`.

    A parameter that is None is left out, and one that is a list is repeated.
    """
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    given = {k: str(v).lower() if isinstance(v, bool) else v for k, v in query.items()}
    encoded = urlencode({k: v for k, v in given.items() if v is not None}, True, errors="replace")
    return f"{path}?{encoded}" if encoded else path


def trials_link(run: str, text: str | int, **filters: object) -> Span:
    """Words that link to a run's trials, unless they are a count of none."""
    return Span(text, link=address("runs", run, "trials", **filters) if text else None)


def trial_link(run: str, trial: str) -> Span:
    return code(trial, address("runs", run, "trials", trial))


def run_link(run: str) -> Span:
    return Span(run, link=address("runs", run))
