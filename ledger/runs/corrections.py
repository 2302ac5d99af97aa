"""Corrected suites, and runs that are scored again. Neither changes what is already stored."""

from collections.abc import Iterable, Iterator

from ..protocols import registry
from ..records.errors import Refused, quoted
from ..records.runs import RegisteredSuite, Run
from ..records.views import Corrects
from . import lifecycle
from .state import State, suite_of


def statement(suite: RegisteredSuite) -> Corrects | None:
    """The version that a suite says it corrects, and why."""
    return suite.definition.manifest.get("corrects") if suite.definition else None


def corrected(state: State, suite: RegisteredSuite) -> Iterator[RegisteredSuite]:
    """The versions in this ledger that `suite` corrects, nearest first."""
    seen = {suite.id}
    while suite.definition and (named := statement(suite)):
        earlier = state.suite_named(suite.definition.name, named["version"])
        if earlier is None or earlier.id in seen:
            return
        seen.add(earlier.id)
        yield (suite := earlier)


def corrections_of(state: State, suite: RegisteredSuite) -> list[RegisteredSuite]:
    """The versions in this ledger that correct `suite`, directly or not."""
    versions = stating(state, suite.definition.name) if suite.definition else ()
    return correcting_among(state, versions, suite)


def stating(state: State, name: str) -> list[RegisteredSuite]:
    """The versions of that name that say they correct another."""
    return list(filter(statement, state.versions_of(name)))


def correcting_among(
    state: State, versions: Iterable[RegisteredSuite], suite: RegisteredSuite
) -> list[RegisteredSuite]:
    return [each for each in versions if any(s.id == suite.id for s in corrected(state, each))]


def sources_of(state: State, run: Run) -> list[Run]:
    """The runs that this one took its responses from, directly or not, nearest first."""
    sources = []
    while run.plan.derived_from and (source := state.run(run.plan.derived_from)):
        sources.append(run := source)
    return sources


def derived_runs(state: State, run: Run) -> list[Run]:
    """The runs that took their responses from this one, directly or not."""
    later = corrections_of(state, suite_of(state, run.plan.suite))
    return derived_among(state.runs_on([run.plan.suite, *(each.id for each in later)]), run)


def derived_among(runs: Iterable[Run], run: Run) -> list[Run]:
    """The same, among runs in the order of their plans."""
    found, names = [], {run.name}
    for other in runs:
        if other.plan.derived_from in names:
            found.append(other)
            names.add(other.name)
    return found


def require_derivable(state: State, source: Run, suite: RegisteredSuite) -> None:
    """Refuse to rescore `source` under `suite` unless its candidate saw the same prompt.

    The suite must be the run's own, or a correction of it.
    """
    lifecycle.require(source, "be rescored", *lifecycle.CONCLUDED)
    if registry.nearest(source.plan.protocol, source.plan.scorer).is_blind:
        raise Refused("not_derivable", "A blind review cannot be rescored.")
    if registry.nearest(source.plan.protocol, source.plan.scorer).is_grading:
        raise Refused("not_derivable", "Rescore the run that this one grades, and grade that.")
    own = suite_of(state, source.plan.suite)
    if not (own.definition and suite.definition) or suite.id == own.id:
        return
    if suite.protocol != own.protocol or own.id not in {s.id for s in corrected(state, suite)}:
        version = quoted(own.definition.version)
        raise Refused(
            "not_a_correction",
            f'This suite does not correct that of run "{source.name}". Keep the name '
            f"{quoted(own.definition.name)} in suite.json, give it a new version, and add "
            f'"corrects": {{"version": {version}, "reason": "…"}}.',
        )
    if suite.definition.prompt != own.definition.prompt:
        raise Refused(
            "not_derivable",
            f'The prompt differs from the one that run "{source.name}" answered. Plan a new run.',
        )
