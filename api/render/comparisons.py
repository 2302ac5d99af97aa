"""The documents that hold a run against other runs, or against a gate's limits."""

from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.reports import Counts, GateCheck
from evidence_ledger.records.strict_json import Json
from evidence_ledger.records.views import GateResult, ReportView

from . import run_warnings
from .blocks import Bar, Block, Cell, Notice, Section, Table, Text
from .protocols import view, view_of
from .spans import Span, badge, plain, run_link, strong
from .wording import (
    NOT_ASSESSED,
    STATUSES,
    accounted,
    as_text,
    by_status,
    clipped,
    counted,
    interval,
    number,
    percent,
    signed,
    standing,
)

RUN_HEADER = ("run", "state", "candidate", None, "planned", *STATUSES)
_GRADES_WITHDRAWN = "not met, since its grading is retracted or abandoned"
_SUBJECTS = {
    "min_agreement": "agreement over planned trials",
    "min_value": "the first metric",
    "max_value": "the first metric",
    "max_invalid": "invalid trials",
    "max_missing": "missing trials",
}


def of(ledger: Connection, pairs: Sequence[Keys]) -> Iterator[Block]:
    """One comparison in full, or several together. Each run's unusable trials come first."""
    protocol = ledger.run(pairs[0]["a"]["run"], context=False)["protocol"]
    for run in dict.fromkeys(pair[side]["run"] for side in "ab" for pair in pairs):
        for each in run_warnings.of_run(ledger.run(run)):
            yield Notice(each.code, (run_link(run), f": {plain(each.words)}"), each.tone)
    for metric in dict.fromkeys(pair.get("metric") for pair in pairs):
        yield _sides(ledger, metric, [pair for pair in pairs if pair.get("metric") == metric])
    if len(pairs) == 1:
        yield from view(protocol).difference(pairs[0])
        yield _plans(pairs[0])
    else:
        yield from view(protocol).differences(pairs)
        yield Text(
            "Each interval holds for its own pair. Among many, some leave out zero by chance.",
            "quiet",
        )
    yield Text(NOT_ASSESSED, "quiet")


def _sides(ledger: Connection, metric: str | None, pairs: Sequence[Keys]) -> Section:
    """Each run that is compared on a metric, or else on agreement, with what qualifies it."""
    sides = {pair[side]["run"]: pair[side] for side in "ab" for pair in pairs}
    cautions = [caution for pair in pairs for caution in _cautions(pair)]
    if metric is None:
        key = "agreement_over_planned_trials"
        rows = [(*run_row(side), percent(side.get(key))) for side in sides.values()]
        return Section("", [Table((*RUN_HEADER, "agreement"), rows), *cautions])
    rows = [(*run_row({**s, "agreements": None}), number(s["value"])) for s in sides.values()]
    for run in sides:
        own = view_of(ledger, ledger.run(run)).cautions(metric)
        cautions += [Notice(n.code, (run_link(run), f": {plain(n.words)}"), n.tone) for n in own]
    return Section("", [Table((*RUN_HEADER, clipped(metric, 24)), rows), *cautions])


def beyond_reach(count: int) -> Notice:
    """The notice of the siblings that a limited token is not shown."""
    sharing = counted(count, "run shares", "runs share")
    words = strong("Beyond this token:"), f" {sharing} these cases, but cannot be shown."
    return Notice("hidden_siblings", words)


def run_row(run: Keys) -> Sequence[Cell]:
    """The cells under `RUN_HEADER`, for a sibling or one side of a comparison."""
    counts = run["status_counts"]
    # A side's own counts leave out the cases that the other run lacks, as its agreements do.
    bar = Bar(
        cast(Counts, run) if "valid" in run else counts,
        run.get("agreements"),
        run["state"] == "open",
    )
    candidate = Span(clipped(run["candidate"] or "", 30), hint=run["candidate"] or "")
    names = run_link(run["run"]), badge(standing(run)), candidate
    return *names, bar, run["planned_trials"], *by_status(counts)


def _cautions(pair: Keys) -> Iterator[Notice]:
    a, b = pair["a"], pair["b"]
    for side, other in ((a, b), (b, a)):
        if left_out := side["cases_left_out"]:
            does = f"agrees in {percent(side['agreement'])} of"
            if "value" in side:
                does = f"has a mean of {number(side['value'])} over"
            yield Notice(
                "cases_left_out",
                f"Left out: {counted(left_out, 'case')} of {side['run']} that {other['run']} lacks."
                f" On the rest it {does} {side['planned']:,}.",
            )
    if changed := pair["changed_references"]:
        cases = counted(changed, "case")
        yield Notice(
            "changed_references",
            f"{a['run']} and {b['run']} have different references for {cases}.",
        )


def _plans(pair: Keys) -> Section:
    rows = [(clipped(d["term"]), _term(d["a"]), _term(d["b"])) for d in pair["plan_differences"]]
    if not rows:
        return Section("", [Text("Nothing differs between the plans.")], "plans")
    table = Table(["term", *(run_link(pair[side]["run"]) for side in "ab")], rows)
    return Section("What differs between the plans", [table], "plans")


def _term(value: Json) -> str:
    return "-" if value is None else clipped(as_text(value), 300)


def of_gate(ledger: Connection, result: GateResult) -> Iterator[Block]:
    """Whether a run kept a gate's limits. It never says that the candidate passed."""
    verdict = gate_verdict(result["met"], result["state"], result["retracted"])
    if verdict == "not met" and all(check["met"] for check in result["checks"]):
        verdict = _GRADES_WITHDRAWN
    yield Notice(
        "gate", f"Run {result['run']}: the gate is {verdict}.", "good" if result["met"] else "grave"
    )
    yield from run_warnings.of_run(run := ledger.run(result["run"]))
    if run.get("synthetic"):
        words = strong("Synthetic control:"), " a script answered, not a model."
        yield Notice("synthetic_control", words)
    yield Text(f"{accounted(result)}.")
    for metric in dict.fromkeys(each["metric"] for each in result["checks"] if "metric" in each):
        yield from view_of(ledger, run).cautions(metric)
    yield Section("", [gate_table(result["checks"])])
    if pair := result.get("comparison"):
        yield from _against_baseline(ledger, pair, result["checks"][-1])
    if others := result["siblings"]:
        yield Text(
            f"{counted(others, 'other run shares', 'other runs share')} cases with this one."
        )
    yield Text("Production authorisation: not assessed. A gate says only whether limits were kept.")


def _against_baseline(ledger: Connection, pair: Keys, check: GateCheck) -> Iterator[Block]:
    """What the limit on a drop was held against, and how sure that is."""
    run, baseline = pair["a"]["run"], pair["b"]["run"]
    worst, best = pair.get("scale", (0, 1))
    rising = best > worst
    low, high = sorted(end * (-1 if rising else 1) for end in pair["interval"])
    order = f"{baseline} minus {run}" if rising else f"{run} minus {baseline}, as lower is better"
    said: list[Block] = [
        Text(
            f"The drop is {order}: {signed(check['value'])}, with a 95% interval of "
            f"{interval((low, high), signed)}. The limit is on the drop, not on its interval."
        )
    ]
    if low <= check["bound"] < high:
        why = "The interval lies on both sides of the limit, so other cases could give the other"
        said.append(Notice("uncertain", f"{why} verdict."))
    if unusable := pair["b"]["planned_trials"] - pair["b"]["status_counts"]["valid"]:
        trials = counted(unusable, "invalid or missing trial")
        why = "Each counts as the worst, which makes the baseline easier to match."
        said.append(Notice("weak_baseline", f"The baseline has {trials}. {why}"))
    for each in run_warnings.of_run(ledger.run(baseline)):
        said.append(Notice(each.code, (run_link(baseline), f": {plain(each.words)}"), each.tone))
    yield Section("", said)
    yield _sides(ledger, pair.get("metric"), [pair])
    yield from view(ledger.run(run, context=False)["protocol"]).difference(pair)
    yield _plans(pair)


def gate_verdict(met: bool, state: str, retracted: bool) -> str:
    if retracted or state == "abandoned":
        return f"not met, since the run is {'retracted' if retracted else 'abandoned'}"
    return "met" if met else "not met"


def frozen_verdict(report: ReportView) -> str | None:
    """The verdict, as of now, of the gate that a report's plan froze, if it froze one."""
    if "gate" not in report:
        return None
    context, metrics = report["context"], cast(Keys, report).get("metrics", {})
    verdict = gate_verdict(report["gate"]["met"], context["state"], bool(context["retraction"]))
    limited = (metrics[check["metric"]] for check in report["gate"]["checks"] if "metric" in check)
    gradings = (each["grading"] for each in limited if "grading" in each)
    is_withdrawn = any(each["retracted"] or each["state"] == "abandoned" for each in gradings)
    return _GRADES_WITHDRAWN if verdict == "met" and is_withdrawn else verdict


def gate_table(checks: Iterable[GateCheck]) -> Table:
    rows = [
        (
            *_limit(check),
            "-" if check["value"] is None else check["value"],
            badge("yes", "agrees") if check["met"] else badge("NO", "disagrees"),
            "in the plan" if check.get("frozen", True) else "after scoring",
        )
        for check in checks
    ]
    return Table(["limit on", "bound", "value", "met", "set"], rows)


def limits_in_words(limits: Keys) -> str:
    checks = [{"limit": name, "bound": limits[name]} for name in _SUBJECTS if name in limits]
    for check in checks:
        if "metric" in limits and check["limit"] not in ("max_invalid", "max_missing"):
            check["metric"] = limits["metric"]
    checks += [{"limit": "max_cell", "bound": c["max"], **c} for c in limits.get("max_cells", ())]
    return checks_in_words(checks)


def checks_in_words(checks: Iterable[Keys]) -> str:
    return "; ".join(" ".join(_limit(check)) for check in checks)


def _limit(check: Keys) -> tuple[str, str]:
    """What a check limits, and its bound."""
    name = check["limit"]
    bound = f"at {'least' if name.startswith('min_') else 'most'} {check['bound']}"
    if name == "max_drop":
        return f"drop in {clipped(check['metric'])}", bound
    if name == "max_cell":
        return (
            f"reference {clipped(check['reference'])}, decision {clipped(check['decision'])}",
            bound,
        )
    return clipped(check.get("metric") or _SUBJECTS.get(name, name)), bound
