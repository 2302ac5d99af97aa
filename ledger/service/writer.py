"""Commit, sign, reply. Commands that wait at the same moment share one commit and one signature."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from time import monotonic
from typing import Any, Generic, NamedTuple, TypeVar

from ..chain import events, merkle
from ..chain.checkpoints import Checkpoint
from ..chain.notes import Signer, VerifierKey
from ..records.errors import IntegrityError, LedgerError, Unavailable
from ..records.events import RUN_NAME, TRIAL_ID
from ..records.runs import Submission, Via
from ..runs.projections import Intake
from ..store.contract import Log, StoredState
from .extending import require_extension
from .transaction import Environment, Head, Storage, Transaction

T = TypeVar("T")
R = TypeVar("R")
logger = logging.getLogger("evidence_ledger")

_PATIENCE = 2
"""After a commit, the next waits for its senders for at most so many times as long as it took."""
_LONGEST_GATHERING = 0.01


@dataclass(frozen=True, slots=True)
class Signed:
    """The tree after a commit. `nodes` is enough to prove the events of that commit."""

    note: str
    size: int
    nodes: dict[tuple[int, int], bytes]


class Sent(NamedTuple):
    """A response to a run. Those in a row, from one actor in one way, are recorded as a batch."""

    run: str
    via: Via
    submission: Submission


class Job(Generic[T]):
    """A command that waits for its commit. `reply` turns its result into what the caller gets."""

    def __init__(
        self,
        command: Callable[[Transaction, list[Submission]], Sequence[R]],
        actor: str,
        reply: Callable[[R, Signed], T],
        sent: Sent | None = None,
    ) -> None:
        """`command` gives a result for each job that it runs for, and is given what they sent."""
        self.command = command
        self.actor = actor
        self.reply = reply
        self.sent = sent
        self.future: Future[T] = Future()


class Writer:
    """The one queue in front of the store. One thread at a time commits all that waits in it."""

    def __init__(self, storage: Storage, environment: Environment) -> None:
        self._storage = storage
        self._environment = environment
        self._intake = Intake()
        self._signer: Signer | None = None
        self._mutex = threading.Lock()
        self._waiting: list[Job[Any]] = []
        self._is_busy = False
        self._all_came = threading.Condition(self._mutex)
        self._expected = 0
        """How many jobs were under way at the end of the last commit."""
        self._expected_until = 0.0
        self._thread = ThreadPoolExecutor(1, "writer")
        self._last: tuple[str, Signed] | None = None
        self._kept: Transaction | None = None
        """The last commit's, which the next goes on with unless another has written."""

    def close(self) -> None:
        """Wait until every submitted job has ended."""
        thread, self._thread = self._thread, ThreadPoolExecutor(1, "writer")
        thread.shutdown()

    def execute(self, command: Callable[[Transaction], T], actor: str) -> tuple[T, Signed]:
        """Run `command` in a transaction. Returns only once that is durable and signed."""
        return self.wait_for(Job(lambda t, _: [command(t)], actor, lambda *both: both))

    def wait_for(self, job: Job[T]) -> T:
        """Queue a job and wait. At an idle writer the caller commits, so Ctrl-C can stop it."""
        if self._join(job):
            try:
                self._commit_waiting()
            finally:
                if self._has_more():
                    # The pool takes no work once the main thread has ended, but others may go on.
                    threading.Thread(target=self._drain, name="writer").start()
        try:
            return job.future.result()
        finally:
            job.future.cancel()

    def submit(self, job: Job[T]) -> Future[T]:
        """Queue a job without waiting. Cancelling the future withdraws one that has not begun."""
        if self._join(job):
            self._thread.submit(self._drain, gathering=True)
        return job.future

    def _join(self, job: Job[Any]) -> bool:
        """Whether the writer was idle, in which case the caller must set it going."""
        with self._mutex:
            self._waiting.append(job)
            if len(self._waiting) == self._expected:
                self._all_came.notify()
            was_idle, self._is_busy = not self._is_busy, True
        return was_idle

    def _has_more(self) -> bool:
        with self._mutex:
            self._is_busy = bool(self._waiting)
            return self._is_busy

    def _drain(self, gathering: bool = False) -> None:
        has_more = True
        while has_more:
            if gathering and len(self._waiting) < self._expected:
                self._gather()
            self._commit_waiting()
            has_more = self._has_more()

    def _gather(self) -> None:
        """Give those who were just answered a moment to come back.

        Busy senders would otherwise form two groups that take turns, and pay for two commits.
        """
        with self._all_came:
            left = self._expected_until - monotonic()
            self._all_came.wait_for(lambda: len(self._waiting) >= self._expected, max(left, 0))

    def _take_waiting(self) -> list[Job[Any]]:
        with self._mutex:
            waiting, self._waiting = self._waiting, []
        return [job for job in waiting if job.future.set_running_or_notify_cancel()]

    def _commit_waiting(self) -> None:
        jobs = self._take_waiting()
        try:
            if jobs:
                self._attempt(jobs, is_open=True)
        finally:
            for job in jobs:
                if not job.future.done():
                    message = "The write was interrupted. Repeating it is harmless."
                    job.future.set_exception(Unavailable("interrupted", message))

    def _attempt(self, jobs: list[Job[Any]], is_open: bool = False) -> None:
        """An open group also takes in the jobs that came while it waited for the lock."""
        try:
            self._storage.key_file.ask()
            with self._storage.store.locked():
                if is_open:
                    jobs += self._take_waiting()
                began = monotonic()
                results, signed = self._commit(jobs)
        except Exception as error:
            for job in jobs:
                if len(jobs) == 1 or isinstance(error, Unavailable):
                    job.future.set_exception(error)
                else:
                    # Nothing was committed. One bad command must not fail the others.
                    self._attempt([job])
            return
        ended = monotonic()
        self._expected = len(jobs) + len(self._waiting)
        self._expected_until = ended + min(_PATIENCE * (ended - began), _LONGEST_GATHERING)
        for job in jobs:
            try:
                if isinstance(result := results[job], LedgerError):
                    raise result
                job.future.set_result(job.reply(result, signed))
            except Exception as error:
                job.future.set_exception(error)

    def _commit(self, jobs: list[Job[Any]]) -> tuple[dict[Job[Any], Any], Signed]:
        """Each job's result, or the refusal that it met before it recorded anything."""
        results: dict[Job[Any], Any] = {}
        storage, store = self._storage, self._storage.store
        kept, self._kept = self._kept, None
        with store.write(kept.session if kept else None) as session:
            note = store.checkpoint()
            signed_size: int | None
            if kept and kept.session is session and self._last and self._last[1].note == note:
                transaction, head, signed_size = kept, kept.head, kept.head.frontier.size
                head.forget_inner_nodes()
                transaction.begin()
            else:
                head, signed_size, signer = self._head(session.log, note)
                transaction = Transaction(
                    session, storage.memory, head, self._intake, self._environment, signer
                )
            _preload(session.state, jobs)
            for batch in (list(alike) for _, alike in groupby(jobs, _batch_of)):
                size = head.frontier.size
                transaction.actor = batch[0].actor
                sent = [job.sent.submission for job in batch if job.sent]
                try:
                    results.update(zip(batch, batch[0].command(transaction, sent), strict=True))
                except LedgerError as error:
                    if head.frontier.size != size or isinstance(error, IntegrityError):
                        raise
                    results.update(dict.fromkeys(batch, error))
        size, signer = head.frontier.size, transaction.signer
        if size != signed_size:
            note = signer.sign(Checkpoint(signer.key.name, size, head.frontier.root()).text)
            store.keep_checkpoint(note)
        if signer is not self._signer:
            storage.key_file.settle(signer.key)
            self._signer = signer
        signed = Signed(note, size, head.nodes)
        self._last = head.prev, signed
        # A refused name is remembered too, and there is no end to those.
        if not any(isinstance(each, LedgerError) for each in results.values()):
            self._kept = transaction
        return results, signed

    def _head(self, log: Log, note: str) -> tuple[Head, int | None, Signer]:
        """The end of the log, the size that the stored checkpoint vouches for, and who signs."""
        last = log.last()
        if last is None:
            return Head(merkle.Frontier(), events.GENESIS, {}), None, self._signer_for(log)
        size, prev = last.seq + 1, last.hash.hex()
        peaks = merkle.subtrees(0, size)
        known = self._last[1] if self._last and self._last[0] == prev else None
        nodes = {peak: known.nodes[peak] if known else log.node(*peak) for peak in peaks}
        head = Head(merkle.Frontier(size, list(nodes.values())), prev, nodes)
        if self._signer and known and known.note == note:
            return head, size, self._signer
        last.event()
        if self._signer and _vouches(note, self._signer.key, head.frontier):
            return head, size, self._signer
        signer = self._signer_for(log)
        signed_size = require_extension(self._storage, log, note)
        if signed_size is None:
            torn = self._storage.store.checkpoint_location
            logger.warning("%s is absent or torn. Writing it again.", torn)
        return head, signed_size, signer

    def _signer_for(self, log: Log) -> Signer:
        """The log's current key. If another writer has rotated it, the old one is let go."""
        key = self._storage.keys(log).current
        if self._signer and self._signer.key != key:
            self._signer = None
        return self._signer or self._storage.key_file.signer(key)


def _batch_of(job: Job[Any]) -> object:
    return (job.actor, job.sent.run, job.sent.via) if job.sent else job


def _preload(state: StoredState, jobs: list[Job[Any]]) -> None:
    """Fetch a group's trials at once, whoever sent them."""
    wanted = defaultdict(list)
    for name, _, submission in (job.sent for job in jobs if job.sent):
        if RUN_NAME.fullmatch(name) and TRIAL_ID.fullmatch(trial := submission.trial or ""):
            wanted[name].append(trial)
    for name, trials in wanted.items():
        if len(trials) > 1 and (run := state.run(name)):
            state.preload(run, trials)


def _vouches(note: str, key: VerifierKey, tree: merkle.Frontier) -> bool:
    """Whether `key` signed this whole tree, as another server leaves it, and so is current."""
    try:
        return Checkpoint.verified(note, key) == Checkpoint(key.name, tree.size, tree.root())
    except IntegrityError:
        return False
