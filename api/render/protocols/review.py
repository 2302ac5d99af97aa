"""The view of a blind review. The review's own commands and files use its parts too."""

from collections.abc import Iterator
from dataclasses import replace

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.review.study import ARMS, lies_above_zero

from ..blocks import Block, Figure, Items, Plot, Section, Table, Text
from ..spans import strong
from ..wording import Numeral, clipped, interval, number, signed
from . import Findings, View

_SCORES = {"automated": "Automated judge", "blind": "Blind review"}

REVIEWERS = {
    "transcript": "a model whose transcript shows that it had no tools",
    "collect": "a model asked by collect, whose recorded requests offered no tools",
    "person": "a person",
}

_REASONS = {
    "error": "the run ended in an error",
    "skipped_graders": "graders were skipped",
    "missing_trace": "its trace is missing",
    "named_suite_folder": "a tool call or result names the suite folder",
    "invalid_response": "its response is invalid",
    "missing_response": "it has no response",
    "redacted_response": "its response was redacted",
}

_UNPROVEN = {
    "transcript": "A transcript shows that the reviewer had no tools. It does not show which "
    "packet was sent, or that no other output was made and thrown away.",
    "collect": "A recorded request shows what was sent. It does not show what the provider did.",
    "person": "The ledger records the token that sent each output, not who held it or what "
    "help they had.",
}


class ReviewView(View[Keys]):
    columns = ("verdicts", "reserve_for")

    def answer(self, report: Keys) -> Iterator[Block]:
        yield Text(conclusion(report), "strong")
        found = {title: report[name] for name, title in _SCORES.items()}
        reach = [n for e in found.values() for n in (e["effect"] or 0, *(e["interval"] or ()))]
        for title, each in found.items():
            effect, ends = each["effect"], each["interval"]
            if effect is None:
                yield Figure(title, "no figure")
            else:
                value = strong(signed(effect)), f", 90% interval {interval(ends, signed)}"
                yield Figure(title, value, plot=Plot(effect, ends, reach=reach))

    def sections(self, report: Keys, findings: Findings) -> Iterator[Block]:
        return _details(report)

    def headline(self, figures: Keys, planned: int) -> str:
        return "improvement claimed" if figures["improvement"] else "no improvement claimed"


VIEW = ReviewView()


def sections(report: Keys) -> Iterator[Block]:
    """A review's conclusion and all its figures, without what every run's report has."""
    yield Text(conclusion(report), "strong")
    yield from _details(report)


def _details(report: Keys) -> Iterator[Block]:
    meaning = 'The effect is the mean over cases of the arm "with" minus the arm "without".'
    yield Section(
        "Effect", [Text(reviewer(report)), effects(report), Text(meaning, "quiet")], "effects"
    )
    for title, table in (
        ("Judge against reviewer", judge_against_reviewer(report)),
        ("Disagreements", disagreements(report)),
        ("Exclusions", exclusions(report)),
        ("By case", by_case(report)),
    ):
        if table.rows:
            yield Section(title, [replace(table, brief=10)])
    yield Section("Limits", [Items(limits(report))])


def reviewer(report: Keys) -> str:
    return f"Reviewer: {report['reviewer']} ({REVIEWERS[report['reviewer']]})."


def conclusion(report: Keys) -> str:
    automated, blind = (lies_above_zero(report[name]) for name in ("automated", "blind"))
    if wanting := report["packets_wanting"]:
        return f"No result: {len(wanting)} of {report['packets']} packets have no valid output."
    if report["improvement"]:
        return "Improvement is claimed: the automated and the blind interval both lie above zero."
    if report["automated"]["effect"] is None:
        does = "lies" if blind else "does not lie"
        why = f"that needs an automated judge as well. The blind interval {does} above zero"
    elif automated or blind:
        why = f"only the {'automated' if automated else 'blind'} interval lies above zero"
    else:
        why = "neither interval lies above zero"
    return f"No improvement is claimed: {why}."


def effects(report: Keys) -> Table:
    rows = [
        (name, *_figures(report[name]), interval(report[name]["interval"], signed))
        for name in ("automated", "blind")
        if name in report
    ]
    return Table(("scores", *ARMS, "effect", "90% interval"), rows)


def by_case(report: Keys) -> Table:
    rows = [
        (case["case"], name, *_figures(case))
        for name in ("automated", "blind")
        for case in report.get(name, {}).get("by_case") or ()
    ]
    return Table(("case", "scores", *ARMS, "effect"), sorted(rows))


def judge_against_reviewer(report: Keys) -> Table:
    cells = ("judgments", "both_pass", "both_fail", "judge_only", "reviewer_only")
    rows = [
        (arm, *(found[cell] for cell in cells), number(found["agreement"]))
        for arm in ARMS
        if (found := report["judge_against_reviewer"][arm])["judgments"]
    ]
    titles = ("judgments", "both pass", "both fail", "only judge passes", "only reviewer passes")
    return Table(("arm", *titles, "agreement"), rows)


def disagreements(report: Keys) -> Table:
    columns = ("case", "answer", "arm", "run", "criterion", "judge", "reviewer")
    return Table(columns, [[each[name] for name in columns] for each in report["disagreements"]])


def exclusions(report: Keys) -> Table:
    rows = [
        (e["case"], e["arm"], e["run"], "; ".join(_REASONS.get(r, r) for r in e["reasons"]))
        for e in report["exclusions"]
    ]
    return Table(("case", "arm", "run", "why"), rows)


def study_limits(study: Keys) -> Iterator[str]:
    if study.get("synthetic"):
        yield "The study is synthetic: code wrote its answers and verdicts. It measures no model."
    if study.get("partial"):
        yield "The aggregate is marked partial: the harness stopped before it had run everything."
    if count := study.get("rescored_runs"):
        yield (
            f"Runs whose stated score is not the share of their scored criteria that pass: {count}."
            " The share is what counts here."
        )
    if count := study.get("cases_without_folder"):
        yield f"Cases whose dir gives no suite folder to look for in their traces: {count}."
    if study.get("source") == "decision":
        yield "The automated score is agreement with the reference; the blind one is the rubric's."
    if metric := study.get("metric"):
        yield f"The automated score is the metric {clipped(metric)}; the blind one is the rubric's."
    if study.get("prompts_differ"):
        yield "The two runs had different prompts, so the packets show only each case's input."


def limits(report: Keys) -> list[str]:
    """What the review cannot show, as sentences."""
    found = list(study_limits(report["study"]))
    if single := report["single_run_cases"]:
        found.append(
            f"Cases with a single run in an arm: {len(single)}. Resampling finds no variation "
            "there, so the intervals are too narrow."
        )
    if unreviewed := report["unreviewed_cases"]:
        found.append(
            f"Cases with no model-judged criterion, and so no packet: {len(unreviewed)}. "
            "Their automated verdicts stand in both effects."
        )
    marked = [report["arms"][arm]["redacted_answers"] for arm in ARMS]
    if any(marked):
        found.append(
            f"Answers with a redaction mark, which may hint at the arm: {marked[0]} with, "
            f"{marked[1]} without."
        )
    return [
        *found,
        "The reviewer saw no arm, but an answer's own style or content may give it away.",
        _UNPROVEN[report["reviewer"]],
        "The intervals cover the variation between runs of these cases, and are too narrow when "
        "runs are few. They say nothing of other cases, or of the reviewer's own errors.",
    ]


def _figures(figures: Keys) -> tuple[str, ...]:
    if figures["effect"] is None:
        return (Numeral("none"),) * 3
    return number(figures["with"]), number(figures["without"]), signed(figures["effect"])
