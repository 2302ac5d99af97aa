"""`plan`: everything is checked first, since neither a suite nor a plan can be taken back."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evidence_ledger.records import limits
from evidence_ledger.records.errors import Fault, InvalidInput, NotFound, quoted
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import require_unused
from ..files.new_folder import new_folder
from .file_options import file_options
from .gate_options import FLAGS, Limits, gate_options
from .options import Place, json_option, place_options
from .output import note, say, say_json
from .settings import settings_options
from .setup import show_identity
from .show_suite import listing, show_affected
from .wording import advise, clipped, counted

if TYPE_CHECKING:
    from evidence_ledger.records.suites import Suite
    from evidence_ledger.records.views import Identity, RunView, SuiteListing

_PATH = click.Path(path_type=Path)
_FAULTS_SHOWN = 10
_FLAGS = {
    "run": "--run",
    "candidate": "--candidate",
    "repetitions": "--repetitions",
    "max_attempts": "--max-attempts",
    "timeout_seconds": "--timeout",
    **FLAGS,
}


@click.command()
@click.argument("folder", metavar="SUITE", type=_PATH)
@click.option("--run", required=True, metavar="NAME", help="The run's name. It is never reused.")
@click.option("--candidate", required=True, metavar="LABEL", help="What is being evaluated.")
@click.option("--repetitions", default=1, metavar="N", show_default=True, help="Trials per case.")
@click.option(
    "--intake", type=_PATH, metavar="FILE", help="An intake rule, in place of the suite's."
)
@click.option(
    "--retrospective",
    is_flag=True,
    help="Declare that the responses already exist. Only then can they be imported by case id.",
)
@click.option(
    "--output",
    type=_PATH,
    metavar="DIR",
    help="Write the prompt and the inputs to this new folder, for your own client.",
)
@click.option("--max-attempts", default=3, metavar="N", show_default=True, help="Tries per trial.")
@click.option(
    "--timeout",
    default=600,
    metavar="SECONDS",
    show_default=True,
    help="How long an attempt claims its trial.",
)
@click.option("--split", metavar="NAME", help="Take only the cases of this split.")
@click.option("--note", "remark", metavar="TEXT", help="A note, frozen with the plan.")
@click.option("--init", is_flag=True, help="Make the ledger, if --ledger DIR holds none.")
@gate_options
@file_options
@settings_options
@place_options
@json_option
def plan(
    folder: Path,
    run: str,
    candidate: str,
    repetitions: int,
    intake: Path | None,
    retrospective: bool,
    output: Path | None,
    max_attempts: int,
    timeout: int,
    split: str | None,
    remark: str | None,
    init: bool,
    gate_limits: Limits,
    columns: dict[str, str],
    encoding: str | None,
    settings: JsonObject,
    place: Place,
    as_json: bool,
) -> None:
    """Register the suite in the folder SUITE, and freeze a plan of trials over it.

    No model is called. A provider, model or generation setting that is given here is frozen with
    the plan, and `collect` then uses it and refuses any other. Limits such as
    --min-agreement are frozen as the run's gate.

    \b
    evidence-ledger plan my-suite --run pilot-1 --candidate reviewer-a --ledger my-ledger --init
    """
    from ..files import run_folder
    from ..files.suite_folder import read_suite

    choices: dict[str, Any] = {
        "repetitions": repetitions,
        "max_attempts": max_attempts,
        "timeout_seconds": timeout,
        "retrospective": retrospective,
    }
    if output and place.folder and place.folder.resolve().is_relative_to(output.resolve()):
        raise click.UsageError("The ledger holds the references, so it cannot be inside --output.")
    rule = read_intake(intake) if intake else None
    optional = {"intake": rule, "settings": settings or None, "split": split, "note": remark}
    terms: JsonObject = {name: value for name, value in optional.items() if value is not None}
    suite = read_suite(folder, columns=columns, encoding=encoding)
    manifest = suite.definition.manifest
    if gate := gate_limits.as_json(lambda: manifest.get("labels")):
        terms["gate"] = gate
    _check(suite, run, choices, {"candidate": candidate, **terms}, intake)
    with ExitStack() as stack:
        if output:
            stack.enter_context(new_folder(output))
        made = _make_ledger(place.local()) if init else None
        if made and not as_json:
            show_identity(place.local(), made)
        ledger = place.open()
        stack.callback(ledger.disconnect)
        require_unused(ledger, run)
        suite_id = ledger.register(suite)["id"]
        # A large suite and its trials together would need twice the memory.
        del suite
        view = ledger.plan(suite_id, run, candidate, **choices, **terms)
        try:
            if output:
                run_folder.write(ledger, run, output)
        except BaseException:
            note(f'Run "{run}" is frozen, but its folder could not be written.')
            advise("To write it", place, "trials", run, "--output", output)
            raise
        listed = listing(ledger, view["suite"]["id"]) if manifest.get("corrects") else None
    if as_json:
        affected = {"affected_runs": listed["affected_runs"]} if listed else {}
        say_json({**view, **(made or {}), **affected})
    else:
        _show(view, listed, output, place)


def read_intake(path: Path) -> JsonObject:
    from ..files.suite_folder import read_json_file

    rule = read_json_file(path)
    if not isinstance(rule, dict):
        fault = Fault(str(path), 'an intake rule is a JSON object, such as {"strip": true}')
        raise InvalidInput("invalid_plan", "The plan cannot be frozen.", [fault])
    return rule


def _check(
    suite: "Suite", run: str, choices: dict[str, Any], terms: JsonObject, intake: Path | None
) -> None:
    """The ledger's own rules, applied before it has registered anything."""
    from evidence_ledger.protocols import registry
    from evidence_ledger.runs import planning

    definition = suite.definition
    for name, value in terms.items():
        planning.stored_form(f"--{name}", value)
    try:
        proposal = planning.Proposal(run, terms=terms, **choices)
        planning.check(proposal, definition, registry.latest(definition.protocol))
    except InvalidInput as error:
        faults = [
            Fault(_FLAGS.get(f.where, f"{intake}, {f.where}" if intake else f.where), f.message)
            for f in error.faults
        ]
        raise InvalidInput(error.code, error.message, faults) from None
    if intake and (unfit := list(islice(_unfit_cases(suite, terms["intake"]), _FAULTS_SHOWN))):
        raise InvalidInput("invalid_plan", f"The rule in {intake} does not fit the cases.", unfit)
    family, _, label = str(terms.get("settings", {}).get("provider")).partition(":")
    labels = definition.manifest.get("labels")
    if family == "constant" and labels and label not in labels:
        known = clipped(", ".join(labels), 200)
        raise InvalidInput("invalid_plan", f"--provider: {quoted(label)} is not one of {known}.")
    cases = planning.in_split((case.split for case in suite.cases), terms.get("split"))
    if (trials := len(cases) * proposal.repetitions) > limits.TRIALS:
        raise InvalidInput(
            "too_many_trials",
            f"--repetitions: that makes {trials:,} trials, and a plan may have {limits.TRIALS:,}.",
        )


def _unfit_cases(suite: "Suite", rule: JsonObject) -> Iterator[Fault]:
    from evidence_ledger.protocols import registry
    from evidence_ledger.runs.planning import with_intake

    definition = with_intake(suite.definition, rule)
    protocol = registry.latest(definition.protocol)
    if protocol and protocol.judge(definition).needs_input:
        for case, content in zip(suite.cases, suite.inputs, strict=True):
            for message in protocol.check_case(definition, case, json.loads(content)):
                yield Fault(f"case {quoted(case.id)}", message)


def _make_ledger(folder: Path) -> "Identity | None":
    from evidence_ledger.service.ledger import Ledger

    try:
        Ledger(folder).disconnect()
    except NotFound:
        with Ledger.create(folder) as ledger:
            return ledger.identity()
    return None


def _show(view: "RunView", suite: "SuiteListing | None", output: Path | None, place: Place) -> None:
    from .show_run import show_plan

    run = view["run"]
    say(f"Froze run {run}: {counted(view['planned_trials'], 'trial')}.", "bold")
    show_plan(view)
    if suite:
        show_affected(suite)
    if output:
        say(f"Wrote the prompt and the inputs to {output}. Nothing private is in it.")
        note(f"Save each response, exactly as it came, as {output / 'responses'}/<trial>.txt.")
        advise("Then record them", place, "import", run, output)
    elif view["retrospective"]:
        advise("Next, record the responses", place, "import", run, "FILE")
    elif view["plan"]["settings"].get("provider"):
        advise("Next, collect the responses", place, "collect", run)
    else:
        advise("Next, collect the responses", place, "collect", run, "--provider", "NAME")
        advise("Or, with your own client", place, "trials", run, "--output", "DIR")
