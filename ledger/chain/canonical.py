"""RFC 8785 canonical JSON."""

from collections.abc import Iterable
from typing import Any

import orjson

from ..records.strict_json import Json

SAFE_INTEGER = 2**53 - 1
_ALWAYS_PLAIN = frozenset({str, bool, type(None)})


def canonical(value: Json) -> bytes:
    """The one serialisation of `value`. Raises `ValueError` where RFC 8785 has none."""
    try:
        return orjson.dumps(
            value if type(value) is str else _plain(value), option=orjson.OPT_SORT_KEYS
        )
    except _NotPlain:
        import rfc8785

        return rfc8785.dumps(value)
    except orjson.JSONEncodeError as error:
        raise ValueError(str(error)) from None


def is_plain(value: Json) -> bool:
    """Whether orjson writes it as `json` does, and with sorted keys as RFC 8785 does."""
    try:
        return _plain(value) is value
    except (_NotPlain, ValueError, RecursionError):
        return False


class _NotPlain(Exception):
    pass


def _plain(value: Json) -> Json:
    """An equal value whose sorted compact JSON is canonical. Mostly that is the value itself.

    It needs ASCII keys, and numbers that are written with no exponent and no ".0".
    """
    members: Iterable[tuple[Any, Json]]
    if isinstance(value, dict):
        try:
            if not "".join(value).isascii():
                raise _NotPlain
        except TypeError:
            raise ValueError("a key is not a string") from None
        members = value.items()
    elif isinstance(value, (list, tuple)):
        members = enumerate(value)
    elif isinstance(value, str | None) or (isinstance(value, int) and abs(value) <= SAFE_INTEGER):
        return value
    elif type(value) is float and (value == 0 or 0.001 <= abs(value) <= SAFE_INTEGER):
        return int(value) if value.is_integer() else value
    else:
        raise _NotPlain
    result: Json = value
    for key, member in members:
        kind = type(member)
        if kind in _ALWAYS_PLAIN or (kind is int and -SAFE_INTEGER <= member <= SAFE_INTEGER):
            continue
        if (equal := _plain(member)) is not member:
            if result is value:
                result = dict(value) if isinstance(value, dict) else list(value)
            result[key] = equal
    return result
