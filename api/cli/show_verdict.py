"""A verification, for the terminal."""

from collections.abc import Iterator, Sequence

from evidence_ledger.audit.verdict import AnchorVerdict, Replayed, RunVerdict, Verdict, counted
from evidence_ledger.records.views import Context

from .output import say

_LISTED = 10
_REPORTS = {
    Replayed.CONFIRMED: "Report recomputed, byte for byte",
    Replayed.IN_PART: "Report recomputed, with some of it taken on trust",
    Replayed.NOT_CHECKED: "Report NOT recomputed",
    Replayed.FAILED: "Report WRONG",
    Replayed.NONE: "No report yet",
}
_RESULTS = {
    "verified": ("VERIFIED: everything was checked.", "bold green"),
    "incomplete": ("INCOMPLETE: nothing wrong was found, but not all was checked.", "bold yellow"),
}


def show_verdict(verdict: Verdict) -> None:
    for line in verdict.confirmed:
        say(f"Confirmed {line}.")
    for anchor in verdict.checkpoints:
        if anchor.extended:
            say(_extended(anchor, verdict))
    if receipts := verdict.receipts:
        say(f"The log holds {receipts.held:,} of {counted(receipts.given, 'receipt')}.")
        if receipts.not_held:
            say(f"  Not held: {_some(receipts.not_held, '; ')}")
    if verdict.failures and verdict.runs:
        say("The runs below are as far as replay went. Rely on none of them.")
    for run in verdict.runs:
        say()
        kind = f"{run.state}, {run.protocol}" + ", retrospective" * run.retrospective
        say(f"Run {run.run} ({kind})", "bold")
        for line in _about(run):
            say(f"  {line}")
    say()
    for line in verdict.notes:
        say(f"Note: {line}")
    for line in verdict.unchecked:
        say(f"Not checked: {line}", "yellow")
    for failure in verdict.failures:
        where = "" if failure.seq is None else f" at event {failure.seq}"
        say(f"FAILED{where}: {failure.message}", "bold red")
    if not verdict.failures:
        say(*_RESULTS[verdict.result])


def _extended(anchor: AnchorVerdict, verdict: Verdict) -> str:
    late = {run.run for run in verdict.runs if run.retrospective}
    names = [name + " (retrospective)" * (name in late) for name in anchor.frozen_without_response]
    stamped = f", timestamped {anchor.timestamp}" if anchor.timestamp else ""
    extends = f"The log extends {anchor.name} ({counted(anchor.size, 'event')}{stamped})."
    if verdict.failures:
        return extends
    return f"{extends} Plans frozen by then with no response yet: {', '.join(names) or 'none'}."


def _about(run: RunVerdict) -> Iterator[str]:
    if counts := run.status_counts:
        yield (
            f"{counted(run.planned_trials, 'planned trial')}: {counts['valid']:,} valid, "
            f"{counts['invalid']:,} invalid, {counts['missing']:,} missing. "
            f"Intake redone on {counted(run.rejudged, 'response')}."
        )
    agreements = (run.headline or {}).get("agreements")
    figure = "" if agreements is None else f": {agreements:,} of {run.planned_trials:,} agree"
    yield f"{_REPORTS[run.report]}{figure}."
    if run.on_trust:
        yield f"Findings taken on trust ({len(run.on_trust):,}): {_some(run.on_trust)}"
    if run.agreement_range:
        low, high = run.agreement_range
        yield f"Without them, agreement over planned trials could be from {low} to {high}."
    if run.unchecked:
        yield f"Not checked: {' '.join(run.unchecked)}"
    if run.context:
        yield from _around(run.context)


def _around(context: Context) -> Iterator[str]:
    for name, remark in (
        ("Retracted", context["retraction"]),
        ("Abandoned", context["abandonment"]),
    ):
        if remark:
            yield f"{name} at event {remark['seq']}: {remark['reason'] or '(reason withheld)'}"
    for erased in context["redactions"][:_LISTED]:
        yield (
            f"Redacted the {erased['role']} of event {erased['event']}, "
            f"by {erased['by'] or erased['actor']}: {erased['reason'] or '(reason withheld)'}"
        )
    if context["later_rejections"]:
        yield f"{counted(context['later_rejections'], 'rejection')} after the seal."
    if context["annotations"]:
        yield f"{counted(len(context['annotations']), 'annotation')}."
    if siblings := context["siblings"]:
        yield "Siblings: " + _some([f"{each['run']} ({each['state']})" for each in siblings])


def _some(names: Sequence[str], separator: str = ", ") -> str:
    more = f" and {len(names) - _LISTED:,} more (--json lists all)" if len(names) > _LISTED else ""
    return separator.join(names[:_LISTED]) + more
