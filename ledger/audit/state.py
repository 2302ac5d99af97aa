"""The projections of a replay, which may lack blobs and need not keep what is finished."""

from ..protocols import registry
from ..records.runs import RegisteredSuite, Run, Trial
from ..runs.memory import MemoryState
from ..runs.state import Overlap


def most_trials(run: Run) -> int:
    """How many trials could count, if every reserve opened."""
    protocol = registry.find(run.plan.protocol, run.plan.scorer)
    has_reserves = protocol is None or any(slot.reserve for slot in protocol.slots([0], 1))
    return run.plan.trials * (2 if has_reserves else 1)


class ReplayState(MemoryState):
    def __init__(self) -> None:
        super().__init__()
        self._retired: dict[str, set[str]] = {}

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        """Where the list of trials is withheld, each is taken to exist once an event names it."""
        plan = run.plan
        trial = self.trials[plan.run].get(trial_id)
        if trial is None and (plan.terms is None or trial_id in self._retired.get(plan.run, ())):
            return Trial(trial_id, -1, 0)
        return trial

    def retire(self, run: Run) -> None:
        """After the report, the rules ask only which trials exist, and their rejections."""
        trials = self.trials[run.name]
        self._retired[run.name] = set(trials)
        self.trials[run.name] = {name: trial for name, trial in trials.items() if trial.rejections}

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        return super().overlaps(suite) or {Overlap(None, suite.id, None)}
