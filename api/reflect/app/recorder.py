"""Asking a model on the record: the plan first, then each attempt, then the seal and the score."""

import json
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from evidence_ledger.protocols import suites
from evidence_ledger.records import limits
from evidence_ledger.records.errors import LedgerError
from evidence_ledger.records.runs import Cause, Via
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.views import TrialView

from ...client.connection import Connection
from ...collect.provider import Failure, Message, Question
from .models import Model

_ATTEMPTS = 3
_LONGEST_WAIT = 30
_DETAIL_CHARACTERS = 64_000


def new_name(kind: str) -> str:
    return f"{kind}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def register(ledger: Connection, manifest: JsonObject, prompt: str, cases: Sequence[Json]) -> str:
    body = {"suite": manifest, "prompt": prompt, "cases": list(cases)}
    return ledger.register(suites.from_json(body))["id"]


def conclude(ledger: Connection, run: str) -> JsonObject:
    """Seal and score, or do whichever of them is left."""
    state = ledger.run(run)["state"]
    if state == "open":
        ledger.seal(run)
    return (ledger.score if state in ("open", "sealed") else ledger.report)(run, trials=False)


@dataclass(frozen=True, slots=True)
class Answer:
    body: bytes | None = None
    failure: str | None = None
    """Why there is no body. It holds no secret."""

    @property
    def text(self) -> str:
        return (self.body or b"").decode(errors="replace")


class Recorder:
    """It remembers the runs that it has planned, so that it leaves none open."""

    def __init__(
        self,
        ledger: Connection,
        timeout: int = 120,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self.ledger = ledger
        self.timeout = timeout
        self.sleep = sleep
        self._open: set[str] = set()
        self._concluding = threading.Lock()

    def plan(self, suite: str, run: str, model: Model) -> "Sitting":
        self.ledger.plan(
            suite,
            run,
            model.label[: limits.NAME_CHARACTERS],
            settings=model.settings,
            max_attempts=_ATTEMPTS,
            timeout_seconds=max(600, 2 * self.timeout),
        )
        self._open.add(run)
        trials = {trial["case"]: trial for trial in self.ledger.trials(run)["trials"]}
        return Sitting(self, run, model, trials)

    def is_collecting(self, run: str) -> bool:
        return run in self._open

    def conclude(self, run: str) -> JsonObject:
        with self._concluding:
            try:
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


@dataclass(slots=True)
class Sitting:
    """One model, answering the trials of one run."""

    recorder: Recorder
    run: str
    model: Model
    trials: dict[str, TrialView]
    """By case, in the plan's order."""
    failures: list[str] = field(default_factory=list)
    _hopeless: bool = False

    def ask(
        self,
        case: str,
        wording: Callable[[Json], list[Message]],
        attachments: Mapping[str, bytes] | None = None,
    ) -> Answer:
        """The request is made from the frozen input, and from nothing else."""
        if self._hopeless:
            return Answer(failure=self.failures[-1])
        ledger, trial = self.recorder.ledger, self.trials[case]["trial"]
        request = self.model.provider.request(Question(wording(self.trials[case]["input"])))
        # A server that has failed twice is not waited for again.
        tries = _ATTEMPTS if len(self.failures) < 2 else 1
        for number in range(1, tries + 1):
            attempt = ledger.start_attempt(self.run, trial)["attempt"]
            try:
                body, kept = self._call(request)
            except Failure as failure:
                detail = failure.detail[:_DETAIL_CHARACTERS]
                ledger.fail_attempt(self.run, trial, failure.cause, attempt=attempt, detail=detail)
                wait = number / 2 if failure.retry_after is None else failure.retry_after
                self._hopeless = failure.fatal or wait > _LONGEST_WAIT
                if self._hopeless or not failure.transient or number == tries:
                    break
                self.recorder.sleep(wait)
            else:
                via = Via.SYNTHETIC if self.model.is_scripted else Via.COLLECT
                kept |= attachments or {}
                ledger.respond(self.run, trial, body, attempt=attempt, attachments=kept, via=via)
                return Answer(body)
        self.failures.append(detail)
        return Answer(failure=detail)

    def _call(self, request: JsonObject) -> tuple[bytes, dict[str, bytes]]:
        provider, settings = self.model.provider, self.model.settings
        try:
            with self.model.turn():
                reply = provider.send(request, self.recorder.timeout)
        except Failure:
            raise
        except Exception as error:
            # Its message is left out, since it might quote a secret.
            detail = f"The provider raised {type(error).__name__}."
            raise Failure(Cause.CAPTURE_FAILURE, detail) from None
        if len(reply.response) > limits.RESPONSE_BYTES:
            raise Failure(Cause.TOO_LARGE, "The reply is larger than 1 MiB.")
        facts = {"provider": settings["provider"], "requested_model": settings["model"]}
        facts |= {"client": provider.client(), **reply.facts()}
        kept = {"request": json.dumps(request).encode(), "call": json.dumps(facts).encode()}
        if reply.whole and len(reply.whole) <= limits.ATTACHMENT_BYTES:
            kept["reply"] = reply.whole
        return reply.response, kept
