"""Finding what a caller named, or saying clearly that it is not there."""

from ..records.errors import NotFound, quoted
from ..records.events import RUN_NAME, TRIAL_ID
from ..records.runs import RegisteredSuite, Run, Trial
from ..runs.state import State


def run(state: State, name: str) -> Run:
    found = state.run(name) if RUN_NAME.fullmatch(name) else None
    if found is None:
        raise NotFound(
            "unknown_run", f"There is no run {quoted(name)}. List them: evidence-ledger runs"
        )
    return found


def trial(state: State, of: Run, trial_id: str) -> Trial:
    found = state.trial(of, trial_id) if TRIAL_ID.fullmatch(trial_id) else None
    if found is None:
        raise NotFound("unknown_trial", f"Trial {quoted(trial_id)} is not in the plan.")
    return found


def suite(state: State, suite_id: str) -> RegisteredSuite:
    found = state.suite(suite_id)
    if found is None:
        raise NotFound("unknown_suite", f"No registered suite has the id {quoted(suite_id)}.")
    return found
