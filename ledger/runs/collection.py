"""The rules of attempts and responses."""

from ..chain.canonical import canonical
from ..records import limits
from ..records.errors import Refused, quoted
from ..records.events import Draft, EventType
from ..records.findings import Status
from ..records.runs import Cause, Reason, Run, RunState, Trial, Via
from ..records.strict_json import JsonObject
from . import lifecycle

_EXPLANATIONS = {
    Reason.OVERWRITE: "{trial} already has a different response, and takes only one.",
    Reason.RUN_SEALED: "{run} is sealed, and takes no more responses.",
    Reason.RUN_ABANDONED: "{run} is abandoned, and takes no more responses.",
    Reason.TRIAL_ENDED: "{trial} ended with a response that was too large.",
    Reason.RESERVE_NOT_OPEN: "{trial} is a reserve, and the trial it stands for is not invalid.",
    Reason.ATTEMPTS_EXHAUSTED: "{trial} has spent all of its attempts.",
    Reason.UNKNOWN_ATTEMPT: "{trial} has no attempt of that number.",
    Reason.UNKNOWN_TRIAL: "{trial} is not in the plan.",
    Reason.UNKNOWN_CASE: "The plan has no trial for {name} with that repetition.",
    Reason.NOT_RETROSPECTIVE: (
        "{run} takes responses by trial id. Only a plan made with --retrospective takes case ids."
    ),
    Reason.TOO_LARGE: "A response may have at most 1 MiB.",
}


def explain(reason: Reason, run: Run, name: str | None) -> str:
    """The message for a rejection. `name` is the trial or case that the submission named."""
    return _EXPLANATIONS[reason].format(
        run=f'Run "{run.name}"', trial=f"Trial {quoted(name)}", name=f"case {quoted(name)}"
    )


def is_exhausted(run: Run, trial: Trial) -> bool:
    return trial.spent >= run.plan.max_attempts or len(trial.attempts) >= limits.ATTEMPTS_PER_TRIAL


def attempt_of(trial: Trial, actor: str, named: int | None) -> int | None:
    """The attempt that a response or failure belongs to: the named one, or its sender's own."""
    if named is None and (running := trial.running) and running.actor == actor:
        return running.number
    return named


def refusal(run: Run, trial: Trial, attempt: int | None) -> Reason | None:
    """Why the trial cannot take new bytes from this attempt, if it cannot."""
    if not run.is_open:
        return Reason.RUN_ABANDONED if run.state is RunState.ABANDONED else Reason.RUN_SEALED
    if trial.response:
        return Reason.OVERWRITE
    if trial.dormant:
        return Reason.RESERVE_NOT_OPEN
    if trial.too_large:
        return Reason.TRIAL_ENDED
    if attempt is not None:
        return None if 1 <= attempt <= len(trial.attempts) else Reason.UNKNOWN_ATTEMPT
    # Such a response would be one more try than the plan allows.
    if trial.attempts and not trial.running and is_exhausted(run, trial):
        return Reason.ATTEMPTS_EXHAUSTED
    return None


def receive(run: Run, trial: Trial, attempt: int | None, via: Via, status: Status) -> Draft:
    """Record a response. A trial takes only the first to arrive, valid or not."""
    _require_unfinished(run, trial, attempt)
    data = {"trial": trial.id, "attempt": attempt, "via": via, "status": status}
    return Draft(EventType.RESPONSE_RECEIVED, run.plan.run, data)


def reject(run: Run, trial: Trial | None, attempt: int | None, reason: Reason) -> Draft:
    """Record a rejection, in any state. A reason that blames the run or trial must be true."""
    blames_the_submission = reason in (Reason.TOO_LARGE, Reason.MALFORMED, Reason.IMPORT_STOPPED)
    if trial:
        justified = reason is refusal(run, trial, attempt)
    elif reason is Reason.NOT_RETROSPECTIVE:
        justified = not run.plan.retrospective
    else:
        justified = reason in (Reason.UNKNOWN_TRIAL, Reason.UNKNOWN_CASE)
    if not (blames_the_submission or justified):
        raise Refused("groundless_rejection", f"Nothing in the run gives the reason {reason}.")
    data = {"trial": trial.id if trial else None, "attempt": attempt, "reason": reason}
    return Draft(EventType.SUBMISSION_REJECTED, run.name, data)


def keeps_body(run: Run, trial: Trial | None) -> bool:
    """Whether the next rejection's bytes are stored. Past a cap, rejections are only counted."""
    return (trial.rejections if trial else run.stray_rejections) < limits.KEPT_REJECTIONS


def start(
    run: Run, trial: Trial, actor: str, worker: str | None, now: str, resume: bool = False
) -> list[Draft]:
    """Record the start of an attempt, which claims the trial.

    A claim that has lapsed, or a resuming collector's own, is first recorded as interrupted.
    """
    lifecycle.require(run, "take an attempt", RunState.OPEN)
    _require_unfinished(run, trial, None)
    drafts = []
    if running := trial.running:
        own = resume and (running.actor, running.worker) == (actor, worker)
        if not own and now < running.until:
            raise _claimed(trial, running.until)
        drafts.append(_failed(run, trial, running.number, Cause.INTERRUPTED))
    if is_exhausted(run, trial):
        raise _refused(Reason.ATTEMPTS_EXHAUSTED, run, trial)
    data = {"trial": trial.id, "attempt": len(trial.attempts) + 1, "worker": worker}
    return [*drafts, Draft(EventType.TRIAL_STARTED, run.name, data)]


def fail(
    run: Run, trial: Trial, actor: str, now: str, cause: Cause, attempt: int | None
) -> Draft | None:
    """Record that the running attempt, or one never announced, failed. None for a repeat."""
    count = len(trial.attempts)
    if attempt is not None and 1 <= attempt <= count and trial.attempts[attempt - 1].cause:
        ended = trial.attempts[attempt - 1].cause
        if ended is cause:
            return None
        raise Refused("attempt_ended", f"Attempt {attempt} of {trial.id} already ended: {ended}.")
    lifecycle.require(run, "take a failure", RunState.OPEN)
    # A spent trial still takes the late response of an attempt, so that too can be too large.
    _require_unfinished(run, trial, count if count and cause is Cause.TOO_LARGE else None)
    number = count + 1
    if running := trial.running:
        if running.actor == actor or now >= running.until:
            number = running.number
        elif cause is not Cause.TOO_LARGE:
            raise _claimed(trial, running.until)
    if attempt not in (None, number):
        raise _refused(Reason.UNKNOWN_ATTEMPT, run, trial)
    return _failed(run, trial, number, cause)


def fixes_settings(run: Run, declared: JsonObject) -> bool:
    """Whether these are the run's first settings. Refuses any that differ from those frozen."""
    if run.settings is None:
        frozen = run.plan.term("settings") or {}
        names = set(frozen)
    else:
        frozen = run.settings
        names = {*frozen, *declared}
    changed = [
        f"{quoted(name)} is {quoted(frozen.get(name))}, not {quoted(declared.get(name))}"
        for name in sorted(names)
        if canonical(frozen.get(name)) != canonical(declared.get(name))
    ]
    if changed:
        raise Refused(
            "settings_frozen",
            f'Run "{run.name}" has frozen its settings: {"; ".join(changed)}. '
            "Other settings need another run.",
        )
    return run.settings is None


def _require_unfinished(run: Run, trial: Trial, attempt: int | None) -> None:
    if reason := refusal(run, trial, attempt):
        raise _refused(reason, run, trial)


def _refused(reason: Reason, run: Run, trial: Trial) -> Refused:
    if reason is Reason.OVERWRITE:
        return Refused("trial_answered", f'Trial "{trial.id}" already has its response.')
    return Refused(reason.value, explain(reason, run, trial.id))


def _claimed(trial: Trial, until: str) -> Refused:
    return Refused("trial_claimed", f'Trial "{trial.id}" is claimed by an attempt until {until}.')


def _failed(run: Run, trial: Trial, attempt: int, cause: Cause) -> Draft:
    data = {"trial": trial.id, "attempt": attempt, "cause": cause}
    return Draft(EventType.TRIAL_FAILED, run.name, data)
