"""The runs that grade another run's metrics. Each metric has one, on a suite that is fixed.

A stored report gives the fingerprint of the suite that may grade each recorded metric. That covers
the grader, its rule and the digest of every question, so no other suite can stand in.
"""

from copy import deepcopy

from ..protocols import registry
from ..records.errors import Refused
from ..records.runs import Proposal, RegisteredSuite, Run
from ..records.strict_json import JsonObject
from ..records.suites import GRADED, Definition, Grades, grading_suite_name
from . import lifecycle
from .state import State

SUITES = "grading_suites"
"""The key of a report and its headline that holds each recorded metric's fingerprint."""


def awaited(run: Run) -> dict[str, str]:
    """The metrics that a concluded run leaves to graders, each with its suite's fingerprint."""
    found: dict[str, str] = (run.headline or {}).get(SUITES, {})
    return found


def of(state: State, run: Run) -> dict[str, Run]:
    """The run that grades each of this run's metrics, where one is planned."""
    found: dict[str, Run] = {}
    for metric, fingerprint in awaited(run).items():
        suite = state.suite_named(grading_suite_name(run.name, metric), run.plan.hash)
        if suite and suite.fingerprint == fingerprint:
            found.update((metric, each) for each in state.runs_on([suite.id])[:1])
    return found


def source(suite: RegisteredSuite) -> Grades | None:
    """The run and metric that this suite grades, if it is a grading suite and is not withheld."""
    is_grading = registry.nearest(suite.protocol).is_grading
    return suite.definition.manifest["grades"] if is_grading and suite.definition else None


def terms(definition: Definition) -> JsonObject:
    """The terms of the one plan that a grading suite can have."""
    settings = definition.manifest["settings"]
    return {
        "candidate": str(settings.get("model") or settings["provider"])[:256],
        "settings": settings,
        "intake": definition.manifest["intake"],
        "split": GRADED,
    }


def require_first_and_true(state: State, suite: RegisteredSuite, proposal: Proposal) -> None:
    """Refuse a grading plan unless it is the first, and asks what the graded run calls for."""
    for earlier in state.runs_on([suite.id]):
        raise Refused(
            "already_graded",
            f'Run "{earlier.name}" grades this metric, and a grader is asked only once. '
            "To grade the responses anew, rescore their run: both then stay in sight.",
        )
    if proposal.repetitions != 1 or proposal.retrospective:
        raise _wrong("a grader is asked once for each trial, after its plan")
    if not (suite.definition and (grades := source(suite))):
        return
    run = state.run(grades["run"])
    if run is None:
        raise _wrong("the run that it grades does not exist")
    lifecycle.require(run, "be graded", *lifecycle.CONCLUDED)
    if proposal.max_attempts != run.plan.max_attempts:
        raise _wrong("a grader has as many attempts as the run that it grades")
    protocol = registry.find(run.plan.protocol, run.plan.scorer)
    # Such a protocol's headline is empty only where the report is withheld.
    is_unknown = protocol is None or (protocol.shared_keys > 1 and not run.headline)
    if not is_unknown and awaited(run).get(grades["metric"]) != suite.fingerprint:
        raise _wrong(f'its suite is not the one that the report of "{run.name}" calls for')
    if proposal.terms not in (None, terms(suite.definition)):
        raise _wrong("its grader or rule is not the one that was frozen")


def headline(state: State, run: Run) -> JsonObject:
    """The few figures that stand beside a run, with its graders'. Empty until it has a report."""
    found = deepcopy(run.headline or {})
    found.pop(SUITES, None)
    for metric, grading in of(state, run).items():
        found["metrics"][metric]["grading"] = {"run": grading.name, "state": grading.state.value}
        if grading.headline:
            add(found, metric, {key: grading.headline[key] for key in ("value", "interval")})
    return registry.nearest(run.plan.protocol, run.plan.scorer).with_floats(found)


def add(view: JsonObject, metric: str, figures: JsonObject) -> None:
    """Put a grader's figures into a report or a headline, in place of the nulls that await them."""
    view["metrics"][metric] |= figures
    if view["metric"] == metric:
        view |= {key: figures[key] for key in ("value", "interval")}


def _wrong(why: str) -> Refused:
    return Refused("wrong_grading", f"This plan cannot grade a run: {why}.")
