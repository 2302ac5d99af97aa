"""What a reader must know beside a report's figures: how it came about, and what happened since."""

import json
from collections import Counter
from collections.abc import Iterator

from evidence_ledger.records.strict_json import JsonObject

from .blocks import Block, Line, Table
from .wording import clipped, counted, settings_in_words, standing, tally

_SIBLINGS = 12
_REMARKS = 5


def warnings(report: JsonObject) -> Iterator[Block]:
    """What changes the meaning of every figure, and so comes before them."""
    context, provenance = report["context"], report["provenance"]
    for title, key in (("RETRACTED", "retraction"), ("ABANDONED", "abandonment")):
        if context[key]:
            yield Line(f"{title} {_reasoned(context[key])}", "bold red")
    for correction in context["corrections"]:
        yield Line(
            f"The suite is corrected by version {clipped(correction['version'])}: "
            f"{clipped(correction['reason'], 300)}",
            "yellow",
        )
    if source := report["plan"].get("derived_from"):
        yield Line(f"Derived: these are the responses of run {source}, judged anew.", "yellow")
    for use in context["splits"]:
        yield Line(
            f"The {'held-out ' if use['held_out'] else ''}split {clipped(use['split'])} has been "
            f"used by {counted(use['uses'], 'run')}. This is use {use['this_use']:,}.",
            "yellow" if use["held_out"] and use["uses"] > 1 else None,
        )
    if report["retrospective"]:
        yield Line("Retrospective: the responses existed before the plan was frozen.", "yellow")
    arrivals = provenance["by_arrival"]
    words = {
        "synthetic_control": (
            f"Synthetic control: {counted(arrivals.get('synthetic', 0), 'response')} came from a "
            "script, not from a model."
        ),
        "manual_transfer": (
            f"Manual transfer: someone copied {counted(arrivals.get('manual', 0), 'response')} "
            "by hand."
        ),
        "several_models": f"Several models answered: {tally(provenance['reported_models'])}.",
        "repeated_response_id": (
            f"{counted(len(provenance['repeated_response_ids']), 'response id')} came with more "
            "than one reply, so the provider may have cached them."
        ),
    }
    for flag in provenance["flags"]:
        yield Line(words.get(flag, f"Flagged: {flag}."), "yellow")


def explanations(context: JsonObject) -> Iterator[Block]:
    if verdicts := context["explanations"]:
        counts = (f"{count:,} {verdict.replace('_', ' ')}" for verdict, count in verdicts.items())
        yield Line()
        yield Line(f"Explanations: {', '.join(counts)}", "bold")
        yield Line("These are reviewers' verdicts. They change neither validity nor agreement.")


def origins(report: JsonObject) -> Iterator[Block]:
    plan, provenance, retries = report["plan"], report["provenance"], report["retries"]
    failures = f"; failed: {tally(retries['failures'])}" if retries["failures"] else ""
    lines = {
        "plan": f"event {plan['seq']}, hash {plan['hash']}",
        "note": clipped(plan.get("note") or "", 300),
        "settings": settings_in_words(provenance["settings"] or {}),
        "arrived": tally(provenance["by_arrival"]),
        "sent by": tally(provenance["by_actor"]),
        "models": tally(provenance["reported_models"]),
        "stopped": tally(provenance["stop_reasons"]),
        "attempts": f"{retries['attempts']:,} recorded{failures}",
        "retried": counted(retries["retried_trials"], "trial"),
        "rejected": f"{counted(report['rejections'], 'submission')} during collection",
    }
    if unannounced := provenance["without_attempt"]:
        lines["attempts"] += f"; {counted(unannounced, 'response')} came without one"
    yield Line()
    yield Line("Provenance", "bold")
    for name, line in lines.items():
        if line:
            yield Line(f"  {name:9} {line}")


def since(context: JsonObject) -> Iterator[Block]:
    yield Line()
    yield Line(
        f"Context, as of a ledger with {counted(context['runs_in_ledger'], 'run')} and "
        f"{counted(context['ledger_size'], 'event')}",
        "bold",
    )
    if later := context["later_rejections"]:
        yield Line(
            f"  {counted(later, 'later submission was', 'later submissions were')} rejected."
        )
    # A harness's own result is part of the report, and is shown there.
    if annotations := [a for a in context["annotations"] if a["kind"] != "harness_result"]:
        kinds = Counter(each["kind"] for each in annotations)
        yield Line(
            f"  {counted(len(annotations), 'annotation')} ({tally(kinds)}){_latest(annotations)}:"
        )
        for each in annotations[-_REMARKS:]:
            about = f" on trial {each['trial']}" if each["trial"] else ""
            yield Line(f"    {each['kind']}{about}: {_content(each['content'])}")
    if redactions := context["redactions"]:
        yield Line(f"  {counted(len(redactions), 'redaction')}{_latest(redactions)}:", "yellow")
        for each in redactions[-_REMARKS:]:
            about = f"trial {each['trial']}" if each["trial"] else f"event {each['event']}"
            yield Line(f"    the {each['role']} of {about}, {_reasoned(each)}")
    if derived := context["derived_runs"]:
        yield Line(f"  Its responses were judged anew in {clipped(', '.join(derived), 300)}.")
    yield from _siblings(context["siblings"])


def _siblings(siblings: list[JsonObject]) -> Iterator[Block]:
    if not siblings:
        yield Line("  No other run shares a case with this one.")
        return
    states = Counter(each["state"] for each in siblings)
    rest = f"; the latest {_SIBLINGS}" if len(siblings) > _SIBLINGS else ""
    yield Line(
        f"  {counted(len(siblings), 'sibling run shares', 'sibling runs share')} cases with this "
        f"one ({tally(states)}){rest}:"
    )
    yield Table(
        ["run", "state", "candidate", "planned", "valid", "invalid", "missing", "agree"],
        (
            (
                each["run"],
                standing(each),
                clipped(each["candidate"], 30),
                each["planned_trials"],
                *(each["status_counts"][status] for status in ("valid", "invalid", "missing")),
                ("-" if each["agreements"] is None else str(each["agreements"])).rjust(5),
            )
            for each in siblings[-_SIBLINGS:]
        ),
    )


def _latest(remarks: list[JsonObject]) -> str:
    return f"; the latest {_REMARKS}" if len(remarks) > _REMARKS else ""


def _reasoned(remark: JsonObject) -> str:
    by = f" by {clipped(remark['by'])}" if remark["by"] else ""
    return f"on {remark['time'][:10]}{by}: {clipped(remark['reason'] or 'reason withheld', 300)}"


def _content(content: JsonObject | None) -> str:
    if content and list(content) == ["text"]:
        return clipped(content["text"], 120)
    return clipped(json.dumps(content, ensure_ascii=False), 120)
