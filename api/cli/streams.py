"""Output of any length, written as it is read."""

import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain

from .output import say


def say_all(lines: Iterable[str]) -> None:
    for line in lines:
        say(line)


def say_under(header: str, lines: Iterator[str]) -> None:
    """The first line is fetched before the header is printed, in case the request is refused."""
    first = next(lines, None)
    if first is None:
        say("There are none.")
        return
    say(header, "bold")
    say_all(chain([first], lines))


def say_json_lines(items: Iterable[object]) -> None:
    say_all(json.dumps(item, allow_nan=False).replace("\x7f", "\\u007f") for item in items)


def say_document(parts: Iterable[str]) -> None:
    """A file's exact bytes, in UTF-8 whatever the locale. Its format has made its text inert."""
    sys.stdout.flush()
    for part in parts:
        sys.stdout.buffer.write(part.encode())
    sys.stdout.buffer.flush()
