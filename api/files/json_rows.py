"""Reading JSON and JSON Lines, with faults that give the line and say how to mend it."""

import json
import re
from collections.abc import Iterator
from itertools import chain, repeat

from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault
from evidence_ledger.records.ordering import stages
from evidence_ledger.records.strict_json import Json, JsonError

from .text_file import Unreadable, joined

Row = tuple[str, Json]
"""Where a value stands in its file, and the value."""

BLANK = " \t\r\n\ufeff"

# A response may hold half a surrogate pair, and an ignored key a NaN.
_LEFT_TO_THE_CALLER = {"lone_surrogate", "non_finite_number"}
_OPENS_A_DOCUMENT = re.compile(r'\[.*|\{|\{.*"\s*:\s*\[', re.DOTALL)
_SPACE = re.compile(r"[ \t\r\n]*+")
_FINDS_THE_END = json.JSONDecoder(parse_int=str, parse_float=str)
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[\[\]{},\n]')
_SLIPS = (
    (re.compile(r"\s*+(?://|/\*|#)"), "JSON has no comments"),
    (re.compile("['‘’“”]"), "JSON needs straight double quotes"),  # noqa: RUF001
    (re.compile("```"), "remove the Markdown code fence"),
    (re.compile(r"True|False|None"), "JSON writes true, false and null"),
)


def advice(text: str) -> str:
    """What to change, if the syntax error in `text` is a common slip. It continues a message."""
    try:
        _FINDS_THE_END.decode(text)
    except json.JSONDecodeError as error:
        return _advice_at(text, error.pos)
    except RecursionError:
        pass
    return ""


def _advice_at(text: str, position: int) -> str:
    before, after = text[:position].rstrip(), text[position:].lstrip()
    # From Python 3.13 the error is at the comma, and before that at the bracket.
    if re.match(r",\s*+[\]}]", before[-1:] + after) or re.match(r",\s*+[\]}]", after):
        return "; remove the comma before the closing bracket"
    return next((f"; {remedy}" for slip, remedy in _SLIPS if slip.match(after)), "")


def parse(where: str, text: str) -> Row | Fault:
    """One row, or a fault that says how to mend it."""
    try:
        return where, document(where, text, lenient=True)
    except Unreadable as error:
        return Fault(where, error.fault.message)


def parse_line(where: str, line: str) -> Row | Fault:
    """As `parse`, for one line of JSON Lines."""
    # Files joined with `cat` have a byte order mark wherever one of them began.
    row = parse(where, line.rstrip("\r\n").lstrip("\ufeff"))
    if isinstance(row, Fault) and line.lstrip(BLANK)[:1] == "{" and line.rstrip()[-1] not in "},":
        return Fault(where, f"{row.message}; is the line cut off?")
    return row


def first_line(lines: Iterator[str]) -> tuple[int, str, Iterator[str]]:
    """The number and text of the first line that is not blank, and then all the lines again."""
    for number, line in enumerate(lines, 1):
        if line.strip(BLANK):
            return number, line, chain(repeat("\n", number - 1), [line], lines)
    return 0, "", lines


def values(name: str, lines: Iterator[str]) -> Iterator[tuple[Row | Fault, str | None]]:
    """Each value of JSON Lines, of an array, or of indented objects one after another.

    A value of JSON Lines comes with the text of its line, and any other with None.
    """
    _, first, lines = first_line(lines)
    if _OPENS_A_DOCUMENT.fullmatch(first.strip(BLANK)):
        yield from ((row, None) for row in _items(name, joined(name, lines, limits.SUITE_BYTES)))
        return
    for some in stages(enumerate(lines, 1), lambda numbered: len(numbered[1])):
        yield from [
            (parse_line(f"{name}, line {number}", line), text)
            for number, line in some
            if (text := line.strip(BLANK))
        ]


def document(name: str, text: str, *, lenient: bool = False) -> Json:
    """The one JSON value of a file, or `Unreadable`. `lenient` allows NaN and half pairs."""
    try:
        return strict_json.loads(text)
    except JsonError as error:
        if lenient and error.flaws.keys() <= _LEFT_TO_THE_CALLER:
            return json.loads(text)
        where = f"{name}, line {error.line}" if error.line else name
        raise Unreadable(where, f"{error}{advice(text)}") from None


def key_lines(text: str, depth: int = limits.JSON_DEPTH) -> dict[tuple[str, ...], int]:
    """The line of each key and array item of a valid document, by its path, down to `depth`."""
    found: dict[tuple[str, ...], int] = {}
    path: list[str] = []
    in_array: list[bool] = []
    line, expects_member = 1, False
    for token in _TOKEN.findall(text):
        if token == "\n":
            line += 1
            continue
        if expects_member and token not in "]}" and len(path) <= depth:
            if not in_array[-1]:
                path[-1] = json.loads(token)
            found.setdefault(tuple(path), line)
        expects_member = token in "[{,"
        if token in "[{":
            in_array.append(token == "[")
            path.append("0")
        elif token in "]}":
            del in_array[-1], path[-1]
        elif token == "," and in_array[-1]:
            path[-1] = str(int(path[-1]) + 1)
    return found


def _items(name: str, text: str) -> Iterator[Row | Fault]:
    """The items of an array, or objects one after another, each with the line it starts on."""

    def skip(position: int) -> int:
        space = _SPACE.match(text, position)
        return space.end() if space else position

    def stop(position: int, message: str) -> Unreadable:
        if not text[position:].strip(BLANK):
            position, message = len(text.rstrip()), f"{message}; is the file cut off?"
        number = text.count("\n", 0, position) + 1
        return Unreadable(f"{name}, line {number}", message)

    start = len(text) - len(text.lstrip(BLANK))
    is_array = text[start] == "["
    start = skip(start + is_array)
    line, counted, item = 1, 0, 0
    more = not (is_array and text.startswith("]", start))
    while more:
        try:
            _, end = _FINDS_THE_END.raw_decode(text, start)
        except json.JSONDecodeError as error:
            reason = error.msg.removesuffix(" at")
            message = f"not valid JSON at column {error.colno} ({reason})"
            raise stop(error.pos, message + _advice_at(text, error.pos)) from None
        except RecursionError:
            raise stop(start, f"nested more than {limits.JSON_DEPTH} deep") from None
        line, counted, item = line + text.count("\n", counted, start), start, item + 1
        yield parse(f"{name}, line {line}, item {item}", text[start:end])
        start = skip(end)
        more = text.startswith(",", start) if is_array else start < len(text)
        if more and is_array:
            start = skip(start + 1)
    if is_array and not text.startswith("]", start):
        raise stop(start, "a comma or the array's closing bracket is missing")
    if is_array and skip(start + 1) < len(text):
        raise stop(skip(start + 1), "something follows the array")
