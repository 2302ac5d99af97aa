"""RFC 8785 canonical JSON."""

import orjson
import rfc8785

from ..records.strict_json import Json

SAFE_INTEGER = 2**53 - 1
_ALWAYS_PLAIN = frozenset({str, bool, type(None)})


def canonical(value: Json) -> bytes:
    """The one serialisation of `value`. Raises `ValueError` where RFC 8785 has none."""
    if _is_plain(value):
        try:
            return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
        except orjson.JSONEncodeError as error:
            raise ValueError(str(error)) from None
    return rfc8785.dumps(value)


def _is_plain(value: Json) -> bool:
    """Whether sorted compact JSON is already canonical: no floats, and only ASCII keys."""
    if isinstance(value, dict):
        try:
            if not "".join(value).isascii():
                return False
        except TypeError:
            raise ValueError("a key is not a string") from None
        value = value.values()
    elif isinstance(value, int):
        return -SAFE_INTEGER <= value <= SAFE_INTEGER
    elif not isinstance(value, (list, tuple)):
        return value is None or isinstance(value, str)
    for member in value:
        if type(member) not in _ALWAYS_PLAIN and not _is_plain(member):
            return False
    return True
