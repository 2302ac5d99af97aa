"""What warnings need to know of a run beyond the state. A ledger and a replay each supply it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, MutableMapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import orjson

from ..chain import blobs as chain_blobs
from ..chain.blobs import Blobs
from ..chain.canonical import canonical
from ..protocols import registry
from ..protocols.contract import AGREEMENT
from ..records.events import Event
from ..records.findings import Finding, Outcome, Status
from ..records.runs import RegisteredSuite, Run
from ..records.strict_json import JsonObject
from ..records.suites import Case, Definition
from . import scorecard
from .projections import Intake
from .state import MemoryState, State, suite_of, trial_of

T = TypeVar("T")


class Reread(NamedTuple):
    """A run's headline under its suite's own rule, and how many responses could not be read."""

    headline: JsonObject
    unread: int


class Values(NamedTuple):
    """What each trial of a run gives to its headline, on a scale from `worst` to `best`."""

    worst: float
    best: float
    trials: dict[str, tuple[str, str | None, float | None]]
    """By trial: its case, its group and its value, which is None if it counts as the worst."""


class Evidence(ABC):
    """Each answer may be slow, so it is asked for only where a warning applies.

    None means that a blob is absent, or that this version does not know the protocol.
    """

    def __init__(self, memory: MutableMapping[Hashable, Any]) -> None:
        self._memory = memory

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` gives, remembered. The key must change whenever that could."""
        kept: tuple[T] | None = self._memory.get(key)
        if kept is None:
            kept = self._memory[key] = (compute(),)
        return deepcopy(kept[0])

    @abstractmethod
    def cases(self, suite: RegisteredSuite) -> Iterable[Case]:
        """The cases of a suite that is not withheld."""

    @abstractmethod
    def answered(self, run: Run) -> tuple[int, int]:
        """The events of the first and the last response of a run that has any."""

    @abstractmethod
    def provisional(self, run: Run) -> JsonObject | None:
        """The headline that a sealed run would get if it were scored."""

    @abstractmethod
    def reread(self, run: Run) -> Reread | None:
        """For a run with a report and a rule of its own, what the suite's rule makes of it."""

    @abstractmethod
    def values(self, run: Run) -> Values | None:
        """For a run with a report whose suite repeats an input, or a run that grades one."""


def is_scorable(state: State, run: Run) -> bool:
    """Whether the run's protocol is known, and neither its plan nor its suite is withheld."""
    plan = run.plan
    known = registry.find(plan.protocol, plan.scorer) and suite_of(state, plan.suite).definition
    return bool(known and plan.terms)


def has_own_intake(state: State, run: Run) -> bool:
    """Whether the plan departs from a rule that its suite gives or implies."""
    definition, own = suite_of(state, run.plan.suite).definition, run.plan.term("intake")
    if definition is None or own is None:
        return False
    usual = definition.manifest.get("intake") or {}
    is_left_open = registry.nearest(run.plan.protocol, run.plan.scorer).plan_gives_intake
    return bool(own != usual and (usual or not is_left_open))


def provisional(state: MemoryState, run: Run) -> JsonObject | None:
    """The headline of a run whose trials are all in `state`. None if any lacks its finding."""
    card = scorecard.of(state, run)
    if any(trial.response and not trial.response.finding for trial in card.trials):
        return None
    return _headline(card, card.definition, card.outcomes)


class Rereading:
    """Reads a run's responses by its suite's own rule, as its events are replayed."""

    def __init__(self, state: MemoryState, run: Run) -> None:
        assert run.plan.terms is not None
        terms = run.plan.terms.copy()
        del terms["intake"]
        self._state, self._intake = state, Intake()
        self._run = run._replace(plan=replace(run.plan, terms=terms))
        self._findings: dict[str, Finding | None] = {}

    def received(self, event: Event, blobs: Blobs) -> None:
        parts = {role: chain_blobs.whole(blobs, ids) for role, ids in event.blobs.items()}
        if (body := parts.pop("response")) is not None:
            trial = trial_of(self._state, self._run, event)
            self._findings[trial.id] = self._intake.find(self._state, self._run, trial, body, parts)

    def result(self, run: Run) -> Reread:
        card = scorecard.of(self._state, run._replace(plan=self._run.plan))
        outcomes = [replace(o, finding=self._findings.get(o.trial)) for o in card.outcomes]
        read = sum(finding is not None for finding in self._findings.values())
        unread = run.valid + run.invalid - read
        is_unknown = unread and not read
        return Reread({} if is_unknown else _headline(card, card.definition, outcomes), unread)


def _headline(
    card: scorecard.Scorecard, definition: Definition, outcomes: Sequence[Outcome]
) -> JsonObject:
    protocol = card.protocol
    report = orjson.loads(canonical(protocol.report_on_suite(definition, card.cases, outcomes)))
    return protocol.with_floats(protocol.headline(report))


def values(run: Run, event: Event, blobs: Blobs) -> Values | None:
    """The values in the report that `event` stores. A grading run's are by the trial graded."""
    content, ids = chain_blobs.whole(blobs, event.blobs["report"]), event.blobs["findings"]
    protocol = registry.find(run.plan.protocol, run.plan.scorer)
    if not (protocol and content and chain_blobs.holds(blobs, ids)):
        return None
    report, records = orjson.loads(content), map(orjson.loads, chain_blobs.lines(blobs, ids))
    if protocol.is_grading:
        worst, best = report["figures"]["scale"]
        return Values(worst, best, {r["case"]: (r["case"], None, r["score"]) for r in records})
    measure = AGREEMENT if "agreements" in report else protocol.measures(report)[0]
    trials = {
        r["trial"]: (r["case"], r["group"], measure.of(r) if r["status"] == Status.VALID else None)
        for r in records
    }
    return Values(measure.worst, measure.best, trials)
