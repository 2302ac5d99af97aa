"""A collector's dealings with its ledger, which may be away for a while."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, NotFound, Refused, TooLarge, Unavailable
from evidence_ledger.records.runs import Cause, Submission
from evidence_ledger.records.views import AttemptView, TrialView

from ..client.connection import Connection, every
from .jobs import Job
from .pacing import back_off
from .provider import Failure

T = TypeVar("T")
_TAKEN = ("trial_claimed", "trial_answered", "trial_ended", "attempts_exhausted")
_PAGE = 200
_DETAIL_CHARACTERS = 100_000


class Courier:
    def __init__(
        self,
        ledger: Connection,
        wait: float,
        tell: Callable[[str], None],
        impatient: Callable[[], bool],
    ) -> None:
        self._ledger = ledger
        self._wait = wait
        self._tell = tell
        self._impatient = impatient

    def trials(self, job: Job, state: str) -> Iterator[TrialView]:
        def page(**options: str) -> object:
            return self._ask(
                partial(self._ledger.trials, job.run, state=state, limit=_PAGE, **options)
            )

        return every("trials", page)

    def count(self, job: Job) -> None:
        job.view = self._ask(lambda: self._ledger.run(job.run))

    def take_stock(self, job: Job) -> None:
        """A run is finished when its only unanswered trials are those that can take no attempt."""
        job.missing = sum(1 for _ in self.trials(job, "missing"))
        self.count(job)
        job.finished = not job.left and not any(
            next(self.trials(job, state), None) for state in ("open", "claimed")
        )

    def claim(self, job: Job, trial: TrialView) -> tuple[AttemptView, float] | None:
        """The attempt, and a time before its claim began. None if the trial cannot be had."""
        name, held = trial["trial"], trial["state"] == "claimed"
        for worker in job.spool.workers if held else [job.spool.worker]:
            job.claims.add(name)
            try:
                return self._ask(partial(self._start, job, name, worker))
            except Refused as refusal:
                job.claims.discard(name)
                if refusal.code.startswith("run_"):
                    self.take_stock(job)
                elif refusal.code not in _TAKEN:
                    raise
                if refusal.code == "attempts_exhausted" and held:
                    # The claim is ours, and was the last. No later start will end it.
                    ended = Failure(Cause.INTERRUPTED.value, "")
                    self.fail(job, name, trial["attempts"], ended)
                if refusal.code != "trial_claimed":
                    break
        return None

    def fail(self, job: Job, trial: str, attempt: int, failure: Failure) -> None:
        detail = failure.detail[:_DETAIL_CHARACTERS].encode(errors="backslashreplace").decode()
        fail = partial(self._ledger.fail_attempt, job.run, trial, str(failure.cause))
        # It is refused if the claim has lapsed and the trial has moved on without it.
        with suppress(Refused):
            ended = self._ask(lambda: fail(attempt=attempt, detail=detail or None))
            job.missing += not ended["attempts_left"]
        job.claims.discard(trial)

    def recover(self, job: Job) -> None:
        """Deliver what collectors that have ended left in the spool."""
        for file in job.spool.inherit():
            if submission := job.spool.load(file):
                self.deliver(job, submission, file)
            else:
                self._keep(job, file, "A spooled response is not whole, and was not sent")

    def deliver(self, job: Job, submission: Submission, file: Path | None) -> None:
        """The file goes only once the receipt is on disk, and the ledger has all that it holds."""
        trial = str(submission.trial)
        attachments = _fitting(submission.attachments)
        respond = partial(self._ledger.respond, job.run, trial, submission.body, via=job.via)
        try:
            receipt = self._ask(
                lambda: respond(attempt=submission.attempt, attachments=attachments)
            )
        except (InvalidInput, NotFound, Refused, TooLarge) as refusal:
            too_large = len(submission.body) > limits.RESPONSE_BYTES
            job.refused += not too_large
            self._keep(job, file, f"The ledger refused a response. {refusal.message.rstrip('.')}")
            if too_large and submission.attempt:
                self.fail(job, trial, submission.attempt, Failure(Cause.TOO_LARGE.value, ""))
            elif not isinstance(refusal, Refused):
                # The trial is still open, and asking again would pay for the same refusal.
                raise
        else:
            job.spool.save_receipt(receipt)
            job.recorded += 1
            if not receipt["duplicate"]:
                job.view["status_counts"][receipt["status"]] += 1
                job.view["status_counts"]["missing"] -= 1
            if left_out := sorted(submission.attachments.keys() - attachments.keys()):
                lacking = " and ".join(left_out)
                self._keep(job, file, f"Trial {trial} was recorded without its oversized {lacking}")
            elif file:
                file.unlink()
        job.claims.discard(trial)

    def _start(self, job: Job, trial: str, worker: str) -> tuple[AttemptView, float]:
        began = time.monotonic()
        start = partial(self._ledger.start_attempt, job.run, trial, settings=job.settings)
        return start(worker=worker, resume=True), began

    def _keep(self, job: Job, file: Path | None, why: str) -> None:
        if file:
            job.kept.append(job.spool.keep(file))
        self._tell(f"{why}. It is kept in {job.kept[-1]}" if file else f"{why}.")

    def _ask(self, question: Callable[[], T]) -> T:
        deadline, tries = time.monotonic() + self._wait, 0
        while True:
            try:
                return question()
            except Unavailable as error:
                if time.monotonic() >= deadline or self._impatient():
                    raise
                if not tries:
                    self._tell(f"Waiting up to {self._wait:g} s for the ledger. {error.message}")
            tries += 1
            time.sleep(min(1, back_off(tries) / 4))


def _fitting(attachments: Mapping[str, bytes]) -> dict[str, bytes]:
    """A response must not be refused for what is kept beside it."""
    fitting = dict(attachments)
    while sum(map(len, fitting.values())) > limits.ATTACHMENT_BYTES:
        del fitting[max(fitting, key=lambda role: len(fitting[role]))]
    return fitting
