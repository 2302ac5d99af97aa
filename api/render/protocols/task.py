"""The view of open answers: each metric, who graded it, and where the answers went wrong."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from heapq import nsmallest
from typing import cast

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.shared import prompts
from evidence_ledger.protocols.task.protocol import TaskFigures
from evidence_ledger.records import limits
from evidence_ledger.records.errors import Forbidden
from evidence_ledger.records.reports import MetricFigures, PeopleAgreement, TrialRecord
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import ReportView, TrialDetail

from ..blocks import Bar, Block, Cell, Figure, Notice, Plot, Section, Table, Text
from ..spans import Words, code, strong, trial_link, trials_link
from ..wording import (
    STATUSES,
    Numeral,
    as_text,
    by_status,
    case_name,
    clipped,
    counted,
    excerpt,
    interval,
    number,
    on_scale,
    percent,
    problem_codes,
    score,
)
from . import Findings, graders
from .agreement import BRIEF_PARTS, PARTS
from .paired import PairedView

_ALL_OR_NOTHING = ("exact", "number", "contains", "pattern", "choice", "python", "math")
_EXAMPLES, _BRIEF_EXAMPLES = 10, 3


class TaskReport(ReportView, TaskFigures):
    """A report of this protocol."""


class TaskView(PairedView[TaskReport]):
    judged = "People's verdicts"

    @cached_property
    def _report(self) -> TaskReport:
        return cast(TaskReport, self.ledger.report(self.run, trials=False))

    @cached_property
    def _scores(self) -> dict[str, str]:
        """Each metric by its column, whose prefix keeps it apart from a record's own keys."""
        return {f"scores.{name}": name for name in self._report["metric_names"]}

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        return "reference", "answer", "agrees", *self._scores

    def flat(self, record: Keys) -> JsonObject:
        scores = record["scores"] or {}
        return {**record, **{column: scores.get(name) for column, name in self._scores.items()}}

    def listing(self) -> Sequence[str]:
        return "answer", "reference", *map(clipped, self._scores.values())

    def cells(self, record: Keys) -> Sequence[str]:
        scores = record["scores"]
        values = (score(scores[name]) if scores else "" for name in self._scores.values())
        return _answer(record), _reference(record), *values

    def verdict(self, record: Keys) -> str:
        if record["status"] != "valid":
            return str(record["status"])
        name = self._report["metric"]
        worst, best = self._report["metrics"][name]["scale"]
        words = {None: "ungraded", best: "agrees", worst: "disagrees"}
        return words.get(record["scores"][name], "partial")

    def graded_in(self, report: TaskReport) -> dict[str, str]:
        return {
            name: figures["grading"]["run"]
            for name, figures in report["metrics"].items()
            if "grading" in figures and figures["value"] is not None
        }

    def agreements(self, report: Keys) -> int | None:
        figures = report["metrics"][report["metric"]]
        return None if figures["ungraded"] else _right(figures)

    def answer(self, report: TaskReport) -> Iterator[Block]:
        names = report["metric_names"]
        yield figure(names[0], report["metrics"][names[0]], report["planned_trials"])
        for name in names:
            yield from self._notices(report, name)
        yield from graders.cut_short(report)
        beyond = {k for each in report["metrics"].values() for k in each["pass_at"]}
        tries = report["plan"]["repetitions"]
        if ks := sorted(k for k in map(int, beyond) if k > tries):
            lacking = strong(f"No {', '.join(f'pass@{k}' for k in ks)}:")
            why = f" each case has {counted(tries, 'trial')}. Plan a run with "
            yield Notice(
                "few_repetitions", (lacking, why, code(f"--repetitions {ks[-1]}")), "plain"
            )

    def cautions(self, metric: str) -> Iterator[Notice]:
        return self._notices(self._report, metric)

    def _notices(self, report: TaskReport, name: str) -> Iterator[Notice]:
        figures, graded = report["metrics"][name], None
        if run := self.graded_in(report).get(name):
            with suppress(Forbidden):  # The token may be tied to this run.
                graded = self.ledger.report(run, trials=False)
        return graders.notices(report["run"], name, figures, graded)

    def summary(self, report: TaskReport) -> Iterator[Block]:
        for name in report["metric_names"][1:]:
            yield figure(name, report["metrics"][name], report["planned_trials"])

    def examples(self, report: TaskReport, findings: Findings) -> Iterator[Block]:
        return _worst(report, findings, _BRIEF_EXAMPLES, with_ids=False)

    def sections(self, report: TaskReport, findings: Findings) -> Iterator[Block]:
        metrics = {name: report["metrics"][name] for name in report["metric_names"]}
        tries = sorted({k for each in metrics.values() for k, _ in _pass_rates(each)})
        header = "metric", "kind", "value", "95% interval", None, "over valid", "ungraded"
        rows = [_metric_row(name, figures, tries) for name, figures in metrics.items()]
        table = Table((*header, *(f"pass@{k}" for k in tries), "checked"), rows)
        groups = counted(metrics[report["metric"]]["groups"], "independent group")
        note = (
            "A value is the mean over planned trials, where an invalid, missing or ungraded one "
            f"counts as the worst. Intervals rest on {groups}."
        )
        yield Section("Metrics", [table, Text(note, "quiet")], "metrics")
        yield from _worst(report, findings, _EXAMPLES, with_ids=True)
        for name, figures in metrics.items():
            if "people" in figures and figures["people"]["trials"]:
                yield _beside_people(report["run"], name, figures["people"])

    def breakdown(self, report: TaskReport) -> Iterator[Block]:
        metrics = [report["metrics"][name] for name in report["metric_names"]]
        yield from _parts(report, "group", [each["by_group"] for each in metrics])
        yield from _parts(report, "tag", [each["by_tag"] for each in metrics])

    def failure(self, record: Keys) -> tuple[str, str] | None:
        kind = {"agrees": None, "disagrees": "disagreement"}.get(said := self.verdict(record), said)
        return (kind, self.outcome(record)) if kind else None

    def failures(self, report: TaskReport, records: Iterable[Keys]) -> int:
        return sum(each["status"] == "valid" and not each["agrees"] for each in records)

    def outcome(self, record: Keys) -> str:
        if record["status"] != "valid":
            return str(record["cause"] or problem_codes(record))
        cells = zip(self.listing(), self.cells(record), strict=True)
        return ", ".join([self.verdict(record), *(f"{k} {cell}" for k, cell in cells if cell)])

    def turns(self, trial: TrialDetail) -> list[prompts.Message]:
        return prompts.conversation(trial["prompt"], self.is_template(), trial["input"])

    def trial(self, record: Keys) -> Iterator[Block]:
        replies, rows = self._replies(record["trial"]), []
        for name in self._scores.values() if record["scores"] else ():
            figures, value = self._report["metrics"][name], record["scores"][name]
            checked = graders.basis(figures)
            if reply := replies.get(name):
                grading, why = figures["grading"], reply["cause"] or problem_codes(reply)
                link = trial_link(grading["run"], reply["trial"], f"the reply in {grading['run']}")
                by = f"recorded from {graders.who(grading['settings'])}: "
                checked = by, link, f", trial {reply['trial']}", f" ({why})" if why else ""
            shown = Numeral("ungraded") if value is None else score(value)
            rows.append((clipped(name) + on_scale(figures["scale"]), shown, checked))
        if rows:
            yield Table(["metric", "value", "checked"], rows)

    def quotations(self, trial: TrialDetail) -> Iterator[tuple[str, str]]:
        for name, reply in self._replies(trial["trial"]).items() if trial["record"] else ():
            detail = self.ledger.trial(self.graded_in(self._report)[name], reply["trial"])
            if said := graders.reply(self.ledger, detail):
                yield f"The grader of {clipped(name)}", said

    def _replies(self, trial: str) -> dict[str, TrialRecord]:
        """For each graded metric, the record of the trial that grades this one."""
        found = {}
        for name, run in self.graded_in(self._report).items():
            with suppress(Forbidden):
                for record in self.ledger.findings(run, case=trial, limit=1)["findings"]:
                    found[name] = record
        return found


VIEW = TaskView()


def figure(name: str, figures: MetricFigures, planned: int | None = None) -> Figure:
    """A metric's value and interval in a line, with its pass rates and its grader below."""
    if figures["value"] is None:
        return Figure(clipped(name), strong("not yet graded"))
    right = _right(figures)
    count = "" if right is None or planned is None else f" ({right:,} of {planned:,})"
    ends = f", 95% interval {interval(figures['interval'])}"
    value = strong(number(figures["value"])), count + on_scale(figures["scale"]) + ends
    rates = [f"pass@{k} {number(rate)}" for k, rate in _pass_rates(figures)]
    notes: list[Words] = [", ".join(rates)] if rates else []
    if (without := figures["with_retried_as_worst"]) != figures["value"]:
        notes.append(f"{number(without)} if every retried trial counts as the worst")
    if "grading" in figures:
        notes.append(graders.basis(figures))
    return Figure(clipped(name), value, notes, _plot(figures))


def _right(figures: Keys) -> int | None:
    """How many trials are right, for a graded metric whose values can only be 0 or 1."""
    counts = figures["kind"] in _ALL_OR_NOTHING or figures["pass_at"]
    return round(figures["total"]) if counts and figures["total"] is not None else None


def _plot(figures: MetricFigures) -> Plot:
    return Plot(figures["value"], figures["interval"], reach=figures["scale"])


def _pass_rates(figures: MetricFigures) -> list[tuple[int, float]]:
    return sorted((int(k), rate) for k, rate in figures["pass_at"].items() if rate is not None)


def _metric_row(name: str, figures: MetricFigures, tries: Sequence[int]) -> Sequence[Cell]:
    return (
        clipped(name),
        figures["kind"] + on_scale(figures["scale"]),
        number(figures["value"]),
        interval(figures["interval"]),
        _plot(figures),
        number(figures["over_valid"]),
        figures["ungraded"],
        *(number(figures["pass_at"].get(str(k))) for k in tries),
        graders.basis(figures),
    )


def _answer(record: Keys) -> str:
    answer = record.get("answer")
    return "(redacted)" * (record["status"] == "valid") if answer is None else excerpt(answer)


def _reference(record: Keys) -> str:
    given = record["reference"]
    listed = given if isinstance(given, list) else [] if given is None else [given]
    return excerpt(" or ".join(map(as_text, listed)))


def _worst(report: TaskReport, findings: Findings, most: int, with_ids: bool) -> Iterator[Section]:
    """The valid answers that did worst on the headline, beside their references."""
    run, name = report["run"], report["metric"]
    figures = report["metrics"][name]
    if figures["value"] is None:
        return
    right, best = _right(figures), figures["scale"][1]
    limit = limits.PAGE_ITEMS if right is None or figures["ungraded"] else most
    found = findings(status="valid", agrees=False, limit=limit)
    graded = (record for record in found if record["scores"][name] is not None)
    if not (records := nsmallest(most, graded, key=lambda r: -abs(r["scores"][name] - best))):
        return
    if right is None:
        among = f", among the first {limit:,} short of the best" * (len(found) == limit)
        title = f"The worst answers on {clipped(name)}{among}"
    else:
        wrong = report["status_counts"]["valid"] - figures["ungraded"] - right
        title = f"Wrong answers ({f'the first {most} of ' * (wrong > most)}{wrong:,})"
    columns: list[tuple[str, Sequence[Cell]]] = [
        ("case", [case_name(report, each) for each in records]),
        ("answer", [*map(_answer, records)]),
        ("reference", [*map(_reference, records)]),
        ("score", [score(each["scores"][name]) for each in records if right is None]),
        ("trial", [trial_link(run, each["trial"]) for each in records if with_ids]),
    ]
    header, cells = zip(*(column for column in columns if any(column[1])), strict=True)
    table = Table(header, [*zip(*cells, strict=True)])
    yield Section(trials_link(run, title, status="valid", agrees=False), [table], "worst")


def _beside_people(run: str, name: str, people: PeopleAgreement) -> Section:
    same = f"{people['agreements']:,} of {people['trials']:,} ({percent(people['agreement'])})"
    kappa = "" if people["kappa"] is None else f", with a kappa of {number(people['kappa'])}"
    note = "The grader says right when its score is nearer the best than the worst."
    blocks: list[Block] = [
        Figure("They give the same verdict on", (strong(same), kappa), [note], sign=" ")
    ]
    rows = [(trial, "right", "wrong") for trial in people["only_judge_right"]]
    rows += [(trial, "wrong", "right") for trial in people["only_people_right"]]
    if rows:
        linked = [(trial_link(run, trial), its, theirs) for trial, its, theirs in rows[:PARTS]]
        blocks.append(Table(["trial", "the grader", "people"], linked, len(rows), BRIEF_PARTS))
    return Section(f"The grader of {clipped(name)} beside people", blocks)


def _parts(report: TaskReport, kind: str, subtotals: Sequence[Keys]) -> Iterator[Section]:
    """Every metric by group or by tag. `subtotals` has each metric's, the headline's first."""
    if not (headline := subtotals[0]):
        return
    figures = report["metrics"][report["metric"]]
    best, is_counted = figures["scale"][1], _right(figures) is not None and not figures["ungraded"]

    def right(part: Keys) -> int | None:
        return round(part["value"] * part["planned"]) if is_counted else None

    worst = nsmallest(PARTS, headline, key=lambda n: (-abs((headline[n]["value"] or 0) - best), n))
    rows: list[Sequence[Cell]] = [
        (
            trials_link(report["run"], clipped(part), **{kind: part}),
            Bar(headline[part], right(headline[part])),
            headline[part]["planned"],
            *by_status(headline[part]),
            *(number(each[part]["value"]) for each in subtotals),
        )
        for part in worst
    ]
    names = (clipped(name, 24) for name in report["metric_names"])
    table = Table((kind, None, "planned", *STATUSES, *names), rows, len(headline), BRIEF_PARTS)
    title = f"By {kind}, from the worst {clipped(report['metric'])} ({len(headline):,})"
    yield Section(title, [table], f"{kind}s")
