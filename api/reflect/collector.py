"""The collector: it puts each open trial to an adapter, and records what came of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256

from evidence_ledger.protocols.reflection.cases import ABLATION
from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, Refused, TooLarge, Unavailable
from evidence_ledger.records.runs import FREE_CAUSES, Cause, Via
from evidence_ledger.records.views import TrialView

from ..client.connection import Connection, every
from ..collect import Failure
from .adapter import Adapter, Unsuited
from .arms import Arms
from .loading import described
from .play import play
from .proxy import Proxy
from .recording import encoded

# One id for every process, so that a new one may take over what a killed one had claimed.
_WORKER = sha256(b"reflect").hexdigest()[:16]
_TAKEN = ("trial_claimed", "trial_answered", "attempts_exhausted", "trial_ended")
_DETAIL_CHARACTERS = 64_000
_LONGEST_WAIT = 120
_WAITS = 8
_FAILURES_IN_A_ROW = 3


@dataclass(slots=True)
class Progress:
    total: int
    done: int = 0
    errors: dict[str, int] = field(default_factory=dict)
    """What the adapters raised, and how often."""
    claimed: int = 0
    """Trials that another collector is working on."""


def collect(
    ledger: Connection,
    run: str,
    arms: Arms,
    watch: Callable[[Progress], object] = lambda _: None,
    sleep: Callable[[float], object] = time.sleep,
) -> Progress:
    """One pass over the unanswered trials. It needs only a collector's token."""
    trials = [t for t in every("trials", ledger.trials, run) if t["state"] in ("open", "claimed")]
    if arms.ablation is None and any(_is_ablation(trial) for trial in trials):
        raise InvalidInput("invalid_adapter", f'Run "{run}" has two arms. Give --ablation too.')
    collector = _Collector(ledger, run, arms, Progress(len(trials)), sleep)
    for trial in sorted(trials, key=lambda trial: trial["state"] == "claimed"):
        watch(collector.progress)
        collector.take(trial)
        collector.progress.done += 1
    watch(collector.progress)
    return collector.progress


def _is_ablation(trial: TrialView) -> bool:
    return isinstance(trial["input"], dict) and trial["input"].get("arm") == ABLATION


@dataclass(slots=True)
class _Collector:
    ledger: Connection
    run: str
    arms: Arms
    progress: Progress
    sleep: Callable[[float], object]
    failures_in_a_row: int = 0

    def take(self, trial: TrialView) -> None:
        """An adapter's own exception is not retried. A provider's passing trouble is."""
        for waits in range(_WAITS + 1):
            attempt = self._start(trial)
            if attempt is None:
                return
            try:
                self._answer(trial, attempt)
            except Failure as failure:
                left = self._fail(trial, attempt, failure.cause, failure.detail)
                wait = 2.0**waits if failure.retry_after is None else failure.retry_after
                patient = wait <= _LONGEST_WAIT and waits < _WAITS
                if failure.transient and left and patient and not failure.fatal:
                    self.sleep(wait)
                    continue
                self._give_up(failure)
            else:
                self.failures_in_a_row = 0
            return

    def _start(self, trial: TrialView) -> int | None:
        try:
            return self.ledger.start_attempt(
                self.run,
                trial["trial"],
                worker=_WORKER,
                resume=trial["state"] == "claimed",
                settings=self.arms.settings,
            )["attempt"]
        except Refused as refusal:
            if refusal.code not in _TAKEN:
                raise
            self.progress.claimed += refusal.code == "trial_claimed"
            return None

    def _answer(self, trial: TrialView, attempt: int) -> None:
        adapter = self.arms.full
        if self.arms.ablation is not None and _is_ablation(trial):
            adapter = self.arms.ablation
        try:
            body = encoded({"tier": str(adapter.tier), **play(adapter, trial["input"])})
        except Failure:
            raise
        except KeyboardInterrupt:
            self._fail(trial, attempt, Cause.INTERRUPTED, "")
            raise
        except (Exception, SystemExit) as error:
            said = str(error) if isinstance(error, Unsuited) else described(error)
            cause = Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.PROVIDER_ERROR
            self._fail(trial, attempt, cause, said)
            self._count(said)
            return
        finally:
            attachments = _transcript(adapter)
        self._respond(trial, attempt, body, attachments)

    def _respond(
        self, trial: TrialView, attempt: int, body: bytes, attachments: dict[str, bytes]
    ) -> None:
        if len(body) > limits.RESPONSE_BYTES:
            self._fail(trial, attempt, Cause.TOO_LARGE, body[:_DETAIL_CHARACTERS].decode())
            self._count("The adapter returned more than 1 MiB.")
            return
        try:
            self.ledger.respond(
                self.run,
                trial["trial"],
                body,
                attempt=attempt,
                attachments=attachments,
                via=Via.COLLECT,
            )
        except (Refused, TooLarge) as refusal:
            # Another collector was first. The ledger has kept this response as a rejection.
            if refusal.code != "overwrite":
                raise

    def _fail(self, trial: TrialView, attempt: int, cause: str, detail: str) -> int:
        return self.ledger.fail_attempt(
            self.run, trial["trial"], cause, attempt=attempt, detail=detail[:_DETAIL_CHARACTERS]
        )["attempts_left"]

    def _give_up(self, failure: Failure) -> None:
        """A provider that is down must not turn the whole run into missing trials."""
        self._count(failure.detail)
        self.failures_in_a_row += 1
        hopeless = failure.fatal or failure.cause in FREE_CAUSES
        if hopeless or self.failures_in_a_row >= _FAILURES_IN_A_ROW:
            raise Unavailable(
                "collection_stopped",
                f'{failure.detail[:500]} Run "{self.run}" is still open. '
                "The same command goes on with it.",
            )

    def _count(self, error: str) -> None:
        self.progress.errors[error] = self.progress.errors.get(error, 0) + 1


def _transcript(adapter: Adapter) -> dict[str, bytes]:
    """A proxy's calls, as attachments. They are evidence, and no figure depends on them."""
    if not (isinstance(adapter, Proxy) and adapter.voice.calls):
        return {}
    calls = adapter.voice.calls[:]
    adapter.voice.calls.clear()
    attachments = {"call": encoded({"reported_model": calls[-1].get("reported_model")})}
    transcript = b"".join(encoded(call) + b"\n" for call in calls)
    if len(transcript) <= limits.ATTACHMENT_BYTES:
        attachments["transcript"] = transcript
    return attachments
