"""What the service asks of a store. `tests/store/test_contract.py` holds each back end to it.

A store keeps the log, the projections, the last signed checkpoint and the write lock, but never
the signing key. A driver's error becomes a `LedgerError`, at the latest as it leaves the block of
`read` or `write`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, Protocol

from ..chain import events
from ..chain.blobs import Blobs
from ..chain.merkle import leaf_hash
from ..records.access import Grant
from ..records.errors import IntegrityError, Unavailable, Unsupported, quoted
from ..records.events import Event, EventType
from ..records.runs import RegisteredSuite, Remark, Run, Trial
from ..records.sign_ins import SignIns
from ..runs.state import State

HASH_BYTES = 32
WAIT_SECONDS = 30.0
"""How long a writer waits for the lock, unless it is told otherwise."""
FENCED = "this ledger is fenced by a move"
"""What a database says when it refuses an event for its `Fence`."""


class Entry(NamedTuple):
    """An event's exact bytes, with what a store finds it by."""

    seq: int
    type: str
    run: str | None
    subtrees: bytes
    """The root of each Merkle subtree that the event completes, from its own hash upwards."""
    body: bytes

    @property
    def hash(self) -> bytes:
        return self.subtrees[:HASH_BYTES]

    def event(self) -> Event:
        """The decoded event. It raises unless the bytes are still the ones that were hashed."""
        seq, kind, run, subtrees, body = self
        digest = leaf_hash(body)
        with_its_hash = subtrees.startswith(digest)
        try:
            event = events.from_fields(events.parse(body), digest) if with_its_hash else None
        except (IntegrityError, KeyError):
            event = None
        if not (event and event.seq == seq and event.type == kind and event.run == run):
            raise damaged(f"event {seq} does not match its hash")
        return event

    def blob_ids(self) -> list[str]:
        """As `blob_order` of its `event`, which would take three times as long."""
        if self.subtrees.startswith(leaf_hash(self.body)):
            with suppress(ValueError):
                return events.blob_ids(self.body)
        raise damaged(f"event {self.seq} does not match its hash")


class Tally(NamedTuple):
    """How many responses and rejections some events record."""

    valid: int
    invalid: int
    rejected: int


class Fence(NamedTuple):
    """Keeps events out of one end of a move, so that the two ends are never both open."""

    move: str
    """A random id, which the two ends share."""
    target: str | None
    """Where the ledger went. None at the end that it is going to."""


class Debt(NamedTuple):
    """An event whose many rows are still being written, in steps. None may be read until then."""

    seq: int
    owner: str
    """The name of the run, or the id of the suite, that the rows are of."""
    size: int
    """How many rows a step has."""
    done: int
    """How many steps are taken."""


Step = Callable[[Any], None]
"""Some of those rows, ready to be written. Only a store looks inside."""


class Log(Blobs, Protocol):
    """Events, tree nodes, blobs and tokens' secrets: all that cannot be made again.

    Events come in order. A `run` of None selects those that belong to no run. A blob is checked
    against its id whenever it is read. A loose blob is one that no event holds, yet or any more:
    it is stored, but cannot be read and is not counted.
    """

    def append(self, entry: Entry, blobs: Mapping[str, bytes]) -> None:
        """Add the next event, with new blobs. Anything else fails, at the latest on commit."""

    def size(self) -> int: ...

    def last(self) -> Entry | None: ...

    def entry(self, seq: int) -> Entry:
        """Raises if the event is absent."""

    def entries(self, after: int | None = None) -> Iterator[Entry]: ...

    def entries_of(self, run: str, first: int, last: int) -> Iterator[Entry]:
        """A run's events from `first` to `last`. It omits none."""

    def backwards(self, run: str | None) -> Iterator[Entry]:
        """A run's events from the latest. Taking only the first must be cheap."""

    def find(
        self, run: str | None, *types: EventType, after: int = -1, containing: str = ""
    ) -> Iterator[Entry]:
        """A run's events of these types, whose bytes contain the given text."""

    def mentioning(self, text: str) -> Iterator[Entry]:
        """The events, of any run or none, whose bytes contain `text`."""

    def tally(self, run: str, after: int, last: int) -> Tally:
        """Counted within the store, since a run may have millions of events."""

    def node(self, level: int, index: int) -> bytes:
        """The root of a complete subtree, as `merkle.Nodes` describes."""

    def fetch(self, blob_ids: Sequence[str]) -> dict[str, bytes]:
        """Several blobs in one query. It leaves out any that is absent, damaged or large."""

    def nodes(self, places: Sequence[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
        """`node` for each level and index, at little more than the cost of one."""

    def count_blobs(self) -> int: ...

    def add_loose(self, blobs: Mapping[str, bytes], since: float) -> None:
        """Store new blobs ahead of their event."""

    def claim(self, blob_ids: Iterable[str]) -> None:
        """Make loose blobs part of the log, along with the event that names them."""

    def release(self, blob_ids: Iterable[str]) -> None:
        """Make blobs loose, since 0. It fails unless the last event is their redaction."""

    def loose(self) -> dict[str, float]:
        """Since when each blob has been loose."""

    def erase(self, blob_ids: Iterable[str]) -> None:
        """Erase those of these blobs that are loose."""

    def add_secret(self, digest: bytes, token_id: str) -> None: ...

    def token_of(self, digest: bytes) -> str | None: ...

    def secrets(self) -> dict[bytes, str]:
        """The token's id for every digest."""

    def fence(self) -> Fence | None: ...

    def set_fence(self, fence: Fence | None) -> None:
        """While there is one, an append fails with `fenced`, at the latest on commit."""


class StoredState(State, Protocol):
    """The projections: what the rules need, and the lists and look-ups that views need too."""

    def debts(self) -> list[Debt]: ...

    def owing(self, debt: Debt) -> AbstractContextManager[None]:
        """Within it, an event is projected without the rows of `sql.steps`, which are then owed."""

    def pay(self, debt: Debt, step: Step | None) -> None:
        """Take a debt's next step or, for None, end it."""

    def suites_after(self, seq: int) -> Iterator[RegisteredSuite]: ...

    def case_id(self, suite: RegisteredSuite, case: int) -> str | None: ...

    def splits(self, suite: RegisteredSuite) -> Iterator[str | None]:
        """The split of each case, in the suite's order."""

    def runs_after(self, seq: int) -> Iterator[Run]: ...

    def preload(self, run: Run, trial_ids: list[str]) -> None:
        """A hint that these trials are about to be read."""

    def trial_of_case(self, run: Run, case_id: str, repetition: int) -> Trial | None:
        """The case's own trial, never its reserve."""

    def trials_after(self, run: Run, after: str, answered: bool | None = None) -> Iterator[Trial]:
        """The trials that count, by id, which is the plan's order."""

    def count_trials(self, run: Run) -> tuple[int, int]:
        """How many trials count, and how many of them have a response."""

    def first_rejections(self, run: Run, trial_id: str | None, count: int) -> list[Remark]:
        """Of one trial or, for None, of those that name no trial."""

    def rejections_after(self, run: Run, seq: int) -> Iterator[Remark]: ...

    def count_rejections(self, run: Run) -> int: ...

    def grants(self) -> list[Grant]:
        """Every token, by id."""

    def unlisted_run(self) -> str | None:
        """A run that has events, but that a list of runs would omit or misplace."""

    def unlisted_suite(self) -> int | None:
        """The event of a registered suite that a list of suites would omit."""

    def has_whole_overlaps(self, suite: RegisteredSuite) -> bool:
        """Whether the suite overlaps itself, and each other overlap is stored both ways.

        The same goes for the overlaps of normalised inputs, if the suite has its inputs.
        """


View = Callable[[], AbstractContextManager[tuple[Log, State]]]
"""Opens a view of the log and of its projections."""


class Reference(Protocol):
    """Projections on the side, in a temporary file, for a store's own to be held against."""

    @property
    def state(self) -> StoredState: ...

    def close(self) -> None: ...


class WrongRow(NamedTuple):
    """A row of the projections that is wrong, missing or one too many."""

    table: str
    key: tuple[Any, ...]


class Session(Protocol):
    """One transaction. It sees its own writes, and no one else's since its first read."""

    @property
    def log(self) -> Log: ...

    @property
    def state(self) -> StoredState: ...

    def reset(self) -> None:
        """Empty the projections, and put the indexes, views and guards back as they were made."""

    def restore_guards(self) -> None:
        """Put only the views and guards back, which is quick."""

    def has_its_tables(self) -> bool:
        """Whether the tables and indexes are defined as they were made."""

    def migrations_ahead(self) -> int:
        """Above zero if a later version made the schema, and below if an earlier one did."""

    def knows_projections(self) -> bool:
        """Whether this version can tell what the projections should hold, migrated or not."""

    def altered_guards(self) -> list[str]:
        """The names of the triggers that were dropped, added or changed."""

    def physical_faults(self) -> list[str]:
        """What the database's own check of its files finds."""

    def reference(self) -> Reference:
        """An empty one, for the next three methods. It outlasts the session."""

    def differences(self, reference: Any) -> list[str]:
        """For each table that differs from the reference, where it first does."""

    def wrong_rows(self, reference: Any) -> list[WrongRow]: ...

    def mend(self, rows: Sequence[WrongRow], reference: Any) -> None:
        """Make these rows what they are in the reference."""


class Store(Protocol):
    """One ledger's storage. Threads may share a `Store`, and many may be open on one ledger.

    A writer holds `locked` from before `write` until it has signed and kept the new checkpoint.
    """

    @property
    def location(self) -> str:
        """How commands and messages name this ledger. It holds no password."""

    @property
    def checkpoint_location(self) -> str: ...

    @property
    def is_writable(self) -> bool: ...

    @property
    def sign_ins(self) -> SignIns | None:
        """Those that all its servers share, if it is made for several."""

    def read(self) -> AbstractContextManager[Session]:
        """A consistent view, which blocks no writer."""

    def locked(self) -> AbstractContextManager[None]:
        """Exclude every other writer, in any thread, process or machine, or raise `busy`."""

    def paused(self) -> AbstractContextManager[None]:
        """As `locked`, for a reader: it changes nothing, so it works on a read-only copy."""

    def write(self, after: Session | None = None) -> AbstractContextManager[Session]:
        """A transaction under `locked`. It is durable when the block ends, or undone on error.

        If nobody has written anything since `after` was committed, it may be that session again,
        and all that was read in it still holds.
        """

    def require_fit(self) -> None:
        """Raise what would keep `write` from making a safe commit. It does not take the lock."""

    def checkpoint(self) -> str:
        """The note that was last kept, unchecked. It is empty if there is none."""

    def keep_checkpoint(self, note: str) -> None:
        """Under `locked`. It must outlast a restore of the database, though not a power cut."""

    def scrub(self) -> None:
        """Leave no copy of an erased blob in the files that it controls. It takes the lock."""

    def close(self) -> None:
        """Let go of connections. The store opens new ones if it is used again."""


class Unfinished(Unavailable):
    """What is asked for needs a large command to be finished first. Nothing was recorded."""

    def __init__(self, owner: str) -> None:
        super().__init__(
            "unfinished",
            f"A large command on {quoted(owner)} is not finished. Try again: any command on it "
            "finishes that first, where the ledger can be written.",
        )
        self.owner = owner


def damaged(what: str) -> IntegrityError:
    return IntegrityError(
        "ledger_damaged", f"The ledger is damaged: {what}. Check it with: evidence-ledger verify"
    )


def busy(seconds: float) -> Unavailable:
    return Unavailable(
        "ledger_busy",
        f"Another process has held the ledger for {seconds:g} s. Nothing was recorded; try again.",
    )


def storage_failed(cause: str) -> Unavailable:
    return Unavailable(
        "storage_failed",
        f"The storage failed ({cause}). Check the disk's space and the folder's "
        "permissions, then try again: a repeated submission is harmless.",
    )


def fenced() -> Unavailable:
    return Unavailable(
        "ledger_moved",
        "This ledger has been moved, or a move to it is unfinished, so it takes no new event. "
        "Use the target of the move. If that was cut short, run evidence-ledger move again.",
    )


def newer() -> Unsupported:
    return Unsupported(
        "newer_ledger", "A later version of evidence-ledger wrote this ledger. Upgrade to it."
    )
