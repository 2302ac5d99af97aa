"""Findings → the report of a blind review. docs/review.md defines each figure.

Stored reports must replay to the same bytes: a change of any result is a new protocol version.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction

from ...records.findings import Outcome, Status
from ...records.strict_json import JsonObject
from ...records.suites import Definition
from ..shared.ratios import ratio
from . import effect
from .output import FAIL, PASS, verdict_of
from .study import ARMS, StudyCase, StudyRun, exclusions

Verdicts = Mapping[str, Mapping[str, Mapping[str, str]]]
"""Case → answer's label → criterion → the reviewer's verdict."""

_CELLS = {
    (PASS, PASS): "both_pass",
    (FAIL, FAIL): "both_fail",
    (PASS, FAIL): "judge_only",
    (FAIL, PASS): "reviewer_only",
}


def report(definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
    """Without a valid output for every packet there is no blind figure, not even a partial one."""
    options = definition.manifest.get("options", {})
    references = {outcome.case.id: outcome.case.reference for outcome in outcomes}
    verdicts = {
        outcome.case.id: outcome.finding.values["verdicts"]
        for outcome in outcomes
        if outcome.finding and outcome.status is Status.VALID
    }
    wanting = [case for case in references if case not in verdicts]
    unreviewed = sorted(options.get("unreviewed", {}).items())
    cases = [StudyCase.from_reference(*each) for each in (*references.items(), *unreviewed)]

    def blind_score(case: StudyCase, run: StudyRun) -> Fraction | None:
        if wanting:
            return None
        given = verdicts[case.id][run.label] if run.label else {}
        return run.score({name: verdict == PASS for name, verdict in given.items()})

    automated, blind = effect.automated(cases), effect.estimate(cases, blind_score)
    improvement = effect.lies_above_zero(automated) and effect.lies_above_zero(blind)
    pairs = [] if wanting else list(_pairs(cases, verdicts))
    return {
        "reviewer": definition.manifest["intake"]["reviewer"],
        "study": options.get("study", {}),
        "packets": len(references),
        "packets_wanting": wanting,
        "automated": automated,
        "blind": blind,
        "improvement": improvement,
        "bootstrap": {"draws": effect.DRAWS, "confidence_percent": effect.CONFIDENCE_PERCENT},
        "judge_against_reviewer": {arm: _agreement(pairs, arm) for arm in ARMS},
        "disagreements": [pair for pair in pairs if pair["judge"] != pair["reviewer"]],
        "exclusions": exclusions(cases),
        "arms": {arm: _runs(cases, arm) for arm in ARMS},
        "unreviewed_cases": [case for case, _ in unreviewed],
        "single_run_cases": [
            case.id for case in cases if any(len(case.eligible(arm)) == 1 for arm in ARMS)
        ],
    }


def _pairs(cases: Sequence[StudyCase], verdicts: Verdicts) -> Iterator[JsonObject]:
    """Every judgment on which both the judge and the reviewer gave a verdict."""
    for case in cases:
        for run in case.eligible():
            for criterion, passed in sorted(run.judged.items()):
                if passed is not None and run.label:
                    yield {
                        "case": case.id,
                        "answer": run.label,
                        "arm": run.arm,
                        "run": run.number,
                        "criterion": criterion,
                        "judge": verdict_of(passed),
                        "reviewer": verdicts[case.id][run.label][criterion],
                    }


def _agreement(pairs: Sequence[JsonObject], arm: str) -> JsonObject:
    cells = Counter(_CELLS[p["judge"], p["reviewer"]] for p in pairs if p["arm"] == arm)
    return {
        "judgments": cells.total(),
        **{name: cells[name] for name in _CELLS.values()},
        "agreement": ratio(cells["both_pass"] + cells["both_fail"], cells.total()),
    }


def _runs(cases: Sequence[StudyCase], arm: str) -> JsonObject:
    runs = [run for case in cases for run in case.runs if run.arm == arm]
    return {
        "runs": len(runs),
        "excluded": sum(bool(run.excluded) for run in runs),
        "redacted_answers": sum(run.redactions > 0 for run in runs),
    }
