"""Collecting runs. One thread claims, delivers and decides; each call to a model has its own."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, count, zip_longest
from queue import Empty, SimpleQueue
from typing import Self

from evidence_ledger.records.errors import LedgerError, Refused, Unavailable
from evidence_ledger.records.runs import Cause, Submission
from evidence_ledger.records.views import TrialView

from ..client.connection import Connection
from . import secrecy
from .calls import Call
from .courier import Courier
from .jobs import Job
from .pacing import Pace, back_off, call_seconds
from .provider import Failure

_TICK_SECONDS = 0.1
_RECOUNT_SECONDS = 5
_SHOWN_CHARACTERS = 400
Task = tuple[Job, TrialView]


class Collector:
    """In a `with` block: `recover`, `prepare`, `collect`. `stopped` says why it left off."""

    def __init__(
        self,
        ledger: Connection,
        jobs: Sequence[Job],
        pace: Pace,
        tell: Callable[[str], None] = lambda _: None,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """`tell` gets what is worth a line. `tick` is called whenever the counts may have moved."""
        self.jobs = jobs
        self.stopped: str | None = None
        self.error: LedgerError | OSError | None = None
        self.interruptions = 0
        """Raised from outside. At 1 no call starts, and at 2 those under way are given up."""
        self.undelivered = 0
        self._pace = pace
        self._tell = tell
        self._tick = tick
        self._courier = Courier(ledger, pace.wait, tell, lambda: self.interruptions > 0)
        self._providers = {id(job.provider): job.provider for job in jobs}
        self._calls: set[Call] = set()
        self._threads: list[threading.Thread] = []
        self._ended: SimpleQueue[Call] = SimpleQueue()
        self._turned_away: deque[Task] = deque()
        self._started = 0
        self._next_start = 0.0
        self._counted = time.monotonic()

    def __enter__(self) -> Self:
        for job in self.jobs:
            job.spool.open()
        return self

    def __exit__(self, *_: object) -> None:
        for job in self.jobs:
            self.undelivered += job.spool.waiting()
            job.spool.close(claims_left=bool(job.claims), finished=job.finished)
        self._close_providers()

    def recover(self) -> None:
        """Deliver what earlier collectors left in the spool."""
        for job in self.jobs:
            self._courier.recover(job)
            self._courier.take_stock(job)

    def prepare(self) -> None:
        for job in self._unfinished():
            try:
                job.provider.prepare()
            except Failure as failure:
                self._stop(f"{failure.detail.rstrip('.')}. No attempt was spent")
                return
            if job.provider.access.base_url:
                job.spool.remember_server(secrecy.public_url(job.provider.access.base_url))

    def collect(self) -> None:
        self._guarded(self._go_round)
        self._finish_calls()
        if self.error is None:
            for job in self.jobs:
                self._guarded(partial(self._courier.take_stock, job))
        self._tick()

    def _go_round(self) -> None:
        """Untried trials come first, so that an outage does not spend all attempts of a few."""
        taken_on = self._unfinished()
        self._work_through(self._untried)
        idle = 0
        for round_ in count(1):
            for job in self._unfinished() if self._going else ():
                self._courier.recover(job)
                self._courier.take_stock(job)
            for job in taken_on:
                if job.missing and (state := job.view["state"]) != "open":
                    message = f'Run "{job.run}" was {state} while it was being collected.'
                    raise Refused(f"run_{state}", message)
            if not (self._going and self._unfinished()):
                return
            if idle == 1:
                self._tell("Waiting for the trials that another collector has claimed.")
            if idle or any(job.failed_trials for job in self.jobs):
                self._pass_time(min(2, back_off(idle) / 2) if idle else back_off(round_))
            idle = 0 if self._work_through(self._unanswered) else idle + 1

    def _untried(self, job: Job) -> Iterable[TrialView]:
        return (trial for trial in self._courier.trials(job, "open") if not trial["attempts"])

    def _unanswered(self, job: Job) -> Iterable[TrialView]:
        """The claims are listed while no call is under way, so none is a live one of ours."""
        return chain(list(self._courier.trials(job, "claimed")), self._courier.trials(job, "open"))

    def _work_through(self, trials_of: Callable[[Job], Iterable[TrialView]]) -> bool:
        """Whether any call was made."""
        tasks = _interleaved([(job, trials_of(job)) for job in self._unfinished()])
        called, task = False, None
        while self._going:
            task = task or next(tasks, None)
            upcoming = self._turned_away[0] if self._turned_away else task
            if upcoming is None and not self._calls:
                break
            delay = self._delay(upcoming[0]) if upcoming else _TICK_SECONDS
            if self._settle_ended(delay) or delay or upcoming is None:
                continue
            if self._is_ready(upcoming[0]):
                if self._turned_away:
                    self._turned_away.popleft()
                else:
                    task = None
                called = self._start(*upcoming) or called
        return called

    def _delay(self, job: Job) -> float:
        """While a provider is failing, it gets one call at a time."""
        alone = job.health.setbacks or not job.provider.parallel
        if len(self._calls) >= self._pace.concurrency or (
            alone and any(call.job.provider is job.provider for call in self._calls)
        ):
            return _TICK_SECONDS
        if self._pace.limit is not None and self._started >= self._pace.limit:
            if not self._calls:
                self._stop(f"--limit {self._pace.limit} was reached")
            return _TICK_SECONDS
        pause = max(self._next_start, job.health.paused_until) - time.monotonic()
        return min(_TICK_SECONDS, max(0, pause))

    def _is_ready(self, job: Job) -> bool:
        """A server that has gone away costs no more attempts."""
        began = time.monotonic()
        try:
            if job.health.setbacks:
                job.provider.prepare()
        except Failure as failure:
            self._tell(_shown(failure))
            self._suffer(job, failure, began, again=False)
            return False
        return True

    def _start(self, job: Job, trial: TrialView) -> bool:
        if job.finished:
            return False
        request = job.request(trial)
        claimed = self._courier.claim(job, trial)
        if claimed is None:
            return False
        (attempt, began), now = claimed, time.monotonic()
        allowed = call_seconds(job.view["plan"]["timeout_seconds"]) - (now - began)
        call = Call(job, trial, attempt["attempt"], request, now, min(job.timeout, allowed))
        if allowed <= 0:
            late = Failure(Cause.INTERRUPTED.value, "The claim had all but lapsed when it arrived.")
            self._courier.fail(job, trial["trial"], call.attempt, late)
            return True
        self._started += 1
        self._next_start = now + 60 / self._pace.rate if self._pace.rate else 0
        self._calls.add(call)

        def make() -> None:
            call.make()
            self._ended.put(call)

        thread = threading.Thread(target=make, daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()
        return True

    def _settle_ended(self, patience: float) -> bool:
        """Deal with one call that has ended, if one does within `patience` seconds."""
        if time.monotonic() > self._counted + _RECOUNT_SECONDS and self.error is None:
            for job in self.jobs:
                self._courier.count(job)
            self._counted = time.monotonic()
        self._tick()
        try:
            call = self._ended.get(timeout=patience)
        except Empty:
            return False
        self._calls.remove(call)
        if call.trouble:
            self._stop(call.trouble)
        if isinstance(self.error, Unavailable) and call.file:
            return True
        if isinstance(call.outcome, Submission):
            call.job.health.recover()
            self._courier.deliver(call.job, call.outcome, call.file)
        elif call.outcome and not isinstance(self.error, Unavailable):
            self._record_failure(call, call.outcome)
        return True

    def _record_failure(self, call: Call, failure: Failure) -> None:
        job, trial = call.job, call.trial["trial"]
        job.failures += 1
        self._tell(f"{job.run} {trial}, attempt {call.attempt}: {failure.cause}. {_shown(failure)}")
        self._suffer(job, failure, call.began, again=trial in job.failed_trials)
        if failure.cause == Cause.RATE_LIMITED:
            self._started -= 1
            self._turned_away.append((job, call.trial | {"state": "open"}))
        else:
            job.failed_trials.add(trial)
        self._courier.fail(job, trial, call.attempt, failure)

    def _suffer(self, job: Job, failure: Failure, began: float, again: bool) -> None:
        now = time.monotonic()
        if why := job.health.suffer(failure, self._pace, began=began, now=now, again=again):
            self._stop(f"{why}. {_shown(failure).rstrip('.')}")

    def _finish_calls(self) -> None:
        """The calls under way have been paid for, so they are waited for."""
        if self._calls and self.interruptions < 2:
            self._tell(
                f"Stopping when the calls under way ({len(self._calls)}) have ended. "
                f"To give them up, press Ctrl-C {'again' if self.interruptions else 'twice'}."
            )
        while self._calls and (self.interruptions < 2 or not self._ended.empty()):
            self._guarded(lambda: self._settle_ended(_TICK_SECONDS))
        self._close_providers()
        for call in self._calls:
            with suppress(LedgerError):
                given_up = Failure(Cause.INTERRUPTED.value, "The collector was told to stop.")
                self._courier.fail(call.job, call.trial["trial"], call.attempt, given_up)
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _close_providers(self) -> None:
        while self._providers:
            self._providers.popitem()[1].close()

    def _guarded(self, step: Callable[[], object]) -> None:
        try:
            step()
        except (LedgerError, OSError) as error:
            self.error = self.error or error
            self._stop(" ".join(str(error).split()).rstrip("."))

    def _pass_time(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._going and (left := until - time.monotonic()) > 0:
            self._settle_ended(min(left, _TICK_SECONDS))

    def _stop(self, why: str) -> None:
        self.stopped = self.stopped or why

    @property
    def _going(self) -> bool:
        return self.stopped is None and not self.interruptions

    def _unfinished(self) -> list[Job]:
        return [job for job in self.jobs if not job.finished]


def _interleaved(queues: Sequence[tuple[Job, Iterable[TrialView]]]) -> Iterator[Task]:
    for turn in zip_longest(*(trials for _, trials in queues)):
        yield from ((job, trial) for (job, _), trial in zip(queues, turn, strict=True) if trial)


def _shown(failure: Failure) -> str:
    line = " ".join(failure.detail.split())
    if len(line) <= _SHOWN_CHARACTERS:
        return line
    return f"{line[: _SHOWN_CHARACTERS // 2]} … {line[-_SHOWN_CHARACTERS // 2 :]}"
