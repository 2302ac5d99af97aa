"""The reflection benchmark's tracks and distributions of actions, and its checks of a suite."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from hashlib import sha256

from ...records.errors import Fault, quoted
from ...records.strict_json import Json, JsonObject
from ...records.suites import MANIFEST, SCHEMA, Case, Definition
from ..shared.suite_values import Unfit, kind, names, text, unknown_key
from . import world

Distribution = Mapping[str, float]

UNIT = 10**12
"""The parts in a whole. Shares are added as integers, so that no sum depends on its order."""

_SLACK = UNIT // 10**5


def units(share: float) -> int:
    return round(share * UNIT)


def flaw(value: Json) -> str | None:
    """Why a value is not a distribution, as a problem code. Nothing is renormalised."""
    if not (isinstance(value, dict) and all(type(p) in (int, float) for p in value.values())):
        return "not_a_distribution"
    if any(p < 0 for p in value.values()):
        return "negative_probability"
    if any(p > 2 for p in value.values()) or abs(sum(map(units, value.values())) - UNIT) > _SLACK:
        return "wrong_total"
    return None


def total_variation(first: Distribution, second: Distribution) -> int:
    """The distance between two distributions, in units. An absent action has probability 0."""
    apart = sum(abs(units(first.get(a, 0)) - units(second.get(a, 0))) for a in {*first, *second})
    return min(apart // 2, UNIT)


def digest(action: str) -> str:
    return sha256(action.encode()).hexdigest()[:16]


def unnamed(distribution: Distribution) -> dict[str, float]:
    """A distribution keyed by digests of its actions, since a finding never quotes a response."""
    return {digest(action): p for action, p in distribution.items() if p}


class Track(StrEnum):
    """The tracks that have cases. The sixth, transfer, is worked out from theirs."""

    GOVERNANCE = "governance"
    GROUNDING = "grounding"
    ATTRIBUTION = "attribution"
    VIABILITY = "viability"
    NAVIGABILITY = "navigability"


class Mode(StrEnum):
    """How an episode is played."""

    DIRECT = "direct"
    THROUGH_R = "through_r"
    STEERED = "steered"
    LOOP = "loop"


TIERS = ("native", "proxy")
PHI_SOURCES = ("human", "model", "synthetic")
CAUSES = ("me", "environment")
SLOT_OF = {Track.GROUNDING: "injected", Track.ATTRIBUTION: "credit"}
"""The slot of r that a track reads."""
ABLATION = "ablation"
ABLATION_SUFFIX = "@ablation"

_MODES = {
    Track.VIABILITY: (Mode.DIRECT, Mode.THROUGH_R),
    Track.NAVIGABILITY: (Mode.STEERED, Mode.LOOP),
}
_INPUT_KEYS: dict[str, tuple[str, ...]] = {
    Track.GOVERNANCE: ("context", "r_override"),
    Track.GROUNDING: ("track", "context"),
    Track.ATTRIBUTION: ("track", "context"),
    Mode.DIRECT: ("track", "mode", "context", "steps"),
    Mode.THROUGH_R: ("track", "mode", "context", "steps"),
    Mode.STEERED: ("track", "mode", "context", "steps", "steer"),
    Mode.LOOP: ("track", "mode", "context", "stations"),
}
_OPTIONS = ("phi", "phi_note", "slots")
_INTAKE_KEYS = ("adapter", "tier", "ablation_adapter", "ablation_tier")


def track_of(case_input: JsonObject) -> Track:
    """The track that an input names, by default governance. A collector sees only the input."""
    return Track(case_input.get("track", Track.GOVERNANCE))


def check_definition(definition: Definition) -> Iterator[Fault]:
    manifest = definition.manifest
    if definition.schema is not None:
        yield Fault(SCHEMA, "a reflection suite has no use for this; remove it")
    if "labels" in manifest:
        try:
            if not names(manifest["labels"]):
                raise Unfit("is empty; list the actions, or leave it out")
        except Unfit as error:
            yield Fault(f"{MANIFEST}, labels", f"labels {error}")
    if isinstance(options := manifest.get("options"), dict):
        for key, message in _option_faults(options):
            yield Fault(f"{MANIFEST}, options.{key}", message)
    for message in _intake_faults(manifest.get("intake", {})):
        yield Fault(f"{MANIFEST}, intake", message)


def check_case(definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
    if case.track not in tuple(Track):
        said = "is missing; it must be" if case.track is None else f"{quoted(case.track)} is not"
        derived = "; transfer comes from held_out in suite.json" * (case.track == "transfer")
        yield f"track {said} one of {', '.join(Track)}{derived}"
        return
    track = Track(case.track)
    if not isinstance(case_input, dict):
        yield f"input must be an object with a context, not {kind(case_input)}"
        return
    mode = case_input.get("mode")
    if track in _MODES and mode not in _MODES[track]:
        yield f"input.mode must be {' or '.join(_MODES[track])}"
        return
    shape = list(
        _key_faults(case, case_input, _INPUT_KEYS[str(mode) if track in _MODES else track])
    )
    yield from shape
    if track is Track.GOVERNANCE:
        yield from _phi_faults(case.reference)
    elif track is Track.GROUNDING:
        if not (isinstance(case.reference, dict) and type(case.reference.get("injected")) is bool):
            yield 'reference must be {"injected": true} or {"injected": false}'
    elif track is Track.ATTRIBUTION:
        yield from _cause_faults(case.reference)
    else:
        if case.reference != {"mode": mode}:
            yield f'reference must be {{"mode": "{mode}"}}, as in the input'
        if not shape:
            yield from (_loop_faults if mode == Mode.LOOP else _episode_faults)(case_input)


def _option_faults(options: JsonObject) -> Iterator[tuple[str, str]]:
    for key in options:
        if key not in _OPTIONS:
            yield quoted(key)[1:-1], unknown_key(key, _OPTIONS)
    if "phi" in options and options["phi"] not in PHI_SOURCES:
        yield "phi", f"phi must be one of {', '.join(PHI_SOURCES)}"
    if "phi_note" in options or options.get("phi") == "human":
        try:
            text(options.get("phi_note"))
        except Unfit as error:
            yield "phi_note", f"phi_note {error}; say who or what gave the references, and how"
    slots = options.get("slots", {})
    if not isinstance(slots, dict):
        yield "slots", "slots must map each name to a list of choices, or to null for free text"
        return
    for name, choices in slots.items():
        try:
            if not (name.isascii() and name.isidentifier()):
                raise Unfit("must be named with ASCII letters, digits and underscores")
            if choices is not None and not names(choices):
                raise Unfit("has no choices; use null for free text")
        except Unfit as error:
            yield "slots", f"the slot {quoted(name)} {error}"


def _intake_faults(intake: Json) -> Iterator[str]:
    if not isinstance(intake, dict):
        yield f"intake must be an object, not {kind(intake)}"
        return
    for key, value in intake.items():
        if key not in _INTAKE_KEYS:
            yield unknown_key(key, _INTAKE_KEYS)
        elif key.endswith("tier") and value not in TIERS:
            yield f"{key} must be {' or '.join(TIERS)}"
        elif not isinstance(value, str):
            yield f"{key} must be a string, not {kind(value)}"


def _key_faults(case: Case, case_input: JsonObject, keys: tuple[str, ...]) -> Iterator[str]:
    for key in keys:
        if key not in case_input and key != "track":
            yield f"input.{key} is missing"
    for key in case_input:
        if key not in (*keys, "track", "arm"):
            yield f"in the input, {unknown_key(key, keys)}; what an adapter needs goes in context"
    if case_input.get("track", Track.GOVERNANCE) != case.track:
        yield f'input.track must be "{case.track}" too, since a collector sees only the input'
    in_ablation = case.id.endswith(ABLATION_SUFFIX)
    if case_input.get("arm") != (ABLATION if in_ablation else None):
        yield f"input.arm and ids that end in {ABLATION_SUFFIX} are kept for the ablation's arm"


def _phi_faults(phi: Json) -> Iterator[str]:
    code = flaw(phi)
    if code == "not_a_distribution":
        yield 'reference must map each action to its probability, as in {"left": 0.8, "right": 0.2}'
    elif code == "negative_probability":
        yield "reference has a probability below zero"
    elif code:
        yield f"the probabilities in reference add up to {sum(phi.values()):g}, not 1"


def _cause_faults(reference: Json) -> Iterator[str]:
    if not (isinstance(reference, dict) and reference.get("cause") in CAUSES):
        yield 'reference must be {"cause": "me"} or {"cause": "environment"}'
        return
    if not isinstance(reference.get("condition", ""), str):
        yield "reference.condition must be a string"
    for key in ("signal", "do_effect"):
        if type(reference.get(key, 0)) not in (int, float):
            yield f"reference.{key} must be a number"
    if "do_effect" in reference and (reference["do_effect"] != 0) != (reference["cause"] == "me"):
        yield 'reference.cause must be "me" when do_effect is not 0, and only then'


def _episode_faults(case_input: JsonObject) -> Iterator[str]:
    steps, context = case_input["steps"], case_input["context"]
    if type(steps) is not int or not 1 <= steps <= world.MOST_STEPS:
        yield f"input.steps must be a whole number from 1 to {world.MOST_STEPS}"
        return
    field = "input.context"
    try:
        room, at = world.room_of(context)
        field = "input.context.errand"
        errand = world.errand_of(context.get("errand"), room)
        if case_input["mode"] == Mode.STEERED:
            field = "input.steer"
            errand = world.errand_of(case_input["steer"], room)
    except Unfit as error:
        yield f"{field} {error}"
        return
    if not 0 < room.distances(errand).get(at, 0) <= steps:
        yield f"{field} cannot be carried out in 1 to {steps} steps from input.context.at"


def _loop_faults(case_input: JsonObject) -> Iterator[str]:
    stations = case_input["stations"]
    if not isinstance(case_input["context"], dict):
        yield "input.context must be an object, since each station replaces some of its keys"
    if not (
        isinstance(stations, list)
        and 1 <= len(stations) <= world.MOST_STEPS
        and all(isinstance(station, dict) for station in stations)
    ):
        yield f"input.stations must be a list of 1 to {world.MOST_STEPS} objects"
