"""The document of a run: its warnings, its answer, its protocol's figures, and its context."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, cast

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.contract import Keys
from evidence_ledger.records import views
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.reports import Provenance
from evidence_ledger.records.views import Context, ReportView, RunView

from . import comparisons, run_warnings, usage, witnessing, wording
from .blocks import (
    Bar,
    Block,
    Cell,
    Facts,
    Figure,
    Heading,
    Items,
    Notice,
    Section,
    Table,
    Text,
    Tone,
)
from .protocols import Findings, View, view_of
from .spans import Span, Words, address, badge, code, run_link, strong, trial_link, trials_link
from .wording import accounted, as_text, clipped, counted, moment, tally

_LATEST = 25
"""How many siblings, annotations or redactions are listed."""


def of(ledger: Connection, stored: Keys, breakdown: bool = True) -> Iterator[Block]:
    """The report of a run of any protocol. `stored` need not hold its `trials`."""
    report = cast(ReportView, stored)
    name, own, context = report["run"], view_of(ledger, report), report["context"]
    run = ledger.run(name, context=False) | {"context": context}
    verdict = comparisons.frozen_verdict(report)
    yield heading(run, verdict)
    yield from warnings(run, report["provenance"])
    bar = Bar(report["status_counts"], own.agreements(report), run=name)
    lead = [bar, *own.answer(report), *_reasons(report)]
    yield Section(trials_link(name, accounted(report)), lead, "accounting")
    yield from witnessing.stated(context.get("witnessing"))
    yield from own.sections(report, _findings(ledger, name))
    yield from usage.blocks(report)
    if breakdown:
        yield from own.breakdown(report)
    if verdicts := context["explanations"]:
        counts = ", ".join(f"{n:,} {verdict.replace('_', ' ')}" for verdict, n in verdicts.items())
        note = "These are reviewers' verdicts. They change no figure."
        yield Section("", [Figure(own.judged, strong(counts), [note])], "explanations")
    if verdict:
        table = comparisons.gate_table(report["gate"]["checks"])
        note = "A gate is a fact about one run, and authorises nothing."
        yield Section(f"The frozen gate is {verdict}", [table, Text(note, "quiet")], "gate")
    yield _plan(run, report["provenance"]["settings"], report["plan"].get("note"))
    yield _provenance(report)
    yield _context(name, context, report)
    yield Text(wording.NOT_ASSESSED, "quiet")


def short(ledger: Connection, stored: Keys) -> Iterator[Block]:
    """A report in about fifteen lines, with every warning that the whole one has."""
    report = cast(ReportView, stored)
    own = view_of(ledger, report)
    run = ledger.run(report["run"], context=False) | {"context": report["context"]}
    yield heading(run)
    yield from warnings(run, report["provenance"])
    answer = [*own.answer(report)]
    notices = [block for block in answer if isinstance(block, Notice)]
    lead = [*(block for block in answer if block not in notices), *own.summary(report), *notices]
    for status, counts in (
        ("Invalid", report["problem_counts"]),
        ("Missing", report["missing_causes"]),
    ):
        if counts:
            why = _meanings(report).get(max(counts, key=counts.__getitem__), "")
            lead.append(Figure(status, f"{tally(counts, 4)}. {why * (len(counts) == 1)}".strip()))
    lead += usage.summary(report)
    if verdict := comparisons.frozen_verdict(report):
        limits = comparisons.checks_in_words(report["gate"]["checks"])
        lead.append(Figure("Gate", f"{verdict} ({limits})", alarming=verdict != "met"))
    if siblings := report["context"]["siblings"]:
        sharing = counted(len(siblings), "other run shares", "other runs share")
        lead.append(Text(f"{sharing} cases with this one."))
    lead += witnessing.stated(report["context"].get("witnessing"))
    yield Section(accounted(report), lead)
    yield from own.examples(report, _findings(ledger, report["run"]))


def _findings(ledger: Connection, run: str) -> Findings:
    return lambda **only: ledger.findings(run, **only)["findings"]


def of_counts(run: RunView) -> Iterator[Block]:
    """A run without its results, for one that has none yet or a token that may not see them."""
    name, state, context = run["run"], run["state"], run.get("context")
    until = "Until it is scored, only counts are shown"
    why: dict[str, Words] = {
        "open": f"{until}: watching the result would invite stopping at a good moment.",
        "sealed": (f"{until}. To score it: ", code(f"evidence-ledger score {name}")),
    }
    counts: list[Block] = [Bar(run["status_counts"], is_open=state == "open")]
    if rejections := run["rejections"]:
        rejected = counted(rejections, "submission was", "submissions were")
        link = address("runs", name, "rejections") if context else None
        counts.append(Text(Span(f"{rejected} rejected.", link=link)))
    counts.append(Text(why.get(state, "This token sees counts only."), "quiet"))
    yield heading(run)
    yield from warnings(run)
    yield Section(accounted(run), counts, "accounting")
    yield from witnessing.stated(context.get("witnessing") if context else None)
    yield from surroundings(run)


def surroundings(run: RunView) -> Iterator[Block]:
    """How the document of a run ends, where its report is not at hand."""
    yield _plan(run, run["plan"]["settings"])
    if context := run.get("context"):
        yield _context(run["run"], context, {})
    yield Text(wording.NOT_ASSESSED, "quiet")


def heading(run: RunView, gate: str | None = None) -> Heading:
    badges = list(map(badge, wording.standing(run).split(", ")[1:]))
    if gate:
        words = ("gate met", "agrees") if gate == "met" else ("gate not met", "disagrees")
        badges.append(badge(*words, link="#gate"))
    subtitle = f"Candidate {run['candidate']}, on suite {_suite(run)}"
    if grades := run["plan"].get("grades"):
        subtitle = f"Grader {run['candidate']}, on the metric {clipped(grades['metric'])}"
    return Heading(f"Run {run['run']}", run["state"], subtitle, badges)


def _suite(run: RunView, separator: str = " ") -> str:
    split = f", split {run['plan']['split']}" if run["plan"]["split"] else ""
    return f"{run['suite']['name']}{separator}version {run['suite']['version']}{split}"


def warnings(run: RunView, provenance: Provenance | None = None) -> Iterator[Notice]:
    """What changes the meaning of every figure, and so comes before them."""
    if context := run.get("context"):
        if unchecked := context.get("unchecked"):
            yield _warning("unchecked", "Read from an incomplete bundle.", " ".join(unchecked))
        yield from _later_warnings(context)
    if grades := run["plan"].get("grades"):
        whose = "its trials are the responses of run ", run_link(grades["run"]), "."
        yield Notice("grades", (strong("A grading run:"), " ", *whose), "plain")
    if context and (study := context.get("study")):
        name = Span(study["study"], link=address("studies", study["study"]))
        cells = f", which has {counted(study['cells'], 'cell')}. Read it beside the others."
        yield Notice("study", (strong("One cell"), " of the study ", name, cells), "plain")
    yield from run_warnings.of_run(run)
    if (source := run["plan"]["derived_from"]) and "warnings" not in (context or {}):
        whose = "these are the responses of run ", run_link(source), ", judged anew."
        yield _warning("derived", "Derived:", *whose)
    if run["retrospective"]:
        why = "the responses existed before the plan was frozen."
        yield _warning("retrospective", "Retrospective:", why)
    if provenance:
        yield from (_warning(flag, *_flag(flag, provenance)) for flag in provenance["flags"])


def _warning(kind: str, lead: str, *rest: str | Span) -> Notice:
    tone: Tone = "grave" if kind in ("retracted", "abandoned") else "caution"
    return Notice(kind, (strong(lead), " ", *rest), tone)


def _later_warnings(context: Context) -> Iterator[Notice]:
    if context["retraction"]:
        yield _warning("retracted", "RETRACTED", _reasoned(context["retraction"]))
    if context["abandonment"]:
        yield _warning("abandoned", "ABANDONED", _reasoned(context["abandonment"]))
    for each in context["corrections"]:
        lead = f"The suite is corrected by version {clipped(each['version'])}:"
        kept = " This run keeps the references that it was planned with."
        yield _warning("corrected", lead, clipped(each["reason"], 300), kept)
    if hidden := context.get("hidden_siblings"):
        yield comparisons.beyond_reach(hidden)
    for use in context["splits"]:
        if use["held_out"] and use["uses"] > 1:
            yield _warning("held_out_reused", *_use(use))
    if redactions := context["redactions"]:
        erased = f"{counted(len(redactions), 'part was', 'parts were')} erased."
        yield _warning("redacted", "Redacted:", Span(erased, link="#since"))


def _use(use: views.SplitUse) -> tuple[str, str]:
    split = f"The {'held-out ' * use['held_out']}split {clipped(use['split'])}"
    runs = counted(use["uses"], "run")
    return f"{split} has been used by {runs}.", f"This is use {use['this_use']:,}."


def _flag(flag: str, provenance: Provenance) -> tuple[str, str]:
    """A flag of the report's provenance, as a lead and an explanation."""
    match flag:
        case "synthetic_control":
            count = counted(provenance["by_arrival"]["synthetic"], "response")
            return "Synthetic control:", f"{count} came from a script, not from a model."
        case "manual_transfer":
            count = counted(provenance["by_arrival"]["manual"], "response")
            return "Manual transfer:", f"someone copied {count} by hand."
        case "several_models":
            return "Several models answered:", f"{tally(provenance['reported_models'])}."
        case "repeated_response_id":
            count = counted(len(provenance["repeated_response_ids"]), "response id")
            why = "came with more than one reply, so the provider may have cached them."
            return "Repeated replies:", f"{count} {why}"
    return "Flagged:", f"{flag}."


def _reasoned(remark: views.Withdrawal) -> Span:
    names = dict.fromkeys(filter(None, (remark["by"], remark.get("actor_name"))))
    by = f" by {', through '.join(map(clipped, names))}" if names else ""
    reason = clipped(remark["reason"] or "reason withheld", 500)
    return Span(f"on {remark['time'][:10]}{by}: {reason}", hint=moment(remark["time"]))


def _meanings(report: ReportView) -> dict[str, str]:
    """What each problem and each cause means."""
    protocol = registry.nearest(report["protocol"], report["scorer"])
    return {**wording.CAUSES, **protocol.problem_descriptions}


def _reasons(report: ReportView) -> Iterator[Section]:
    run, words = report["run"], _meanings(report)
    rows = [
        (badge(status), code(why), trials_link(run, count, **{key: why}), words.get(why, ""))
        for status, key, counts in (
            ("invalid", "problem", report["problem_counts"]),
            ("missing", "cause", report["missing_causes"]),
        )
        for why, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    ]
    blocks: list[Block] = [Table(["status", "why", "trials", "meaning"], rows)]
    if sum(report["problem_counts"].values()) > report["status_counts"]["invalid"]:
        blocks.append(Text("An invalid response can have several problems.", "quiet"))
    if rows:
        yield Section("Why trials are invalid or missing", blocks, "reasons", "folded")


def plan_facts(run: RunView) -> Facts:
    """What a new plan froze."""
    late = "It is retrospective, and its report will say so." * run["retrospective"]
    named = {"suite": _suite(run, ", "), "candidate": run["candidate"]}
    return Facts({**named, **_terms(run, run["plan"]["settings"]), "timing": late})


def _settings(settings: Keys | None) -> str:
    chosen = list((settings or {}).items())[:20]
    return ", ".join(f"{clipped(k)} {clipped(as_text(v), 200)}" for k, v in chosen)


def _terms(run: RunView, settings: Keys | None) -> dict[str, Words]:
    plan = run["plan"]
    attempts = f"{counted(plan['max_attempts'], 'attempt')} of {plan['timeout_seconds']:,} s"
    return {
        "trials": f"{plan['repetitions']:,} for each case, with up to {attempts}",
        "settings": _settings(settings),
        "judge": _settings(plan.get("judge")),
        "gate": comparisons.limits_in_words(plan["gate"] or {}),
        "plan": (f"event {plan['seq']}, hash ", code(plan["hash"])),
    }


def _plan(run: RunView, settings: Keys | None, note: str | None = None) -> Section:
    plan, uses = run["plan"], run["context"]["splits"] if "context" in run else []
    done_by = run["context"].get("done_by", {}) if "context" in run else {}
    facts = _terms(run, settings) | {
        "frozen": moment(plan["time"]),
        "done by": ", ".join(f"{clipped(name)} ({step})" for step, name in done_by.items()),
        "scorer": f"{run['protocol']}, version {plan['scorer']}",
        "split": " ".join(sentence for use in uses for sentence in _use(use)),
        "intake": code(clipped(as_text(plan["intake"]), 1000)) if plan["intake"] else "",
        "note": clipped(note or "", 1000),
    }
    if "grades" in plan:
        del facts["split"]  # The ledger chose it.
    if "headline" in run:
        del facts["gate"]  # A report gives it a section of its own.
    return Section("The plan", [Facts(facts)], "plan", "half")


def _provenance(report: ReportView) -> Section:
    provenance, retries = report["provenance"], report["retries"]
    attempts = f"{retries['attempts']:,} recorded"
    if retries["failures"]:
        attempts += f"; failed: {tally(retries['failures'])}"
    if unannounced := provenance["without_attempt"]:
        attempts += f"; {counted(unannounced, 'response')} came without one"
    link = address("runs", report["run"], "rejections") if report["rejections"] else None
    rejected = Span(counted(report["rejections"], "submission"), link=link)
    senders, names = Counter[str](), report["context"].get("names", {})
    for actor, count in provenance["by_actor"].items():
        senders[names.get(actor, actor)] += count
    facts: dict[str, Words] = {
        "arrived": tally(provenance["by_arrival"]),
        "sent by": tally(senders),
        "models": tally(provenance["reported_models"]),
        "stopped": tally(provenance["stop_reasons"]),
        "attempts": attempts,
        "retried": counted(retries["retried_trials"], "trial"),
        "rejected": (rejected, " during collection"),
    }
    return Section("Provenance", [Facts(facts)], "provenance", "half")


def _context(run: str, context: Context, report: Keys) -> Section:
    blocks = [*_remarks(run, context, report)]
    if derived := context["derived_runs"][-_LATEST:]:
        names = [part for name in derived for part in (", ", run_link(name))][1:]
        blocks.append(Text(("Its responses were judged anew in ", *names, ".")))
    if context["siblings"] or "hidden_siblings" not in context:
        blocks += _siblings(run, context["siblings"], report)
    runs = counted(context["runs_in_ledger"], "run")
    events = counted(context["ledger_size"], "event")
    return Section(f"Context, as of a ledger with {runs} and {events}", blocks, "since")


def _remarks(run: str, context: Context, report: Keys) -> Iterator[Block]:
    if later := context["later_rejections"]:
        rejected = counted(later, "later submission was", "later submissions were")
        yield Text(Span(f"{rejected} rejected.", link=address("runs", run, "rejections")))
    # An annotation that became part of the report is shown there.
    notes = [a for a in context["annotations"] if a["content"] != report.get(a["kind"], ...)]
    if notes:
        kinds = tally(Counter(each["kind"] for each in notes))
        yield Text(f"{counted(len(notes), 'annotation')} ({kinds}){_latest(notes)}:")
        yield Items([_annotation(run, each) for each in notes[-_LATEST:]])
    if redactions := context["redactions"]:
        erasures = [[*parts] for _, parts in groupby(redactions, _occasion)]
        yield Text(f"{counted(len(erasures), 'redaction')}{_latest(erasures)}:")
        yield Items([_redaction(run, parts) for parts in erasures[-_LATEST:]])


def _annotation(run: str, each: views.Annotation) -> Words:
    about = (" on trial ", trial_link(run, each["trial"])) if each["trial"] else ()
    content = each["content"]
    text = content["text"] if content and list(content) == ["text"] else content
    said = "redacted" if content is None else wording.inert(clipped(as_text(text), 300))
    by = f" by {wording.who(each)}" * ("actor_name" in each)
    return (
        strong(each["kind"]),
        *about,
        f"{by}: {said}",
        Span(f" ({moment(each['time'])})", "quiet"),
    )


def _occasion(part: views.Redaction) -> tuple[object, ...]:
    """What the parts that one redaction erased have in common."""
    return part["trial"] or part["event"], part["time"], part["reason"], part["by"]


def _redaction(run: str, parts: Sequence[views.Redaction]) -> Words:
    first, roles = parts[0], Counter(each["role"] for each in parts)
    trial = first["trial"]
    about = ("trial ", trial_link(run, trial)) if trial else (f"event {first['event']}",)
    erased = ", ".join(role + f" ({count:,})" * (count > 1) for role, count in roles.items())
    return f"the {erased} of ", *about, ", ", _reasoned(first)


def _siblings(run: str, siblings: Sequence[views.Sibling], report: Keys) -> Iterator[Block]:
    if not siblings:
        yield Text("No other run shares a case with this one.")
        return
    sharing = counted(len(siblings), "sibling run shares", "sibling runs share")
    states = tally(Counter(each["state"] for each in siblings))
    yield Text(f"{sharing} cases with this one ({states}){_latest(siblings)}:")
    rows, has_metrics = [], any(_is_worded(each["headline"]) for each in siblings)
    for each in siblings[-_LATEST:]:
        agreements, headline = each["agreements"], each["headline"]
        figures: list[Cell] = [wording.result(headline)]
        if not has_metrics:
            figures.insert(0, wording.number(None) if agreements is None else agreements)
        compare = Span("Compare", "action", link=address("compare", run=[run, each["run"]]))
        comparable = agreements is not None and "agreements" in report
        if "metric" in headline and "metric" in report:
            values = headline["value"], report["value"]
            comparable = headline["metric"] == report["metric"] and None not in values
        rows.append([*comparisons.run_row(each), *figures, compare if comparable else ""])
    titles = ["result"] if has_metrics else ["agree", "share"]
    yield Table((*comparisons.RUN_HEADER, *titles, None), rows)


def _is_worded(headline: Keys) -> bool:
    """Whether a sibling's result is anything but its agreement."""
    return "metric" in headline or "improvement" in headline


def _latest(items: Sequence[object]) -> str:
    return f"; the latest {_LATEST}" * (len(items) > _LATEST)


def trial_table(run: RunView, own: View[Any], records: Iterable[Keys]) -> Table:
    """A row for each trial, with the columns that the run's protocol lists."""
    rows = [
        (
            trial_link(run["run"], record["trial"], wording.case_name(run, record)),
            badge(own.verdict(record) + ", reserve" * ("reserve_for" in record)),
            *own.cells(record),
            record["cause"] or wording.problem_codes(record),
            record["attempts"],
        )
        for record in records
    ]
    return Table(("case", "outcome", *own.listing(), "why", "attempts"), rows)
