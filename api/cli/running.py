"""`run`: from a suite to its report, in one command that can be typed again.

It keeps no state of its own. It finds its run by comparing plans, and goes on from the run's state.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Suite
from evidence_ledger.records.views import RunView

from ..collect import run_settings, secrecy
from ..collect.graders.programs import Programs
from ..collect.pacing import Pace
from ..collect.provider import Access, Failure, Provider
from ..render import run_report
from ..render.wording import counted
from .collect import announce_controls, conclude, env_option, pace_options, work
from .grading import grade_run, program_options, require_gradable
from .options import (
    DEFAULT_LEDGER,
    PATH,
    Place,
    Reader,
    file_options,
    holds_ledger,
    ledger_options,
    option,
    wants_json,
)
from .output import advise, note, say, say_json, show
from .plan import Choices, make_ledger, plan_options, warn
from .prices import keep_prices
from .reports import no_trials_option, present
from .settings import JUDGE, private_url
from .start import MADE
from .witnessing import have_cosigned, plan_policy_option, prepare

if TYPE_CHECKING:
    from evidence_ledger.chain.policies import Policy

    from ..collect.asking import Wishes

_NOT_MET = 4


@click.command()
@click.argument("folder", metavar="SUITE", type=PATH)
@option("--run NAME", "The run's name. [default: the suite's and the model's]", "name")
@option("--candidate LABEL", "What is being evaluated. [default: the model]")
@option(
    "--limit N",
    "Take only the first N cases, as a version of the suite that says so.",
    type=click.IntRange(1),
)
@plan_policy_option
@plan_options
@program_options
@pace_options
@env_option
@file_options
@no_trials_option
@ledger_options
def run(
    folder: Path,
    name: str | None,
    candidate: str | None,
    limit: int | None,
    policy: Policy | None,
    choices: Choices,
    programs: Programs,
    pace: Pace,
    env: tuple[str, ...],
    reader: Reader,
    no_trials: bool,
    place: Place,
) -> int:
    """Evaluate a model on the suite in the folder SUITE: plan, collect, grade, score and report.

    Type it again to resume, or to see the report of a run that is done. Without --ledger it makes
    and uses ./evidence, where the other commands then find it. Keys come from OPENAI_API_KEY and
    ANTHROPIC_API_KEY.

    \b
    evidence-ledger run gsm8k --provider openai --model MODEL --concurrency 8
    evidence-ledger run gsm8k --provider openai --model MODEL --base-url URL --limit 50

    Exit codes: 0 done; 3 trials are left; 4 the gate is not met; 130 interrupted.
    """
    from ..collect import resuming
    from ..collect.asking import Wishes

    choices = replace(choices, settings=_with_address(choices.settings))
    candidate = candidate or resuming.usual_candidate(choices.settings)
    whole = reader.suite(folder)
    suite = resuming.first_cases(whole, limit, choices.split) if limit else whole
    usual = resuming.usual_name(suite, candidate, None if suite is whole else limit)
    terms = choices.checked(suite, name or usual, candidate)
    _require_runnable(suite, name or usual, terms)
    asking = Wishes(choices.settings, Access(private_url(), env), is_carried=True)
    judging = Wishes(terms.get("judge", {}), Access(private_url(JUDGE), env))
    place = place_or_default(place)

    with ExitStack() as stack:
        is_new = place.folder is not None and not holds_ledger(place.folder)
        ledger = None if is_new else stack.enter_context(place.open())
        name, view = resuming.find(ledger, suite, name, usual, terms | {"candidate": candidate})
        if view is None or view["state"] in ("open", "sealed"):
            _require_graders(suite, terms, programs, judging.access)
        if view is None:
            _require_candidate(suite, terms, asking.access)
            warn(suite, choices)
        ledger = ledger or stack.enter_context(opened_or_made(place))
        if view is None:
            terms["attachments"] = prepare(ledger, policy)
            view = ledger.plan(ledger.register(suite)["id"], name, candidate, **terms)
            note(f"Froze run {name}: {counted(view['planned_trials'], 'trial')}.")
        else:
            note(_standing(view))
        keep_prices(ledger, name, choices.prices)
        if policy and view["state"] == "open":
            have_cosigned(
                ledger, policy, place, f'Run "{name}" is frozen, and waits for witnesses.'
            )
        if code := _answer(ledger, view, asking, pace) or grade_run(
            ledger, name, programs, pace, judging
        ):
            if wants_json():
                say_json(ledger.run(name))
            return code
        code = _report(ledger, name, no_trials, place)
        have_cosigned(ledger, policy, place, f'Run "{name}" is done, but its end is not cosigned.')
        return code


def _with_address(settings: JsonObject) -> JsonObject:
    """The settings with the server that the environment names, so that the plan freezes it."""
    if "provider" not in settings:
        raise click.UsageError(
            "Say who answers, as in --provider openai --model NAME. "
            "To try a suite with no model: --provider constant:ANSWER"
        )
    url = run_settings.address(settings)
    return settings | {"base_url": secrecy.public_url(url)} if url else settings


def _require_runnable(suite: Suite, name: str, terms: JsonObject) -> None:
    from evidence_ledger.protocols import registry

    protocol = registry.require(suite.definition.protocol)
    if protocol.is_blind:
        raise InvalidInput("wrong_protocol", "This suite is a review. Use evidence-ledger blind.")
    protocol.require_collectable(name, terms.get("intake"))


def _require_graders(suite: Suite, terms: JsonObject, programs: Programs, access: Access) -> None:
    from ..collect import judges

    manifest = suite.definition.manifest
    require_gradable([each["kind"] for each in manifest.get("metrics", ())], programs)
    with judges.in_their_words():
        _require_ready(judges.providers(manifest, terms, access))


def _require_candidate(suite: Suite, terms: JsonObject, access: Access) -> None:
    from ..collect.questions import provider_for

    planned = replace(suite, definition=suite.definition.with_intake(terms.get("intake")))
    access = replace(access, base_url=access.base_url or run_settings.address(terms["settings"]))
    _require_ready([provider_for(planned, terms["settings"], access)])


def _require_ready(providers: Iterable[Provider]) -> None:
    """Check each provider's key, server or model, without asking it anything."""
    for provider in providers:
        try:
            with closing(provider):
                provider.prepare()
        except Failure as failure:
            why = f"{failure.detail.rstrip('.')}. Nothing was stored, and no model was asked."
            raise InvalidInput("provider_not_ready", why) from None


def place_or_default(place: Place) -> Place:
    """The place that was named or found, or else the ledger to make in the current folder."""
    return place if place.folder or place.url else Place(DEFAULT_LEDGER, is_default=True)


def opened_or_made(place: Place) -> Connection:
    folder = place.folder
    if folder is None or holds_ledger(folder):
        return place.open()
    if isinstance(folder, Path) and folder.is_dir() and any(folder.iterdir()):
        raise InvalidInput(
            "output_exists",
            f"{folder} holds other files, and no ledger. Name a new folder with --ledger DIR.",
        )
    if made := make_ledger(folder):
        if place.is_default:
            # The folder is likely to be in a checkout, and it holds the signing key.
            (DEFAULT_LEDGER / ".gitignore").write_text("*\n")
        tell = note if wants_json() else say
        tell(MADE.format(folder))
        tell(f"  {made['vkey']}")
    return place.open()


def _standing(view: RunView) -> str:
    """How far a run that was found has come."""
    planned, name = view["planned_trials"], view["run"]
    if view["state"] == "open":
        answered = planned - view["status_counts"]["missing"]
        return f"Resuming run {name}: {answered:,} of {counted(planned, 'trial')} answered."
    if view["state"] == "sealed" or view.get("awaits_grading"):
        return f"Resuming run {name}, whose responses are sealed."
    return f"Run {name} is done, so no model is asked. For another, give --run NAME."


def _answer(ledger: Connection, view: RunView, asking: Wishes, pace: Pace) -> int:
    """Collect, seal and score a run, as far as that is still to do. Return the exit code."""
    from ..collect.asking import jobs_for

    name = view["run"]
    if view["state"] == "open":
        jobs = jobs_for(ledger, [name], asking)
        announce_controls(jobs)
        if code := work(jobs, pace):
            return code
    if view["state"] in ("open", "sealed"):
        conclude(ledger, name)
    return 0


def _report(ledger: Connection, name: str, no_trials: bool, place: Place) -> int:
    """Print the report, and return the exit code that its gate calls for."""
    report = ledger.report(name, trials=False)
    gate = ledger.gate(name) if "gate" in report else None
    if wants_json():
        present(ledger, report, no_trials)
    else:
        note()
        show(run_report.short(ledger, report))
        note()
        advise("The whole report", place, "report", name)
        advise("To check it", place, "verify", "--key", "VKEY")
    return _NOT_MET if gate and not gate["met"] else 0
