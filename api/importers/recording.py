"""The steps that an adopted run and a live one share."""

from collections.abc import Mapping
from dataclasses import dataclass

from evidence_ledger.protocols.graded.grades import SCORES
from evidence_ledger.protocols.graded.protocol import PROTOCOL
from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import NotFound
from evidence_ledger.records.runs import Cause, Submission
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Suite
from evidence_ledger.records.views import RunView
from evidence_ledger.runs import planning

from ..client.connection import Connection, every
from .logs import Failure, Sample

TrialIds = dict[tuple[str, int], str]
"""(case, repetition) → trial."""

_DETAIL_CHARACTERS = 50_000


@dataclass(frozen=True, slots=True)
class Terms:
    """A plan that was checked before anything of it was recorded, its suite included."""

    suite: Suite
    run: str
    candidate: str
    repetitions: int
    max_attempts: int
    timeout_seconds: int
    retrospective: bool
    intake: JsonObject
    settings: JsonObject

    def __post_init__(self) -> None:
        terms = {"candidate": self.candidate, "intake": self.intake, "settings": self.settings}
        counts = self.repetitions, self.max_attempts, self.timeout_seconds
        proposal = planning.Proposal(self.run, *counts, self.retrospective, terms)
        planning.check(proposal, self.suite.definition, PROTOCOL)
        planning.stored_form("plan", terms)

    def freeze(self, ledger: Connection, attachments: Mapping[str, bytes]) -> RunView:
        return ledger.plan(
            ledger.register(self.suite)["id"],
            self.run,
            self.candidate,
            repetitions=self.repetitions,
            max_attempts=self.max_attempts,
            timeout_seconds=self.timeout_seconds,
            retrospective=self.retrospective,
            intake=self.intake,
            settings=self.settings,
            attachments=attachments,
        )


def find_run(ledger: Connection, run: str) -> RunView | None:
    try:
        return ledger.run(run)
    except NotFound as error:
        if error.code != "unknown_run":
            raise
        return None


def trial_ids(ledger: Connection, run: str, state: str | None = None) -> TrialIds:
    trials = every("trials", ledger.trials, run, state=state, limit=limits.PAGE_ITEMS)
    return {(trial["case"], trial["repetition"]): trial["trial"] for trial in trials}


def submission(sample: Sample, trial: str, attempt: int | None = None) -> Submission | Failure:
    """A sample's response and grades, or the failure that ends its trial."""
    if sample.text is None:
        return sample.failures[-1]
    body = sample.text.encode(errors="surrogatepass")
    attachments = {SCORES: strict_json.dumps(sample.scores)}
    if len(body) > limits.RESPONSE_BYTES or len(attachments[SCORES]) > limits.RESPONSE_BYTES:
        return Failure(Cause.TOO_LARGE, "The response or its scores have more than 1 MiB.")
    if sample.call:
        attachments["call"] = strict_json.dumps(sample.call)
    return Submission(body, trial, attempt=attempt, attachments=attachments)


def record_failure(
    ledger: Connection, run: str, trial: str, failure: Failure, attempt: int | None
) -> None:
    """With the attempt's number, recording it twice is harmless."""
    detail = failure.detail[:_DETAIL_CHARACTERS].encode(errors="backslashreplace").decode()
    ledger.fail_attempt(run, trial, failure.cause.value, attempt=attempt, detail=detail or None)
