"""Which runs share case inputs, and how often a split has been used.

A suite that is run every night has thousands of runs, each a sibling of all the others. So what is
true of them all is worked out once, for the family.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from functools import cache, cached_property, lru_cache
from math import inf

from ..protocols import registry
from ..records.characters import normalised
from ..records.reports import Counts
from ..records.runs import RegisteredSuite, Run, RunState
from ..records.views import Sibling, SplitUse
from ..records.warnings import Unfinished, UnfinishedSiblings
from . import corrections, gradings, likeness
from .evidence import Evidence
from .state import State, suite_of

_Reading = tuple[str, str] | None
_Moment = tuple[float, int]
"""An event, or infinity, and then the run's plan to settle a tie."""


def counts(run: Run) -> Counts:
    return {"valid": run.valid, "invalid": run.invalid, "missing": run.missing}


def sibling(state: State, evidence: Evidence, run: Run) -> Sibling:
    headline = gradings.headline(state, run)
    return {
        "run": run.name,
        "state": run.state.value,
        "candidate": run.plan.term("candidate"),
        "retrospective": run.plan.retrospective,
        "retracted": run.retracted,
        "synthetic": evidence.is_synthetic(run),
        "planned_trials": run.planned,
        "status_counts": counts(run),
        "agreements": headline.get("agreements"),
        "agreement_over_planned_trials": headline.get("agreement_over_planned_trials"),
        "headline": headline,
    }


def _unfinished(state: State, evidence: Evidence, run: Run) -> Unfinished | None:
    """The run, if it has responses but was not scored, or not graded on its headline's metric."""
    awaited: Run | None = run
    """The run whose report would give the figure."""
    if run.report_seq is None:
        lacks_figure = bool(run.valid + run.invalid)
    else:
        metric = (run.headline or {}).get("metric", "")
        awaited = gradings.of(state, run).get(metric)
        lacks_figure = metric in gradings.awaited(run) and not (awaited and awaited.report_seq)
    if not lacks_figure:
        return None
    is_sealed = awaited and awaited.state is RunState.SEALED
    return {
        "run": run.name,
        "state": run.state.value,
        "protocol": run.plan.protocol,
        "planned_trials": run.planned,
        "status_counts": counts(run),
        "headline": evidence.as_if_scored(awaited) if awaited and is_sealed else {},
        "synthetic": evidence.is_synthetic(run),
    }


def _moments(evidence: Evidence, run: Run) -> tuple[_Moment, _Moment]:
    """When its results began to be known, and when they could no longer change."""
    first = last = inf if run.is_open else run.last_seq
    if run.valid + run.invalid:
        key = "answered", run.plan.hash, run.last_seq
        first, last = evidence.once(key, lambda: evidence.answered(run))
    return (first, run.plan.seq), (inf if run.is_open and run.missing else last, run.plan.seq)


class Family:
    """The runs, in the order of their plans, that took an input of one suite or split."""

    def __init__(self, families: "Families", runs: list[Run]) -> None:
        self._families = families
        self.runs = {run.name: run for run in runs}

    @cached_property
    def listed(self) -> list[Sibling]:
        return list(map(self._families.sibling, self.runs))

    @cached_property
    def unfinished(self) -> list[UnfinishedSiblings]:
        """The warnings of them all, for a reader to leave a run's own study out of."""
        return self._families.unfinished(self.runs.values())

    def uses(self, cells: Set[str]) -> int:
        """How many runs there are, if these cells, of which one at least is here, count as one."""
        return 1 + len(self.runs) - len(self.runs.keys() & cells)

    def seen_before(self, run: Run, cells: Set[str]) -> int:
        """How many runs, but for the cells of its study, had a response before it had its last.

        One response is enough, or holding the last one back would keep a run out of the count.
        Runs that have yet to get theirs come after all others, in the order of their plans.
        """
        if self.uses(cells) == 1:
            return 0
        moments = self._families.moments
        end, own = moments(run.name)[1], self.runs.keys() & cells
        return bisect_left(self._beginnings, end) - sum(moments(each)[0] < end for each in own)

    @cached_property
    def _beginnings(self) -> list[_Moment]:
        return sorted(began for began, _ in map(self._families.moments, self.runs))


class Families:
    """The families of a state that no longer changes."""

    def __init__(self, state: State, evidence: Evidence) -> None:
        self.state, self.evidence = state, evidence
        self._runs: dict[str, Run] = {}
        self._cells: dict[str, frozenset[str]] = {}
        self._by_members: dict[tuple[str, ...], Family] = {}
        self._sharing, self._rescored = cache(self._find), cache(self._find_rescored)
        # Only the latest of these are asked for again, and each may be as long as the ledger.
        self._runs_on = lru_cache(4)(state.runs_on)
        self._overlaps = lru_cache(4)(lambda suite: state.overlaps(suite_of(state, suite)))
        self._correcting = cache(lambda name: corrections.stating(state, name))
        self._versions, self._reads_as = cache(self._find_versions), cache(self._find_reading)
        self._unfinished = cache(lambda name: _unfinished(state, evidence, self._runs[name]))
        self.sibling = cache(lambda name: sibling(state, evidence, self._runs[name]))
        self.moments = cache(lambda name: _moments(evidence, self._runs[name]))
        self.lookalikes = cache(self._find_lookalikes)

    def of(self, run: Run) -> Family:
        """The run itself, and its siblings: all runs, earlier or later, that share a case input."""
        return self._sharing(run.plan.suite, run.plan.term("split"))

    def cells(self, run: Run) -> frozenset[str]:
        """It and the rest of its study. All are shown together, so none is another try at it."""
        study = self.evidence.study_of(run)
        if study and study.name not in self._cells:
            self._cells[study.name] = frozenset(study.runs)
        return self._cells[study.name] if study else frozenset([run.name])

    def unfinished(self, members: Iterable[Run]) -> list[UnfinishedSiblings]:
        """The warnings that these members of families are to their siblings."""
        found: list[UnfinishedSiblings] = [
            {"code": "unscored_siblings", "siblings": []},
            {"code": "ungraded_siblings", "siblings": []},
        ]
        for run in members:
            if described := self._unfinished(run.name):
                found[run.report_seq is not None]["siblings"].append(described)
        return [each for each in found if each["siblings"]]

    def corrections_of(self, suite: RegisteredSuite) -> list[RegisteredSuite]:
        stating = self._correcting(suite.definition.name) if suite.definition else ()
        return corrections.correcting_among(self.state, stating, suite)

    def derived_from(self, run: Run) -> list[Run]:
        return corrections.derived_among(self._rescored(run.plan.suite), run)

    def split_uses(self, run: Run) -> Iterator[SplitUse]:
        """How often each held-out or chosen split was used.

        Uses are counted by inputs, so that renaming a suite or a split does not start afresh.
        """
        definition = suite_of(self.state, run.plan.suite).definition
        held_out = definition.manifest.get("held_out", []) if definition else []
        taken, cells = run.plan.term("split"), self.cells(run)
        for split in held_out if taken is None else [taken]:
            if run.name in (family := self._sharing(run.plan.suite, split)).runs:
                yield {
                    "split": split,
                    "held_out": split in held_out,
                    "uses": family.uses(cells),
                    "this_use": 1 + family.seen_before(run, cells),
                }

    def _find(self, suite: str, split: str | None) -> Family:
        runs = self._members(suite, split)
        if (names := tuple(run.name for run in runs)) not in self._by_members:
            self._runs.update(zip(names, runs, strict=True))
            self._by_members[names] = Family(self, runs)
        return self._by_members[names]

    def _find_rescored(self, suite: str) -> list[Run]:
        later = self.corrections_of(suite_of(self.state, suite))
        runs = self._runs_on(frozenset([suite, *(each.id for each in later)]))
        return [run for run in runs if run.plan.derived_from]

    def _find_lookalikes(self, suite_id: str) -> list[RegisteredSuite]:
        """The suites of the same name, or with an input in common, that could pass for this one."""
        suite, reading = suite_of(self.state, suite_id), self._reads_as(suite_id)
        if suite.definition is None or not likeness.applies_to(suite.protocol):
            return []
        sharing = {overlap.other for overlap in self._overlaps(suite_id)}
        alike = {each for each in sharing if self._reads_as(each) == reading}
        alike.update(self._versions(suite.definition.name)[reading])
        others = (suite_of(self.state, each) for each in alike - {suite_id})
        return sorted(others, key=lambda each: each.seq)

    def _find_versions(self, name: str) -> dict[_Reading, list[str]]:
        found = defaultdict(list)
        for each in self.state.versions_of(name):
            found[_reading(each)].append(each.id)
        return found

    def _find_reading(self, suite: str) -> _Reading:
        return _reading(suite_of(self.state, suite))

    def _members(self, suite_id: str, split: str | None) -> list[Run]:
        state, suite = self.state, suite_of(self.state, suite_id)
        if not likeness.applies_to(suite.protocol):
            return self._graders_alike(suite)
        shared = {
            (overlap.other, overlap.other_split)
            for overlap in self._overlaps(suite_id)
            if split in (None, overlap.split)
        }
        sharing = [
            run
            for run in self._runs_on(frozenset(other for other, _ in shared))
            if run.plan.term("split") is None or (run.plan.suite, run.plan.term("split")) in shared
        ]
        if suite.definition and registry.nearest(suite.protocol).is_blind:
            # Each review shuffles its packets anew, but those of the same prompts share a name.
            alike = (each.id for each in state.versions_of(suite.definition.name))
            return [*state.runs_on({*alike, *(each.plan.suite for each in sharing)})]
        return sharing

    def _graders_alike(self, suite: RegisteredSuite) -> list[Run]:
        """The runs that grade the same metric of the same responses, through any rescoring."""
        state, suites = self.state, {suite.id}
        if (grades := gradings.source(suite)) and (graded := state.run(grades["run"])):
            *_, first = graded, *corrections.sources_of(state, graded)
            for each in (first, *self.derived_from(first)):
                if grading := gradings.of(state, each).get(grades["metric"]):
                    suites.add(grading.plan.suite)
        return list(state.runs_on(suites))


def _reading(suite: RegisteredSuite) -> _Reading:
    """A suite's name and version as a reader takes them."""
    known = suite.definition
    return (normalised(known.name), normalised(known.version)) if known else None
