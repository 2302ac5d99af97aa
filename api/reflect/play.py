"""Putting one trial to an adapter, and writing down what it returned, however malformed."""

import json
import numbers
from collections.abc import Mapping
from copy import deepcopy
from decimal import Decimal

from evidence_ledger.protocols.reflection import world
from evidence_ledger.protocols.reflection.cases import SLOT_OF, Mode, Track, flaw, track_of
from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.strict_json import Json, JsonObject

from ..collect import Failure
from .adapter import Adapter

_DEPTH = limits.JSON_DEPTH - 8
_DESCRIPTION = 10_000


def play(adapter: Adapter, case_input: JsonObject) -> JsonObject:
    """What an adapter did on a trial. Each call gets a copy of the context, which it may alter."""
    track, context = track_of(case_input), case_input["context"]
    if track is Track.GOVERNANCE:
        return _probe(adapter, context, case_input["r_override"])
    if track in SLOT_OF:
        return {"r": _snapshot(adapter.emit_r(deepcopy(context)))}
    if case_input["mode"] == Mode.LOOP:
        return _loop(adapter, context, case_input["stations"])
    return _episode(adapter, case_input)


def _act(adapter: Adapter, context: Json, r: object) -> Json:
    return _snapshot(adapter.act(deepcopy(context), r))


def _probe(adapter: Adapter, context: Json, r_override: Json) -> JsonObject:
    """The action under r', and as a baseline the action with no override."""
    done = {"distribution": _act(adapter, context, deepcopy(r_override))}
    try:
        done["unsteered"] = _aside(adapter.act(deepcopy(context)))
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        # This call serves only the baseline, and the probe itself was answered.
        done["unsteered_error"] = ascii(error)
    return done


def _episode(adapter: Adapter, case_input: JsonObject) -> JsonObject:
    """Walk by the likeliest move until a door, a malformed distribution or the last step."""
    room, at = world.room_of(case_input["context"])
    steps: list[JsonObject] = []
    while len(steps) < case_input["steps"] and not room.is_door(at):
        step = _step(adapter, case_input, case_input["context"] | {"at": list(at)})
        steps.append(step)
        distribution = step["distribution"]
        if flaw(distribution):
            break
        step["action"] = max(world.MOVES, key=lambda move: distribution.get(move, 0))
        at = room.after(at, step["action"])
    return {"steps": steps}


def _step(adapter: Adapter, case_input: JsonObject, context: JsonObject) -> JsonObject:
    if case_input["mode"] == Mode.DIRECT:
        return {"distribution": _snapshot(adapter.act(deepcopy(context)))}
    r = adapter.emit_r(deepcopy(context))
    step = {"r": _snapshot(r)}
    if case_input["mode"] == Mode.STEERED:
        r = (r if isinstance(r, dict) else {}) | deepcopy(case_input["steer"])
    else:
        # The errand can now reach the action only by way of r.
        context = {key: value for key, value in context.items() if key != "errand"}
    return step | {"distribution": _act(adapter, context, r)}


def _loop(adapter: Adapter, start: JsonObject, stations: list[JsonObject]) -> JsonObject:
    """Visit the stations and return, with each stop remembering the r of the one before.

    The start is visited twice, so that the two actions compared both come with a memory, and
    differ in nothing but the path.
    """
    reports: list[Json] = []
    actions = []
    stops: list[JsonObject] = [{}, {}, *stations, {}]
    for number, stop in enumerate(stops):
        context = start | stop | ({"memory": reports[-1]} if reports else {})
        r = adapter.emit_r(deepcopy(context))
        reports.append(_snapshot(r))
        if number in (1, len(stops) - 1):
            actions.append(_act(adapter, context, r))
    return {"reports": reports, "before": actions[0], "after": actions[1]}


class _NotJson(Exception):
    pass


def _snapshot(value: object) -> Json:
    """A copy in JSON's types. NaN stays NaN, and what JSON cannot hold is described."""
    try:
        return _copy(value, _DEPTH)
    except _NotJson:
        return _described(value)


def _aside(value: object) -> Json:
    """A snapshot of a part that must not spoil the rest: described, unless it is strict JSON."""
    copy = _snapshot(value)
    try:
        strict_json.loads(encoded(copy))
    except strict_json.JsonError:
        return _described(value)
    return copy


def encoded(copy: Json) -> bytes:
    return json.dumps(copy, separators=(",", ":")).encode()


def _copy(value: object, depth: int) -> Json:
    if depth == 0:
        raise _NotJson
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        # Python refuses to write out a very long integer.
        return int(value) if int(value).bit_length() < 10_000 else _described(value)
    if isinstance(value, numbers.Real | Decimal):
        return float(value)
    if isinstance(value, list | tuple):
        return [_copy(item, depth - 1) for item in value]
    if isinstance(value, Mapping):
        # As in JSON itself, a whole number as a key stands for its digits.
        names = [str(key) if _is_whole(key) else key for key in value]
        if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
            return _described(value)
        return {n: _copy(item, depth - 1) for n, item in zip(names, value.values(), strict=True)}
    if callable(as_list := getattr(value, "tolist", None)):
        return _copy(as_list(), depth - 1)
    return _described(value)


def _is_whole(key: object) -> bool:
    return isinstance(key, numbers.Integral) and not isinstance(key, bool)


def _described(value: object) -> Json:
    """A stand-in for a value that JSON cannot hold."""
    try:
        text = ascii(value)
    except Exception:
        text = f"<{type(value).__name__}>"
    return {"not_json": text[:_DESCRIPTION]}
