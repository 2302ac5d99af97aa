"""Holding a derived run to its source: the same responses, with none added and none left out."""

from collections import defaultdict
from collections.abc import Collection
from hashlib import sha256

from ..chain import blobs as chain_blobs
from ..chain.blobs import Blobs
from ..records.errors import IntegrityError
from ..records.events import Event
from ..records.runs import Run, Trial
from ..runs import corrections, lifecycle
from ..runs.projections import suite_of, trial_of
from .state import ReplayState

_Question = tuple[str, str, int]
"""A case's id, its input's digest, and a repetition."""
_ABSENT = b""


class Derivations:
    def __init__(self, state: ReplayState, sources: Collection[str]) -> None:
        """`sources` are the runs from which later ones derive."""
        self._state = state
        self._sources = sources
        self._answers: dict[str, dict[_Question, bytes]] = defaultdict(dict)

    def frozen(self, run: Run, all_suites_known: bool) -> None:
        plan = run.plan
        source = self._state.run(plan.derived_from or "")
        if source is None:
            raise _wrong("no earlier run has that name")
        lifecycle.require(source, "be rescored", *lifecycle.CONCLUDED)
        if all_suites_known:
            corrections.require_derivable(self._state, source, suite_of(self._state, plan.suite))
        if not plan.retrospective or plan.repetitions != source.plan.repetitions:
            raise _wrong("it is not retrospective, or has other repetitions")
        if plan.terms and source.plan.terms:
            for term in ("candidate", "split"):
                if plan.term(term) != source.plan.term(term):
                    raise _wrong(f"its {term} differs")

    def received(self, run: Run, event: Event, blobs: Blobs) -> None:
        if (run.name in self._sources or run.plan.derived_from) and self._has_cases(run):
            body = chain_blobs.whole(blobs, event.blobs["response"])
            question = self._question(run, trial_of(self._state, run, event))
            self._answers[run.name][question] = _ABSENT if body is None else sha256(body).digest()

    def ended(self, run: Run) -> None:
        source = self._state.run(run.plan.derived_from or "")
        if not (source and self._has_cases(source) and self._has_cases(run)):
            return
        theirs, ours = self._answers[source.name], self._answers[run.name]
        for trial in self._state.trials[run.name].values():
            question = self._question(run, trial)
            given = theirs.get(question), ours.get(question)
            if given[0] != given[1] and (None in given or _ABSENT not in given):
                raise _wrong(f"the response to trial {trial.id} was changed, added or left out")

    def _has_cases(self, run: Run) -> bool:
        return run.plan.terms is not None and run.plan.suite in self._state.cases

    def _question(self, run: Run, trial: Trial) -> _Question:
        case = self._state.cases[run.plan.suite][trial.case]
        return case.id, case.digest, trial.repetition


def _wrong(why: str) -> IntegrityError:
    return IntegrityError("wrong_derivation", f"The run does not derive from its source: {why}.")
