"""A blind review in the terminal."""

from evidence_ledger.records.strict_json import JsonObject

from ..blind import wording
from .output import note, say, table
from .wording import clipped, counted

_ROWS = 10


def show(report: JsonObject) -> None:
    """The protocol's part of a report. `blind review` adds what a stored one cannot know."""
    say(wording.reviewer(report))
    say()
    table(*wording.effects(report))
    say()
    say(wording.conclusion(report), "bold")
    _section("Judge against reviewer", wording.judge_against_reviewer(report))
    _section("Disagreements", wording.disagreements(report))
    _section("Exclusions", wording.exclusions(report))
    say()
    say("Limits", "bold")
    for limit in wording.limits(report):
        say(f"  {limit}")


def show_finished(report: JsonObject) -> None:
    context = report["context"]
    invalid = counted(report["status_counts"]["invalid"], "invalid output")
    say(f"Review {report['run']}: {counted(report['packets'], 'packet')}, {invalid} kept", "bold")
    if context["retraction"]:
        say(f"RETRACTED: {context['retraction']['reason']}", "bold red")
    say(wording.anchoring(report))
    show(report)
    say()
    if draws := context["audit"]["draws"]:
        say(f"Audit: {counted(len(draws), 'draw')}.")
    for sheet in context["audit"]["sheets"]:
        say(
            f"Sheet of draw {sheet['draw']}: {counted(sheet['verdicts'], 'verdict')}; "
            f"{sheet['agree_with_judge']} as the judge's, {sheet['agree_with_reviewer']} as the "
            "reviewer's."
        )
    for other in context["other_reviews"]:
        say(f"The ledger has another review of these prompts: {other['run']} ({other['state']}).")


def show_automated(found: JsonObject) -> None:
    excluded = len(found["exclusions"])
    copied = counted(found["traces_copied"], "trace")
    say(f"{counted(found['runs'], 'run')}, {excluded} excluded; {copied} copied in.", "bold")
    if not found["stop_rule"]:
        for each in (wording.by_case(found), wording.effects(found)):
            say()
            table(*each)
    _section("Exclusions", wording.exclusions(found), None)
    for limit in wording.study_limits(found["study"]):
        note(limit)


def show_frozen(frozen: JsonObject) -> None:
    say(
        f"Review {frozen['run']}: {counted(frozen['packets'], 'packet')}, "
        f"{counted(frozen['answers'], 'answer')}, {counted(frozen['redactions'], 'redaction')}, "
        f"{counted(len(frozen['exclusions']), 'run')} excluded."
    )
    show_to_keep(frozen)


def show_to_keep(found: JsonObject) -> None:
    say("Keep this key and checkpoint elsewhere, and give them back as --key and --checkpoint.")
    say()
    say(f"vkey: {found['vkey']}")
    say()
    for line in found["checkpoint"].removesuffix("\n").split("\n"):
        say(line)


def _section(title: str, found: wording.Table, most: int | None = _ROWS) -> None:
    if not found.rows:
        return
    rows = found.rows[:most]
    say()
    say(title + f" (the first {most} of {len(found.rows)})" * (len(rows) < len(found.rows)), "bold")
    table(found.header, ([c if isinstance(c, int) else clipped(c, 90) for c in r] for r in rows))
