"""Recording that an attempt starts or fails."""

from ..chain import blobs
from ..records import limits
from ..records.errors import InvalidInput, TooLarge
from ..records.events import WORKER_ID
from ..records.runs import Cause, Run
from ..records.strict_json import JsonObject
from ..records.views import AttemptView
from ..runs import collection
from ..runs.planning import stored_form
from . import lookups
from .transaction import Transaction


def start(
    transaction: Transaction,
    name: str,
    trial_id: str,
    worker: str | None,
    resume: bool,
    settings: JsonObject | None,
) -> AttemptView:
    if worker is not None and not WORKER_ID.fullmatch(worker):
        raise InvalidInput("invalid_field", "worker: must be 8 to 32 lower-case hex digits.")
    run = lookups.run(transaction.state, name)
    trial = lookups.trial(transaction.state, run, trial_id)
    *lapsed, started = collection.start(
        run, trial, transaction.actor, worker, transaction.now, resume
    )
    contents = {}
    if settings:
        declared = stored_form("settings", settings)
        if collection.fixes_settings(run, settings):
            contents["settings"] = [declared]
    for draft in lapsed:
        transaction.record(draft)
    transaction.record(started, contents)
    return _view(transaction, run, trial_id, started.data["attempt"])


def fail(
    transaction: Transaction,
    name: str,
    trial_id: str,
    cause: Cause,
    attempt: int | None,
    detail: str | None,
) -> AttemptView:
    run = lookups.run(transaction.state, name)
    trial = lookups.trial(transaction.state, run, trial_id)
    content = (detail or "").encode(errors="backslashreplace")
    if len(content) > limits.REQUEST_BYTES:
        raise TooLarge("too_large", "detail: this may have at most 1 MiB.")
    draft = collection.fail(run, trial, transaction.actor, transaction.now, cause, attempt)
    if draft:
        transaction.record(draft, {"detail": blobs.split([content])} if content else None)
    return _view(transaction, run, trial_id, draft.data["attempt"] if draft else attempt or 1)


def _view(transaction: Transaction, run: Run, trial_id: str, number: int) -> AttemptView:
    trial = lookups.trial(transaction.state, run, trial_id)
    attempt = trial.attempts[number - 1]
    ended = trial.too_large or collection.is_exhausted(run, trial)
    return {
        "trial": trial.id,
        "attempt": number,
        "until": attempt.until,
        "cause": attempt.cause.value if attempt.cause else None,
        "attempts_left": 0 if ended else run.plan.max_attempts - trial.spent,
    }
