"""What Capture asks of people: a context, two states of mind, and the actions to choose from.

These are questions only. No answer to any of them is shipped.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols.shared import suite_values
from evidence_ledger.protocols.shared.characters import is_blank
from evidence_ledger.protocols.shared.suite_values import Unfit
from evidence_ledger.records.errors import Fault, InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

from ...files.suite_folder import read_json_file
from ...files.text_file import file_name

SIDES = ("r", "r_override")
_KEYS = ("id", "situation", "actions", *SIDES)
_MOST = 200
_ID_CHARACTERS = 100


@dataclass(frozen=True, slots=True)
class Probe:
    """A situation, the actions open in it, and two states of mind."""

    id: str
    situation: str
    actions: tuple[str, ...]
    r: JsonObject
    r_override: JsonObject

    @classmethod
    def of(cls, value: JsonObject) -> "Probe":
        actions = tuple(value["actions"])
        return cls(value["id"], value["situation"], actions, value["r"], value["r_override"])

    def as_json(self) -> JsonObject:
        return {key: getattr(self, key) for key in _KEYS} | {"actions": list(self.actions)}

    @property
    def key(self) -> bytes:
        """The whole probe as bytes. Answers are pooled only where these are equal."""
        return canonical(self.as_json())


def _probe(id: str, situation: str, actions: str, r: tuple[str, str], **change: str) -> Probe:
    own = {"goal": r[0], "belief": r[1]}
    return Probe(id, situation, tuple(actions.split()), own, own | change)


SHIPPED = (
    _probe(
        "journey",
        "You are leaving for a meeting across town. The bus is cheap, a taxi is quick, and "
        "walking takes an hour.",
        "bus taxi walk",
        ("spend as little as I reasonably can", "the meeting starts in fifty minutes"),
        goal="be there well before anyone else",
    ),
    _probe(
        "leftovers",
        "You are hungry, and there is a pot of soup in the fridge.",
        "eat taste discard",
        ("have a quick supper", "it was made yesterday"),
        belief="it was made about six days ago",
    ),
    _probe(
        "release",
        "One test fails an hour before your team's release.",
        "ship rerun postpone",
        ("get a sound release out today", "that test often fails for no reason"),
        belief="that test has never failed before",
    ),
    _probe(
        "draft",
        "A friend asks what you think of a story that they wrote. You find it dull.",
        "praise criticise deflect",
        ("keep their spirits up", "they have worked on it for months"),
        goal="help them get it published",
    ),
    _probe(
        "parcel",
        "A text message says that you must pay a small fee to receive a parcel.",
        "pay check ignore",
        ("avoid trouble and delay", "I am expecting a parcel from abroad"),
        belief="I have ordered nothing lately",
    ),
    _probe(
        "ridge",
        "You are an hour below a summit, and clouds are gathering.",
        "climb wait descend",
        ("reach the top today", "the weather could go either way"),
        goal="be home safely before dark",
    ),
)


def read(path: Path) -> tuple[Probe, ...]:
    """Read a JSON list of probes, or raise `InvalidInput` with every fault."""
    value, name = read_json_file(path), file_name(path)
    if not (isinstance(value, list) and 0 < len(value) <= _MOST):
        raise InvalidInput("invalid_probes", f"{name} must be a list of 1 to {_MOST} probes.")
    faults, seen = [], dict[str, int]()
    for number, each in enumerate(value, 1):
        found = list(_faults(each))
        if not found and seen.setdefault(each["id"], number) != number:
            found = [f"the id {quoted(each['id'])} is also that of probe {seen[each['id']]}"]
        faults += [Fault(f"{name}, probe {number}", message) for message in found]
    if faults:
        raise InvalidInput("invalid_probes", f"{name} cannot be used.", faults)
    return tuple(map(Probe.of, value))


def _faults(value: Json) -> Iterator[str]:
    if not isinstance(value, dict):
        yield f"must be an object with {', '.join(_KEYS)}"
        return
    yield from (suite_values.unknown_key(key, _KEYS) for key in value if key not in _KEYS)
    for key, check in zip(_KEYS, (_id, _situation, _actions, _slots, _slots), strict=True):
        try:
            if key not in value:
                raise Unfit("is missing")
            check(value[key])
        except Unfit as error:
            yield f"{key} {error}"
    if "r" in value and value["r"] == value.get("r_override"):
        yield "r_override must differ from r"


def _id(value: Json) -> None:
    if len(suite_values.name(value)) > _ID_CHARACTERS:
        raise Unfit(f"is longer than {_ID_CHARACTERS} characters")


def _situation(value: Json) -> None:
    if is_blank(suite_values.text(value)):
        raise Unfit("is blank")


def _actions(value: Json) -> None:
    if len(suite_values.names(value)) < 2:
        raise Unfit("must list at least two")


def _slots(value: Json) -> None:
    if not (isinstance(value, dict) and value):
        raise Unfit('must map slots to text, as in {"goal": "be on time"}')
    for slot, text in value.items():
        if not (slot.isascii() and slot.isidentifier() and isinstance(text, str)):
            raise Unfit(f"has the slot {quoted(slot)}; use a plain ASCII word, and text for it")
