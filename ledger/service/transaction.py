"""What every command works with: an open ledger, a snapshot to read, a transaction to append to."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from os import urandom
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, NamedTuple

from ..chain import events, merkle
from ..chain.blobs import SALT_BYTES, blob_id
from ..chain.checkpoints import Checkpoint
from ..chain.keys import Keys
from ..chain.notes import Signer, VerifierKey
from ..records import limits
from ..records.errors import IntegrityError, NotFound, TooLarge, quoted
from ..records.events import LOCAL, RUN_NAME, TRIAL_ID, Draft, Event, EventType, timestamp
from ..records.findings import Finding
from ..records.runs import RegisteredSuite, Run, Trial
from ..records.studies import Study
from ..records.suites import Case
from ..runs import permissions, studies
from ..runs.contents import Contents, cases_of
from ..runs.projections import Intake, Projector
from ..runs.state import suite_of
from ..store.checking import CheckedState, Memory
from ..store.contract import Debt, Entry, Log, Session, Store, Unfinished
from ..store.key_file import KeyFile
from ..store.sql import steps

if TYPE_CHECKING:
    from ..audit.verdict import Verdict

_new = tuple.__new__


@dataclass(frozen=True, slots=True)
class Environment:
    """The clock and the source of randomness, which tests replace."""

    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    random: Callable[[int], bytes] = urandom


class Spool:
    """Large contents that wait for the write lock in a temporary file, and not in memory.

    They can be read again, since a command is repeated when another in its group fails.
    """

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._file = SpooledTemporaryFile(16 * limits.MIB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes = [self._file.write(part) for part in parts]
        self.loose: list[str] = []
        """The ids of its blobs, if those were written ahead of their event."""

    def __len__(self) -> int:
        return len(self._sizes)

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return map(self._file.read, self._sizes)


class Snapshot:
    """The log and the checked projections at one moment.

    Its look-ups raise `NotFound`, or `Unfinished` for what still has rows to come.
    """

    def __init__(self, session: Session, memory: Memory, is_writing: bool = False) -> None:
        self.log = session.log
        self.memory = memory
        self.state = CheckedState(session, memory, is_writing)

    def run(self, name: str) -> Run:
        found = self.state.run(name) if RUN_NAME.fullmatch(name) else None
        if found is None:
            raise NotFound(
                "unknown_run", f"There is no run {quoted(name)}. List them: evidence-ledger runs"
            )
        self.state.require_finished(name, found.plan.suite)
        return found

    def trial(self, run: Run, trial_id: str) -> Trial:
        found = self.state.trial(run, trial_id) if TRIAL_ID.fullmatch(trial_id) else None
        if found is None:
            raise NotFound("unknown_trial", f"Trial {quoted(trial_id)} is not in the plan.")
        return found

    def suite(self, suite_id: str) -> RegisteredSuite:
        found = self.state.suite(suite_id)
        if found is None:
            raise NotFound("unknown_suite", f"No registered suite has the id {quoted(suite_id)}.")
        self.state.require_finished(suite_id)
        return found

    def suite_of(self, run: Run) -> RegisteredSuite:
        return suite_of(self.state, run.plan.suite)

    def event(self, seq: int) -> Event:
        return self.log.entry(seq).event()

    def cases(self, suite: RegisteredSuite) -> Iterator[Case]:
        """A suite's cases, from its blobs."""
        return cases_of(self.event(suite.seq), self.log)

    def studies(self) -> Iterator[Study]:
        """Every study, from the log itself."""
        frozen = self.log.find(None, EventType.STUDY_FROZEN)
        return (studies.of(entry.event(), self.log) for entry in frozen)


@dataclass(frozen=True, slots=True)
class Storage:
    """An open ledger: its store, its first public key, and the file that may hold the private."""

    store: Store
    first_key: VerifierKey
    key_file: KeyFile
    memory: Memory = field(default_factory=Memory)

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        with self.store.read() as session:
            yield Snapshot(session, self.memory)

    @property
    def key(self) -> VerifierKey:
        """The key that signs now. Another process may rotate it at any time."""
        return self.keys().current

    def keys(self, log: Log | None = None) -> Keys:
        """The keys that the log names. Only what is new since the last call is searched."""
        if log is None:
            with self.store.read() as session:
                return self.keys(session.log)
        keys, after = Keys(self.first_key), 0
        if remembered := self.memory.records.get("keys"):
            seen, known = remembered
            # That view may have been later than this one, or of a transaction that was undone.
            if seen.seq < log.size() and log.entry(seen.seq) == seen:
                keys, after = known, seen.seq
        for entry in log.find(None, EventType.KEY_ROTATED, after=after):
            keys = keys.after(events.parse(entry.body))
        if last := log.last():
            self.memory.records["keys"] = last, keys
        return keys

    def verified(self) -> "Verdict | None":
        """What verifying it found. Only a bundle is verified as it is opened."""
        return None

    def unchecked(self, run: str | None) -> list[str]:
        """What was not verified, of the whole and of one run. Only a bundle has any."""
        return []

    def last_signed(self) -> str:
        """The stored checkpoint, for whoever cannot sign a new one."""
        note, keys = self.store.checkpoint(), self.keys()
        try:
            Checkpoint.verified(note, keys)
        except IntegrityError as error:
            raise IntegrityError(
                error.code,
                f"{self.store.checkpoint_location} is absent, torn or not this ledger's. "
                "Put a copy of the last checkpoint in its place.",
            ) from None
        return note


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

    def forget_inner_nodes(self) -> None:
        """Keep only what later events need. Any who have the earlier `nodes` can still use it."""
        self.nodes = {at: self.nodes[at] for at in merkle.subtrees(0, self.frontier.size)}


class Appended(NamedTuple):
    """A new event, with its exact bytes and its blobs."""

    event: Event
    raw: bytes
    blobs: dict[str, bytes]


class Transaction(Snapshot):
    """A snapshot that records events. Several commands may share one, each with its `actor`."""

    def __init__(
        self,
        session: Session,
        memory: Memory,
        head: Head,
        intake: Intake,
        environment: Environment,
        signer: Signer,
    ) -> None:
        super().__init__(session, memory, is_writing=True)
        self.session = session
        self.intake = intake
        self.random = environment.random
        self.signer = signer
        """The ledger's key. It signs the checkpoint after the commit."""
        self.head = head
        self._clock = environment.now
        self._stored = session.state
        self._projector = Projector(self.state, intake)
        self._is_filling = False
        self.begin()

    def begin(self) -> None:
        """Start a commit. Where its session is given again, it goes on with what it has checked."""
        self.now = timestamp(self._clock())
        self.actor = LOCAL
        self.owed: list[Debt] = []
        """The debts that it has made."""

    def run(self, name: str) -> Run:
        """A derived run that is open is given only to what fills it."""
        found = super().run(name)
        if found.plan.derived_from and found.is_open and not self._is_filling:
            raise Unfinished(name)
        return found

    @contextmanager
    def filling(self) -> Iterator[None]:
        self._is_filling = True
        try:
            yield
        finally:
            self._is_filling = False

    def record(
        self,
        draft: Draft,
        contents: Mapping[str, Iterable[bytes]] | None = None,
        owner: str | None = None,
    ) -> Event:
        """Append an event with its blobs, and keep the projections in step.

        Its many rows are owed if some of its blobs were written ahead, or if they have an `owner`.
        """
        permissions.allow_event(self.state, self.actor, draft, self.now)
        given = (contents or {}).items()
        ahead = {role: each.loose for role, each in given if type(each) is Spool and each.loose}
        named, blobs = self._salted({role: each for role, each in given if role not in ahead})
        loose = [each for ids in ahead.values() for each in ids]
        event = self._append(draft, named | ahead, blobs, loose).event
        if ahead or owner:
            debt = Debt(event.seq, owner or event.run or event.hash, steps.ROWS, 0)
            self.owed.append(debt)
            with self._stored.owing(debt):
                # Only the rows that are owed come of what those blobs hold.
                Projector(self._stored, self.intake).apply(event, blobs | dict.fromkeys(loose, b""))
        else:
            self._projector.apply(event, blobs)
        return event

    def record_responses(
        self, drafts: list[Draft], contents: list[Contents], findings: list[Finding]
    ) -> list[Appended]:
        """As `record` for each, with its finding. No two may be of one trial."""
        for draft in drafts:
            permissions.allow_event(self.state, self.actor, draft, self.now)
        salted = list(map(self._salted, contents))
        appended = [self._append(draft, *each) for draft, each in zip(drafts, salted, strict=True)]
        for (event, _, blobs), finding in zip(appended, findings, strict=True):
            self._projector.apply(event, blobs, finding)
        return appended

    def _salted(
        self, contents: Mapping[str, Iterable[bytes]]
    ) -> tuple[dict[str, list[str]], dict[str, bytes]]:
        """The ids under each role, and the blobs."""
        named: dict[str, list[str]] = {}
        blobs: dict[str, bytes] = {}
        for role, parts in contents.items():
            ids = named[role] = []
            for content in parts:
                blob = self.random(SALT_BYTES) + content
                ids.append(name := blob_id(blob))
                blobs[name] = blob
        return named, blobs

    def _append(
        self,
        draft: Draft,
        named: dict[str, list[str]],
        blobs: dict[str, bytes],
        loose: Sequence[str] = (),
    ) -> Appended:
        head, (kind, run, data) = self.head, draft
        seq = head.frontier.size
        raw = events.encode(seq, head.prev, self.now, self.actor, draft, named)
        if len(raw) > limits.EVENT_BYTES:
            raise TooLarge("too_large", "This is too large to record in one event.")
        if loose:
            if not self.log.loose().keys() >= set(loose):
                raise Unfinished(run or "a suite")
            self.log.claim(loose)
        subtrees, name = head.advance(merkle.leaf_hash(raw)), str(kind)
        self.log.append(_new(Entry, (seq, name, run, subtrees, raw)), blobs)
        event = _new(Event, (seq, head.prev, self.now, name, run, self.actor, data, named))
        return _new(Appended, (event, raw, blobs))
