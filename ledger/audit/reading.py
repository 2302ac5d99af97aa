"""What can be told of events by themselves, many at a time, before the rules meet each in turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ..chain import events
from ..chain.blobs import Blobs
from ..records.errors import IntegrityError, quoted
from ..records.events import FORMAT_VERSION, Event, EventType
from ..records.findings import Finding
from ..records.ordering import STAGE_BYTES, stages
from ..records.strict_json import JsonObject
from ..runs.projections import OF_A_TRIAL
from . import shapes
from .verdict import Failure


@dataclass(slots=True)
class Reading:
    """An event that has its place in the chain."""

    raw: bytes
    fields: JsonObject
    leaf: bytes
    event: Event | None = None
    blobs: Blobs = field(default_factory=dict[str, bytes])
    fault: Failure | None = None
    """Why it cannot stand, whatever came before it."""
    unknown: str | None = None
    """Its type or format in words, if a later release wrote it."""
    finding: Finding | None = None
    """A response's, if that was made ahead."""

    def size(self) -> int:
        return len(self.raw)


def examined(some: list[Reading], blobs_of: Callable[[Event], Blobs]) -> Iterator[list[Reading]]:
    """These readings in stages, each with its event and blobs, or its fault.

    Nothing is fetched beyond an event that may change what intake finds, until that is taken.
    """

    def fetched(each: Reading) -> Reading:
        try:
            if each.event and each.event.blobs:
                each.blobs = blobs_of(each.event)
        except IntegrityError as error:
            each.fault = Failure.of(error, each.fields["seq"])
        return each

    _each(_identify, some)
    for stage in stages(map(fetched, some), _weight):
        _each(_check, stage)
        yield stage


def _each(step: Callable[[Reading], None], some: list[Reading]) -> None:
    for each in some:
        try:
            step(each)
        except IntegrityError as error:
            each.fault = Failure.of(error, each.fields["seq"])


def _identify(each: Reading) -> None:
    fields = each.fields
    version, kind = fields.get("v"), fields.get("type")
    if type(version) is not int or type(kind) is not str or version < FORMAT_VERSION:
        raise shapes.malformed("Its version or type is absent or malformed.")
    if version == FORMAT_VERSION:
        shapes.check_envelope(fields)
        if not fields["seq"] and kind != EventType.LEDGER_CREATED:
            raise shapes.malformed("It does not create the ledger.")
        if kind in shapes.SHAPES:
            each.event = events.from_fields(fields, each.leaf)
            return
    if not events.is_canonical(each.raw, fields):
        raise shapes.malformed("Its bytes are not in canonical form.")
    each.unknown = f"the type {quoted(kind)}" if version == FORMAT_VERSION else f"format {version}"
    if shapes.names_blobs(fields.get("blobs")):
        # It is enough to pass over its blobs.
        each.event = Event(fields["seq"], "", "", "", None, "", {}, fields["blobs"])


def _check(each: Reading) -> None:
    if each.event and not (each.unknown or each.fault):
        shapes.check(each.event)


def _weight(each: Reading) -> int:
    """Blobs that are not in memory last only until the next are fetched, and so end a stage."""
    event, blobs = each.event, each.blobs
    if event and event.type in OF_A_TRIAL and isinstance(blobs, dict) and not each.fault:
        return sum(map(len, blobs.values()))
    return STAGE_BYTES
