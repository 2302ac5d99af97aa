"""A review as its ledger holds it. Whatever is read is checked against its hash."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from evidence_ledger.chain import blobs, events
from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols.review.output import Reading
from evidence_ledger.protocols.review.protocol import examine
from evidence_ledger.protocols.review.reviewers import ATTACHMENTS, Reviewer
from evidence_ledger.records.errors import IntegrityError, InvalidInput, NotFound, Refused
from evidence_ledger.records.events import Event, EventType
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import EventView

from ..client.connection import Connection, every


@dataclass(frozen=True, slots=True)
class Output:
    """A reviewer's output, with what shows how it was made."""

    body: bytes
    attachments: Mapping[str, bytes]


@dataclass(slots=True)
class Packet:
    """A case's trial and, once that is invalid, its reserve."""

    case: str
    input: JsonObject
    responses: list[Event] = field(default_factory=list)
    open_trial: str | None = None

    @property
    def is_valid(self) -> bool:
        return bool(self.responses) and self.responses[-1].data["status"] == "valid"

    @property
    def has_failed(self) -> bool:
        """Whether it is past having a valid output."""
        return not self.is_valid and self.open_trial is None


class Review:
    def __init__(self, ledger: Connection, run: str) -> None:
        self.ledger = ledger
        self.run = run
        self.view = ledger.run(run)
        if self.view["protocol"] != "review":
            raise InvalidInput("not_a_review", f'Run "{run}" is not a blind review.')

    @property
    def reviewer(self) -> Reviewer:
        return Reviewer((self.view["plan"]["intake"] or {})["reviewer"])

    def events(self, *kinds: EventType) -> list[Event]:
        listed = every("events", self.ledger.events, run=self.run)
        return [event_of(view) for view in listed if view["type"] in kinds]

    def plan(self) -> Event:
        plan = event_of(self.ledger.events(run=self.run, limit=1)["events"][0])
        if (plan.type, plan.run) != (EventType.PLAN_FROZEN, self.run):
            raise IntegrityError("bad_reply", f'The first event of "{self.run}" is not its plan.')
        return plan

    def content(self, event: Event, role: str) -> bytes | None:
        """None if the event has no such blob, or it was redacted."""
        try:
            found = {each: self.ledger.blob(each) for each in event.blobs[role]}
        except (KeyError, NotFound):
            return None
        if any(blobs.blob_id(blob) != each for each, blob in found.items()):
            raise IntegrityError("bad_reply", f"The {role} of event {event.seq} was altered.")
        return blobs.whole(found, event.blobs[role])

    def packets(self) -> list[Packet]:
        """In the order of their cases' ids."""
        found: dict[str, Packet] = {}
        by_trial: dict[str, Packet] = {}
        for trial in every("trials", self.ledger.trials, self.run):
            packet = found.setdefault(trial["case"], Packet(trial["case"], trial["input"]))
            by_trial[trial["trial"]] = packet
            if trial["state"] in ("open", "claimed"):
                packet.open_trial = trial["trial"]
        for event in self.events(EventType.RESPONSE_RECEIVED):
            by_trial[event.data["trial"]].responses.append(event)
        return [found[case] for case in sorted(found)]

    def output(self, response: Event) -> Output | None:
        """None once any part of it is redacted."""
        roles = [role for role in ATTACHMENTS[self.reviewer] if role in response.blobs]
        parts = {}
        for role in ("response", *roles):
            if (content := self.content(response, role)) is None:
                return None
            parts[role] = content
        return Output(parts.pop("response"), parts)

    def reading(self, packet: Packet, response: Event) -> Reading | None:
        output = self.output(response)
        if output is None or packet.input is None:
            return None
        return examine(self.reviewer, packet.input, output.body, output.attachments)


def event_of(view: EventView) -> Event:
    """With the hash that its fields have, whatever hash was sent beside them."""
    return events.decode(canonical({key: value for key, value in view.items() if key != "hash"}))


def require_unused(ledger: Connection, run: str) -> None:
    """Asked before anything is written, so that a name that is taken spoils no folder."""
    with suppress(NotFound):
        ledger.run(run)
        raise Refused("run_exists", f'Run "{run}" exists, and a name is never reused.')


def reviews_on(ledger: Connection, suite_name: str) -> list[JsonObject]:
    """Every review in the ledger whose packets have the same prompts."""
    return [
        {"run": view["run"], "state": view["state"], **view.get("headline", {})}
        for view in every("runs", ledger.runs)
        if (view["protocol"], view["suite"]["name"]) == ("review", suite_name)
    ]
