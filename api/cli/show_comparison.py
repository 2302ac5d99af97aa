"""Comparisons in the terminal. Each run's invalid and missing trials come before any difference."""

import json
from collections.abc import Iterable, Sequence

from evidence_ledger.records.strict_json import Json, JsonObject

from ..render.outline import NOT_ASSESSED
from ..render.wording import clipped, counted, interval, number, percent, standing, tally
from .output import say, table

_FLIPPED = 20
_STATUSES = ("valid", "invalid", "missing")


def of_two(pair: JsonObject) -> None:
    a, b = pair["a"]["run"], pair["b"]["run"]
    _runs([pair["a"], pair["b"]])
    _cautions(pair)
    say()
    if "tracks" in pair:
        _tracks(pair)
    else:
        say(f"{a} minus {b}: {_signed(pair['difference'])}", "bold")
        say(f"  95% interval: {_ends(pair['interval'])}, which {_reading(pair['interval'])}")
        say(
            f"  In agreement over planned trials, paired on {counted(pair['cases'], 'case')} in "
            f"{counted(pair['groups'], 'independent group')}"
        )
        _flipped(pair)
    say()
    if differences := pair["plan_differences"]:
        say("What differs between the plans", "bold")
        table(["term", a, b], ((d["term"], _term(d["a"]), _term(d["b"])) for d in differences))
    else:
        say("Nothing differs between the plans.")
    say()
    say(NOT_ASSESSED)


def of_several(pairs: Sequence[JsonObject]) -> None:
    _runs({pair[side]["run"]: pair[side] for pair in pairs for side in "ab"}.values())
    for pair in pairs:
        _cautions(pair)
    say()
    if "tracks" in pairs[0]:
        for pair in pairs:
            _tracks(pair)
            say()
    else:
        say("A minus B, in agreement over planned trials", "bold")
        table(
            [
                "A",
                "B",
                "difference",
                "95% interval",
                "which",
                "cases",
                "flipped",
                "plans differ in",
            ],
            map(_pair_row, pairs),
        )
        say()
    say("Each interval holds for its own pair. Among many, some leave out zero by chance.")
    say(NOT_ASSESSED)


def _pair_row(pair: JsonObject) -> Sequence[object]:
    return (
        *(pair[side]["run"] for side in "ab"),
        _signed(pair["difference"]).rjust(10),
        _ends(pair["interval"]),
        _reading(pair["interval"]),
        pair["cases"],
        len(pair["flipped"]),
        clipped(", ".join(each["term"] for each in pair["plan_differences"]) or "-"),
    )


def _runs(sides: Iterable[JsonObject]) -> None:
    table(
        ["run", "state", "candidate", "planned", *_STATUSES, "agreement"],
        (
            (
                side["run"],
                standing(side),
                clipped(side["candidate"], 30),
                side["planned_trials"],
                *map(side["status_counts"].get, _STATUSES),
                percent(side.get("agreement_over_planned_trials")).rjust(9),
            )
            for side in sides
        ),
    )


def _cautions(pair: JsonObject) -> None:
    for side, other in ((pair["a"], pair["b"]), (pair["b"], pair["a"])):
        if left_out := side["cases_left_out"]:
            cases = counted(left_out, "case")
            say(f"Left out: {cases} of {side['run']} that {other['run']} lacks.", "yellow")
    both = f"{pair['a']['run']} and {pair['b']['run']}"
    if changed := pair["changed_references"]:
        say(f"{both} have different references for {counted(changed, 'case')}.", "yellow")
    if not pair.get("same_tier", True):
        say(f"{both} are of different tiers.", "yellow")


def _tracks(pair: JsonObject) -> None:
    a, b = pair["a"]["run"], pair["b"]["run"]
    say(f"{a} minus {b}, by track", "bold")
    say(pair["phi"]["statement"], "yellow")
    table(
        ["track", "figure", a, b, "difference", "95% interval"],
        (
            (
                name,
                t["figure"],
                *(number(t[k]) for k in ("a", "b", "difference")),
                interval(t["interval"]),
            )
            for name, t in pair["tracks"].items()
        ),
    )


def _flipped(pair: JsonObject) -> None:
    flipped, a, b = pair["flipped"], pair["a"]["run"], pair["b"]["run"]
    say()
    if not flipped:
        say("No case flipped.")
        return
    gained = sum(case["a"]["agreement"] > case["b"]["agreement"] for case in flipped)
    say(
        f"{counted(len(flipped), 'case')} flipped: {gained:,} better in {a}, "
        f"{len(flipped) - gained:,} better in {b}",
        "bold",
    )
    table(
        ["case", a, b],
        ((clipped(c["case"]), _outcome(c["a"]), _outcome(c["b"])) for c in flipped[:_FLIPPED]),
    )
    if len(flipped) > _FLIPPED:
        say(f"These are the first {_FLIPPED}. --json has them all.")


def _outcome(side: JsonObject) -> str:
    unusable = {status: side[status] for status in ("invalid", "missing") if side[status]}
    if side["planned"] > 1:
        given = tally(side["decisions"] | unusable)
        return f"{side['agreements']} of {side['planned']} agree" + (f" ({given})" if given else "")
    if unusable:
        return next(iter(unusable))
    verdict = "agrees" if side["agreements"] else "disagrees"
    return verdict + "".join(f" ({clipped(decision)})" for decision in side["decisions"])


def _signed(value: float) -> str:
    """Three places, unless those would hide which side of zero it is on."""
    return f"{value:+.3f}" if round(value, 3) or not value else f"{value:+.6f}"


def _ends(ends: Sequence[float]) -> str:
    return " to ".join(map(_signed, ends))


def _reading(ends: Sequence[float]) -> str:
    low, high = ends
    return "lies above zero" if low > 0 else "lies below zero" if high < 0 else "includes zero"


def _term(value: Json) -> str:
    if value is None:
        return "-"
    return clipped(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
