"""Plans, runs, trials and attempts, as the projections hold them."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import Literal, NamedTuple, NotRequired, TypedDict

from .findings import Finding, Status
from .strict_json import Json, JsonObject
from .suites import Definition


class RunState(StrEnum):
    OPEN = "open"
    SEALED = "sealed"
    SCORED = "scored"
    CLOSED = "closed"
    ABANDONED = "abandoned"


_OPEN = RunState.OPEN


class Cause(StrEnum):
    """Why an attempt failed."""

    INTERRUPTED = "interrupted"
    TIMEOUT = "timeout"
    PROVIDER_ERROR = "provider_error"
    CAPTURE_FAILURE = "capture_failure"
    TOO_LARGE = "too_large"
    RATE_LIMITED = "rate_limited"
    UNAUTHORIZED = "unauthorized"


FREE_CAUSES = frozenset({Cause.RATE_LIMITED, Cause.UNAUTHORIZED})
"""The failures that spend no attempt, since the model was never asked."""


CONVERSATION = "conversation"
"""The attachment of an adopted response that holds the `messages` which it answers."""
NOT_STARTED = "not_started"
"""The cause that a report gives for a missing trial with no attempt."""


class Via(StrEnum):
    """How a response arrived, as its sender declares."""

    DIRECT = "direct"
    BATCH = "batch"
    IMPORT = "import"
    COLLECT = "collect"
    MANUAL = "manual"
    SYNTHETIC = "synthetic"
    DERIVED = "derived"


class Reason(StrEnum):
    """Why a submission was rejected."""

    OVERWRITE = "overwrite"
    RUN_SEALED = "run_sealed"
    RUN_ABANDONED = "run_abandoned"
    TRIAL_ENDED = "trial_ended"
    RESERVE_NOT_OPEN = "reserve_not_open"
    ATTEMPTS_EXHAUSTED = "attempts_exhausted"
    UNKNOWN_ATTEMPT = "unknown_attempt"
    UNKNOWN_TRIAL = "unknown_trial"
    UNKNOWN_CASE = "unknown_case"
    NOT_RETROSPECTIVE = "not_retrospective"
    TOO_LARGE = "too_large"
    MALFORMED = "malformed"
    IMPORT_STOPPED = "import_stopped"


@dataclass(frozen=True, slots=True)
class RegisteredSuite:
    """A suite as the ledger knows it, without its cases."""

    id: str
    """The hash of its `suite.registered` event."""
    seq: int
    protocol: str
    cases: int
    definition: Definition | None
    """None where a bundle withholds its blobs."""
    fingerprint: str | None
    """Equal for two suites with the same content."""
    redacted_through: str | None = None
    """The run under which its inputs were redacted."""


class CellLimit(TypedDict):
    """The most trials that may have this reference and this decision."""

    reference: str
    decision: str
    """A label, `invalid` or `missing`."""
    max: int


class GateLimits(TypedDict, total=False):
    """A gate: limits that a run's report must keep."""

    min_agreement: float
    """Over planned trials, from 0 to 1. For a task it is the same as `min_value`."""
    metric: str
    """The metric of a task that `min_value` and `max_value` limit. By default, the headline."""
    min_value: float
    max_value: float
    max_invalid: int
    max_missing: int
    max_cells: list[CellLimit]


class PlanTerms(TypedDict):
    """The part of a plan that its author wrote. It is kept in a blob, out of the public log."""

    candidate: str
    """What is evaluated, such as a model's name."""
    settings: NotRequired[JsonObject]
    """How the candidate is called. Every attempt must declare the same."""
    intake: NotRequired[JsonObject]
    """The rule by which a response is read. The protocol defines its keys."""
    split: NotRequired[str]
    """The one split of the suite that the run takes."""
    note: NotRequired[str]
    gate: NotRequired[GateLimits]
    judge: NotRequired[JsonObject]
    """The settings of a task's judge, such as its provider and model. They beat the suite's."""


@dataclass(frozen=True, slots=True)
class Proposal:
    """A plan before it is frozen."""

    run: str
    repetitions: int
    max_attempts: int
    timeout_seconds: int
    retrospective: bool
    terms: JsonObject | None
    """The would-be `PlanTerms`, not yet checked. None only in replay, if they are withheld."""
    derived_from: str | None = None


@dataclass(frozen=True, slots=True)
class Plan:
    """What was frozen for a run before its first response, and the event that froze it."""

    run: str
    seq: int
    hash: str
    time: str
    suite: str
    protocol: str
    scorer: int
    """The protocol's version."""
    trials: int
    """How many it has, without reserves."""
    repetitions: int
    max_attempts: int
    timeout_seconds: int
    """How long an attempt claims its trial."""
    retrospective: bool
    """Whether the responses existed before the plan."""
    terms: PlanTerms | None
    """None where a bundle withholds them, or the list of trials."""
    derived_from: str | None = None
    """The run whose responses this one judges anew."""

    def term(
        self, name: Literal["candidate", "settings", "intake", "split", "note", "gate", "judge"]
    ) -> Json:
        """One of `terms`, or None if it is absent or withheld."""
        return None if self.terms is None else self.terms.get(name)


class Run(NamedTuple):
    """A plan, and the state and counts that its events have brought it to."""

    plan: Plan
    planned: int
    """The trials that count: all but the reserves that never opened."""
    last_seq: int
    """The last event that the report depends on."""
    state: RunState = RunState.OPEN
    valid: int = 0
    invalid: int = 0
    rejections: int = 0
    """Submissions refused while it was open. `later_rejections` counts the rest."""
    later_rejections: int = 0
    stray_rejections: int = 0
    """The rejections that name no trial of the run. They share one cap on kept bodies."""
    settings: JsonObject | None = None
    """The settings of the first attempt that declared any. Later ones must match."""
    report_seq: int | None = None
    """The event that holds its report."""
    headline: JsonObject | None = None
    """The few figures of the report that stand beside the run in lists and among siblings."""
    retracted: bool = False

    @property
    def name(self) -> str:
        return self.plan.run

    @property
    def is_open(self) -> bool:
        return self.state is _OPEN

    @property
    def is_withdrawn(self) -> bool:
        return self.retracted or self.state is RunState.ABANDONED

    @property
    def missing(self) -> int:
        return self.planned - self.valid - self.invalid

    def with_response(self, seq: int, is_valid: bool) -> "Run":
        """The run with one more response. `_replace` would take three times as long."""
        counts = self.valid + is_valid, self.invalid + (not is_valid)
        return tuple.__new__(Run, (self.plan, self.planned, seq, self.state, *counts, *self[6:]))


class Attempt(NamedTuple):
    """One try at getting a trial's response. It has a `cause` once it has failed."""

    number: int
    actor: str
    worker: str | None
    until: str
    """When its claim on the trial lapses."""
    cause: Cause | None = None


class Response(NamedTuple):
    """A trial's one response. Its bytes are in the blobs of event `seq`."""

    seq: int
    attempt: int | None
    actor: str
    via: Via
    status: Status
    finding: Finding | None
    """None while a blob that intake needs is absent."""
    call: JsonObject | None
    """What the `call` attachment says of the provider's reply. None while its blob is absent."""


class Trial(NamedTuple):
    """One case and repetition of a run, with all that has happened to it."""

    id: str
    case: int
    """The case's position in the suite."""
    repetition: int
    reserve_for: str | None = None
    """The trial that this one stands in for, should that one be invalid."""
    reserve: str | None = None
    """The trial that stands in for this one."""
    dormant: bool = False
    """Whether it is a reserve that has not opened."""
    attempts: tuple[Attempt, ...] = ()
    response: Response | None = None
    rejections: int = 0

    @property
    def running(self) -> Attempt | None:
        return self.attempts[-1] if self.attempts and self.attempts[-1].cause is None else None

    @property
    def spent(self) -> int:
        """The attempts that count against the plan's `max_attempts`."""
        return sum(attempt.cause not in FREE_CAUSES for attempt in self.attempts)

    @property
    def too_large(self) -> bool:
        """Whether a response that was too large ended the trial."""
        return bool(self.attempts) and self.attempts[-1].cause is Cause.TOO_LARGE

    def with_response(self, response: Response) -> "Trial":
        """The trial with its response. `_replace` would take three times as long."""
        return tuple.__new__(Trial, (*self[:7], response, self.rejections))


class Remark(NamedTuple):
    """A rejection, annotation, abandonment, retraction or redaction."""

    seq: int
    time: str
    actor: str
    type: str
    run: str
    trial: str | None
    data: JsonObject
    content: Json
    """The reason or annotation. None for a rejection, and where it is withheld."""


class Submission(NamedTuple):
    """A response on its way in. It names a trial or, in a retrospective run, a case."""

    body: bytes
    trial: str | None = None
    case: str | None = None
    repetition: int | None = None
    attempt: int | None = None
    attachments: Mapping[str, bytes] = MappingProxyType({})


class Unreadable(NamedTuple):
    """A line of a batch that is no submission. It is kept as a rejection."""

    body: bytes
    fault: str
