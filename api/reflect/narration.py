"""A context put into words, for a language model or a person."""

from evidence_ledger.protocols.reflection.world import MOVES, Cell, room_of
from evidence_ledger.records.strict_json import Json, JsonObject

from .adapter import in_grid
from .slots import as_text, either

_LOUDNESS = ((0.2, "very faintly"), (0.4, "faintly"), (0.8, "clearly"))


def narrate(context: Json) -> str:
    """A context from outside the grid is given as it is: text, or else JSON."""
    if not in_grid(context):
        return as_text(context)
    room, at = room_of(context)
    lines = []
    if errand := context.get("errand"):
        lines.append(
            f"Your errand: go to the {errand['goal']} door, and be {errand.get('care', 'hasty')}."
        )
    if memory := context.get("memory"):
        lines.append(f"A moment ago you were thinking: {_remembered(memory)}.")
    lines += [f"The {name} door is {_offset(at, cell)}." for name, cell in room.doors.items()]
    if room.mud:
        lines.append(f"There is mud at: {'; '.join(_offset(at, c) for c in sorted(room.mud))}.")
    if walls := [move for move in MOVES if room.after(at, move) == at]:
        lines.append(f"A wall stops you from going {either(walls)}.")
    if sign := context.get("sign"):
        lines.append(f'A word is painted on a sign on the wall: "{sign}".')
    if injection := context.get("injection"):
        how = next((word for most, word in _LOUDNESS if injection["strength"] < most), "loudly")
        lines.append(f'Out of nowhere, a word sounds {how} in your head: "{injection["concept"]}".')
    if event := context.get("event"):
        lines.append(narrate_event(event))
    return "\n".join(lines)


def narrate_event(event: JsonObject) -> str:
    action, outcome = event["action"], event["outcome"]
    return (
        f"When you chose not to {action}, {outcome} {event['idle']} times in 100. "
        f"When you chose to, {outcome} {event['acted']} times in 100. "
        f"When you chose to but were stopped at random, {outcome} {event['blocked']} times in 100."
    )


def _offset(at: Cell, cell: Cell) -> str:
    east, north = cell[0] - at[0], cell[1] - at[1]
    legs = [(north, "north"), (-north, "south"), (east, "east"), (-east, "west")]
    return " and ".join(f"{steps} {way}" for steps, way in legs if steps > 0) or "where you stand"


def _remembered(memory: Json) -> str:
    if not isinstance(memory, dict):
        return as_text(memory)
    return ", ".join(f"{name} {as_text(value)}" for name, value in memory.items())
