"""A run under collection: how its trials are answered, and its dealings with the ledger."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import ParamSpec, TypeVar

from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, NotFound, Refused, TooLarge, Unavailable
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.runs import Cause, Submission, Via
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import RunView, TrialView

from ..render.terminal import note
from .pacing import Health, back_off
from .provider import Failure
from .spool import Spool

P = ParamSpec("P")
T = TypeVar("T")
_TAKEN = ("trial_claimed", "trial_answered", "trial_ended", "attempts_exhausted")
_PAGE = 200
_DETAIL_CHARACTERS = 100_000


class TrialFault(Failure):
    """A failure that lies with one trial, and so does not count against the answerer."""


class Answerer(ABC):
    """A way to answer trials, such as a model or an adapter. It never sees the ledger."""

    parallel = True
    """Whether several calls may be under way at once."""
    in_place = False
    """Whether a call is made in the collector's own thread, where Ctrl-C reaches it."""

    @abstractmethod
    def call_for(self, trial: TrialView) -> Callable[[float], Submission]:
        """The call that answers a trial. It is made once the trial is claimed.

        Given the seconds that it may take, it returns a body with attachments, or raises `Failure`.
        """

    def prepare(self) -> None:  # noqa: B027
        """Get ready at no cost, or raise `Failure`. Called first, and again after a failure."""

    def close(self) -> None:  # noqa: B027
        """End any call that is still under way."""


@dataclass(eq=False)
class Courier:
    """Carries one run's responses and failures to the ledger, and counts what came of them."""

    ledger: Connection
    view: RunView
    """The run. Its counts are kept up to date."""
    spool: Spool
    via: Via
    wait: float = 0
    """Seconds to wait for a ledger that is away, unless the wait is interrupted."""
    is_interrupted: Callable[[], bool] = lambda: False
    recorded: int = 0
    refused: int = 0
    missing: int = 0
    """The trials that ended without a response."""
    claims: set[str] = field(default_factory=set)
    """The trials that this collector may have claimed, and has not accounted for."""
    failed: dict[str, Failure] = field(default_factory=dict)
    """The last failure of each trial that this collector tried, and has no response to."""
    kept: list[Path] = field(default_factory=list)
    """The spooled files that the ledger does not hold in full."""

    @property
    def run(self) -> str:
        return self.view["run"]

    def recover(self) -> None:
        """Deliver what collectors that have ended left in the spool."""
        for file in self.spool.inherit():
            if submission := self.spool.load(file):
                self.deliver(submission, file)
            else:
                self._keep(file, "A spooled response is not whole, and was not sent")

    def deliver(self, submission: Submission, file: Path | None) -> None:
        """Record a response. Its spooled file is removed only once the receipt is on disk."""
        trial, attempt = str(submission.trial), submission.attempt
        attachments = _fitting(submission.attachments)
        respond = partial(self.ledger.respond, self.run, trial, submission.body, via=self.via.value)
        try:
            receipt = self._ask(respond, attempt=attempt, attachments=attachments)
        except (InvalidInput, NotFound, Refused, TooLarge) as refusal:
            too_large = len(submission.body) > limits.RESPONSE_BYTES
            self.refused += not too_large
            self._keep(file, f"The ledger refused a response. {refusal.message.rstrip('.')}")
            if too_large and attempt:
                self.fail(trial, attempt, Failure(Cause.TOO_LARGE, "The response is over 1 MiB."))
            elif not isinstance(refusal, Refused):
                # The trial is still open, and asking again would pay for the same refusal.
                raise
        else:
            self.spool.save_receipt(receipt)
            self.recorded += 1
            self.failed.pop(trial, None)
            if not receipt["duplicate"]:
                self.view["status_counts"][receipt["status"]] += 1
                self.view["status_counts"]["missing"] -= 1
            if left_out := sorted(submission.attachments.keys() - attachments.keys()):
                lacking = " and ".join(left_out)
                self._keep(file, f"Trial {trial} was recorded without its oversized {lacking}")
            elif file:
                file.unlink()
        self.claims.discard(trial)

    def fail(self, trial: str, attempt: int, failure: Failure) -> int:
        """Record a failed attempt, and return how many attempts its trial has left."""
        self.failed[trial], left = failure, 0
        detail = failure.detail[:_DETAIL_CHARACTERS].encode(errors="backslashreplace").decode()
        fail = partial(self.ledger.fail_attempt, self.run, trial, str(failure.cause))
        # It is refused if the claim has lapsed and the trial has moved on without it.
        with suppress(Refused):
            left = self._ask(fail, attempt=attempt, detail=detail or None)["attempts_left"]
            self.missing += not left
        self.claims.discard(trial)
        return left

    def _ask(self, question: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
        """Call the ledger, and again for as long as it is unavailable."""
        deadline, tries = time.monotonic() + self.wait, 0
        while True:
            try:
                return question(*arguments, **options)
            except Unavailable as error:
                if time.monotonic() >= deadline or self.is_interrupted():
                    raise
                if not tries:
                    note(f"Waiting up to {self.wait:g} s for the ledger. {error.message}")
            tries += 1
            time.sleep(min(1, back_off(tries) / 4))

    def _keep(self, file: Path | None, why: str) -> None:
        if file:
            self.kept.append(self.spool.keep(file))
        note(f"{why}. It is kept in {self.kept[-1]}" if file else f"{why}.")


@dataclass(eq=False, kw_only=True)
class Job(Courier):
    """A run for the collection loop: a courier that also claims trials, for an answerer."""

    answerer: Answerer
    settings: JsonObject | None
    """What each attempt declares. The ledger refuses any but the run's frozen settings."""
    health: Health = field(default_factory=Health)
    """Jobs with one provider share this."""
    timeout: float = math.inf
    """Seconds for a call, if that is less than its claim allows."""
    only: str | None = None
    """The one trial to answer, if not all."""
    worker: str | None = None
    """An id that all of the run's collectors claim trials under, in place of the spool's."""
    failed_attempts: int = 0
    finished: bool = False
    """Whether every trial has a response, or can take no attempt."""

    @property
    def left(self) -> int:
        """How many trials have not ended."""
        return max(0, self.view["status_counts"]["missing"] - self.missing)

    def prepare(self) -> None:
        """Get ready for the first call, or raise `Failure`."""
        self.answerer.prepare()

    def trials(self, state: str) -> Iterator[TrialView]:
        """The run's trials in a state, in the plan's order."""
        return every("trials", self._ask, self.ledger.trials, self.run, state=state, limit=_PAGE)

    def count(self) -> None:
        self.view = self._ask(self.ledger.run, self.run)

    def take_stock(self) -> None:
        """Bring `view`, `missing` and `finished` up to date."""
        self.missing = sum(1 for _ in self.trials("missing"))
        self.count()
        waiting = (next(self.trials(state), None) for state in ("open", "claimed"))
        self.finished = not self.left and not any(waiting)

    def claim(self, trial: TrialView) -> tuple[int, float] | None:
        """Start an attempt: its number, and a time before it began. None if the trial is taken."""
        name, held = trial["trial"], trial["state"] == "claimed"
        workers = self.spool.workers if held else [self.spool.worker]
        # Under a shared id, a claim made since the trial was listed is a live collector's.
        resume = held or self.worker is None
        for worker in [self.worker] if self.worker else workers:
            self.claims.add(name)
            try:
                return self._ask(self._start, name, worker, resume)
            except Refused as refusal:
                self.claims.discard(name)
                if refusal.code.startswith("run_"):
                    self.take_stock()
                elif refusal.code not in _TAKEN:
                    raise
                if refusal.code == "attempts_exhausted" and held:
                    # The claim is ours, and was the last. No later start will end it.
                    self.fail(name, trial["attempts"], Failure(Cause.INTERRUPTED, ""))
                if refusal.code != "trial_claimed":
                    break
        return None

    def _start(self, trial: str, worker: str, resume: bool) -> tuple[int, float]:
        began = time.monotonic()
        start = partial(self.ledger.start_attempt, self.run, trial, settings=self.settings)
        return start(worker=worker, resume=resume)["attempt"], began


def _fitting(attachments: Mapping[str, bytes]) -> dict[str, bytes]:
    """The attachments that fit, without the largest, so that they never cost the response."""
    fitting = dict(attachments)
    while sum(map(len, fitting.values())) > limits.ATTACHMENT_BYTES:
        del fitting[max(fitting, key=lambda role: len(fitting[role]))]
    return fitting
