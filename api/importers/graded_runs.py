"""Recording another harness's evaluation as a graded run: its plan, its samples, and live runs."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from hashlib import sha256

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.graded.protocol import RESULT, SCORES
from evidence_ledger.protocols.shared import suite_values
from evidence_ledger.protocols.shared.prompts import Message, as_text
from evidence_ledger.protocols.suite_checks import build_suite
from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, InvalidInput, NotFound, Refused, quoted
from evidence_ledger.records.interface import Attached, Connection, every
from evidence_ledger.records.runs import CONVERSATION, Cause, Proposal, Submission
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Definition, Suite
from evidence_ledger.records.views import ReportView, RunView
from evidence_ledger.runs import planning

from ..client.connection import require_sendable
from .harness_log import Choices, Design, Failure, PlannedCase, Sample
from .log_files import label
from .shelf import Shelf

_PROMPT = "The harness prompts the model and grades its responses. The ledger does neither.\n"
_DETAIL_CHARACTERS = 50_000
_CONVERSATION_BYTES = 4 * limits.MIB
_TRANSCRIPT_BYTES = limits.ATTACHMENT_BYTES - 2 * limits.RESPONSE_BYTES - _CONVERSATION_BYTES
_NO_SUCH_TRY = ("attempts_exhausted", "overwrite", "trial_answered", "trial_ended")
_ADOPTED_TIMEOUT_SECONDS = 600
# A harness enforces its own time limits, so a live claim need never lapse.
_LIVE_TIMEOUT_SECONDS = 30 * 24 * 3600


class Plan:
    """The plan for a harness's design. Making one checks it, so that a bad one records nothing."""

    def __init__(
        self,
        run: str,
        design: Design,
        suite: Suite,
        choices: Choices,
        terms: JsonObject,
        *,
        attempts: int,
        live: bool,
    ) -> None:
        self.run, self.design, self.suite = run, design, suite
        candidate = design.model if choices.candidate is None else choices.candidate
        self.terms = {"candidate": candidate, "settings": design.settings, **terms}
        timeout = _LIVE_TIMEOUT_SECONDS if live else _ADOPTED_TIMEOUT_SECONDS
        self._proposal = Proposal(run, design.repetitions, attempts, timeout, not live, self.terms)
        definition = suite.definition
        planning.check(self._proposal, definition, registry.require(definition.protocol))
        planning.require_storable(definition, self.terms)

    def freeze(self, ledger: Connection, attachments: Attached) -> RunView:
        """Register the suite, and freeze the plan."""
        require_sendable(ledger, attachments)
        return ledger.plan(
            ledger.register(self.suite)["id"],
            self.run,
            repetitions=self._proposal.repetitions,
            max_attempts=self._proposal.max_attempts,
            timeout_seconds=self._proposal.timeout_seconds,
            retrospective=self._proposal.retrospective,
            attachments=attachments,
            **self.terms,
        )


def rule_of(
    design: Design, score: str | None, choices: Choices, lower_is_better: bool = False
) -> JsonObject:
    """The intake rule of a graded run. Raises `InvalidInput` for a faulty mark or scale."""
    given = {
        "harness": design.harness,
        "task": design.task,
        "score": score,
        "pass_min": choices.pass_min,
        "pass_max": choices.pass_max,
        "scale": choices.scale and list(choices.scale),
    }
    rule = {key: value for key, value in given.items() if value is not None}
    if lower_is_better and rule.keys().isdisjoint(("pass_min", "pass_max", "scale")):
        rule["lower_is_better"] = True
    found = registry.require("graded").check_definition(Definition({"intake": rule}, _PROMPT))
    if faults := [Fault(f.where.removeprefix("suite.json, "), f.message) for f in found]:
        raise InvalidInput("invalid_plan", "The plan cannot be frozen.", faults)
    return rule


def suite_of(design: Design) -> Suite:
    """The suite that stands for a design's cases. It has no references.

    Its version is a hash of its content, so that two logs of one task never clash.
    """
    name = label(f"{design.harness}/{design.task}")
    rows = Shelf(_row(design, case) for case in design.cases)
    digest = sha256(_PROMPT.encode())
    for row in rows:
        digest.update(json.dumps(row).encode())
    manifest = {"name": name, "version": digest.hexdigest()[:12], "protocol": "graded"}
    return build_suite(Definition(manifest, _PROMPT), ((f"sample {r['id']}", r) for r in rows))


def find_run(ledger: Connection, run: str) -> RunView | None:
    """The run of this name, if there is one."""
    try:
        return ledger.run(run)
    except NotFound as error:
        if error.code != "unknown_run":
            raise
        return None


def trial_ids(ledger: Connection, run: str) -> dict[tuple[str, int], str]:
    """The id of each trial of a run, by case and repetition."""
    trials = every("trials", ledger.trials, run, limit=limits.PAGE_ITEMS)
    return {(trial["case"], trial["repetition"]): trial["trial"] for trial in trials}


def submission(sample: Sample, trial: str) -> Submission | Failure:
    """A sample's response and grades, or the failure that ends its trial."""
    if sample.text is None:
        return sample.failures[-1]
    body = sample.text.encode(errors="surrogatepass")
    attachments = {SCORES: strict_json.dumps(sample.scores)}
    if len(body) > limits.RESPONSE_BYTES or len(attachments[SCORES]) > limits.RESPONSE_BYTES:
        return Failure(Cause.TOO_LARGE, "The response or its scores have more than 1 MiB.")
    if sample.call:
        attachments["call"] = strict_json.dumps(sample.call)
    if sample.conversation:
        attachments[CONVERSATION] = _kept_conversation(sample.conversation)
    return Submission(body, trial, attachments=attachments)


def record_failure(
    ledger: Connection, run: str, trial: str, failure: Failure, attempt: int | None
) -> None:
    """Record a failed attempt. If its number is given, recording it twice is harmless."""
    detail = failure.detail[:_DETAIL_CHARACTERS].encode(errors="backslashreplace").decode()
    ledger.fail_attempt(run, trial, failure.cause.value, attempt=attempt, detail=detail or None)


class LiveRun:
    """A graded run that is recorded while the harness works.

    Each write waits in a queue until the ledger has it, so one that fails is tried again before
    the next. No attempt starts while any is waiting.
    """

    def __init__(self, ledger: Connection, name: str) -> None:
        self.name = name
        self.completed = 0
        """How many samples have ended with a response."""
        self.outside_the_plan = 0
        self._ledger = ledger
        self._trials = trial_ids(ledger, name)
        self._running: dict[tuple[str, int], int] = {}
        self._waiting: deque[Callable[[], object]] = deque()

    def start_attempt(self, case: str, repetition: int) -> None:
        """Record that the model is about to be asked."""
        self._write()
        if (trial := self._trials.get((case, repetition))) is None:
            return
        try:
            claim = self._ledger.start_attempt(self.name, trial, resume=True)
            self._running[case, repetition] = claim["attempt"]
        except Refused as refusal:
            # The harness may try more often than it had said. Its response is then a rejection.
            if refusal.code not in _NO_SUCH_TRY:
                raise

    def fail(self, case: str, repetition: int, failure: Failure) -> None:
        """Record that the running attempt failed."""
        if trial := self._trials.get((case, repetition)):
            attempt = self._running.pop((case, repetition), None)
            self._write(lambda: record_failure(self._ledger, self.name, trial, failure, attempt))

    def end_sample(self, sample: Sample, transcript: bytes) -> None:
        """Record how a sample ended, with the harness's own `transcript` of it if that fits."""
        key = sample.case, sample.repetition
        self.outside_the_plan += key not in self._trials
        self.completed += sample.text is not None
        trial = self._trials.get(key, f"sample {quoted(sample.case)}, epoch {sample.repetition}")
        last = submission(sample, trial)
        if isinstance(last, Failure):
            self.fail(*key, last)
            return
        kept = {"sample": transcript} if len(transcript) <= _TRANSCRIPT_BYTES else {}
        attempt = self._running.pop(key, None)
        batch = [last._replace(attempt=attempt, attachments={**last.attachments, **kept})]
        self._write(
            lambda: self._ledger.respond_many(
                self.name, batch, atomic=True, receipts=False, via="collect"
            )
        )

    def conclude(self, result: JsonObject) -> ReportView:
        """Seal and score the run, and return its report. It stays open if a write still fails."""
        self._write()
        if self._ledger.run(self.name, context=False)["state"] == "open":
            cut_off = Failure(Cause.INTERRUPTED, "The evaluation ended during this attempt.")
            for key in filter(self._running.__contains__, self._trials):
                self.fail(*key, cut_off)
            self._ledger.annotate(self.name, RESULT, result)
            self._ledger.seal(self.name)
        if self._ledger.run(self.name, context=False)["state"] == "sealed":
            self._ledger.score(self.name, trials=False)
        return self._ledger.report(self.name, trials=False)

    def _write(self, *writes: Callable[[], object]) -> None:
        """Make every write that is waiting, and then these."""
        self._waiting.extend(writes)
        while self._waiting:
            try:
                self._waiting[0]()
            except (NotFound, Refused) as refusal:
                if refusal.code not in (*_NO_SUCH_TRY, "unknown_trial"):
                    raise
            self._waiting.popleft()


def _kept_conversation(messages: Sequence[Message]) -> bytes:
    """A conversation's JSON, or the end of its last turn if it is too long. The log has it all."""
    whole = json.dumps({"messages": messages}, ensure_ascii=False).encode(errors="replace")
    if len(whole) <= _CONVERSATION_BYTES:
        return whole
    end = as_text(messages[-1]["content"])[-_DETAIL_CHARACTERS:]
    shortened = f"[Only the end of the conversation is kept here.]\n{end}"
    return _kept_conversation([{**messages[-1], "content": shortened}])


def _row(design: Design, case: PlannedCase) -> JsonObject:
    stand_in = {"harness": design.harness, "task": design.task, "sample": case.id}
    asked = stand_in if case.input is None else _storable(case.input)
    return {"id": case.id, "input": asked, "group": case.group, "tags": list(case.tags)}


def _storable(asked: Json) -> Json:
    """The input, or its start and its hash if a suite cannot hold it. The log has all of it."""
    try:
        suite_values.stored(asked, limits.INPUT_BYTES)
    except suite_values.Unfit:
        text = json.dumps(asked)
        return {"begins": text[:1000], "sha256": sha256(text.encode()).hexdigest()}
    return asked
