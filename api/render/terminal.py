"""Writing to the terminal. Whatever passes through here is shown as text, never obeyed."""

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from .wording import inert

if TYPE_CHECKING:
    from rich.console import Console


def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200
    return Console(file=stream, width=width, markup=False, emoji=False, highlight=False)


def say(line: object = "", style: str | None = None) -> None:
    """A line of the result, on stdout."""
    if style and sys.stdout.isatty():
        console().print(inert(line), style=style, soft_wrap=True)
    else:
        _write(inert(line), stderr=False)


def note(line: object = "") -> None:
    """A line of progress, advice or error, on stderr."""
    _write(inert(line), stderr=True)


def table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Aligned columns on stdout. One that holds only numbers is set to the right."""
    from rich.table import Table

    body = list(rows)
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for number, title in enumerate(header):
        numeric = all(isinstance(row[number], int | float) for row in body)
        grid.add_column(inert(title), justify="right" if numeric else "left", overflow="fold")
    for row in body:
        grid.add_row(*map(inert, row))
    screen = console()
    with screen.capture() as drawn:
        screen.print(grid)
    for line in drawn.get().removesuffix("\n").split("\n"):
        _write(line.rstrip(), stderr=False)


def _write(line: str, stderr: bool) -> None:
    stream = sys.stderr if stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
