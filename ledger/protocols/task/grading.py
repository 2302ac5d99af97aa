"""Version 1 of the grading protocol: one metric of a task's run, as its grader gave it.

The ledger makes the suite, with a case for each trial of the run that is graded. Those that have
something to grade become trials, and a response is the grader's reply.
"""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import TypedDict

from ...records import problems
from ...records.characters import WHITE_SPACE
from ...records.findings import Finding, Outcome, Problem
from ...records.reports import Bounds, MetricFigures
from ...records.runs import Plan
from ...records.strict_json import Json, JsonObject
from ...records.suites import GRADED, Case, Definition, Grades, grading_suite_name
from ..contract import Judge, Keys, Protocol
from ..shared import intake, prompts, summary
from ..shared.shares import rounded
from ..shared.suite_values import input_digest
from . import matching, metrics


class GradingRecord(TypedDict):
    score: float | None
    """The grader's number. The record's `case` is the id of the trial that was graded."""


class GradingFigures(TypedDict):
    grades: Grades
    metric: str
    value: float | None
    interval: Bounds | None
    figures: MetricFigures
    """The metric over every planned trial of the run that was graded."""


def settings(metric: metrics.Metric, terms: Keys) -> JsonObject:
    """Who grades: for a judge, whom the plan or else the suite names, and otherwise the kind."""
    if isinstance(metric, metrics.Judge):
        named = {key: metric.entry[key] for key in ("provider", "model") if key in metric.entry}
        return named | dict(terms.get("judge", {}))
    return {"provider": metric.entry["kind"], "timeout": metric.entry.get("timeout", 10)}


def suite(
    plan: Plan, metric: metrics.Metric, digests: Iterable[tuple[Outcome, str | None]]
) -> tuple[Definition, list[Case]]:
    """The suite that grades a metric. A trial with nothing to grade has its id for an input."""
    manifest = {
        "name": grading_suite_name(plan.run, metric.name),
        "version": plan.hash,
        "protocol": PROTOCOL.name,
        "grades": {"run": plan.run, "metric": metric.name},
        "metric": metric.entry,
        "settings": settings(metric, plan.terms or {}),
        "intake": metric.entry.get("intake", {}),
    }
    is_program = isinstance(metric, metrics.Program)
    prompt = metric.files[metric.entry["file"]] if is_program else prompts.PLAIN
    cases = [
        Case(
            outcome.trial,
            {"case": outcome.case.id, "status": str(outcome.status), "retried": outcome.retried},
            digest or input_digest(outcome.trial),
            outcome.case.group,
            GRADED if digest else None,
            outcome.case.tags,
        )
        for outcome, digest in digests
    ]
    return Definition(manifest, prompt), cases


def _metric(definition: Definition) -> metrics.Metric:
    entry = definition.manifest["metric"]
    return metrics.KINDS[entry["kind"]](entry, {})


class _ReplyJudge(Judge):
    """Reads the number in a grader's reply. One that is off the scale is not moved onto it."""

    def __init__(self, definition: Definition) -> None:
        metric = _metric(definition)
        self._intake = intake.judge(definition.manifest["intake"], None, None)
        self._words: Mapping[str, float] = metric.entry.get("scores", {})
        self._least, self._most = sorted(Fraction(repr(end)) for end in metric.scale)

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        found = self._intake.find(body, None, {})
        if found.problems:
            return Finding(found.problems, {"score": None})
        said = found.values[intake.ANSWER].strip(WHITE_SPACE)
        score = self._of_word(said) if self._words else matching.number(said)
        if score is None or not self._least <= score <= self._most:
            code = "no_score" if score is None else "off_scale"
            return Finding((Problem(code),), {"score": None})
        return Finding((), {"score": rounded(score)})

    def _of_word(self, said: str) -> Fraction | None:
        """The word's number. Its letter case and a full stop matter only if they tell two apart."""
        if said in self._words:
            return Fraction(repr(self._words[said]))
        plain = matching.normalised(said.removesuffix("."), ["case"])
        alike = {
            n for word, n in self._words.items() if matching.normalised(word, ["case"]) == plain
        }
        return Fraction(repr(alike.pop())) if len(alike) == 1 else None


class Grading(Protocol):
    name, version, shared_keys = "grading", 1, 2
    is_grading = True
    finding_fields = ("score",)
    record_type, report_type = GradingRecord, GradingFigures
    headline_keys = ("metric", "value", "interval")
    problem_descriptions = problems.DESCRIPTIONS | {
        "no_score": "The grader's reply is not a number, or not one of the metric's words.",
        "off_scale": "The grader's number is not on the metric's scale.",
    }

    def is_template(self, definition: Definition) -> bool:
        return True

    def judge(self, definition: Definition) -> Judge:
        return _ReplyJudge(definition)

    def report_on_suite(
        self, definition: Definition, cases: Sequence[Case], outcomes: Sequence[Outcome]
    ) -> GradingFigures:
        scores = {o.case.id: o.finding.values["score"] for o in outcomes if o.finding}
        retried = {outcome.case.id for outcome in outcomes if outcome.retried}
        trials = (
            summary.Valued(
                Case(case.reference["case"], None, "", case.group, tags=case.tags),
                case.reference["status"],
                scores.get(case.id),
                case.reference["retried"] or case.id in retried,
            )
            for case in cases
        )
        metric = _metric(definition)
        figures = summary.figures(metric, trials)
        return {
            "grades": definition.manifest["grades"],
            "metric": metric.name,
            "value": figures["value"],
            "interval": figures["interval"],
            "figures": figures,
        }


PROTOCOL = Grading()
