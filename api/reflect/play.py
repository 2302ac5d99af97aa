"""Putting one trial to an adapter. This writes down what it did, and judges nothing."""

from copy import deepcopy

from evidence_ledger.protocols.reflection import world
from evidence_ledger.protocols.reflection.cases import SLOT_OF, Mode, Track, track_of
from evidence_ledger.protocols.reflection.distributions import flaw
from evidence_ledger.records.strict_json import Json, JsonObject

from ..collect import Failure
from .adapter import Adapter
from .recording import aside, snapshot


def play(adapter: Adapter, case_input: JsonObject) -> JsonObject:
    """Each call gets its own copy of the context, so that none can alter the next one's."""
    track, context = track_of(case_input), case_input["context"]
    if track is Track.GOVERNANCE:
        return _probe(adapter, context, case_input["r_override"])
    if track in SLOT_OF:
        return {"r": snapshot(adapter.emit_r(deepcopy(context)))}
    if case_input["mode"] == Mode.LOOP:
        return _loop(adapter, context, case_input["stations"])
    return _episode(adapter, case_input)


def _act(adapter: Adapter, context: Json, r: object) -> Json:
    return snapshot(adapter.act(deepcopy(context), r))


def _probe(adapter: Adapter, context: Json, r_override: Json) -> JsonObject:
    done = {"distribution": _act(adapter, context, deepcopy(r_override))}
    try:
        done["unsteered"] = aside(adapter.act(deepcopy(context)))
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        # This call serves only the baseline, and the probe itself was answered.
        done["unsteered_error"] = ascii(error)
    return done


def _episode(adapter: Adapter, case_input: JsonObject) -> JsonObject:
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
        return {"distribution": snapshot(adapter.act(deepcopy(context)))}
    r = adapter.emit_r(deepcopy(context))
    step = {"r": snapshot(r)}
    if case_input["mode"] == Mode.STEERED:
        r = (r if isinstance(r, dict) else {}) | deepcopy(case_input["steer"])
    else:
        # The errand can now reach the action only by way of r.
        context = {key: value for key, value in context.items() if key != "errand"}
    return step | {"distribution": _act(adapter, context, r)}


def _loop(adapter: Adapter, start: JsonObject, stations: list[JsonObject]) -> JsonObject:
    """Each stop remembers the r of the one before. The first visit to the start is only there to
    give the second a memory, so that the two actions compared differ in nothing but the path."""
    reports: list[Json] = []
    actions = []
    stops: list[JsonObject] = [{}, {}, *stations, {}]
    for number, stop in enumerate(stops):
        context = start | stop | ({"memory": reports[-1]} if reports else {})
        r = adapter.emit_r(deepcopy(context))
        reports.append(snapshot(r))
        if number in (1, len(stops) - 1):
            actions.append(_act(adapter, context, r))
    return {"reports": reports, "before": actions[0], "after": actions[1]}
