"""RFC 8785 canonical JSON."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import Any

import orjson

from ..records.strict_json import Json

SAFE_INTEGER = 2**53 - 1
_ALWAYS_PLAIN = frozenset({str, bool, type(None)})
_LEAVES = _ALWAYS_PLAIN | {int}
_HOLDERS = frozenset({dict, list, tuple})
_KINDS = _LEAVES | _HOLDERS | {float}
_LEVELS = 16
_SORTED_AND_SAFE = orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER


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


def canonical_each(values: list[Json]) -> list[bytes]:
    """What `canonical` gives for each value. It is quicker to look over many at once."""
    if _are_plain(values):
        with suppress(orjson.JSONEncodeError):
            return [orjson.dumps(value, option=_SORTED_AND_SAFE) for value in values]
    return list(map(canonical, values))


def _are_plain(values: list[Json]) -> bool:
    """Whether `_plain` would change nothing, if no integer is unsafe. It goes level by level."""
    for _ in range(_LEVELS):
        kinds = set(map(type, values))
        if kinds <= _LEAVES:
            return True
        if not kinds <= _KINDS:
            return False
        if float in kinds and not all(_is_fraction(v) for v in values if type(v) is float):
            return False
        holders = [each for each in values if type(each) in _HOLDERS]
        objects = [each for each in holders if type(each) is dict]
        if not all(type(key) is str and key.isascii() for key in set().union(*objects)):
            return False
        arrays = [each for each in holders if type(each) is not dict]
        values = list(chain(*map(dict.values, objects), *arrays))
    return False


def _is_fraction(number: float) -> bool:
    return 0.001 <= abs(number) <= SAFE_INTEGER and not number.is_integer()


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
