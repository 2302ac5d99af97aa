"""The graded protocol's part of a report in the terminal."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest

from evidence_ledger.records.strict_json import Json, JsonObject

from .output import say, table
from .wording import clipped, counted, percent

_NAMED = 10
_TAGS = 12


def show(report: JsonObject) -> None:
    stated = report.get("harness_result") or {}
    _source(report, stated)
    _left_out(report)
    say()
    table(["figure", "value", "counts"], figures(report))
    _spread(report)
    _tags(report)
    if notes := _items(stated, "notes"):
        say()
        for line in notes:
            say(f"Note: {clipped(line, 400)}", "yellow")


def figures(report: JsonObject) -> Iterator[tuple[str, str, str]]:
    """The harness's headline, and beside it the ledger's figures."""
    # Anyone who may annotate could have written this part, so it may have any shape.
    headline = (report.get("harness_result") or {}).get("headline")
    if isinstance(headline, dict) and type(headline.get("value")) in (int, float):
        yield "The harness's headline", f"{headline['value']:g}", clipped(headline.get("name"))
    else:
        yield "The harness's headline", "none", "it gave none for this score"
    agreements, planned = report["agreements"], report["planned_trials"]
    valid = report["status_counts"]["valid"]
    for title, key, whole in (
        ("Agreement over planned trials", "agreement_over_planned_trials", planned),
        ("Agreement over valid responses", "agreement_over_valid_responses", valid),
    ):
        yield title, _figure(report[key]), f"{agreements:,} of {whole:,}"
    if valid and report["partial_scores"] != 0:
        over_planned = report["mean_score_over_planned_trials"]
        if over_planned is not None:
            counts = "a trial without a score adds 0"
            yield "Mean score over planned trials", _figure(over_planned), counts
        low, high = report["score_range"]
        mean = _figure(report["mean_score_over_valid_responses"])
        yield "Mean score over valid responses", mean, f"scores run from {low:g} to {high:g}"


def _source(report: JsonObject, stated: JsonObject) -> None:
    rule = report["harness"]
    name = " ".join(clipped(part) for part in (rule["harness"], stated.get("version")) if part)
    status = f" (its status: {clipped(stated['status'])})" if stated.get("status") else ""
    say(f"Graded by {name or 'a harness'}{status}", "bold")
    say(report["notice"])
    bounds = [
        f"at {word} {rule[key]:g}"
        for word, key in (("least", "pass_min"), ("most", "pass_max"))
        if rule[key] is not None
    ]
    score = f"score {clipped(rule['score'])}" if rule["score"] else "first score"
    say(f"A trial agrees when its {score} is {' and '.join(bounds) or 'full (1)'}.")
    if others := [each for each in _items(stated, "scores") if each != rule["score"]]:
        say(f"Other scores, for --score: {_some([clipped(each) for each in others], len(others))}")


def _left_out(report: JsonObject) -> None:
    kinds = (("errored", "cause"), ("absent", ""), ("unscored", "problem"))
    say()
    if not any(report[kind] for kind, _ in kinds):
        say("No sample errored, is absent or lacks a score.")
    for kind, reason in kinds:
        if trials := report[kind]:
            names = [_name(report, trial, reason) for trial in trials[:_NAMED]]
            say(f"{kind.capitalize()} ({len(trials):,}): {_some(names, len(trials))}", "yellow")


def _name(report: JsonObject, trial: JsonObject, reason: str) -> str:
    repetition = f" #{trial['repetition']}" if report["plan"]["repetitions"] > 1 else ""
    usual = trial.get(reason) in (None, "provider_error", "unscored")
    return clipped(trial["case"]) + repetition + ("" if usual else f" ({trial[reason]})")


def _spread(report: JsonObject) -> None:
    if not report["status_counts"]["valid"]:
        say("No sample has a usable score, so this is no estimate of the candidate's accuracy.")
        return
    low, high = report["interval"]
    unit = "independent group" if report["by_group"] else "independent case"
    groups = counted(report["groups"]["total"], unit)
    say(f"95% interval over planned trials: {percent(low)} to {percent(high)}, from {groups}")
    if report["status_counts"]["valid"] < report["planned_trials"]:
        say(f"Had every trial without a score agreed: {percent(report['agreement_range'][1])}")
    if retried := report["retries"]["retried_trials"]:
        without = percent(report["agreement_with_retried_as_missing"])
        say(f"With {counted(retried, 'retried trial')} counted as missing: {without}")
    if report["partial_scores"] and report["harness"]["pass_min"] is None:
        partial = counted(report["partial_scores"], "trial has", "trials have")
        say(f"{partial} partial credit, which counts in the mean but not as agreement.")


def _tags(report: JsonObject) -> None:
    tallies = report["by_tag"]
    if not tallies:
        return
    lowest = nsmallest(_TAGS, tallies.items(), key=lambda item: (item[1]["agreement"], item[0]))
    counts = ["planned", "valid", "invalid", "missing", "agreements"]
    say()
    table(["part", *counts], ((clipped(name), *map(t.get, counts)) for name, t in lowest))
    if len(tallies) > _TAGS:
        say(f"These are the {_TAGS} with the lowest agreement, of {len(tallies):,}.")


def _figure(value: float | None) -> str:
    return "none" if value is None else f"{value:g}"


def _some(names: Sequence[str], total: int) -> str:
    more = f", and {total - _NAMED:,} more (see --json)" if total > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more


def _items(stated: JsonObject, key: str) -> list[Json]:
    value = stated.get(key)
    return value if isinstance(value, list) else []
