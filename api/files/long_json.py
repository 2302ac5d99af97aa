"""One JSON object, written line by line, so that a list of any length needs little memory."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping

_COMPACT = json.JSONEncoder(allow_nan=False).encode


def object_lines(
    head: Mapping[str, object],
    key: str,
    items: Iterable[object],
    tail: Callable[[], Mapping[str, object]] = dict,
) -> Iterator[str]:
    """`head`, then `items` under `key`, one to a line, then `tail`. It is all printable ASCII."""
    encoded = map(_COMPACT, items)
    # Fetched before anything is written, so that a refusal leaves no half of a value behind.
    held = next(encoded, None)
    yield "{"
    yield from _members(head, ",")
    yield f"  {_COMPACT(key)}: ["
    for following in encoded:
        yield f"    {held},"
        held = following
    if held is not None:
        yield f"    {held}"
    last = tail()
    yield "  ]," if last else "  ]"
    yield from _members(last, "")
    yield "}"


def _members(members: Mapping[str, object], ending: str) -> list[str]:
    lines = json.dumps(members, indent=2, allow_nan=False).split("\n")[1:-1]
    return [*lines[:-1], lines[-1] + ending] if lines else []
