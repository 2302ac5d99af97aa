"""The view of a run that grades one metric of another. Each case is a trial of that run."""

from collections.abc import Iterator, Sequence

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.shared import prompts
from evidence_ledger.protocols.task.grading import GradingFigures
from evidence_ledger.records.views import ReportView, TrialDetail

from ..blocks import Block, Section, Table, Text
from ..spans import trial_link
from ..wording import counted, problem_codes, score
from . import Findings, View, graders
from .task import figure

_EXAMPLES = 10


class GradingReport(ReportView, GradingFigures):
    """A report of this protocol."""


class GradingView(View[GradingReport]):
    columns = listed = ("score",)

    def cells(self, record: Keys) -> Sequence[str]:
        return ["" if record["score"] is None else score(record["score"])]

    def answer(self, report: GradingReport) -> Iterator[Block]:
        yield figure(report["metric"], report["figures"])
        ungraded = counted(report["figures"]["ungraded"], "valid trial is", "valid trials are")
        whose = f"That is over every planned trial of {report['grades']['run']}"
        yield Text(f"{whose}, of which {ungraded} ungraded.", "quiet")
        yield from graders.cut_short(report, "replies")

    def sections(self, report: GradingReport, findings: Findings) -> Iterator[Block]:
        run, source, counts = report["run"], report["grades"]["run"], report["status_counts"]
        rows = [
            (
                trial_link(source, r["case"]),
                r["cause"] or problem_codes(r),
                trial_link(run, r["trial"]),
            )
            for status in ("invalid", "missing")
            for r in findings(status=status, limit=_EXAMPLES)
        ]
        if count := counts["invalid"] + counts["missing"]:
            table = Table(["trial graded", "why", "trial here"], rows, count)
            yield Section(f"Left ungraded ({count:,})", [table], "ungraded")

    def turns(self, trial: TrialDetail) -> list[prompts.Message]:
        """A judge's conversation. Any other grader's input is shown a field at a time."""
        if prompts.is_conversation(given := trial["input"]):
            return prompts.conversation(prompts.PLAIN, True, given)
        fields = given | ({} if trial["prompt"] == prompts.PLAIN else {"script": trial["prompt"]})
        return [
            {"role": name, "content": prompts.fill(prompts.PLAIN, {"input": value})}
            for name, value in fields.items()
        ]

    def quotations(self, trial: TrialDetail) -> Iterator[tuple[str, str]]:
        if outcome := graders.program_outcome(self.ledger, trial):
            yield "How the program ended", outcome

    def trial(self, record: Keys) -> Iterator[Block]:
        source = self.ledger.run(self.run, context=False)["plan"]["grades"]["run"]
        link = trial_link(source, record["case"], f"trial {record['case']} of {source}")
        yield Text(("It grades ", link, "."))


VIEW = GradingView()
