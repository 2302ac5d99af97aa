"""Telling that inputs read the same, across suites and within one. No stored report uses it."""

from collections import Counter
from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise, starmap
from operator import eq
from typing import NamedTuple

import orjson

from ..chain.canonical import canonical
from ..protocols import registry
from ..records import strict_json
from ..records.characters import normalised
from ..records.ordering import in_order
from ..records.strict_json import Json
from ..records.suites import Case

BITS = 60


class Repeat(NamedTuple):
    """A case whose input reads the same as that of another case of its suite."""

    case: str
    group: str | None
    split: str | None
    same: int
    """The position of the first case with exactly this input."""
    alike: int
    """The position of the first case whose input reads the same."""


def applies_to(protocol: str) -> bool:
    """Whether a suite's inputs are compared with others at all. A grader's questions are not.

    Each judged run makes a suite of them, and one response that recurs would tie every two.
    """
    return not registry.nearest(protocol).is_grading


def of(content: bytes) -> int:
    """A hash of a stored input, with its texts normalised."""
    try:
        value = strict_json.trusting_reader()(content)
    except (ValueError, RecursionError):
        value = content.hex()  # Only a forged suite has such an input.
    # Level by level: an object as its keys, an array as its length, and each text in its place.
    parts: list[Json] = []
    values = [value]
    for each in values:
        if type(each) is str:
            parts.append(normalised(each))
        elif type(each) is dict:
            parts.append(keys := sorted(each))
            values += map(each.__getitem__, keys)
        elif type(each) is list:
            parts.append(len(each))
            values += each
        else:
            parts.append([[str(each) if type(each) is int else canonical(each).decode()]])
    return int.from_bytes(sha256(orjson.dumps(parts)).digest()[:8]) >> (64 - BITS)


def repeats(cases: Sequence[Case], likenesses: Sequence[int]) -> list[Repeat]:
    """The cases of a suite that share an input. Without `likenesses`, only exact copies show."""
    keys: Sequence[str | int] = likenesses or [case.digest for case in cases]
    if not any(starmap(eq, pairwise(in_order(map(hash, keys))))):
        return []
    counts, firsts = Counter(keys), dict[str | int, int]()
    return [
        Repeat(c.id, c.group, c.split, firsts.setdefault(c.digest, at), firsts.setdefault(key, at))
        for at, (c, key) in enumerate(zip(cases, keys, strict=True))
        if counts[key] > 1
    ]


def exact(found: Sequence[Repeat]) -> list[Repeat]:
    """The repeats that can still be told once a suite's inputs are redacted."""
    counts = Counter(each.same for each in found)
    return [each._replace(alike=each.same) for each in found if counts[each.same] > 1]
