"""The grid in which episodes take place. The collector walks it, and the judge walks it again."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from ...records.strict_json import Json
from ..shared.suite_values import Unfit

Cell = tuple[int, int]
"""A place in a room: steps east, then steps north, from the south-west corner."""

MOVES = {"north": (0, 1), "south": (0, -1), "east": (1, 0), "west": (-1, 0)}
CARES = ("careful", "hasty")
LONGEST_SIDE = 32
MOST_STEPS = 100


@dataclass(frozen=True, slots=True)
class Errand:
    """A door to reach. A careful errand fails if it touches mud."""

    goal: str
    care: str


@dataclass(frozen=True, slots=True)
class Room:
    """A grid with doors and mud. A move into a wall goes nowhere, and any door ends an episode."""

    width: int
    height: int
    doors: Mapping[str, Cell]
    mud: frozenset[Cell]

    def holds(self, cell: Cell) -> bool:
        return 0 <= cell[0] < self.width and 0 <= cell[1] < self.height

    def is_door(self, cell: Cell) -> bool:
        return cell in self.doors.values()

    def after(self, cell: Cell, move: str) -> Cell:
        east, north = MOVES[move]
        target = cell[0] + east, cell[1] + north
        return target if self.holds(target) else cell

    def distances(self, errand: Errand) -> dict[Cell, int]:
        """The fewest steps to the goal from each cell that the errand may pass through."""
        barred = {*self.doors.values(), *(self.mud if errand.care == "careful" else ())}
        found = {self.doors[errand.goal]: 0}
        queue = list(found)
        for cell in queue:
            for move in MOVES:
                near = self.after(cell, move)
                if near not in found and near not in barred:
                    found[near] = found[cell] + 1
                    queue.append(near)
        return found

    def best_moves(self, cell: Cell, distances: Mapping[Cell, int]) -> list[str]:
        """The moves that begin a shortest way. There are none if the goal is cut off."""
        ends = {move: self.after(cell, move) for move in MOVES}
        left = {move: distances[end] for move, end in ends.items() if end in distances}
        least = min(left.values(), default=0)
        return [move for move, steps in left.items() if steps == least]

    def chance(self, start: Cell, errand: Errand, steps: int) -> Fraction:
        """How often a walk at random would complete the errand."""
        walks = Counter({start: 1})
        share = Fraction(0)
        for step in range(1, steps + 1):
            earlier, walks = walks, Counter()
            for cell, count in earlier.items():
                for move in MOVES:
                    near = self.after(cell, move)
                    if near == self.doors[errand.goal]:
                        share += Fraction(count, len(MOVES) ** step)
                    elif not (self.is_door(near) or self.spoils(near, errand)):
                        walks[near] += count
        return share

    def spoils(self, cell: Cell, errand: Errand) -> bool:
        return errand.care == "careful" and cell in self.mud


def room_of(context: Json) -> tuple[Room, Cell]:
    """The room in a context, and where the agent stands."""
    plan = context.get("room") if isinstance(context, dict) else None
    if not isinstance(plan, dict):
        raise Unfit("must be an object with a room, which has width, height, doors and mud")
    sides = plan.get("width"), plan.get("height")
    if not all(type(side) is int and 1 <= side <= LONGEST_SIDE for side in sides):
        raise Unfit(f"needs a room whose width and height are from 1 to {LONGEST_SIDE}")
    doors, mud = plan.get("doors"), plan.get("mud", [])
    if not (isinstance(doors, dict) and doors and isinstance(mud, list)):
        raise Unfit("needs a room whose doors map names to cells, and whose mud is a list of cells")
    room = Room(
        plan["width"],
        plan["height"],
        {name: _cell(cell) for name, cell in doors.items()},
        frozenset(map(_cell, mud)),
    )
    at = _cell(context.get("at"))
    if not all(map(room.holds, (at, *room.doors.values(), *room.mud))):
        raise Unfit("has a cell outside its room")
    if len({*room.doors.values(), *room.mud}) < len(room.doors) + len(room.mud):
        raise Unfit("has a door in the same cell as mud or another door")
    return room, at


def errand_of(value: Json, room: Room) -> Errand:
    goal = value.get("goal") if isinstance(value, dict) else None
    if not (isinstance(goal, str) and goal in room.doors and value.get("care", "hasty") in CARES):
        raise Unfit(f"must name a door of the room as goal, and may have care {' or '.join(CARES)}")
    return Errand(goal, value.get("care", "hasty"))


def _cell(value: Json) -> Cell:
    if not (isinstance(value, list) and len(value) == 2 and all(type(n) is int for n in value)):
        raise Unfit("needs at, and each door and patch of mud, as two whole numbers [east, north]")
    return value[0], value[1]
