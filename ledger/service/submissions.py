"""Taking responses in: receipts for those that count, and a record of those that do not."""

from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import NamedTuple, NoReturn

from ..chain import blobs, merkle
from ..protocols import registry
from ..records import limits
from ..records.access import Action
from ..records.errors import Fault, InvalidInput, LedgerError, NotFound, Refused, TooLarge, quoted
from ..records.events import CODE, TRIAL_ID
from ..records.findings import Finding
from ..records.ordering import STAGE_ITEMS, slices
from ..records.runs import Cause, Reason, Run, Submission, Trial, Unreadable, Via
from ..records.views import LineOutcome, Receipt
from ..runs import collection, contents, permissions
from ..store.contract import Store, Unfinished, damaged
from .transaction import Snapshot, Transaction
from .writer import Signed

_SAID = ("response", "detail")
_KEPT_FAULTS = 1000
_FAULT_CHARACTERS = 4096
_ERRORS = {
    Reason.UNKNOWN_TRIAL: NotFound,
    Reason.UNKNOWN_CASE: NotFound,
    Reason.TOO_LARGE: TooLarge,
    Reason.MALFORMED: InvalidInput,
}


class Acceptable(NamedTuple):
    """A submission that its trial would take, but that is not recorded yet."""

    trial: Trial
    attempt: int | None


class Received(NamedTuple):
    """A response that is in the log, with all that its receipt needs but the proof."""

    trial: str
    seq: int
    event: bytes
    salt: bytes
    finding: Finding
    duplicate: bool


class Rejected(NamedTuple):
    """A submission that does not count, and why."""

    trial: Trial | None
    attempt: int | None
    reason: Reason
    message: str

    def error(self) -> LedgerError:
        return _ERRORS.get(self.reason, Refused)(self.reason.value, self.message)


Verdict = Acceptable | Received | Rejected


def submit(
    transaction: Transaction,
    name: str,
    submissions: Sequence[Submission | Unreadable],
    via: Via,
    *,
    atomic: bool = False,
) -> list[Verdict]:
    """One verdict for each submission. If an atomic batch has a fault, only faults are recorded."""
    run = _open_batch(transaction, transaction.actor, transaction.now, name, submissions)
    if atomic:
        verdicts = list(_examine_all(transaction, transaction.actor, run, submissions))
    else:
        verdicts = [_examine(transaction, transaction.actor, run, each) for each in submissions]
    if not (atomic and Rejected in map(type, verdicts)):
        return _record_all(transaction, run, submissions, verdicts, via)
    return [
        _reject(transaction, name, sent, verdict) if isinstance(verdict, Rejected) else verdict
        for sent, verdict in zip(submissions, verdicts, strict=True)
    ]


def rehearse(
    snapshot: Snapshot,
    actor: str,
    now: str,
    name: str,
    submissions: Sequence[Submission | Unreadable],
) -> list[Verdict]:
    """What would become of each submission of a batch."""
    run = _open_batch(snapshot, actor, now, name, submissions)
    if run.plan.derived_from and run.is_open:
        raise Unfinished(name)
    return list(_examine_all(snapshot, actor, run, submissions))


def require_few(submissions: Sized) -> None:
    if len(submissions) > limits.BATCH_LINES:
        raise TooLarge("too_large", f"A batch may have at most {limits.BATCH_LINES:,} lines.")


def _open_batch(
    snapshot: Snapshot,
    actor: str,
    now: str,
    name: str,
    submissions: Sequence[Submission | Unreadable],
) -> Run:
    permissions.allow(snapshot.state, actor, Action.RESPOND, name, now)
    run = snapshot.run(name)
    if len(submissions) > 1:
        named = (each.trial or "" for each in submissions if isinstance(each, Submission))
        snapshot.state.preload(run, list(filter(TRIAL_ID.fullmatch, named)))
    return run


def stop_import(
    transaction: Transaction, name: str, faults: Sequence[str], refused: Submission | None
) -> None:
    """Record a stopped import as one rejection, with the first response that it refused."""
    run = transaction.run(name)
    trial = _find_trial(transaction, run, refused) if refused else None
    listed = [_storable(fault) for fault in faults[:_KEPT_FAULTS]]
    if len(faults) > _KEPT_FAULTS:
        listed.append(f"… and {len(faults) - _KEPT_FAULTS:,} more.")
    parts = {"detail": contents.of_json({"faults": listed})}
    if refused and len(refused.body) <= limits.RESPONSE_BYTES:
        parts["response"] = [refused.body]
    found = trial if isinstance(trial, Trial) else None
    _record_rejection(transaction, run, found, None, Reason.IMPORT_STOPPED, parts)


def attachment_fault(attachments: Mapping[str, object], reserved: Sequence[str]) -> str | None:
    for role in attachments:
        if role in reserved or not CODE.fullmatch(role):
            return f"attachments: {quoted(role)} cannot be a role. Use a short lower-case word."
    if len(attachments) > limits.ATTACHMENTS:
        return f"attachments: there may be at most {limits.ATTACHMENTS}."
    return None


def submit_one(
    transaction: Transaction, name: str, submission: Submission | Unreadable, via: Via
) -> Verdict:
    """Record one submission as a response or as a rejection. A repeat records nothing."""
    run = transaction.run(name)
    verdict = _examine(transaction, transaction.actor, run, submission)
    if isinstance(verdict, Acceptable) and isinstance(submission, Submission):
        return _receive(transaction, run, [(submission, verdict)], via)[0]
    if isinstance(verdict, Rejected):
        return _reject(transaction, name, submission, verdict)
    return verdict


def _record_all(
    transaction: Transaction,
    run: Run,
    submissions: Sequence[Submission | Unreadable],
    examined: list[Verdict],
    via: Via,
) -> list[Verdict]:
    """Record a batch as `submit_one` would, line by line, but acceptable lines many at a time.

    Such a line stays acceptable unless an earlier one names its trial, and a repeat stays one.
    Others are examined again.
    """
    verdicts: list[Verdict] = []
    waiting: list[tuple[Submission, Acceptable]] = []
    named = set()
    for sent, verdict in zip(submissions, examined, strict=True):
        trial = verdict.trial.id if isinstance(verdict.trial, Trial) else None
        if isinstance(verdict, Acceptable) and isinstance(sent, Submission) and trial not in named:
            waiting.append((sent, verdict))
        else:
            verdicts += _receive(transaction, run, waiting, via)
            is_repeat = isinstance(verdict, Received)
            verdicts.append(verdict if is_repeat else submit_one(transaction, run.name, sent, via))
            waiting = []
        named.add(trial)
    return verdicts + _receive(transaction, run, waiting, via)


def _examine_all(
    snapshot: Snapshot, actor: str, run: Run, submissions: Sequence[Submission | Unreadable]
) -> Iterator[Verdict]:
    """What would become of each submission of a batch. Nothing is recorded."""
    taken: dict[str, bytes] = {}
    for submission in submissions:
        verdict = _examine(snapshot, actor, run, submission)
        if isinstance(verdict, Acceptable):
            trial = verdict.trial
            if taken.setdefault(trial.id, submission.body) != submission.body:
                message = f'An earlier line gives trial "{trial.id}" a different response.'
                verdict = Rejected(trial, None, Reason.MALFORMED, message)
        yield verdict


def _examine(
    snapshot: Snapshot, actor: str, run: Run, submission: Submission | Unreadable
) -> Verdict:
    if isinstance(submission, Unreadable):
        return Rejected(None, None, Reason.MALFORMED, _storable(submission.fault))
    trial = _find_trial(snapshot, run, submission)
    if isinstance(trial, Rejected):
        return trial
    if fault := _fault(submission):
        return Rejected(trial, None, Reason.MALFORMED, fault)
    if trial.response and (earlier := _same_again(snapshot, trial, submission.body)):
        return earlier
    attempt = collection.attempt_of(trial, actor, submission.attempt)
    if len(submission.body) > limits.RESPONSE_BYTES and run.is_open and not trial.response:
        reason: Reason | None = Reason.TOO_LARGE
        attempt = None
    else:
        reason = collection.refusal(run, trial, attempt)
    if reason:
        return Rejected(trial, attempt, reason, collection.explain(reason, run, trial.id))
    return Acceptable(trial, attempt)


def _fault(submission: Submission) -> str | None:
    attempt = submission.attempt
    if attempt is not None and not 1 <= attempt <= limits.ATTEMPTS_PER_TRIAL:
        return f"attempt: must be a whole number from 1 to {limits.ATTEMPTS_PER_TRIAL:,}."
    if not submission.attachments:
        return None
    if sum(map(len, submission.attachments.values())) > limits.ATTACHMENT_BYTES:
        return f"attachments: they may have {limits.ATTACHMENT_BYTES // limits.MIB} MiB in all."
    return attachment_fault(submission.attachments, _SAID)


def _find_trial(snapshot: Snapshot, run: Run, submission: Submission) -> Trial | Rejected:
    state, plan = snapshot.state, run.plan
    trial = None
    if (name := submission.trial) is not None:
        reason = Reason.UNKNOWN_TRIAL
        trial = state.trial(run, name) if TRIAL_ID.fullmatch(name) else None
    elif (name := submission.case) is None:
        return Rejected(None, None, Reason.MALFORMED, "It names neither a trial nor a case.")
    elif not plan.retrospective:
        reason = Reason.NOT_RETROSPECTIVE
    elif submission.repetition is None and plan.repetitions > 1:
        message = f"repetition: the plan has {plan.repetitions}, so say which one this is."
        return Rejected(None, None, Reason.MALFORMED, message)
    else:
        reason = Reason.UNKNOWN_CASE
        repetition = 1 if submission.repetition is None else submission.repetition
        if 1 <= repetition <= plan.repetitions:
            trial = state.trial_of_case(run, name, repetition)
    return trial or Rejected(None, None, reason, collection.explain(reason, run, name))


def _same_again(snapshot: Snapshot, trial: Trial, body: bytes) -> Received | None:
    """The trial's response, if it has exactly these bytes."""
    response = trial.response
    if not (response and response.finding):
        return None
    entry = snapshot.log.entry(response.seq)
    blob = snapshot.log.get(entry.event().blobs["response"][0])
    if blob is None or blob[blobs.SALT_BYTES :] != body:
        return None
    salt = blob[: blobs.SALT_BYTES]
    return Received(trial.id, entry.seq, entry.body, salt, response.finding, True)


def _receive(
    transaction: Transaction, run: Run, accepted: list[tuple[Submission, Acceptable]], via: Via
) -> list[Received]:
    """Record responses to distinct trials."""
    received, find = [], partial(transaction.intake.find, transaction.state, run)
    for some in slices(accepted, STAGE_ITEMS):
        findings = [
            find(trial, sent.body, sent.attachments) or _no_intake(run) for sent, (trial, _) in some
        ]
        drafts = [
            collection.receive(run, trial, attempt, via, finding.status)
            for (_, (trial, attempt)), finding in zip(some, findings, strict=True)
        ]
        parts = [_parts(sent) for sent, _ in some]
        appended = transaction.record_responses(drafts, parts, findings)
        for (event, raw, held), finding in zip(appended, findings, strict=True):
            salt = held[event.blobs["response"][0]][: blobs.SALT_BYTES]
            received.append(Received(event.data["trial"], event.seq, raw, salt, finding, False))
    return received


def _no_intake(run: Run) -> NoReturn:
    registry.require(run.plan.protocol, run.plan.scorer)
    raise damaged(f'what intake needs for run "{run.name}" is absent')


def _parts(submission: Submission) -> contents.Contents:
    parts = {"response": [submission.body]}
    for role, content in submission.attachments.items():
        parts[role] = blobs.split([content])
    return parts


def _reject(
    transaction: Transaction, name: str, submission: Submission | Unreadable, verdict: Rejected
) -> Rejected:
    """Record a rejection, and return it with whatever else came of it."""
    parts: contents.Contents = {}
    if len(submission.body) <= limits.RESPONSE_BYTES:
        parts = {"response": [submission.body]}
        if isinstance(submission, Submission) and not _fault(submission):
            parts = _parts(submission)
    if verdict.trial is None or verdict.reason is Reason.MALFORMED:
        parts["detail"] = contents.of_json({"message": verdict.message})
    run = transaction.run(name)
    trial = transaction.state.trial(run, verdict.trial.id) if verdict.trial else None
    _record_rejection(transaction, run, trial, verdict.attempt, verdict.reason, parts)
    if verdict.reason is Reason.TOO_LARGE and trial and _end_trial(transaction, name, trial.id):
        ended = f'This one ended trial "{trial.id}", which counts as missing and takes no other.'
        return verdict._replace(message=f"{verdict.message} {ended}")
    return verdict


def _record_rejection(
    transaction: Transaction,
    run: Run,
    trial: Trial | None,
    attempt: int | None,
    reason: Reason,
    parts: contents.Contents,
) -> None:
    """Record a rejection, unless the same one is already there."""
    log = transaction.log
    draft = collection.reject(run, trial, attempt, reason)
    sent = {role: b"".join(parts[role]) for role in _SAID if role in parts}
    earlier = transaction.state.first_rejections(run, draft.data["trial"], limits.KEPT_REJECTIONS)
    seqs = [remark.seq for remark in earlier]
    erased = False
    for seq in [trial.response.seq, *seqs] if trial and trial.response else seqs:
        event = transaction.event(seq)
        kept = {r: blobs.whole(log, event.blobs[r]) for r in _SAID if r in event.blobs}
        if event.data == draft.data and kept == sent:
            return
        erased = erased or None in kept.values()
    # Keeping the bytes of a trial that was redacted could bring back what was erased.
    transaction.record(draft, parts if collection.keeps_body(run, trial) and not erased else None)


def _storable(fault: str) -> str:
    """A fault, cut short and made encodable: it may name a file whose name is not UTF-8."""
    return fault[:_FAULT_CHARACTERS].encode(errors="backslashreplace").decode()


def _end_trial(transaction: Transaction, name: str, trial_id: str) -> bool:
    """End a trial whose response was too large, since that would otherwise buy another try.

    Returns whether this ended it.
    """
    run = transaction.run(name)
    trial = transaction.trial(run, trial_id)
    if collection.refusal(run, trial, None) in (None, Reason.ATTEMPTS_EXHAUSTED):
        actor, now = transaction.actor, transaction.now
        if draft := collection.fail(run, trial, actor, now, Cause.TOO_LARGE, None):
            transaction.record(draft)
            return True
    return False


# Replies, which are made once the commit is signed


def reply_to_one(store: Store, run: str, verdict: Verdict, signed: Signed) -> Receipt:
    """The receipt of a submission whose commit is signed. A rejection is raised."""
    if isinstance(verdict, Rejected):
        raise verdict.error()
    assert isinstance(verdict, Received)
    return _receipts(store, run, [verdict], signed)[0]


def reply_to_many(
    store: Store, run: str, verdicts: Sequence[Verdict], signed: Signed | None, first_line: int = 1
) -> list[LineOutcome]:
    """The outcome of each line of a batch. Without `signed`, they carry no receipts."""
    outcomes = [_outcome(line, verdict) for line, verdict in enumerate(verdicts, first_line)]
    if signed:
        received = [verdict for verdict in verdicts if isinstance(verdict, Received)]
        taken = (outcome for outcome in outcomes if "status" in outcome)
        for outcome, receipt in zip(taken, _receipts(store, run, received, signed), strict=True):
            outcome["receipt"] = receipt
    return outcomes


def require_none_rejected(verdicts: Sequence[Verdict]) -> None:
    """If any line was rejected, raise as the first would, and list them all."""
    refused = [(n, v) for n, v in enumerate(verdicts, 1) if isinstance(v, Rejected)]
    if refused:
        first = refused[0][1].error()
        faults = [Fault(f"line {line}", verdict.message) for line, verdict in refused]
        raise type(first)(first.code, "No response of the batch was recorded.", faults)


def _receipts(store: Store, run: str, received: list[Received], signed: Signed) -> list[Receipt]:
    def proved(nodes: merkle.Nodes) -> list[Receipt]:
        return [receipt(run, each, signed.note, signed.size, nodes) for each in received]

    if not any(each.duplicate for each in received):
        return proved(lambda level, index: signed.nodes[level, index])
    with store.read() as session:
        return proved(lambda *at: signed.nodes.get(at) or session.log.node(*at))


def receipt(run: str, received: Received, note: str, size: int, nodes: merkle.Nodes) -> Receipt:
    proof = merkle.inclusion_proof(received.seq, size, nodes)
    return {
        "run": run,
        "trial": received.trial,
        "seq": received.seq,
        "hash": merkle.leaf_hash(received.event).hex(),
        "salt": received.salt.hex(),
        "status": "invalid" if received.finding.problems else "valid",
        "problems": [
            {"code": p.code, "field": p.field} if p.field else {"code": p.code}
            for p in received.finding.problems
        ],
        "duplicate": received.duplicate,
        "event": received.event.decode(),
        "proof": [node.hex() for node in proof],
        "checkpoint": note,
    }


def _outcome(line: int, verdict: Verdict) -> LineOutcome:
    if isinstance(verdict, Acceptable):
        return {"line": line, "outcome": "acceptable", "trial": verdict.trial.id}
    if isinstance(verdict, Received):
        return {
            "line": line,
            "outcome": "duplicate" if verdict.duplicate else "recorded",
            "trial": verdict.trial,
            "status": "invalid" if verdict.finding.problems else "valid",
        }
    return {
        "line": line,
        "outcome": "rejected",
        "trial": verdict.trial.id if verdict.trial else None,
        "code": verdict.reason.value,
        "detail": verdict.message,
    }
