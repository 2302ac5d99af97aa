"""The warnings of a run, for its views and for `verify`. docs/reference/concepts.md lists them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from fractions import Fraction
from typing import Literal

from ..protocols import registry
from ..protocols.shared import pairing
from ..protocols.shared.shares import UNIT, group_key, in_units, rounded, share_bounds
from ..records.events import RUN_NAME, EventType
from ..records.runs import RegisteredSuite, Run, RunState
from ..records.strict_json import JsonObject
from ..records.suites import Case, Definition
from ..records.warnings import (
    Lookalike,
    RepeatedInputs,
    ReviewedRun,
    RunWarning,
    UnfinishedSiblings,
)
from . import corrections, gradings
from .evidence import Evidence, Reread, Values, graded_values, has_own_intake, is_scorable
from .families import Families
from .state import State, suite_of

_NOT_RULES = ("name", "version", "description", "corrects", "data")
"""The keys of `suite.json` that no figure depends on."""
_WITHDRAWALS: dict[EventType, Literal["source_retracted", "source_abandoned"]] = {
    EventType.RUN_RETRACTED: "source_retracted",
    EventType.RUN_ABANDONED: "source_abandoned",
}


def of(families: Families, run: Run, unfinished: Sequence[UnfinishedSiblings]) -> list[RunWarning]:
    """All that makes the run's figures look better than they may be."""
    state, evidence = families.state, families.evidence
    suite = suite_of(state, run.plan.suite)
    return [
        *_own_rules(state, evidence, run, suite),
        *_rescored(state, evidence, run),
        *_reviewed(families, suite),
        *_repeated_inputs(state, evidence, run, suite),
        *unfinished,
        *_lookalikes(families, suite),
    ]


def _own_rules(
    state: State, evidence: Evidence, run: Run, suite: RegisteredSuite
) -> Iterator[RunWarning]:
    manifest = suite.definition.manifest if suite.definition else {}
    if has_own_intake(state, run):
        found = None
        if run.report_seq is not None:
            erased = len(state.remarks(run.name, EventType.BLOB_REDACTED)), suite.redacted_through
            found = evidence.once(("reread", run.plan.hash, erased), lambda: evidence.reread(run))
        headline, unread = found or Reread({}, 0)
        yield {
            "code": "own_intake",
            "intake": deepcopy(run.plan.term("intake")),
            "suite_intake": deepcopy(manifest.get("intake") or {}),
            "planned_trials": run.planned,
            "headline": headline,
            "unread": unread,
        }
    if (judge := run.plan.term("judge")) and is_scorable(state, run):
        for metric in manifest["metrics"]:
            usual = {key: metric[key] for key in ("provider", "model") if key in metric}
            own = usual | {key: judge[key] for key in ("provider", "model") if key in judge}
            if not usual.items() <= own.items():
                name = metric["name"]
                yield {"code": "own_judge", "metric": name, "judge": own, "suite_judge": usual}


def _rescored(state: State, evidence: Evidence, run: Run) -> Iterator[RunWarning]:
    """What a derived run left behind. Every source counts, so a second rescore hides nothing."""
    sources = corrections.sources_of(state, run)
    if not sources:
        return
    yield {
        "code": "derived",
        "source": sources[0].name,
        "planned_trials": sources[0].planned,
        "headline": gradings.headline(state, sources[0]),
    }
    yield from _changes(state, evidence, run, sources[-1])
    for source in sources:
        for kind, code in _WITHDRAWALS.items():
            for remark in state.remarks(source.name, kind):
                reason = (remark.content or {}).get("reason")
                yield {"code": code, "source": source.name, "reason": reason}
        if (gate := source.plan.term("gate")) and gate != run.plan.term("gate"):
            yield {"code": "gate_dropped", "source": source.name, "gate": deepcopy(gate)}


def _changes(state: State, evidence: Evidence, run: Run, first: Run) -> Iterator[RunWarning]:
    """How a derived run's cases and rules differ from those that its responses first met."""
    then, now = (suite_of(state, each.plan.suite) for each in (first, run))
    if not (then.definition and now.definition and first.plan.terms and run.plan.terms):
        return

    def cases(suite: RegisteredSuite) -> Iterator[Case]:
        split = run.plan.term("split")
        return (case for case in evidence.cases(suite) if split in (None, case.split))

    def compared() -> Counter[str]:
        kept, found = {case.id: case for case in cases(now)}, Counter[str]()
        for case in cases(then):
            if (other := kept.get(case.id)) is None:
                found["cases_dropped"] += 1
            else:
                # A grader's template may read metadata as it reads a reference.
                same = (case.reference, case.metadata) == (other.reference, other.metadata)
                found["references_changed"] += not same
                found["groups"] += case.group != other.group
        return found

    counts = Counter[str]()
    if then.id != now.id:
        counts = evidence.once(("changes", run.plan.hash), compared)
    for code in ("cases_dropped", "references_changed"):
        if counts[code]:
            yield {
                "code": code,
                "count": counts[code],
                "source": first.name,
                "planned_trials": first.planned,
                "headline": gradings.headline(state, first),
            }
    before, after = _rules(first, then.definition), _rules(run, now.definition)
    parts = [key for key in before | after if before.get(key) != after.get(key)]
    if parts := sorted(parts + ["groups"] * bool(counts["groups"])):
        yield {"code": "rules_changed", "source": first.name, "parts": parts}


def _rules(run: Run, definition: Definition) -> JsonObject:
    named = {key: value for key, value in definition.manifest.items() if key not in _NOT_RULES}
    return named | {"schema": definition.schema, "judge": run.plan.term("judge")}


def _reviewed(families: Families, suite: RegisteredSuite) -> Iterator[ReviewedRun]:
    """The runs that a blind review was built from, where its suite names them by their plans."""
    state, evidence = families.state, families.evidence
    if not (suite.definition and registry.nearest(suite.protocol).is_blind):
        return
    arms = suite.definition.manifest.get("options", {}).get("study", {}).get("runs")
    for arm, named in arms.items() if isinstance(arms, dict) else ():
        name = named.get("run") if isinstance(named, dict) else None
        source = state.run(name) if isinstance(name, str) and RUN_NAME.fullmatch(name) else None
        if source is None or source.plan.hash != named.get("plan"):
            continue
        applies = {
            "retracted": source.retracted,
            "abandoned": source.state is RunState.ABANDONED,
            "synthetic_control": evidence.is_synthetic(source),
            "retrospective": source.plan.retrospective,
            "corrected": families.corrections_of(suite_of(state, source.plan.suite)),
        }
        marks = [mark for mark, does in applies.items() if does]
        if not registry.nearest(source.plan.protocol).is_blind:
            marks += dict.fromkeys(each["code"] for each in of(families, source, ()))
        yield {"code": "reviewed_run", "arm": arm, "source": source.name, "marks": marks}


def _repeated_inputs(
    state: State, evidence: Evidence, run: Run, suite: RegisteredSuite
) -> Iterator[RepeatedInputs]:
    plan = run.plan
    if not (is_scorable(state, run) and registry.nearest(plan.protocol, plan.scorer).samples_cases):
        return
    headline = gradings.headline(state, run)
    grading = gradings.of(state, run).get(headline.get("metric", ""))

    def found() -> list[RepeatedInputs]:
        taken = [each for each in state.repeats(suite) if plan.term("split") in (None, each.split)]
        leaders = pairing.leaders((group_key(each.case, each.group), each.alike) for each in taken)
        if not leaders:
            return []
        inputs, cases = {each.case: each.alike for each in taken}, plan.trials // plan.repetitions
        warning: RepeatedInputs = {
            "code": "repeated_inputs",
            "cases": cases,
            "inputs": cases - len(inputs) + len(set(inputs.values())),
            "interval": None,
            "value": None,
        }
        if headline.get("interval") and (values := graded_values(state, evidence, run, None)):
            warning["value"], warning["interval"] = _by_input(values, inputs, leaders)
        return [warning]

    moment = run.report_seq, grading and grading.report_seq, suite.redacted_through
    yield from evidence.once(("repeats", plan.hash, moment), found)


def _by_input(
    values: Values, inputs: Mapping[str, int], leaders: Mapping[str, str]
) -> tuple[float, list[float]]:
    """The mean over distinct inputs, and the interval with their cases in one group."""
    worst, best = in_units(values.worst), in_units(values.best)
    span = abs(best - worst)
    groups: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    distinct: dict[str | int, list[int]] = defaultdict(lambda: [0, 0])
    for case, group, value in values.trials.values():
        gain, own = 0 if value is None else abs(in_units(value) - worst), group_key(case, group)
        for sums in (groups[leaders.get(own, own)], distinct[inputs.get(case, case)]):
            sums[0] += gain
            sums[1] += span

    def on_scale(share: Fraction) -> float:
        return rounded((worst + (best - worst) * share) / UNIT)

    shares = Counter((part, whole) for part, whole in distinct.values())
    total = sum((Fraction(*share) * count for share, count in shares.items()), Fraction(0))
    bounds = share_bounds(Counter((part, whole) for part, whole in groups.values()))
    return on_scale(total / len(distinct)), sorted(map(on_scale, bounds))


def _lookalikes(families: Families, suite: RegisteredSuite) -> Iterator[RunWarning]:
    alike: list[Lookalike] = [
        {"id": each.id, "name": other.name, "version": other.version}
        for each in families.lookalikes(suite.id)
        if (other := each.definition)
    ]
    if alike and (own := suite.definition):
        yield {
            "code": "lookalike_suites",
            "name": own.name,
            "version": own.version,
            "suites": alike,
        }
