"""Strict JSON: whatever two parsers could read differently is refused.

The problem codes and their order are part of stored findings, so they never change.
"""

import json
import math
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import orjson

from . import limits
from .errors import quoted

Json = Any
JsonObject = dict[str, Any]

# An unclosed string runs to the end, so that the scan stays linear.
_STRING = re.compile(r'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_BRACKET = re.compile(r"[\[\]{}]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_WHITESPACE = " \t\r\n"
_COMPACT = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


class JsonError(ValueError):
    """Text that is not strict JSON.

    `flaws` maps each problem code to a description. `line` is known for syntax errors only.
    """

    def __init__(self, flaws: dict[str, str], line: int | None = None) -> None:
        super().__init__("; ".join(flaws.values()))
        self.flaws = flaws
        self.line = line


class _Flawed(Exception):
    pass


def loads(source: str | bytes) -> Json:
    """Parse one JSON value, or raise `JsonError`.

    One of `not_utf8`, `too_deep`, `not_json` or `trailing_content` stands alone. Otherwise the
    flaws are any of `lone_surrogate`, `non_finite_number`, `number_too_long` and `repeated_key`.
    """
    if isinstance(source, bytes):
        try:
            text = source.decode("utf-8")
        except UnicodeDecodeError as error:
            raise JsonError({"not_utf8": f"byte {error.start} is not UTF-8"}) from None
    else:
        text = source
    if _too_deep(text):
        raise JsonError({"too_deep": f"nested more than {limits.JSON_DEPTH} deep"})
    flaws: dict[str, str] = {}
    try:
        value = _parse(text, _STOPS_AT_A_FLAW)
    except _Flawed:
        value = _parse(text, _decoder(flaws))
    suspect = "\\" in text and _SURROGATE_ESCAPE.search(text)
    suspect = suspect or (not text.isascii() and _SURROGATE.search(text))
    if suspect and _SURROGATE.search(json.dumps(value, ensure_ascii=False)):
        flaws["lone_surrogate"] = "a string holds half of a surrogate pair"
    if flaws:
        raise JsonError(dict(sorted(flaws.items())))
    return value


def loads_stored(content: bytes) -> Json:
    """As `loads`, and several times sooner for most of what `dumps` writes.

    Bytes that are written again as they were have no repeated key, odd number or stray text.
    """
    if content.count(b"[") + content.count(b"{") <= limits.JSON_DEPTH:
        try:
            if orjson.dumps(value := orjson.loads(content)) == content:
                return value
        except ValueError:
            pass
    return loads(content)


@cache
def trusting_reader() -> Callable[[bytes], Json]:
    """What gives the value that `loads` does, several times sooner, of bytes that passed it."""
    from msgspec.json import Decoder

    return Decoder().decode


def dumps(value: Json) -> bytes:
    """Compact UTF-8 that keeps the order of keys, which matters to a model reading an input."""
    return _COMPACT.encode(value).encode()


def _parse(text: str, decoder: json.JSONDecoder) -> Json:
    try:
        value, end = decoder.raw_decode(text, len(text) - len(text.lstrip(_WHITESPACE)))
    except json.JSONDecodeError as error:
        reason = f"not valid JSON at column {error.colno} ({error.msg.removesuffix(' at')})"
        raise JsonError({"not_json": reason}, error.lineno) from None
    if text[end:].strip(_WHITESPACE):
        line = text.count("\n", 0, end) + 1
        raise JsonError({"trailing_content": "something follows the JSON value"}, line)
    return value


def _too_deep(text: str) -> bool:
    # `in` is far quicker than `count`, and most texts are one flat object.
    if "[" not in text and text.find("{", 1) < 0:
        return False
    if text.count("[") + text.count("{") <= limits.JSON_DEPTH:
        return False
    depth = 0
    # Calling a function is slower, but lets other threads run meanwhile.
    bare = _STRING.sub("" if len(text) < limits.MIB else lambda _: "", text)
    for bracket in _BRACKET.finditer(bare):
        depth += 1 if bracket[0] in "[{" else -1
        if depth > limits.JSON_DEPTH:
            return True
    return False


def _decoder(flaws: dict[str, str] | None) -> json.JSONDecoder:
    """A decoder that notes every flaw in `flaws`, or without one stops at the first."""

    def note(code: str, description: str) -> None:
        if flaws is None:
            raise _Flawed
        flaws.setdefault(code, description)

    def pairs(items: list[tuple[str, Json]]) -> JsonObject:
        members = dict(items)
        if len(members) < len(items):
            seen = set()
            for key, _ in items:
                if key in seen:
                    note("repeated_key", f"the key {quoted(key)} is repeated")
                    break
                seen.add(key)
        return members

    def too_long(literal: str) -> bool:
        if len(literal) > limits.JSON_NUMBER_CHARACTERS:
            note("number_too_long", f"a number has over {limits.JSON_NUMBER_CHARACTERS} characters")
            return True
        return False

    def integer(literal: str) -> int:
        return 0 if too_long(literal) else int(literal)

    def real(literal: str) -> float:
        number = 0.0 if too_long(literal) else float(literal)
        if not math.isfinite(number):
            note("non_finite_number", f"{quoted(literal)} is not a finite number")
        return number

    return json.JSONDecoder(
        object_pairs_hook=pairs, parse_int=integer, parse_float=real, parse_constant=real
    )


_STOPS_AT_A_FLAW = _decoder(None)
