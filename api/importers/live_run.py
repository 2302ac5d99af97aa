"""A graded run that is recorded while the harness works."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from evidence_ledger.protocols.graded.protocol import RESULT
from evidence_ledger.records import limits
from evidence_ledger.records.errors import NotFound, Refused, quoted
from evidence_ledger.records.runs import Cause, Submission
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection
from . import recording
from .logs import Failure, Sample

_TRANSCRIPT_BYTES = limits.ATTACHMENT_BYTES - 2 * limits.RESPONSE_BYTES
_NO_SUCH_TRY = ("attempts_exhausted", "overwrite", "trial_answered", "trial_ended")


@dataclass(slots=True)
class _Trial:
    id: str
    attempt: int | None = None
    """The one that is running."""


class LiveRun:
    """What has happened is queued, and leaves the queue only once the ledger has it.

    So a write that fails is tried again before the next. No attempt starts while any is waiting.
    """

    def __init__(self, ledger: Connection, name: str) -> None:
        self.name = name
        self.completed = 0
        self.outside_the_plan = 0
        self._ledger = ledger
        ids = recording.trial_ids(ledger, name)
        self._trials = {key: _Trial(trial) for key, trial in ids.items()}
        self._waiting: deque[Callable[[], object]] = deque()

    def start_attempt(self, case: str, repetition: int) -> None:
        self.catch_up()
        if (trial := self._trials.get((case, repetition))) is None:
            return
        try:
            trial.attempt = self._ledger.start_attempt(self.name, trial.id, resume=True)["attempt"]
        except Refused as refusal:
            # The harness may try more often than it had said. Its response is then a rejection.
            if refusal.code not in _NO_SUCH_TRY:
                raise

    def fail(self, case: str, repetition: int, failure: Failure) -> None:
        if (trial := self._trials.get((case, repetition))) is None:
            return
        attempt, trial.attempt = trial.attempt, None
        self._queue(
            lambda: recording.record_failure(self._ledger, self.name, trial.id, failure, attempt)
        )

    def end_sample(self, sample: Sample, transcript: bytes) -> None:
        """`transcript` is the harness's own record of the sample. It is kept if it fits."""
        trial = self._trials.get((sample.case, sample.repetition))
        unplanned = _Trial(f"sample {quoted(sample.case)}, epoch {sample.repetition}")
        self.outside_the_plan += trial is None
        self.completed += sample.text is not None
        last = recording.submission(sample, (trial or unplanned).id, (trial or unplanned).attempt)
        if isinstance(last, Failure):
            self.fail(sample.case, sample.repetition, last)
            return
        if len(transcript) <= _TRANSCRIPT_BYTES:
            last = last._replace(attachments={**last.attachments, "sample": transcript})
        if trial:
            trial.attempt = None
        response = last
        self._queue(lambda: self._respond(response))

    def conclude(self, result: JsonObject) -> JsonObject:
        """The report. A run with a write still waiting stays open, since it would miscount."""
        self.catch_up()
        if self._ledger.run(self.name)["state"] == "open":
            cut_off = Failure(Cause.INTERRUPTED, "The evaluation ended during this attempt.")
            for key, trial in self._trials.items():
                if trial.attempt:
                    self.fail(*key, cut_off)
            self._ledger.annotate(self.name, RESULT, result)
            self._ledger.seal(self.name)
        if self._ledger.run(self.name)["state"] == "sealed":
            self._ledger.score(self.name, trials=False)
        return self._ledger.report(self.name, trials=False)

    def catch_up(self) -> None:
        while self._waiting:
            try:
                self._waiting[0]()
            except (NotFound, Refused) as refusal:
                if refusal.code not in (*_NO_SUCH_TRY, "unknown_trial"):
                    raise
            self._waiting.popleft()

    def _queue(self, write: Callable[[], object]) -> None:
        self._waiting.append(write)
        self.catch_up()

    def _respond(self, response: Submission) -> None:
        self._ledger.respond_many(self.name, [response], atomic=True, receipts=False, via="collect")
