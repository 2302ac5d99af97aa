"""Counts, shares and states, put into words the same way everywhere."""

import json
from collections.abc import Mapping
from typing import Any


def inert(text: object) -> str:
    """One line, with escapes, line breaks and other invisible characters spelled out."""
    whole = str(text)
    if whole.isprintable():
        return whole
    return "".join(c if c.isprintable() else f"<U+{ord(c):04X}>" for c in whole)


def counted(count: int, one: str, many: str | None = None) -> str:
    """`1 trial`, `1,200 trials`."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def percent(share: float | None) -> str:
    """Rounding never turns "nearly all" into all, or "a few" into none."""
    if share is None:
        return "none"
    shown = f"{share:.1%}"
    if shown == "100.0%" and share < 1:
        return ">99.9%"
    return "<0.1%" if shown == "0.0%" and share > 0 else shown


def clipped(text: object, limit: int = 60) -> str:
    whole = str(text)
    return whole if len(whole) <= limit else whole[: limit - 1] + "…"


def tally(counts: Mapping[str, int], most: int = 8) -> str:
    """`hold 20, permit 3`, the commonest first."""
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    shown = ", ".join(f"{clipped(name)} {count:,}" for name, count in ordered[:most])
    return shown + (f", and {len(ordered) - most:,} more" if len(ordered) > most else "")


def settings_in_words(settings: Mapping[str, object]) -> str:
    return ", ".join(
        f"{clipped(name)} {clipped(value if isinstance(value, str) else json.dumps(value))}"
        for name, value in list(settings.items())[:20]
    )


def accounted(run: Mapping[str, Any]) -> str:
    """`60 trials planned: 57 valid, 2 invalid, 1 missing`."""
    status = run["status_counts"]
    absent = "unanswered" if run.get("state") == "open" else "missing"
    return (
        f"{counted(run['planned_trials'], 'trial')} planned: {status['valid']:,} valid, "
        f"{status['invalid']:,} invalid, {status['missing']:,} {absent}"
    )


def standing(run: Mapping[str, Any]) -> str:
    """A run's state, with what qualifies it."""
    qualities = (key for key in ("retracted", "retrospective") if run.get(key))
    return ", ".join([run["state"], *qualities])


def standing_of_report(report: Mapping[str, Any]) -> str:
    context = report["context"]
    return standing({**report, "state": context["state"], "retracted": context["retraction"]})


def problems_in_words(record: Mapping[str, Any]) -> str:
    return ", ".join(" ".join(problem.values()) for problem in record["problems"])


def outcome_in_words(record: Mapping[str, Any]) -> str:
    """What a trial's record says beyond its status."""
    said = [record["cause"] or ", ".join(dict.fromkeys(p["code"] for p in record["problems"]))]
    if record["status"] == "valid" and "agrees" in record:
        said.append("agrees" if record["agrees"] else "disagrees")
    keys = ("decision", "reference") if "decision" in record else ("score", "track")
    said += [f"{key} {clipped(record[key])}" for key in keys if record.get(key) is not None]
    return ", ".join(filter(None, said))


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:z.3f}"


def interval(ends: list[float] | None) -> str:
    return " to ".join(map(number, ends)) if ends else "-"
