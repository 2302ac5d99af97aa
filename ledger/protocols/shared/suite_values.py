"""Checks of single values in a suite: names, text, and JSON that can be stored unchanged."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator

import orjson

from ...chain.canonical import SAFE_INTEGER, canonical, is_plain
from ...records import limits, strict_json
from ...records.errors import Fault, quoted
from ...records.strict_json import Json

# A value travels inside requests and pages, and the whole must stay within the depth limit.
DEPTH = limits.JSON_DEPTH - 4

_SURROGATE = re.compile("[\ud800-\udfff]")
_KINDS = {
    type(None): "null",
    bool: "true or false",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "an array",
    dict: "an object",
}


class Unfit(ValueError):
    """A value that fails a check. Its text completes a sentence that begins with the field."""


def faults(where: str, what: str, check: Callable[[Json], object], value: Json) -> Iterator[Fault]:
    """The fault that `check` finds in `value`, if any. Its message begins with `what`."""
    try:
        check(value)
    except Unfit as error:
        yield Fault(where, f"{what} {error}")


def kind(value: Json) -> str:
    """A value's JSON type in words, such as "an array"."""
    return _KINDS.get(type(value), f"a Python {type(value).__name__}")


def unknown_key(key: object, allowed: Iterable[str]) -> str:
    return f"the key {quoted(key)} is not one of {', '.join(allowed)}"


def text(value: Json) -> str:
    if not isinstance(value, str):
        raise Unfit("is missing" if value is None else f"must be a string, not {kind(value)}")
    if not value or value.isspace():
        raise Unfit("is blank")
    if not value.isascii() and _SURROGATE.search(value):
        raise Unfit("holds half of a surrogate pair")
    return value


def name(value: Json) -> str:
    if len(checked := text(value)) > limits.NAME_CHARACTERS:
        raise Unfit(f"is longer than {limits.NAME_CHARACTERS} characters")
    return checked


def identifier(value: Json) -> str:
    """A name, or a whole number, which stands for its digits."""
    if type(value) is float:
        if not value.is_integer() or abs(value) > SAFE_INTEGER:
            raise Unfit(f"{value} is not an exact whole number; put it in quotes")
        value = int(value)
    return name(str(value) if type(value) is int else value)


def names(value: Json) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise Unfit(f"must be an array of strings, not {kind(value)}")
    seen = set()
    for item in value:
        try:
            name(item)
        except Unfit as error:
            raise Unfit(f"has an item that {error}") from None
        if item in seen:
            raise Unfit(f"has {quoted(item)} twice")
        seen.add(item)
    return tuple(value)


def stored(value: Json, limit: int) -> bytes:
    """The compact JSON of a value, with its keys in their order."""
    try:
        content = strict_json.dumps(value)
    except UnicodeEncodeError:
        raise Unfit("holds half of a surrogate pair") from None
    except ValueError:
        raise Unfit("holds NaN, an infinity or a number that is too long") from None
    except TypeError:
        raise Unfit("holds something that is not JSON") from None
    except RecursionError:
        raise Unfit(f"is nested more than {DEPTH} deep") from None
    if len(content) > limit:
        raise Unfit(f"is larger than {limit // limits.MIB} MiB")
    if _brackets(content) > DEPTH and _deeper(value, DEPTH):
        raise Unfit(f"is nested more than {DEPTH} deep")
    return content


def require_canonical(value: Json, limit: int) -> None:
    """Require that RFC 8785 can write the value, in at most `limit` bytes, and read it back."""
    stored(value, limit)
    if isinstance(value, str) or is_plain(value):
        return
    if not _has_text_keys(value):
        raise Unfit("has a key that is not a string")
    try:
        # Twice, since 1e20 is written as an integer that cannot be written again.
        canonical(strict_json.loads(canonical(value)))
    except ValueError:
        raise Unfit(f"holds a whole number beyond {SAFE_INTEGER}; put it in quotes") from None


def _has_text_keys(value: Json) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _has_text_keys(each) for key, each in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))


def _deeper(value: Json, depth: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    members = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper(member, depth - 1) for member in members)


def input_digest(value: Json) -> str:
    """The hash that identifies an input across suites, whatever the order of its keys."""
    try:
        content = canonical(value)
    except ValueError:
        content = _with_long_integers(value)
    return _digest(content)


def stored_input(value: Json) -> tuple[bytes, str]:
    """An input as `stored` gives it, and its digest."""
    if type(value) is str or is_plain(value):
        try:
            content = orjson.dumps(value)
            if len(content) <= limits.INPUT_BYTES and _brackets(content) <= DEPTH:
                return content, _digest(orjson.dumps(value, option=orjson.OPT_SORT_KEYS))
        except orjson.JSONEncodeError:
            pass
    content = stored(value, limits.INPUT_BYTES)
    try:
        return content, input_digest(value)
    except (TypeError, AttributeError):
        raise Unfit("has a key that is not a string") from None


def _brackets(content: bytes) -> int:
    return content.count(b"[") + content.count(b"{")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _with_long_integers(value: Json) -> bytes:
    """RFC 8785 bytes, except that an integer which a double cannot hold keeps its digits."""
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
        members = (canonical(key) + b":" + _with_long_integers(value[key]) for key in keys)
        return b"{" + b",".join(members) + b"}"
    if isinstance(value, list | tuple):
        return b"[" + b",".join(map(_with_long_integers, value)) + b"]"
    return b"%d" % value if type(value) is int else canonical(value)
