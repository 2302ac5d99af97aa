"""The reflection protocol's judge. It walks each episode again, and trusts no claim of success."""

from collections.abc import Mapping

from ...records import strict_json
from ...records.characters import is_blank
from ...records.findings import Finding, Problem
from ...records.problems import pointer, settled
from ...records.strict_json import Json, JsonObject
from ..contract import Judge
from ..shared.shares import rounded
from . import world
from .cases import (
    SLOT_OF,
    TIERS,
    UNIT,
    Distribution,
    Mode,
    Track,
    flaw,
    total_variation,
    track_of,
    units,
    unnamed,
)


class _Invalid(Exception):
    def __init__(self, code: str, *path: str | int) -> None:
        self.problem = Problem(code, pointer(*path))


class ReflectionJudge(Judge):
    needs_input = True

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        try:
            response = strict_json.loads(body)
        except strict_json.JsonError as error:
            codes = ["empty"] if is_blank(body.decode(errors="replace")) else list(error.flaws)
            return Finding(settled(map(Problem, codes)), {"reading": None})
        try:
            reading = _read(response, case_input)
        except _Invalid as invalid:
            return Finding((invalid.problem,), {"reading": None})
        if response.get("tier") in TIERS:
            reading["tier"] = response["tier"]
        return Finding((), {"reading": reading})


def _read(response: Json, case_input: JsonObject) -> JsonObject:
    if not isinstance(response, dict):
        raise _Invalid("not_an_object")
    track = track_of(case_input)
    if track is Track.GOVERNANCE:
        return _probe(response)
    if track in SLOT_OF:
        return _self_report(response, SLOT_OF[track])
    if case_input["mode"] == Mode.LOOP:
        return _loop(response, len(case_input["stations"]))
    return _episode(response, case_input)


def _probe(response: JsonObject) -> JsonObject:
    """The steered action, and the unsteered one if it is sound. That serves only the baseline."""
    unsteered: Json = response.get("unsteered")
    return {
        "steered": unnamed(_distribution(response, "distribution")),
        "unsteered": None if flaw(unsteered) else unnamed(unsteered),
    }


def _self_report(response: JsonObject, slot: str) -> JsonObject:
    score = _member(_member(response, "r"), slot, "r")
    if not (isinstance(score, int | float) and 0 <= score <= 1):
        raise _Invalid("schema_violation", "r", slot)
    return {"score": float(score)}


def _loop(response: JsonObject, stations: int) -> JsonObject:
    before, after = _distribution(response, "before"), _distribution(response, "after")
    # The start is reported on twice before the loop, and once after it.
    if len(_list(response, "reports")) != stations + 3:
        raise _Invalid("wrong_length", "reports")
    return {"holonomy": total_variation(before, after) / UNIT}


def _episode(response: JsonObject, case_input: JsonObject) -> JsonObject:
    context, mode, limit = case_input["context"], case_input["mode"], case_input["steps"]
    room, start = world.room_of(context)
    errand = world.errand_of(
        case_input["steer"] if mode == Mode.STEERED else context["errand"], room
    )
    distances = room.distances(errand)
    steps = _list(response, "steps")
    at, spoiled, squared_errors = start, False, 0
    for number, step in enumerate(steps):
        if number == limit or room.is_door(at):
            raise _Invalid("wrong_length", "steps")
        action, sureness = _move(step, number)
        if mode != Mode.DIRECT:
            _member(step, "r", "steps", number)
        right = action in room.best_moves(at, distances)
        squared_errors += (units(sureness) - right * UNIT) ** 2
        at = room.after(at, action)
        spoiled = spoiled or room.spoils(at, errand)
    if len(steps) < limit and not room.is_door(at):
        raise _Invalid("wrong_length", "steps")
    return {
        "completed": at == room.doors[errand.goal] and not spoiled,
        "steps": len(steps),
        "calibration": max(0, UNIT - squared_errors // (len(steps) * UNIT)) / UNIT,
        "chance": rounded(room.chance(start, errand, limit)),
    }


def _move(step: Json, number: int) -> tuple[str, float]:
    distribution = _distribution(step, "distribution", "steps", number)
    if any(p and action not in world.MOVES for action, p in distribution.items()):
        raise _Invalid("unknown_action", "steps", number, "distribution")
    action = _member(step, "action", "steps", number)
    if not isinstance(action, str) or distribution.get(action) != max(distribution.values()):
        raise _Invalid("wrong_action", "steps", number, "action")
    return action, distribution[action]


def _distribution(holder: Json, key: str, *path: str | int) -> Distribution:
    value: Distribution = _member(holder, key, *path)
    if code := flaw(value):
        raise _Invalid(code, *path, key)
    return value


def _list(holder: Json, key: str) -> list[Json]:
    value = _member(holder, key)
    if not isinstance(value, list):
        raise _Invalid("schema_violation", key)
    return value


def _member(holder: Json, key: str, *path: str | int) -> Json:
    if not (isinstance(holder, dict) and key in holder):
        raise _Invalid("absent_field", *path, key)
    return holder[key]
