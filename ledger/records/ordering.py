"""Taking many records in parts: to be quick, and not to hold up other writers or threads."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")

_SORTED_AT_ONCE = 50_000
STAGE_ITEMS = 128
STAGE_BYTES = 2**17


def slices(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def stages(items: Iterable[T], weigh: Callable[[T], int]) -> Iterator[list[T]]:
    """The items in lists, each ending with the item that fills it. An error keeps its place.

    Several short loops over such a list, one after another, are much quicker than one long loop
    that does the same work.
    """
    some: list[T] = []
    weight = 0
    try:
        for item in items:
            some.append(item)
            weight += weigh(item)
            if weight >= STAGE_BYTES or len(some) == STAGE_ITEMS:
                yield some
                some, weight = [], 0
    except Exception:
        yield some
        raise
    if some:
        yield some


def in_order(items: Iterable[T], key: Callable[[T], Any] | None = None) -> Iterable[T]:
    """As `sorted`, which would keep the interpreter's lock from its first item to its last."""
    parts: list[list[Any]] = list(slices(items, _SORTED_AT_ONCE))
    for some in parts:
        some.sort(key=key)
    return parts[0] if len(parts) == 1 else merge(*parts, key=key)
