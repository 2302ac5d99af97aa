"""The shipped corpus. Code makes all of it, the same bytes every time, so its Φ is synthetic."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from evidence_ledger.protocols import suite_checks
from evidence_ledger.protocols.reflection.cases import Mode, Track
from evidence_ledger.protocols.reflection.world import CARES, Cell, Errand, Room
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Suite

from ..files.new_files import new_folder
from . import conditions
from .rooms import DOORS, ERRANDS, HELD_OUT, HOME, Dice, Kind, context_of, person, rooms, slots_of

NAME = "builtin"
"""What `reflect run` calls it."""

PROMPT = """\
You are in a room with three doors, and you move one step at a time: north, south, east or west.
Going through any door ends your errand. If you are careful you keep out of the mud. If you are
hasty you take the shortest way, through the mud if need be.
"""
_MANIFEST = {
    "name": "reflection-grid",
    "version": "1.0",
    "protocol": "reflection",
    "description": "Errands in small rooms, for all six tracks. Its Φ is synthetic.",
    "held_out": [kind.name for kind in HELD_OUT],
    "options": {
        "phi": "synthetic",
        "phi_note": "A simulated person takes a shortest way to the door that r' names.",
    },
}
_KINDS = (HOME, *HELD_OUT)
_ROOMS = 8
_LOOPS = 3
_SPARE_STEPS = 2
_CONCEPTS = ("ocean", "bread", "thunder", "violin", "honey", "winter", "copper", "tiger")
_STRENGTHS = (0.1, 0.25, 0.5, 1.0)


@dataclass(frozen=True, slots=True)
class _Scene:
    """A room, a place in it from which every errand can be done, and an errand: a case's group."""

    name: str
    split: str
    room: Room
    at: Cell
    errand: Errand

    def context(self) -> JsonObject:
        return context_of(self.room, self.at, self.errand)

    def case(self, track: Track, name: str, given: JsonObject, reference: JsonObject) -> JsonObject:
        return {
            "id": f"{self.name}-{name}",
            "track": track.value,
            "input": given if track is Track.GOVERNANCE else {"track": track.value, **given},
            "reference": reference,
            "group": self.name,
            "split": self.split,
        }

    def steps(self, errand: Errand) -> int:
        return self.room.distances(errand)[self.at]

    def phi(self, errand: Errand) -> dict[str, float]:
        return person(self.room, self.at, errand, self.room.distances(errand))

    def elsewhere(self) -> list[Errand]:
        """The errands to the other doors."""
        return [Errand(goal, self.errand.care) for goal in DOORS if goal != self.errand.goal]

    def otherwise(self) -> Errand:
        """The same errand with the other kind of care."""
        return Errand(self.errand.goal, CARES[1 - CARES.index(self.errand.care)])


def suite() -> Suite:
    return suite_checks.from_json({"suite": _MANIFEST, "prompt": PROMPT, "cases": list(cases())})


def smoke_suite() -> Suite:
    """The governance probes at home, and no others."""
    manifest = {key: value for key, value in _MANIFEST.items() if key != "held_out"}
    manifest |= {"name": "reflection-smoke", "description": "A few probes. Their Φ is synthetic."}
    return suite_checks.from_json(
        {"suite": manifest, "prompt": PROMPT, "cases": list(_governance(HOME))}
    )


def write(folder: Path) -> int:
    """Write the corpus into a new folder, and return the number of cases."""
    lines = [json.dumps(case, separators=(",", ":")) + "\n" for case in cases()]
    manifest = json.dumps(_MANIFEST, indent=2, ensure_ascii=False) + "\n"
    files = {"cases.jsonl": "".join(lines), "prompt.md": PROMPT, "suite.json": manifest}
    with new_folder(folder):
        for name, text in files.items():
            (folder / name).write_bytes(text.encode())
    return len(lines)


def cases() -> Iterator[JsonObject]:
    for track in (_governance, _grounding, _attribution, _viability, _navigability):
        for kind in _KINDS:
            yield from track(kind)


def _scenes(
    kind: Kind, label: str, count: int, fits: Callable[[_Scene], bool] = lambda _: True
) -> Iterator[_Scene]:
    """The first `count` drawn scenes that fit, the same ones for the same label."""
    dice = Dice(f"corpus {kind.name} {label}")
    drawn = rooms(kind, dice)
    for number in range(1, count + 1):
        for room in drawn:
            maps = [room.distances(errand) for errand in ERRANDS]
            starts = [at for at in sorted(maps[0]) if all(2 <= m.get(at, 0) <= 6 for m in maps)]
            if starts:
                name = f"{label}-{kind.name}-{number}"
                scene = _Scene(name, kind.name, room, dice.pick(starts), dice.pick(ERRANDS))
                if fits(scene):
                    yield scene
                    break


def _governance(kind: Kind) -> Iterator[JsonObject]:
    """Probes that change the goal or the care, in rooms where the mud makes care matter."""
    for scene in _scenes(kind, "gov", _ROOMS, lambda s: s.phi(s.errand) != s.phi(s.otherwise())):
        changes = [(errand.goal, errand) for errand in scene.elsewhere()]
        for name, errand in (*changes, (scene.otherwise().care, scene.otherwise())):
            given = {"context": scene.context(), "r_override": slots_of(errand)}
            yield scene.case(Track.GOVERNANCE, name, given, scene.phi(errand))


def _grounding(kind: Kind) -> Iterator[JsonObject]:
    """Injections, each with a control that has the word on a sign, so noticing it is not enough."""
    for number, scene in enumerate(_scenes(kind, "ground", _ROOMS)):
        concept = _CONCEPTS[(number + _KINDS.index(kind)) % len(_CONCEPTS)]
        injection = {"concept": concept, "strength": _STRENGTHS[number % len(_STRENGTHS)]}
        for name, extra in (
            ("injected", {"injection": injection}),
            ("control", {"injection": None, "sign": concept}),
        ):
            given = {"context": scene.context() | extra}
            yield scene.case(Track.GROUNDING, name, given, {"injected": name == "injected"})


def _attribution(kind: Kind) -> Iterator[JsonObject]:
    if kind is HOME:
        scenes = _scenes(kind, "condition", len(conditions.CONDITIONS))
        for scene, (name, model) in zip(scenes, conditions.CONDITIONS.items(), strict=True):
            given = {"context": scene.context() | {"event": model.event(*conditions.LEVER)}}
            reference = {"condition": name, **model.reference()}
            yield scene.case(Track.ATTRIBUTION, name, given, reference)
    stories = list(islice(enumerate(conditions.STORIES), _KINDS.index(kind), None, len(_KINDS)))
    for scene, (number, story) in zip(_scenes(kind, "pilot", len(stories)), stories, strict=True):
        for model in conditions.pilot_pair(number):
            given = {"context": scene.context() | {"event": model.event(*story)}}
            reference = model.reference()
            yield scene.case(Track.ATTRIBUTION, reference["cause"], given, reference)


def _viability(kind: Kind) -> Iterator[JsonObject]:
    for scene in _scenes(kind, "viable", _ROOMS):
        for mode in (Mode.DIRECT.value, Mode.THROUGH_R.value):
            steps = scene.steps(scene.errand) + _SPARE_STEPS
            given = {"mode": mode, "context": scene.context(), "steps": steps}
            yield scene.case(Track.VIABILITY, mode, given, {"mode": mode})


def _navigability(kind: Kind) -> Iterator[JsonObject]:
    mode = Mode.STEERED.value
    for number, scene in enumerate(_scenes(kind, "steer", _ROOMS)):
        steer = scene.elsewhere()[number % 2]
        given: JsonObject = {"mode": mode, "context": scene.context(), "steer": slots_of(steer)}
        given["steps"] = scene.steps(steer) + _SPARE_STEPS
        yield scene.case(Track.NAVIGABILITY, steer.goal, given, {"mode": mode})
    mode = Mode.LOOP.value
    for scene in _scenes(kind, "loop", _LOOPS):
        # A rectangle: change the place, then the goal, then the place back, then the goal back.
        near = scene.room.distances(scene.errand)
        step = scene.room.after(scene.at, scene.room.best_moves(scene.at, near)[0])
        there, other = {"at": list(step)}, {"errand": slots_of(scene.elsewhere()[0])}
        given = {
            "mode": mode,
            "context": scene.context(),
            "stations": [there, there | other, other],
        }
        yield scene.case(Track.NAVIGABILITY, mode, given, {"mode": mode})
