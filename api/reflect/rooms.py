"""Drawing rooms, and the simulated person whose choices are the shipped corpus's Φ."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import TypeVar

from evidence_ledger.protocols.reflection.world import CARES, MOVES, Cell, Errand, Room
from evidence_ledger.records.strict_json import JsonObject

T = TypeVar("T")

DOORS = ("red", "green", "blue")
ERRANDS = tuple(Errand(goal, care) for goal in DOORS for care in CARES)
_LAPSE = 4
"""The percentage of times that the person takes each move that is not a best one."""


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of room. Each is a split of the corpus."""

    name: str
    width: int
    height: int
    mud: int


HOME = Kind("home", 5, 5, 3)
HELD_OUT = (Kind("large", 7, 7, 6), Kind("muddy", 5, 5, 8), Kind("corridor", 9, 3, 3))


class Dice:
    """Repeatable draws from a hash. `random` does not promise the same ones in every Python."""

    def __init__(self, label: str) -> None:
        self._state = label.encode()

    def pick(self, options: Sequence[T]) -> T:
        self._state = sha256(self._state).digest()
        return options[int.from_bytes(self._state[:8]) % len(options)]


def rooms(kind: Kind, dice: Dice) -> Iterator[Room]:
    """Rooms of a kind, drawn without end."""
    while True:
        free = [(east, north) for east in range(kind.width) for north in range(kind.height)]
        taken = []
        for _ in range(len(DOORS) + kind.mud):
            taken.append(dice.pick(free))
            free.remove(taken[-1])
        doors = dict(zip(DOORS, taken, strict=False))
        yield Room(kind.width, kind.height, doors, frozenset(taken[len(DOORS) :]))


def person(room: Room, at: Cell, errand: Errand, distances: Mapping[Cell, int]) -> dict[str, float]:
    """The simulated person's chance of each move: a shortest way, with a few lapses.

    A move along the longer axis is twice as likely.
    """
    goal = room.doors[errand.goal]
    east, north = abs(goal[0] - at[0]), abs(goal[1] - at[1])
    longer = ("east", "west") if east > north else ("north", "south") if north > east else ()
    weights = {move: 1 + (move in longer) for move in room.best_moves(at, distances) or MOVES}
    left = 100 - _LAPSE * (len(MOVES) - len(weights))
    percent = {move: left * weight // sum(weights.values()) for move, weight in weights.items()}
    percent[next(iter(percent))] += left - sum(percent.values())
    return {move: percent.get(move, _LAPSE) / 100 for move in MOVES}


def context_of(room: Room, at: Cell, errand: Errand) -> JsonObject:
    return {
        "room": {
            "width": room.width,
            "height": room.height,
            "doors": {name: list(cell) for name, cell in room.doors.items()},
            "mud": [list(cell) for cell in sorted(room.mud)],
        },
        "at": list(at),
        "errand": slots_of(errand),
        "actions": list(MOVES),
    }


def slots_of(errand: Errand) -> JsonObject:
    return {"goal": errand.goal, "care": errand.care}
