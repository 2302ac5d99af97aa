"""Commit, sign, reply. Commands that wait at the same moment share one commit and one signature."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..chain import events, merkle
from ..chain.checkpoints import Checkpoint
from ..chain.notes import Signer, VerifierKey
from ..records.errors import IntegrityError, LedgerError, Unavailable
from ..records.events import timestamp
from ..runs.intake import Intake
from ..store.database import Store
from ..store.log import Log
from . import folder
from .transaction import Environment, Head, Transaction

T = TypeVar("T")
R = TypeVar("R")
logger = logging.getLogger("evidence_ledger")


@dataclass(frozen=True, slots=True)
class Signed:
    """The tree after a commit. `nodes` is enough to prove the events of that commit."""

    note: str
    size: int
    nodes: dict[tuple[int, int], bytes]


class Job(Generic[T]):
    """A command that waits for its commit. `reply` turns its result into what the caller gets."""

    def __init__(
        self, command: Callable[[Transaction], R], actor: str, reply: Callable[[R, Signed], T]
    ) -> None:
        self.command = command
        self.actor = actor
        self.reply = reply
        self.future: Future[T] = Future()


class Writer:
    """The one queue in front of the store. One thread at a time commits all that waits in it."""

    def __init__(self, store: Store, key: VerifierKey, environment: Environment) -> None:
        self._store = store
        self._key = key
        self._environment = environment
        self._intake = Intake()
        self._signer: Signer | None = None
        self._mutex = threading.Lock()
        self._waiting: list[Job[Any]] = []
        self._is_busy = False
        self._thread = ThreadPoolExecutor(1, "writer")
        self._last: tuple[str, Signed] | None = None

    def close(self) -> None:
        """Wait until every submitted job has ended."""
        thread, self._thread = self._thread, ThreadPoolExecutor(1, "writer")
        thread.shutdown()

    def execute(self, command: Callable[[Transaction], T], actor: str) -> tuple[T, Signed]:
        """Run `command` in a transaction. Returns only once that is durable and signed."""
        return self.wait_for(Job(command, actor, lambda result, signed: (result, signed)))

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
            self._thread.submit(self._drain)
        return job.future

    def _join(self, job: Job[Any]) -> bool:
        """Whether the writer was idle, in which case the caller must set it going."""
        with self._mutex:
            self._waiting.append(job)
            was_idle, self._is_busy = not self._is_busy, True
        return was_idle

    def _has_more(self) -> bool:
        with self._mutex:
            self._is_busy = bool(self._waiting)
            return self._is_busy

    def _drain(self) -> None:
        self._commit_waiting()
        while self._has_more():
            self._commit_waiting()

    def _commit_waiting(self) -> None:
        with self._mutex:
            waiting, self._waiting = self._waiting, []
        jobs = [job for job in waiting if job.future.set_running_or_notify_cancel()]
        try:
            if jobs:
                self._attempt(jobs)
        finally:
            for job in jobs:
                if not job.future.done():
                    message = "The write was interrupted. Repeating it is harmless."
                    job.future.set_exception(Unavailable("interrupted", message))

    def _attempt(self, jobs: list[Job[Any]]) -> None:
        try:
            with self._store.locked():
                results, signed = self._commit(jobs)
        except Exception as error:
            for job in jobs:
                if len(jobs) == 1 or isinstance(error, Unavailable):
                    job.future.set_exception(error)
                else:
                    # Nothing was committed. One bad command must not fail the others.
                    self._attempt([job])
            return
        for job, result in zip(jobs, results, strict=True):
            try:
                if isinstance(result, LedgerError):
                    raise result
                job.future.set_result(job.reply(result, signed))
            except Exception as error:
                job.future.set_exception(error)

    def _commit(self, jobs: list[Job[Any]]) -> tuple[list[Any], Signed]:
        """Each job's result, or the refusal that it met before it recorded anything."""
        results: list[Any] = []
        signer = self._signer = self._signer or folder.read_signer(self._store.folder, self._key)
        with self._store.write() as snapshot:
            on_disk = folder.read_checkpoint(self._store.folder)
            head, signed_size = self._head(snapshot.log, on_disk)
            now = timestamp(self._environment.now())
            transaction = Transaction(snapshot, head, self._intake, self._environment, now)
            for job in jobs:
                size = head.frontier.size
                transaction.actor = job.actor
                try:
                    results.append(job.command(transaction))
                except LedgerError as error:
                    if head.frontier.size != size or isinstance(error, IntegrityError):
                        raise
                    results.append(error)
        size = head.frontier.size
        if size != signed_size:
            on_disk = signer.sign(Checkpoint(self._key.name, size, head.frontier.root()).text)
            folder.write_checkpoint(self._store.folder, on_disk)
        signed = Signed(on_disk, size, head.nodes)
        self._last = head.prev, signed
        return results, signed

    def _head(self, log: Log, on_disk: str) -> tuple[Head, int | None]:
        """The end of the log, and the size that the `checkpoint` file vouches for."""
        last = log.last()
        if last is None:
            return Head(merkle.Frontier(), events.GENESIS, {}), None
        size, prev = last.seq + 1, last.subtrees[:32].hex()
        peaks = merkle.subtrees(0, size)
        if self._last and (self._last[0], self._last[1].note) == (prev, on_disk):
            nodes = {peak: self._last[1].nodes[peak] for peak in peaks}
            return Head(merkle.Frontier(size, list(nodes.values())), prev, nodes), size
        last.event()
        nodes = {peak: log.node(*peak) for peak in peaks}
        frontier = merkle.Frontier(size, list(nodes.values()))
        signed_size = require_extension(self._store.folder, self._key, log, frontier, on_disk)
        if signed_size is None:
            torn = self._store.folder / folder.CHECKPOINT
            logger.warning("%s is absent or torn. Writing it again.", torn)
        return Head(frontier, prev, nodes), signed_size


def require_extension(
    where: Path, key: VerifierKey, log: Log, frontier: merkle.Frontier, on_disk: str
) -> int | None:
    """The size that was last signed, or None if the file is torn. Signing a fork is refused."""
    try:
        signed = Checkpoint.verified(on_disk, key)
    except IntegrityError:
        return None
    if signed.size <= frontier.size:
        proof = merkle.consistency_proof(signed.size, frontier.size, log.node)
        if merkle.extends(frontier.root(), frontier.size, signed.root, signed.size, proof):
            return signed.size
    raise IntegrityError(
        "behind_checkpoint",
        f"This ledger has {frontier.size} events, which do not extend the {signed.size} that it "
        f"last signed, so it will not sign again. Restore a newer copy, or "
        f"{folder.successor_advice(where)}",
    )
