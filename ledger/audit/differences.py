"""Saying where a stored report or finding departs from what replay gives."""

from collections.abc import Iterator

from ..records.errors import IntegrityError, quoted
from ..records.strict_json import Json, JsonObject


def first_wrong_key(stored: Json, expected: JsonObject) -> str | None:
    return None if stored is None else next(_wrong_keys(stored, expected, ""), None)


def require_keys(stored: JsonObject, expected: JsonObject) -> None:
    """The stored report must have these values, whatever else it holds."""
    if differs := first_wrong_key({key: stored.get(key) for key in expected}, expected):
        raise wrong("report", differs)


def wrong(role: str, why: str) -> IntegrityError:
    follow = "do" if role == "findings" else "does"
    return IntegrityError(f"wrong_{role}", f"Its {role} {follow} not follow from the run: {why}.")


def _wrong_keys(stored: Json, expected: Json, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(expected, dict):
        for key in sorted({*stored, *expected}):
            yield from _wrong_keys(stored.get(key), expected.get(key), f"{path}.{key}")
    elif stored != expected:
        yield f"{quoted(path[1:])} is {quoted(stored)}, but replay gives {quoted(expected)}"
