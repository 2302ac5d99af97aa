"""The app's runs: each is planned, answered through the collection loop, sealed and scored."""

import base64
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace

from evidence_ledger.protocols import suite_checks
from evidence_ledger.protocols.contract import Keys
from evidence_ledger.records import limits
from evidence_ledger.records.errors import LedgerError, NotFound
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.runs import Cause, Submission, Via
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.views import RunView

from ...collect import collector
from ...collect.asking import Asker
from ...collect.job import Courier, Job
from ...collect.pacing import Pace
from ...collect.provider import Failure, Message, Question
from ...collect.spool import Spool
from .models import SCRIPTED, Model

PACE = Pace(wait=30, one_pass=True)
_ATTEMPTS = 3
_TAKEN = Failure(Cause.INTERRUPTED, "Another collector has taken this trial.")


def new_name(kind: str) -> str:
    """A name for a run that no other has."""
    return f"{kind}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def register(ledger: Connection, manifest: JsonObject, prompt: str, cases: Sequence[Json]) -> str:
    """Register a suite, and return its id."""
    body = {"suite": manifest, "prompt": prompt, "cases": list(cases)}
    return ledger.register(suite_checks.from_json(body))["id"]


def conclude(ledger: Connection, run: str) -> Keys:
    """Seal and score, or do whichever of them is left."""
    state = ledger.run(run, context=False)["state"]
    if state == "open":
        ledger.seal(run)
    return (ledger.score if state in ("open", "sealed") else ledger.report)(run, trials=False)


def require_of(ledger: Connection, run: str, suite: str) -> RunView:
    """The run, if it is of this suite. A page reads and writes only its own."""
    view = ledger.run(run)
    if view["suite"]["name"] != suite:
        raise NotFound("unknown_run", f'Run "{run}" does not belong to this page.')
    return view


def texts_of(ledger: Connection, run: str) -> dict[str, str]:
    """A run's responses by trial, without those that are missing or redacted."""
    return {
        each["trial"]: base64.b64decode(each["base64"]).decode(errors="replace")
        for each in every("responses", ledger.responses, run)
        if each["base64"] is not None
    }


@dataclass(frozen=True, slots=True)
class Answer:
    """What came of asking a model: a recorded response, or why there is none."""

    body: bytes | None = None
    failure: str | None = None
    """It holds no secret."""

    @property
    def text(self) -> str:
        return (self.body or b"").decode(errors="replace")


@dataclass(slots=True)
class Recorder:
    """Plans the runs that models answer, and remembers them so that it leaves none open."""

    ledger: Connection
    timeout: int = 120
    """Seconds for each call."""
    _open: set[str] = field(default_factory=set)
    _concluding: threading.Lock = field(default_factory=threading.Lock)

    def recover(self) -> None:
        """Deliver the responses that a kill, or a ledger that was away, left in the spool."""
        for view in every("runs", self.ledger.runs, protocol="discipline", state="open"):
            if not self.is_collecting(view["run"]):
                self._deliver_spooled(view)

    def plan(self, suite: str, run: str, model: Model) -> "Sitting":
        self.recover()
        self.ledger.plan(
            suite,
            run,
            model.label[: limits.NAME_CHARACTERS],
            settings=model.settings,
            max_attempts=_ATTEMPTS,
            timeout_seconds=max(600, 2 * self.timeout),
        )
        self._open.add(run)
        trials = {trial["case"]: trial["trial"] for trial in self.ledger.trials(run)["trials"]}
        return Sitting(self, self.ledger.run(run), model, trials)

    def is_collecting(self, run: str) -> bool:
        return run in self._open

    def conclude(self, run: str) -> Keys:
        """Seal and score a run, but never while a response of its waits in the spool."""
        with self._concluding:
            try:
                self._deliver_spooled(self.ledger.run(run))
                return conclude(self.ledger, run)
            finally:
                self._open.discard(run)

    @contextmanager
    def concluding(self, runs: Sequence[str] | None = None) -> Iterator[None]:
        """However the block ends, these runs, or else all, are scored with what they have."""
        try:
            yield
        finally:
            for run in list(self._open) if runs is None else runs:
                if run in self._open:
                    with suppress(LedgerError):
                        self.conclude(run)

    def _deliver_spooled(self, view: RunView) -> None:
        spool = Spool(None, view)
        if spool.holds_responses():
            with closing(spool):
                spool.open()
                Courier(self.ledger, view, spool, _via(view)).recover()


@dataclass(slots=True)
class Sitting:
    """One model, answering the trials of one run, a case at a time."""

    recorder: Recorder
    view: RunView
    model: Model
    trials: dict[str, str]
    """Each case's trial, in the plan's order."""
    failures: list[str] = field(default_factory=list)
    """Why each case that has no response has none."""
    _hopeless: bool = False

    @property
    def run(self) -> str:
        return self.view["run"]

    def ask(
        self,
        case: str,
        wording: Callable[[Json], list[Message]],
        attachments: Mapping[str, bytes] | None = None,
    ) -> Answer:
        """Ask for one case. `wording` makes the messages from its frozen input alone."""
        if self._hopeless:
            return Answer(failure=self.failures[-1])
        asker = _ModelAsker(self.model, wording, attachments or {})
        job = Job(
            self.recorder.ledger,
            self.view,
            Spool(None, self.view),
            _via(self.view),
            answerer=asker,
            settings=None,
            timeout=self.recorder.timeout,
            only=self.trials[case],
        )
        # A server that has failed on two cases is not waited for again.
        pace = PACE if len(self.failures) < 2 else replace(PACE, limit=1)
        collector.collect(job, pace)
        if job.recorded:
            return Answer(asker.body)
        failure = job.failed.get(self.trials[case], _TAKEN)
        waits_long = failure.cause == Cause.RATE_LIMITED or (failure.retry_after or 0) > pace.wait
        self._hopeless = failure.fatal or waits_long
        self.failures.append(failure.detail)
        return Answer(failure=failure.detail)


class _ModelAsker(Asker):
    """Asks one of the app's models, adds attachments, and holds on to the response for the page."""

    in_place = True
    body: bytes | None = None

    def __init__(
        self, model: Model, wording: Callable[[Json], list[Message]], attached: Mapping[str, bytes]
    ) -> None:
        super().__init__(model.provider, model.settings, lambda given: Question(wording(given)))
        self._model = model
        self._attached = attached

    def send(self, request: JsonObject, timeout: float) -> Submission:
        with self._model.turn():
            sent = super().send(request, timeout)
        self.body = sent.body
        return sent._replace(attachments={**sent.attachments, **self._attached})

    def prepare(self) -> None:
        """Nothing: a server that is down is a result here, and its trials count as missing."""

    def close(self) -> None:
        """Nothing: the provider serves later runs too."""


def _via(view: RunView) -> Via:
    return Via.SYNTHETIC if view["plan"]["settings"].get("provider") == SCRIPTED else Via.COLLECT
