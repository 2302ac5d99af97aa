"""What an event of each type may hold. The rules then decide whether it may stand where it does."""

import re
from collections.abc import Callable
from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from ..chain import blobs as chain_blobs
from ..chain.blobs import SALT_BYTES, Blobs
from ..chain.canonical import SAFE_INTEGER, canonical
from ..chain.events import HASH
from ..records import limits, strict_json
from ..records.access import Role
from ..records.errors import IntegrityError, quoted
from ..records.events import CODE, RUN_NAME, TRIAL_ID, WORKER_ID, Event, EventType
from ..records.runs import Cause, Reason, Via
from ..records.strict_json import Json, JsonObject

Test = Callable[[Json], object]
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", re.ASCII)
_MOST_BLOBS = 64
"""Of an event, beside those of `_BULK` and a plan's attachments. Replay reads them whole."""
_LONGEST_LINE = 32
"""In blobs."""
_LINES = frozenset({"cases", "inputs", "trials", "findings"})
_BULK = _LINES | {"report"}
_OBJECTS = frozenset({"suite", "plan", "settings", "annotation", "reason"})


def _like(pattern: re.Pattern[str]) -> Test:
    return lambda value: type(value) is str and pattern.fullmatch(value)


def _one_of(codes: type[StrEnum] | tuple[str, ...]) -> Test:
    known = frozenset(codes)
    return lambda value: type(value) is str and value in known


def _or_null(test: Test) -> Test:
    return lambda value: value is None or test(value)


def _count(value: Json) -> bool:
    return type(value) is int and 0 <= value <= SAFE_INTEGER


def _attempt(value: Json) -> bool:
    return type(value) is int and 1 <= value <= limits.ATTEMPTS_PER_TRIAL


def _time(value: Json) -> bool:
    return type(value) is str and _is_time(value)


@lru_cache(maxsize=1)
def _is_time(text: str) -> bool:
    """The events of one commit share a time."""
    try:
        return bool(_TIME.fullmatch(text) and datetime.fromisoformat(text))
    except ValueError:
        return False


class _Shape(NamedTuple):
    data: dict[str, Test]
    """Only what the rules copy from the event. They work out the rest, and it must match."""
    roles: frozenset[str] = frozenset()
    optional: frozenset[str] | None = frozenset()
    """None where any further role is an attachment."""


_trial = _like(TRIAL_ID)
_token = _like(re.compile(r"[0-9a-f]{16}"))
_RESULTS = frozenset({"report", "findings"})
_REASON = frozenset({"reason"})
_SHAPES: dict[str, _Shape] = {
    EventType.LEDGER_CREATED: _Shape({}),
    EventType.SUITE_REGISTERED: _Shape(
        {"protocol": _like(CODE), "cases": _count},
        frozenset({"suite", "prompt", "cases", "inputs"}),
        frozenset({"schema"}),
    ),
    EventType.PLAN_FROZEN: _Shape(
        {"suite": _like(HASH), "scorer": _count, "trials": _count},
        frozenset({"plan", "trials"}),
        None,
    ),
    EventType.TRIAL_STARTED: _Shape(
        {"trial": _trial, "worker": _or_null(_like(WORKER_ID))}, optional=frozenset({"settings"})
    ),
    EventType.TRIAL_FAILED: _Shape(
        {"trial": _trial, "attempt": _count, "cause": _one_of(Cause)},
        optional=frozenset({"detail"}),
    ),
    EventType.RESPONSE_RECEIVED: _Shape(
        {
            "trial": _trial,
            "attempt": _or_null(_count),
            "via": _one_of(Via),
            "status": _one_of(("valid", "invalid")),
        },
        frozenset({"response"}),
        None,
    ),
    EventType.SUBMISSION_REJECTED: _Shape(
        {"trial": _or_null(_trial), "attempt": _or_null(_attempt), "reason": _one_of(Reason)},
        optional=None,
    ),
    EventType.RUN_SEALED: _Shape({}),
    EventType.RUN_SCORED: _Shape({}, _RESULTS),
    EventType.RUN_CLOSED: _Shape({}),
    EventType.RUN_ANNOTATED: _Shape(
        {"kind": _like(CODE), "trial": _or_null(_trial)}, frozenset({"annotation"})
    ),
    EventType.RUN_ABANDONED: _Shape({}, _RESULTS | _REASON),
    EventType.RUN_RETRACTED: _Shape({}, _REASON),
    EventType.BLOB_REDACTED: _Shape({"event": _count, "role": _like(CODE)}, _REASON),
    EventType.ACCESS_GRANTED: _Shape(
        {
            "token": _token,
            "role": _one_of(Role),
            "run": _or_null(_like(RUN_NAME)),
            "expires": _or_null(_time),
        }
    ),
    EventType.ACCESS_REVOKED: _Shape({"token": _token}),
}
_ENVELOPE: dict[str, Test] = {
    "time": _time,
    "run": _or_null(_like(RUN_NAME)),
    "actor": lambda value: type(value) is str,
    "data": lambda value: type(value) is dict,
}


def is_known(kind: Json) -> bool:
    return type(kind) is str and kind in _SHAPES


def names_blobs(blobs: Json) -> bool:
    """Whether this is a map from roles to lists of blob ids, as in every version."""
    if type(blobs) is not dict:
        return False
    for ids in blobs.values():
        if type(ids) is not list or not ids:
            return False
        for each in ids:
            if type(each) is not str or not HASH.fullmatch(each):
                return False
    return True


def check_envelope(fields: JsonObject) -> None:
    _check(fields, _ENVELOPE, "")
    if not names_blobs(fields.get("blobs")):
        raise _malformed("Its blobs are not lists of blob ids.")


def check(event: Event) -> None:
    data, roles, optional = _SHAPES[event.type]
    _check(event.data, data, "data.")
    if event.blobs.keys() != roles:
        for role in roles - event.blobs.keys():
            raise _malformed(f"It names no {role} blob.")
        for role in event.blobs.keys() - roles:
            if not (CODE.fullmatch(role) if optional is None else role in optional):
                raise _malformed(f"It cannot have a {quoted(role)} blob.")
    if "response" in roles:
        if len(event.blobs["response"]) > 1:
            raise _malformed("A response is one blob.")
        if len(event.blobs) == 1:
            return
    counted = roles if event.type == EventType.PLAN_FROZEN else event.blobs
    if sum(len(event.blobs[r]) for r in counted if r not in roles or r not in _BULK) > _MOST_BLOBS:
        raise _malformed(f"It names more than {_MOST_BLOBS} blobs.")


def check_contents(event: Event, blobs: Blobs) -> None:
    """Those blobs that the ledger itself wrote. An attachment may hold anything, under any role."""
    _, roles, optional = _SHAPES[event.type]
    for role, ids in event.blobs.items():
        if role in roles or role in (optional or ()):
            if role in _OBJECTS and (content := chain_blobs.whole(blobs, ids)) is not None:
                _check_object(role, content)
            elif role in _LINES and len(ids) > _LONGEST_LINE and chain_blobs.holds(blobs, ids):
                _check_lines(role, ids, blobs)


def _check_object(role: str, content: bytes) -> None:
    value = strict_json.loads(content)
    fits = type(value) is dict and canonical(value) == content
    if fits and role == "reason":
        fits = value.keys() == {"reason", "by"} and type(value["reason"]) is str
        fits = fits and isinstance(value["by"], str | None)
    if not fits or not (value or role == "annotation"):
        raise _malformed(f"Its {role} blob is not the canonical JSON object that it should be.")


def _check_lines(role: str, ids: list[str], blobs: Blobs) -> None:
    unbroken = 0
    for each in ids:
        unbroken = 0 if blobs[each].find(b"\n", SALT_BYTES) >= 0 else unbroken + 1
        if unbroken > _LONGEST_LINE:
            raise _malformed(f"A line of its {role} is longer than {_LONGEST_LINE} MiB.")


def _check(fields: JsonObject, tests: dict[str, Test], prefix: str) -> None:
    for name, test in tests.items():
        if name not in fields or not test(fields[name]):
            raise _malformed(f"Its {prefix}{name} is absent or malformed.")


def _malformed(why: str) -> IntegrityError:
    return IntegrityError("malformed_event", why)
