"""The writer of GitHub's Markdown, in which anyone's text stays text."""

import re
from collections.abc import Iterable, Iterator

from .blocks import Block, Cell, Facts, Figure, Heading, Items, Notice, Section, Table, Text
from .spans import plain
from .wording import inert

_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&#$@]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # Within a word, an underscore is only that.
    r"|:(?=//)|(?<=www)\.",  # Bare addresses would become links.
    re.IGNORECASE,
)
_LIST_MARK = re.compile(r"^([0-9]+(?=[.)](?: |$))|(?=[-+]))")


def write(document: Iterable[Block]) -> Iterator[str]:
    """The document's lines, with their endings. A table's rows are read one at a time."""
    for place, paragraph in enumerate(_paragraphs(document, 2)):
        if place:
            yield "\n"
        yield from (f"{line}\n" for line in paragraph)


def _paragraphs(blocks: Iterable[Block], level: int) -> Iterator[Iterable[str]]:
    for block in blocks:
        match block:
            case Heading(title, state, subtitle):
                yield ["# " + _line(f"{title} ({state})" if state else title)]
                if subtitle:
                    yield [_line(subtitle)]
            case Section(title, within):
                if title:
                    yield [f"{'#' * level} {_line(title)}"]
                yield from _paragraphs(within, level + bool(title))
            case Text(words, style):
                yield [f"**{_line(words)}**" if style == "strong" else _line(words)]
            case Notice(_, words):
                yield [f"> {_line(words)}"]
            case Figure(name, value, notes):
                yield [_line(name + block.sign + plain(value))]
                yield from _paragraphs([Items(notes)], level)
            case Facts(values):
                yield [
                    f"- {_line(name)}: {_text(value)}" for name, value in values.items() if value
                ]
            case Items(items) if items:
                yield [f"- {_line(item)}" for item in items]
            case Table():
                yield _table(block)


def _table(table: Table) -> Iterator[str]:
    count = 0
    for count, row in enumerate(table.written()):
        yield f"| {' | '.join(map(_text, row))} |"
        if not count:
            yield "|" + "---|" * len(row)
    if rest := table.left_out(count, count):
        yield from ("", rest)


def _line(words: Cell) -> str:
    """Text for the start of a line, where a number or a dash could begin a list."""
    return _LIST_MARK.sub(r"\1\\", _text(words))


def _text(cell: Cell) -> str:
    return _MARKUP.sub(r"\\\g<0>", inert(plain(cell)).strip())
