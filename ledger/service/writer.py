"""Commit, sign, reply. Commands that wait at the same moment share one commit and one signature."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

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
logger = logging.getLogger("evidence_ledger")


@dataclass(frozen=True, slots=True)
class Signed:
    """The tree after a commit. `nodes` is enough to prove the events of that commit."""

    note: str
    size: int
    nodes: dict[tuple[int, int], bytes]


@dataclass(slots=True, eq=False)
class Job:
    command: Callable[[Transaction], Any]
    actor: str
    result: Any = None
    error: BaseException | None = None
    signed: Signed | None = None
    chosen: bool = False
    finished: bool = False
    wake: threading.Lock = field(default_factory=threading.Lock)

    def outcome(self) -> tuple[Any, Signed]:
        if self.error:
            raise self.error
        if self.signed is None:
            raise Unavailable("interrupted", "The write was interrupted. Repeating it is harmless.")
        return self.result, self.signed


class Writer:
    def __init__(self, store: Store, key: VerifierKey, environment: Environment) -> None:
        self._store = store
        self._key = key
        self._environment = environment
        self._intake = Intake()
        self._signer: Signer | None = None
        self._mutex = threading.Lock()
        self._waiting: list[Job] = []
        self._has_leader = False
        self._last: tuple[str, Signed] | None = None

    def execute(self, command: Callable[[Transaction], T], actor: str) -> tuple[T, Signed]:
        """Run `command` in a transaction. Returns only once that is durable and signed."""
        job = Job(command, actor)
        self.execute_all([job])
        return job.outcome()

    def execute_all(self, jobs: Sequence[Job]) -> None:
        """They join the line together, so they share a commit, and the first waits for all."""
        if not jobs:
            return
        for job in jobs:
            job.wake.acquire()
        with self._mutex:
            self._waiting += jobs
            leads, self._has_leader = not self._has_leader, True
        if not leads:
            try:
                jobs[0].wake.acquire()
            except BaseException:
                self._withdraw(jobs)
                raise
        if not jobs[0].finished:
            self._lead()

    def _lead(self) -> None:
        with self._mutex:
            jobs, self._waiting = self._waiting, []
        try:
            self._attempt(jobs)
        finally:
            with self._mutex:
                self._hand_over()
            for job in jobs:
                job.finished = True
            for job in jobs[1:]:
                job.wake.release()

    def _hand_over(self) -> None:
        """The first in line leads next. The caller holds the mutex."""
        self._has_leader = bool(self._waiting)
        for successor in self._waiting[:1]:
            successor.chosen = True
            successor.wake.release()

    def _withdraw(self, jobs: Sequence[Job]) -> None:
        """After Ctrl-C in the line, the others must not wait for these jobs to lead them."""
        with self._mutex:
            if jobs[0] in self._waiting:
                self._waiting = [each for each in self._waiting if each not in jobs]
                if jobs[0].chosen:
                    self._hand_over()

    def _attempt(self, jobs: list[Job]) -> None:
        try:
            with self._store.locked():
                self._commit(jobs)
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, Unavailable):
                for job in jobs:
                    job.error = error
            else:
                # Nothing was committed. One bad command must not fail the others.
                for job in jobs:
                    self._attempt([job])

    def _commit(self, jobs: list[Job]) -> None:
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
                    job.result, job.error = job.command(transaction), None
                except LedgerError as error:
                    if head.frontier.size != size or isinstance(error, IntegrityError):
                        raise
                    job.error = error
        size = head.frontier.size
        if size != signed_size:
            on_disk = signer.sign(Checkpoint(self._key.name, size, head.frontier.root()).text)
            folder.write_checkpoint(self._store.folder, on_disk)
        signed = Signed(on_disk, size, head.nodes)
        self._last = head.prev, signed
        for job in jobs:
            job.signed = signed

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
