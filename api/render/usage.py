"""What a run used, as blocks: tokens, latency and cost, with each grader's apart."""

from collections.abc import Iterator
from math import floor, log10
from typing import cast

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.records.usage import Measured, RunUsage, Usage

from .blocks import Block, Cell, Figure, Section, Table, Text
from .spans import Words, run_link, strong
from .wording import Numeral, clipped, counted

_NAMES = {
    "input_tokens": "input tokens",
    "cached_tokens": "cached, of those",
    "output_tokens": "output tokens",
    "reasoning_tokens": "reasoning, of those",
    "latency_ms": "latency",
}
_PARTS = ("cached_tokens", "reasoning_tokens")
_HEADER = ("figure", "total", "median", "95th percentile", "responses that gave it")


def blocks(report: Keys) -> Iterator[Block]:
    """A section for the run and one for each grader. There is none where nothing is to be said."""
    for metric, used in _parts(report):
        title: Words = "Tokens and latency"
        if metric is not None:
            title = f"Tokens and latency of grading {metric}, in run ", run_link(used["run"])
        if figures := _reported(used):
            rows = [_row(key, each, used["responses"]) for key, each in figures.items()]
            inner = [Table(_HEADER, rows), *_cost(used)]
        else:
            inner = [Text(_why_none(used), "quiet")]
        yield Section(title, inner, "usage" if metric is None else "")


def summary(report: Keys) -> Iterator[Block]:
    """A line for the run and one for each grader, for a short report."""
    for metric, used in _parts(report):
        name = "Usage" if metric is None else f"Usage of grading {metric}"
        yield Figure(name, "; ".join(_phrases(used)) if _reported(used) else _why_none(used))


def _parts(report: Keys) -> Iterator[tuple[str | None, RunUsage]]:
    """The run's usage and then its graders', each with the metric that it grades."""
    usage: Usage | None = report["context"].get("usage")
    if usage is None:
        return
    if _reported(usage) or usage["prices"] or usage["derived_from"]:
        yield None, usage
    for metric, used in usage["graders"].items():
        if _reported(used) or used["prices"]:
            yield clipped(metric), used


def _reported(used: RunUsage) -> dict[str, Measured]:
    """The figures that any response gave, without the parts that came to zero."""
    figures = cast(dict[str, Measured], used)
    given = (key for key in _NAMES if figures[key]["reported"])
    return {key: figures[key] for key in given if figures[key]["total"] or key not in _PARTS}


def _why_none(used: RunUsage) -> Words:
    if source := used["derived_from"]:
        return "Nothing was spent anew: the responses are those of run ", run_link(source), "."
    return "No response reported its tokens, so the cost is unknown."


def _row(key: str, figure: Measured, responses: int) -> list[Cell]:
    form = _duration if key == "latency_ms" else _tokens
    values = (form(each or 0) for each in (figure["total"], figure["median"], figure["p95"]))
    return [_NAMES[key], *values, Numeral(f"{figure['reported']:,} of {responses:,}")]


def _cost(used: RunUsage) -> Iterator[Block]:
    if prices := used["prices"]:
        read, written = (f"{each:,.10g}" for each in (prices["input"], prices["output"]))
        notes = [f"at {read} for a million input tokens, and {written} for a million output tokens"]
        if used["cached_tokens"]["total"]:
            notes.append("cached tokens are charged as any other input")
        yield Figure("Cost", strong(_amount(used)), notes)


def _amount(used: RunUsage) -> str:
    """The cost, with at least two places and three digits, and whether it is only a part."""
    if (cost := used["cost"]) is None:
        return "unknown, since no response reported its tokens"
    places = min(max(2, 2 - floor(log10(cost))), 9) if cost else 2
    least = min(used["input_tokens"]["reported"], used["output_tokens"]["reported"])
    return "at least " * (least < used["responses"]) + f"{cost:,.{places}f}"


def _phrases(used: RunUsage) -> Iterator[str]:
    def part(*figures: Measured) -> str:
        fewest = min(each["reported"] for each in figures)
        share = f" (from {fewest:,} of {counted(used['responses'], 'response')})"
        return share * (fewest < used["responses"])

    sides = {"input": used["input_tokens"], "output": used["output_tokens"]}
    if told := {name: each for name, each in sides.items() if each["reported"]}:
        totals = " and ".join(f"{each['total']:,} {name}" for name, each in told.items())
        yield f"{totals} tokens{part(*told.values())}"
    if (latency := used["latency_ms"])["reported"]:
        median, slow = (_duration(each or 0) for each in (latency["median"], latency["p95"]))
        yield f"median latency {median}, 95th percentile {slow}{part(latency)}"
    if used["prices"]:
        yield f"cost {_amount(used)}"


def _tokens(count: float) -> Numeral:
    return Numeral(f"{count:,.1f}".removesuffix(".0"))


def _duration(milliseconds: float) -> Numeral:
    if milliseconds < 999.5:
        return Numeral(f"{milliseconds:,.0f} ms")
    return Numeral(f"{milliseconds / 1000:,.{2 if milliseconds < 100_000 else 0}f} s")
