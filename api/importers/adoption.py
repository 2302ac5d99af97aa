"""From a log that was read to a scored run. Every step can be taken again."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256

from evidence_ledger.chain.blobs import SALT_BYTES
from evidence_ledger.protocols.graded.protocol import RESULT
from evidence_ledger.records import limits
from evidence_ledger.records.errors import Refused
from evidence_ledger.records.runs import Submission
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import RunView
from evidence_ledger.runs.planning import stored_form

from ..client.connection import Connection
from . import recording, scores
from .cases import suite_of
from .logs import Choices, Failure, Log
from .recording import Terms

_BATCH_LINES = 1000
_BATCH_BYTES = 8 * limits.MIB
_LONG_RUN = 10_000
_TIMEOUT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Adoption:
    """A log that passed every check that needs no ledger."""

    log: Log
    terms: Terms
    attachments: Mapping[str, bytes]
    result: JsonObject


def prepare(log: Log, run: str, choices: Choices) -> Adoption:
    scores.require_pass_mark(log, choices)
    design = log.design
    terms = Terms(
        suite_of(design),
        run,
        design.model if choices.candidate is None else choices.candidate,
        design.repetitions,
        max((len(s.failures) + (s.text is not None) for s in log.samples), default=1),
        _TIMEOUT_SECONDS,
        retrospective=True,
        intake=scores.rule(design, log.score, choices),
        settings=design.settings,
    )
    files = [
        {
            "name": each.name,
            "role": role,
            "bytes": len(each.content),
            "sha256": sha256(each.content).hexdigest(),
        }
        for role, originals in log.files.items()
        for each in originals
    ]
    result = {**log.result.as_json(), "files": files}
    stored_form(RESULT, result)
    joined = {role: b"".join(each.content for each in own) for role, own in log.files.items()}
    return Adoption(log, terms, joined, result)


def adopt(ledger: Connection, adoption: Adoption, tell: Callable[[str], None]) -> None:
    """Take the run as far as its stored report, from wherever an earlier try stopped."""
    run = adoption.terms.run
    view = recording.find_run(ledger, run)
    if view is None:
        view = adoption.terms.freeze(ledger, adoption.attachments)
    else:
        _require_same(ledger, view, adoption)
        unfinished = view["state"] in ("open", "sealed")
        tell(f'Run "{run}" already holds this log.' + " Finishing it." * unfinished)
    if view["state"] == "open":
        if view["planned_trials"] >= _LONG_RUN:
            tell(f"Recording {view['planned_trials']:,} trials…")
        if not any(each["kind"] == RESULT for each in view["context"]["annotations"]):
            ledger.annotate(run, RESULT, adoption.result)
        for batch in _batches(_record_failures(ledger, adoption)):
            ledger.respond_many(run, batch, atomic=True, receipts=False, via="import")
        view = ledger.seal(run)
    if view["state"] == "sealed":
        ledger.score(run, trials=False)


def _record_failures(ledger: Connection, adoption: Adoption) -> Iterator[Submission]:
    """Each sample's failures are recorded before its response, if any, is given out."""
    run = adoption.terms.run
    trials = recording.trial_ids(ledger, run)
    for sample in adoption.log.samples:
        trial = trials[sample.case, sample.repetition]
        last = recording.submission(sample, trial)
        failures = sample.failures
        if isinstance(last, Failure) and sample.text is not None:
            failures += (last,)
        for attempt, failure in enumerate(failures, 1):
            recording.record_failure(ledger, run, trial, failure, attempt)
        if isinstance(last, Submission):
            yield last


def _batches(submissions: Iterator[Submission]) -> Iterator[list[Submission]]:
    batch: list[Submission] = []
    size = 0
    for submission in submissions:
        batch.append(submission)
        size += len(submission.body) + sum(map(len, submission.attachments.values()))
        if len(batch) == _BATCH_LINES or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _require_same(ledger: Connection, view: RunView, adoption: Adoption) -> None:
    terms, suite, plan = adoption.terms, view["suite"], view["plan"]
    definition = terms.suite.definition
    if view["state"] == "abandoned":
        reason = "was abandoned"
    elif not (view["retrospective"] and _holds(ledger, plan["seq"], view, adoption.attachments)):
        reason = "does not hold this log"
    elif (suite["name"], suite["version"], view["candidate"], plan["intake"]) != (
        definition.name,
        definition.version,
        terms.candidate,
        terms.intake,
    ) or plan["repetitions"] != terms.repetitions:
        reason = "took this log with other options"
    else:
        return
    raise Refused(
        "run_exists",
        f'Run "{terms.run}" exists and {reason}. A name is never reused: choose another --run.',
    )


def _holds(ledger: Connection, seq: int, view: RunView, attachments: Mapping[str, bytes]) -> bool:
    if any(redaction["event"] == seq for redaction in view["context"]["redactions"]):
        return False
    (event,) = ledger.events(after=seq - 1, limit=1)["events"]
    return all(
        content == b"".join(ledger.blob(each)[SALT_BYTES:] for each in event["blobs"].get(role, ()))
        for role, content in attachments.items()
    )
