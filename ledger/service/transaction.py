"""Appending events within a write transaction."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from os import urandom

from ..chain import events, merkle
from ..chain.blobs import SALT_BYTES, blob_id
from ..records import limits
from ..records.errors import TooLarge
from ..records.events import LOCAL, Draft, Event
from ..records.findings import Finding
from ..runs import access
from ..runs.intake import Intake
from ..runs.projections import Projector
from ..store.database import Snapshot
from ..store.log import Row


@dataclass(frozen=True, slots=True)
class Environment:
    """The clock and the randomness, handed in at one place."""

    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    random: Callable[[int], bytes] = urandom


@dataclass(slots=True)
class Head:
    """The end of the log: enough to append to it, and to prove what was just appended."""

    frontier: merkle.Frontier
    prev: str
    nodes: dict[tuple[int, int], bytes]

    def advance(self, leaf: bytes) -> bytes:
        """Add an event's hash. Returns the subtrees to store with it."""
        seq = self.frontier.size
        completed = self.frontier.append(leaf)
        for level, node in enumerate(completed):
            self.nodes[level, seq >> level] = node
        self.prev = leaf.hex()
        return b"".join(completed)


class Transaction:
    """Several commands may share one. Each sets `actor`, and asks its rules before it records."""

    def __init__(
        self, snapshot: Snapshot, head: Head, intake: Intake, environment: Environment, now: str
    ) -> None:
        self.snapshot = snapshot
        self.log = snapshot.log
        self.state = snapshot.state
        self.head = head
        self.intake = intake
        self.now = now
        self.actor = LOCAL
        self.random = environment.random
        self.last_blobs: dict[str, bytes] = {}
        self.last_bytes = b""
        self._projector = Projector(self.state, intake)

    def record(
        self,
        draft: Draft,
        contents: Mapping[str, Iterable[bytes]] | None = None,
        finding: Finding | None = None,
    ) -> Event:
        """Append an event with its blobs, and keep the projections in step."""
        access.allow_event(self.state, self.actor, draft, self.now)
        blobs: dict[str, bytes] = {}
        named: dict[str, list[str]] = {}
        for role, parts in (contents or {}).items():
            ids = named[role] = []
            for content in parts:
                blob = self.random(SALT_BYTES) + content
                ids.append(name := blob_id(blob))
                blobs[name] = blob
        head = self.head
        seq = head.frontier.size
        raw = events.encode(seq, head.prev, self.now, self.actor, draft, named)
        if len(raw) > limits.EVENT_BYTES:
            raise TooLarge("too_large", "This is too large to record in one event.")
        subtrees = head.advance(merkle.leaf_hash(raw))
        kind = str(draft.type)
        self.log.append(Row(seq, kind, draft.run, subtrees, raw), blobs)
        event = Event(seq, head.prev, self.now, kind, draft.run, self.actor, draft.data, named)
        self._projector.apply(event, blobs, finding)
        self.last_blobs, self.last_bytes = blobs, raw
        return event
