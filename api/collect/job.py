"""A run under collection: how its trials are answered, and its dealings with the ledger."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeVar

from evidence_ledger.records import limits
from evidence_ledger.records.errors import (
    InvalidInput,
    LedgerError,
    NotFound,
    Refused,
    TooLarge,
    Unavailable,
)
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.ordering import slices
from evidence_ledger.records.runs import Cause, Submission, Via
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import Receipt, RunView, TrialView

from ..client import wire
from ..render.terminal import note
from .pacing import Health, back_off
from .provider import Failure
from .spool import Line, Spool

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


class Response(NamedTuple):
    """A response on its way to the ledger, and its line in the spool, unless that failed."""

    submission: Submission
    line: Line | None


class Claim(NamedTuple):
    """An attempt that may now be made."""

    trial: str
    attempt: int
    began: float
    """A time before the ledger began it."""


_Handed = list[tuple[Response, Receipt | LedgerError]]
"""Responses, each with what the ledger said to it."""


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
    undelivered: list[Response] = field(default_factory=list)
    """The responses that the next delivery or claim takes along."""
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
            for some in slices(self.spool.load(file), _PAGE):
                for submission, line in some:
                    if submission:
                        self.undelivered.append(Response(submission, line))
                    else:
                        self._keep(None, line, "A spooled response is not whole, and was not sent")
                self.deliver()
        self.spool.tidy()

    def deliver(self) -> None:
        """Record the responses that wait."""
        if self.undelivered:
            self._account_for(self._hand_over()[0])

    def _hand_over(self, trials: Sequence[str] = (), **terms: Any) -> tuple[_Handed, list[Claim]]:
        """Send the responses that wait, with the claims of these trials."""
        responses, self.undelivered = self.undelivered, []
        sent = [each._replace(attachments=_fitting(each.attachments)) for each, _ in responses]
        turn = partial(self.ledger.respond_and_claim, self.run, sent, via=self.via.value)
        try:
            began, said = self._ask(lambda: (time.monotonic(), turn(trials, **terms)))
        except (InvalidInput, NotFound, Refused, TooLarge) as refusal:
            if len(responses) <= 1:
                return [(each, refusal) for each in responses], []
            # It may be the fault of one, or of their number: a proxy limits a request's size.
            self._deliver_singly(responses)
            return [], []
        answers = (each.get("receipt") or wire.rejection(each) for each in said["outcomes"])
        claims = [Claim(each["trial"], each["attempt"], began) for each in said["attempts"]]
        return list(zip(responses, answers, strict=True)), claims

    def _deliver_singly(self, responses: list[Response]) -> None:
        try:
            while responses:
                self.undelivered = [responses.pop(0)]
                self.deliver()
        finally:
            self.undelivered = responses

    def _account_for(self, handed: _Handed) -> None:
        """A response leaves the spool only after its receipt is saved, or it is set aside."""
        received = [(each, said) for each, said in handed if not isinstance(said, LedgerError)]
        if received:
            self.spool.save_receipts([receipt for _, receipt in received])
        for response, receipt in received:
            self._count(response, receipt)
        refused = [(each, said) for each, said in handed if isinstance(said, LedgerError)]
        lasting = [refusal for each, refusal in refused if not self._set_aside(each, refusal)]
        if lasting:
            # A trial is still open, and asking again would pay for the same refusal.
            raise lasting[0]

    def _count(self, response: Response, receipt: Receipt) -> None:
        trial, attachments = receipt["trial"], response.submission.attachments
        self.recorded += 1
        self.failed.pop(trial, None)
        if not receipt["duplicate"]:
            self.view["status_counts"][receipt["status"]] += 1
            self.view["status_counts"]["missing"] -= 1
        if left_out := sorted(attachments.keys() - _fitting(attachments).keys()):
            lacking = " and ".join(left_out)
            self._keep(*response, f"Trial {trial} was recorded without its oversized {lacking}")
        elif response.line:
            self.spool.release(response.line)
        self.claims.discard(trial)

    def _set_aside(self, response: Response, refusal: LedgerError) -> bool:
        """Keep a response that was refused, and return whether its trial is done with."""
        submission = response.submission
        trial, too_large = str(submission.trial), len(submission.body) > limits.RESPONSE_BYTES
        self.refused += not too_large
        self._keep(*response, f"The ledger refused a response. {refusal.message.rstrip('.')}")
        if too_large and submission.attempt:
            failure = Failure(Cause.TOO_LARGE, "The response is over 1 MiB.")
            self.fail(trial, submission.attempt, failure)
        elif not isinstance(refusal, Refused):
            return False
        self.claims.discard(trial)
        return True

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

    def _keep(self, submission: Submission | None, line: Line | None, why: str) -> None:
        if line:
            self.kept.append(self.spool.keep(line, submission))
        note(f"{why}. It is kept in {self.kept[-1]}" if line else f"{why}.")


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
        self.view = self._ask(self.ledger.run, self.run, context=False)

    def take_stock(self) -> None:
        """Bring `view`, `missing` and `finished` up to date."""
        self.missing = sum(1 for _ in self.trials("missing"))
        self.count()
        waiting = (next(self.trials(state), None) for state in ("open", "claimed"))
        self.finished = not self.left and not any(waiting)

    def claim(self, trials: Sequence[TrialView], begin: Callable[[Claim], None]) -> None:
        """Deliver what waits and claim these trials, in one commit, and `begin` each attempt."""
        free = [trial["trial"] for trial in trials if trial["state"] != "claimed"]
        self.claims.update(free)
        worker, resume = self.worker or self.spool.worker, self.worker is None
        handed, claims = self._hand_over(free, worker=worker, resume=resume, settings=self.settings)
        try:
            for claim in claims:
                begin(claim)
        finally:
            self._account_for(handed)
        begun = {claim.trial for claim in claims}
        for trial in (trial for trial in trials if trial["trial"] not in begun):
            if self.finished or self.is_interrupted():
                break
            if alone := self._claim_alone(trial):
                begin(alone)

    def _claim_alone(self, trial: TrialView) -> Claim | None:
        """Claim a trial that was held, or would not be claimed with others. None if it is taken."""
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

    def _start(self, trial: str, worker: str, resume: bool) -> Claim:
        began = time.monotonic()
        start = partial(self.ledger.start_attempt, self.run, trial, settings=self.settings)
        return Claim(trial, start(worker=worker, resume=resume)["attempt"], began)


def _fitting(attachments: Mapping[str, bytes]) -> dict[str, bytes]:
    """The attachments that fit, without the largest, so that they never cost the response."""
    fitting = dict(attachments)
    while sum(map(len, fitting.values())) > limits.ATTACHMENT_BYTES:
        del fitting[max(fitting, key=lambda role: len(fitting[role]))]
    return fitting
