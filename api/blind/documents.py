"""The two Markdown reports of a review. Whatever came from a study stays text in them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from evidence_ledger.protocols.review.output import PASS, Judgment, Reading
from evidence_ledger.records.strict_json import JsonObject

from . import wording
from .wording import Table

ANALYSIS = "blind-review-analysis.md"
VALIDATION = "blind-review-validation.md"

Readings = Mapping[str, Reading]
"""Each case's valid output, unless it was redacted."""

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# An underscore inside a word is no mark. A colon or an at sign could start a link.
_MARKS = re.compile(r"[\\`*\[\]|~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def analysis(report: JsonObject, readings: Readings) -> str:
    return "\n\n".join(_analysis(report, readings)) + "\n"


def validation(report: JsonObject, readings: Readings) -> str:
    return "\n\n".join(_validation(report, readings)) + "\n"


def _analysis(report: JsonObject, readings: Readings) -> Iterator[str]:
    yield from _head("Blind review: analysis", report)
    yield "## Effect"
    yield f"**{wording.conclusion(report)}**"
    yield _table(wording.effects(report))
    yield (
        "A run's score is the share of its scored criteria that pass. The effect is the mean over "
        f"cases of with minus without. Each interval is from {report['bootstrap']['draws']:,} "
        "bootstrap draws, with runs resampled within case and arm."
    )
    yield _table(wording.by_case(report))
    yield "## Judge against reviewer"
    yield _table(wording.judge_against_reviewer(report), "No model judged these answers before.")
    yield "## Disagreements"
    yield _table(_with_grounds(wording.disagreements(report), report, readings))
    yield "## Exclusions"
    yield _table(wording.exclusions(report))
    yield "## Audit"
    yield from _audit(report["context"]["audit"])
    yield "## Other reviews of these prompts in the ledger"
    others = report["context"]["other_reviews"]
    rows = [(o["run"], o["state"], "claimed" if o.get("improvement") else "no") for o in others]
    yield _table(Table(("run", "state", "improvement"), rows))
    yield "## Limits"
    yield "\n".join(f"- {limit}" for limit in report["limits"])


def _validation(report: JsonObject, readings: Readings) -> Iterator[str]:
    yield from _head("Blind review: validation", report)
    yield "## Outputs"
    yield (
        "Every packet has a valid output: one judgment for each answer and criterion, whose "
        "verdict follows from quotes that occur in that answer. Invalid outputs stay in the ledger."
    )
    rows = [
        (
            trial["case"],
            "reserve" if "reserve_for" in trial else "first",
            trial["status"],
            trial["seq"],
            sum(map(len, (trial["verdicts"] or {}).values())),
            "; ".join(" ".join(problem.values()) for problem in trial["problems"]),
        )
        for trial in report["trials"]
    ]
    yield _table(Table(("case", "trial", "status", "event", "judgments", "problems"), rows))
    bare = sum(j.verdict == PASS and not j.quotes for r in readings.values() for j in r.judgments)
    yield f"PASS verdicts that rest on no quote, since no requirement applied: {bare}."
    yield f"Refused submissions: {report['rejections'] + report['context']['later_rejections']}."
    yield "## Problems that the reviewer reported"
    said = [(case, problem) for case, reading in readings.items() for problem in reading.problems]
    yield _table(Table(("case", "problem"), said))
    yield "## Runs"
    counts = [
        (arm, runs["runs"], runs["excluded"], runs["redacted_answers"])
        for arm, runs in report["arms"].items()
    ]
    yield _table(Table(("arm", "runs", "excluded", "answers with a redaction"), counts))
    yield _table(wording.exclusions(report), "No run is excluded.")
    yield "## Record"
    study = report["study"]
    facts = {
        "ledger's key": report["vkey"],
        "plan": f"event {report['plan']['seq']}, hash {report['plan']['hash']}",
        "aggregate's SHA-256": study.get("aggregate_sha256"),
        **{f"arm {arm}": f"run {at['run']}" for arm, at in study.get("runs", {}).items()},
        "model": study.get("model"),
        "judge model": study.get("judge_model"),
        "harness version": study.get("harness_version"),
        "cost in USD": study.get("cost_usd"),
        "reviewer's label": report["candidate"],
        "reviewer's models": ", ".join(report["provenance"]["reported_models"]),
    }
    yield _table(Table(("fact", "value"), [fact for fact in facts.items() if fact[1]]))


def _head(title: str, report: JsonObject) -> Iterator[str]:
    yield f"# {title}"
    if retraction := report["context"]["retraction"]:
        yield f"**Retracted:** {_text(retraction['reason'])}"
    yield f"Run {_text(report['run'])}. {wording.reviewer(report)}"
    yield wording.anchoring(report)


def _with_grounds(table: Table, report: JsonObject, readings: Readings) -> Table:
    grounds = {
        (case, judgment.answer, judgment.criterion): _grounds(judgment)
        for case, reading in readings.items()
        for judgment in reading.judgments
    }
    rows = [
        (*row, grounds.get((each["case"], each["answer"], each["criterion"]), "redacted"))
        for row, each in zip(table.rows, report["disagreements"], strict=True)
    ]
    return Table((*table.header, "reviewer's grounds"), rows)


def _grounds(judgment: Judgment) -> str:
    required = [
        "a requirement has no quote" if each.quote is None else f'required: "{each.quote}"'
        for each in judgment.required
        if each.applies
    ]
    prohibited = [f'prohibited: "{quote}"' for quote in judgment.prohibited if quote is not None]
    return "; ".join(required + prohibited) or "nothing required, and nothing prohibited found"


def _audit(audit: JsonObject) -> Iterator[str]:
    draws = [(each["draw"], each["seed"], each["items"]) for each in audit["draws"]]
    yield _table(Table(("draw", "seed", "items"), draws), "No audit sample was drawn.")
    if draws and not audit["sheets"]:
        yield "No sheet has been filled."
    for sheet in audit["sheets"]:
        changed = f" It was recorded in {sheet['versions']} versions." * (sheet["versions"] > 1)
        yield (
            f"Verdicts on the sheet of draw {sheet['draw']}: {sheet['verdicts']}, of which "
            f"{sheet['agree_with_judge']} agree with the judge and {sheet['agree_with_reviewer']} "
            f"with the reviewer. They change no score.{changed}"
        )
        columns = ("item", "case", "answer", "criterion", "judge", "reviewer", "verdict", "note")
        yield _table(Table(columns, [[i[name] or "" for name in columns] for i in sheet["items"]]))


def _table(table: Table, if_empty: str = "None.") -> str:
    def line(cells: Sequence[object]) -> str:
        return f"| {' | '.join(map(_text, cells))} |"

    if not table.rows:
        return if_empty
    return "\n".join([line(table.header), "|---" * len(table.header) + "|", *map(line, table.rows)])


def _text(value: object) -> str:
    """One line that Markdown shows as it is."""
    flat = " ".join(str(value).split())
    visible = "".join(c if c.isprintable() else f"<U+{ord(c):04X}>" for c in flat)
    return re.sub("[&<>]", lambda mark: _ENTITIES[mark[0]], _MARKS.sub(r"\\\g<0>", visible))
