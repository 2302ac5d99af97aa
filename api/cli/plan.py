"""The commands that record suites and plans: `plan`, `register`, `suites` and `rescore`.

Neither a suite nor a plan can be taken back, so each command checks all it can beforehand.
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evidence_ledger.records import limits
from evidence_ledger.records.errors import Fault, InvalidInput, NotFound, Refused, quoted
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.locations import Database, Location
from evidence_ledger.records.runs import Proposal
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Suite
from evidence_ledger.records.views import Identity, RunView, SuiteListing

from ..client.connection import require_unused
from ..collect.provider import CONSTANT, is_provider
from ..files.new_files import new_folder
from ..render import run_warnings
from ..render.run_report import plan_facts
from ..render.wording import clipped, counted
from .collect import advise_on_grading
from .comparing import FLAGS, Limits, gate_options
from .listings import advise_on_folder
from .options import (
    PATH,
    Place,
    Reader,
    file_options,
    ledger_options,
    option,
    option_group,
    wants_json,
)
from .output import advise, end_if_json, note, say, show, table
from .prices import Prices, keep_prices, price_options
from .reports import no_trials_option, present
from .settings import judge_options, settings_options
from .start import MADE, PLAN_NAMES
from .witnessing import have_cosigned, plan_policy_option, prepare

if TYPE_CHECKING:
    from evidence_ledger.chain.policies import Policy

_FAULTS_SHOWN = 10
_NUMBERS = ("repetitions", "max_attempts", "timeout_seconds")
_FLAGS = {name: f"--{name}" for name in ("run", "candidate", "repetitions")} | FLAGS
_FLAGS |= {"max_attempts": "--max-attempts", "timeout_seconds": "--timeout"}
"""The flag that sets each term of a plan."""


@dataclass(frozen=True, slots=True)
class Choices:
    """What the options that `plan` and `run` share say of a plan."""

    repetitions: int
    max_attempts: int
    timeout_seconds: int
    intake: Path | None
    split: str | None
    note: str | None
    gate_limits: Limits
    settings: JsonObject
    judge: JsonObject
    prices: Prices | None

    def checked(self, suite: Suite, run: str, candidate: str) -> JsonObject:
        """The keywords for `Connection.plan`. It raises every fault that needs no ledger."""
        from ..collect import judges

        terms = {
            "intake": _read_intake(self.intake),
            "settings": self.settings or None,
            "split": self.split,
            "note": self.note,
            "gate": self.gate_limits.as_json(lambda: suite.definition.manifest.get("labels")),
            "judge": judges.frozen(suite, self.judge, self.split) or None,
        }
        terms = {name: value for name, value in terms.items() if value is not None}
        numbers = {name: getattr(self, name) for name in _NUMBERS}
        _check(suite, run, numbers, {"candidate": candidate, **terms}, self.intake)
        _check_provider(suite, terms)
        return numbers | terms


plan_options = option_group(
    "choices",
    option("--repetitions N", "Trials per case.", default=1),
    option("--split NAME", "Take only the cases of this split."),
    option("--intake FILE", "A JSON intake rule, in place of the suite's."),
    option("--max-attempts N", "Tries per trial.", default=3),
    option(
        "--timeout SECONDS", "How long an attempt claims its trial.", "timeout_seconds", default=600
    ),
    option("--note TEXT", "A note, frozen with the plan."),
    settings_options,
    judge_options,
    gate_options,
    price_options,
)(Choices)


@click.command()
@click.argument("folder", metavar="SUITE", type=PATH)
@option("--run NAME", "The run's name. It is never reused.", required=True)
@option("--candidate LABEL", "What is being evaluated.", required=True)
@option(
    "--retrospective",
    "Declare that the responses already exist. Only then can they be imported by case id.",
)
@option("--output DIR", "Write the prompt and the inputs to this new folder, for your own client.")
@option("--init", "Make the ledger, if --ledger DIR holds none.")
@plan_policy_option
@plan_options
@file_options
@ledger_options
def plan(
    folder: Path,
    run: str,
    candidate: str,
    retrospective: bool,
    output: Path | None,
    init: bool,
    policy: "Policy | None",
    choices: Choices,
    reader: Reader,
    place: Place,
) -> None:
    """Register the suite in the folder SUITE, and freeze a plan of trials over it.

    No model is called. A provider, model or generation setting that is given here is frozen with
    the plan, and `collect` then uses it and refuses any other. The judge is frozen too, and limits
    such as --min-agreement are frozen as the run's gate.

    \b
    evidence-ledger plan my-suite --run pilot-1 --candidate reviewer-a --ledger my-ledger --init
    """
    from ..files import run_folder
    from ..files.suite_folder import spooled_suite

    private = place.folder.key_file if isinstance(place.folder, Database) else place.folder
    if output and private and private.resolve().is_relative_to(output.resolve()):
        raise click.UsageError("The ledger holds the references, so it cannot be inside --output.")
    suite = spooled_suite(folder, reader.columns, reader.encoding)
    manifest, terms = suite.definition.manifest, choices.checked(suite, run, candidate)
    warn(suite, choices)
    with ExitStack() as stack:
        if output:
            stack.enter_context(new_folder(output))
        made = make_ledger(place.local()) if init else None
        if made and not wants_json():
            say(MADE.format(place.folder))
            say(f"  {made['vkey']}")
        ledger = stack.enter_context(place.open())
        require_unused(ledger, run)
        terms["attachments"] = prepare(ledger, policy)
        suite_id = ledger.register(suite)["id"]
        view = ledger.plan(suite_id, run, candidate, retrospective=retrospective, **terms)
        keep_prices(ledger, run, choices.prices)
        have_cosigned(ledger, policy, place, f'Run "{run}" is frozen, and waits for witnesses.')
        try:
            if output:
                run_folder.write(ledger, run, output)
        except BaseException:
            note(f'Run "{run}" is frozen, but its folder could not be written.')
            advise("To write it", place, "trials", run, "--output", output)
            raise
        listed = _listing(ledger, view["suite"]["id"]) if manifest.get("corrects") else None
    affected = {"affected_runs": listed["affected_runs"]} if listed else {}
    end_if_json({**view, **(made or {}), **affected})
    _show(view, listed, output, place)


def _read_intake(path: Path | None) -> JsonObject | None:
    from ..files.suite_folder import read_json_file

    if path is None:
        return None
    rule = read_json_file(path)
    if not isinstance(rule, dict):
        fault = Fault(str(path), 'an intake rule is a JSON object, such as {"strip": true}')
        raise InvalidInput("invalid_plan", "The plan cannot be frozen.", [fault])
    return rule


def _check(
    suite: Suite, run: str, numbers: dict[str, Any], terms: JsonObject, intake: Path | None
) -> None:
    """Refuse a plan by the ledger's own rules, before its suite is registered."""
    from evidence_ledger.protocols import registry
    from evidence_ledger.runs import planning

    definition, protocol = suite.definition, registry.require(suite.definition.protocol)
    for name, value in terms.items():
        planning.stored_form(f"--{name}", value)
    planning.require_storable(definition, terms)
    try:
        proposal = Proposal(run, retrospective=False, terms=terms, **numbers)
        planning.check(proposal, definition, protocol)
    except InvalidInput as error:
        faults = [
            Fault(_FLAGS.get(f.where, f"{intake}, {f.where}" if intake else f.where), f.message)
            for f in error.faults
        ]
        raise InvalidInput(error.code, error.message, faults) from None
    inputs = zip(suite.cases, suite.inputs, strict=True)
    unfit = planning.unfit_cases(protocol, definition, terms.get("intake"), inputs)
    if faults := list(islice(unfit, _FAULTS_SHOWN)):
        raise InvalidInput("invalid_plan", f"The rule in {intake} does not fit the cases.", faults)
    cases = planning.in_split((case.split for case in suite.cases), terms.get("split"))
    if (trials := len(cases) * proposal.repetitions) > limits.TRIALS:
        raise InvalidInput(
            "too_many_trials",
            f"--repetitions: that makes {trials:,} trials, and a plan may have {limits.TRIALS:,}.",
        )


def _check_provider(suite: Suite, terms: JsonObject) -> None:
    """Refuse a provider that could not answer the plan. One not installed here is left alone."""
    from ..collect import questions, run_settings

    settings, definition = terms.get("settings", {}), suite.definition
    run_settings.require_workable(settings)
    family, _, label = settings.get("provider", "").partition(":")
    labels = definition.manifest.get("labels")
    if family == CONSTANT and labels and label not in labels:
        known = clipped(", ".join(labels), 200)
        raise InvalidInput("invalid_plan", f"--provider: {quoted(label)} is not one of {known}.")
    if family == CONSTANT and "metrics" in definition.manifest:
        planned = replace(suite, definition=definition.with_intake(terms.get("intake")))
        questions.provider_for(planned, settings)
    if family and is_provider(family):
        wording = questions.of_suite(suite, settings)
        rich = questions.rich_cases(suite, terms.get("split"))
        questions.require_carried(settings, "case", ((c.id, wording(given)) for c, given in rich))


def warn(suite: Suite, choices: Choices) -> None:
    """Say what a plan allows, but its author is unlikely to mean."""
    from ..collect import questions

    for metric in suite.definition.manifest.get("metrics", ()):
        if (tries := max(metric.get("pass_at", [1]))) > choices.repetitions:
            note(
                f"The metric {quoted(metric['name'])} will have no pass@{tries}, which needs "
                f"--repetitions {tries} or more. This plan has {choices.repetitions}."
            )
    if near := questions.near_conversations(suite, choices.split, choices.settings):
        note(
            f"{counted(len(near), 'input has', 'inputs have')} messages, but will be sent as JSON "
            f"text, as in case {quoted(near[0])}. A conversation has no key but messages, and "
            "each message has only role (system, user or assistant) and content. A command takes "
            "one with --setting stdin=messages."
        )


def make_ledger(folder: Location) -> Identity | None:
    """Make a ledger in the folder and return its identity, unless one is there already."""
    from evidence_ledger.service.ledger import Ledger

    try:
        Ledger(folder).disconnect()
    except NotFound:
        with Ledger.create(folder) as ledger:
            return ledger.identity()
    return None


def _show(view: RunView, suite: SuiteListing | None, output: Path | None, place: Place) -> None:
    run = view["run"]
    say(f"Froze run {run}: {counted(view['planned_trials'], 'trial')}.", "bold")
    show([plan_facts(view), *run_warnings.of_run(view)])
    if suite:
        _show_affected(suite)
    if output:
        advise_on_folder(run, output, place)
    elif view["retrospective"]:
        advise("Next, record the responses", place, "import", run, "FILE")
    elif view["plan"]["settings"].get("provider"):
        advise("Next, collect the responses", place, "collect", run)
    else:
        advise("Next, collect the responses", place, "collect", run, "--provider", "NAME")
        advise("Or, with your own client", place, "trials", run, "--output", "DIR")


@click.command()
@click.argument("folder", metavar="SUITE", type=PATH)
@file_options
@ledger_options
def register(folder: Path, reader: Reader, place: Place) -> None:
    """Record the suite in the folder SUITE without planning a run, and list the runs it corrects.

    A corrected suite keeps its name, has a new version, and says in suite.json:

    \b
    "corrects": {"version": "1", "reason": "Case 7 had the wrong reference."}
    """

    suite = reader.suite(folder)
    with place.open() as ledger:
        listed = _listing(ledger, ledger.register(suite)["id"])
    end_if_json(listed)
    cases = counted(listed["cases"], "case")
    say(f"Registered suite {listed['name']}, version {listed['version']}: {cases}.", "bold")
    say(f"  id {listed['id']}")
    _show_affected(listed)
    if affected := listed["affected_runs"]:
        again = ["rescore", affected[-1], "--run", "NAME", "--suite", folder]
        advise("To judge a scored run's responses anew", place, *again)
    else:
        advise("Next, freeze a plan", place, "plan", folder, *PLAN_NAMES)


@click.command()
@ledger_options
def suites(place: Place) -> None:
    """List every version of every suite, with its corrections and the runs that they affect."""
    from evidence_ledger.protocols import registry

    with place.open() as ledger:
        listed = list(every("suites", ledger.suites))
    end_if_json({"suites": listed, "next": None})
    if not listed:
        say("There are no suites yet.")
        return
    header = ["suite", "version", "protocol", "cases", "runs", "corrected by", "id"]
    written = [each for each in listed if not registry.nearest(each["protocol"]).is_grading]
    table(header, map(_suite_row, written))
    if made := len(listed) - len(written):
        say(f"The ledger made {made:,} more, for grading runs. --json lists them.")
    for each in listed:
        _show_affected(each)


def _suite_row(suite: SuiteListing) -> list[object]:
    names = [clipped(suite[key], 30) for key in ("name", "version", "protocol")]
    later = clipped(", ".join(each["version"] for each in suite["corrected_by"]) or "-")
    return [*names, suite["cases"], len(suite["runs"]), later, suite["id"][:12]]


@click.command()
@click.argument("source", metavar="RUN")
@option("--run NAME", "The derived run's name.", required=True)
@option("--suite DIR", "The corrected suite.", "folder")
@option("--intake FILE", "A JSON intake rule, in place of the run's.")
@option("--metric NAME", "Show this metric before and after.")
@judge_options
@file_options
@no_trials_option
@ledger_options
def rescore(
    source: str,
    run: str,
    folder: Path | None,
    intake: Path | None,
    metric: str | None,
    judge: JsonObject,
    reader: Reader,
    no_trials: bool,
    place: Place,
) -> None:
    """Judge the responses of RUN anew, under a corrected suite, or another intake rule or judge.

    No model is called. The result is a new run, marked as derived and retrospective. The report
    of RUN stays as it is, and names the new run.

    \b
    evidence-ledger rescore pilot-1 --run pilot-1-v2 --suite my-suite-v2
    """
    from evidence_ledger.runs import planning

    if not (folder or intake or judge):
        raise click.UsageError("Say what changes, with --suite DIR, --intake FILE or a new judge.")
    rule = _read_intake(intake)
    suite = reader.suite(folder) if folder else None
    with place.open() as ledger:
        view = ledger.run(source)
        require_unused(ledger, run)
        if suite:
            _require_correction(ledger, view, suite)
        judge = _new_judge(ledger, view, suite, judge)
        planning.stored_form("--intake", rule)
        if suite:
            planning.require_storable(suite.definition, _derived_terms(ledger, view, rule, judge))
        if metric:
            _require_metric(view, suite, metric)
        suite_id = ledger.register(suite)["id"] if suite else None
        report = ledger.rescore(source, run, suite=suite_id, intake=rule, judge=judge or None)
        present(ledger, report, no_trials)
        derived = ledger.run(run)
    if metric and not wants_json():
        say()
        say(
            f"{metric}: {_figure(view, metric)} before, and {_figure(derived, metric)} after.",
            "bold",
        )
    if not wants_json():
        note()
    advise_on_grading(derived, place)
    if not wants_json():
        which = ["--metric", metric] if metric else []
        advise("To see what changed", place, "compare", run, source, *which)


def _derived_terms(
    ledger: Connection, source: RunView, rule: JsonObject | None, judge: JsonObject
) -> JsonObject:
    """The terms that a rescore will freeze, to be weighed before its suite is registered."""
    plan = source["plan"]
    has_own_rule = any(each["code"] == "own_intake" for each in source["context"]["warnings"])
    terms = {
        "candidate": source["candidate"],
        "split": plan["split"],
        "settings": ledger.trials(source["run"], limit=1)["settings"] or None,
        "intake": plan["intake"] if rule is None and has_own_rule else rule,
        "judge": judge or plan.get("judge"),
    }
    return {name: value for name, value in terms.items() if value is not None}


def _values(view: RunView) -> dict[str, float | None]:
    """A scored run's value on each metric. Without metrics, it has at most its agreement."""
    headline = view.get("headline", {})
    if "agreement_over_planned_trials" in headline:
        return {"agreement": headline["agreement_over_planned_trials"]}
    return {name: figures["value"] for name, figures in headline.get("metrics", {}).items()}


def _figure(view: RunView, metric: str) -> str:
    values = _values(view)
    if metric not in values:
        return "absent"
    return "not yet graded" if values[metric] is None else f"{values[metric]:.3f}"


def _require_metric(view: RunView, suite: Suite | None, metric: str) -> None:
    added = suite.definition.manifest.get("metrics", ()) if suite else ()
    known = dict.fromkeys([*_values(view), *(each["name"] for each in added)])
    # A run with no report has a better message coming.
    if "headline" in view and metric not in known:
        has = clipped(", ".join(known), 200) or "none"
        raise InvalidInput(
            "unknown_metric",
            f"--metric: run {quoted(view['run'])} has no metric {quoted(metric)}. It has: {has}.",
        )


def _new_judge(
    ledger: Connection, view: RunView, suite: Suite | None, given: JsonObject
) -> JsonObject:
    """The judge to freeze in place of the run's, if one is given. Whichever grades is checked."""
    from ..collect import judges

    plan = view["plan"]
    if suite and given:
        return judges.frozen(suite, given, plan["split"])
    if given:
        # The ledger does not show whom the suite names, so the options must say it all.
        report: JsonObject = {**ledger.report(view["run"], trials=False)}
        kinds = [{"name": n, "kind": each["kind"]} for n, each in report.get("metrics", {}).items()]
        return judges.checked({"metrics": kinds}, given)
    if suite and judges.of(suite.definition.manifest, {}):
        judges.frozen(suite, plan.get("judge", {}), plan["split"])
    return {}


def _require_correction(ledger: Connection, view: RunView, suite: Suite) -> None:
    """Refuse a suite that is no correction of the run's, before its version is taken for good."""
    own, new = view["suite"], suite.definition
    if (new.name, new.version) == (own["name"], own["version"]):
        return
    if new.name != own["name"] or not new.manifest.get("corrects"):
        raise Refused(
            "not_a_correction",
            f"--suite: to correct the suite of run {quoted(view['run'])}, suite.json needs the "
            f'name {quoted(own["name"])}, a new version, and "corrects": '
            f'{{"version": {quoted(own["version"])}, "reason": "…"}}.',
        )
    if new.prompt != ledger.trials(view["run"], limit=1)["prompt"]:
        raise Refused(
            "not_derivable",
            f"--suite: run {quoted(view['run'])} answered another prompt. Plan a new run.",
        )


def _listing(ledger: Connection, suite_id: str) -> SuiteListing:
    found: SuiteListing = next(s for s in every("suites", ledger.suites) if s["id"] == suite_id)
    return found


def _show_affected(suite: SuiteListing) -> None:
    """If the suite is a correction, say of what, and which runs that affects."""
    if not (stated := suite["corrects"]):
        return
    say()
    say(
        f"Version {suite['version']} of {suite['name']} corrects version {stated['version']}: "
        f"{clipped(stated['reason'], 300)}",
        "yellow",
    )
    if affected := suite["affected_runs"]:
        runs = f"{counted(len(affected), 'run is', 'runs are')} affected: {', '.join(affected)}"
        say(f"  {runs}. Old reports stand, and name the correction.")
    else:
        say("  No run in this ledger is affected.")
