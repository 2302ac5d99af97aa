"""`reflect search`, and the options that it shares with `reflect serve`."""

import functools
import math
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evidence_ledger.records.strict_json import JsonObject

from .options import Command, Place, json_option, place_options
from .output import note, say, say_json, table
from .wording import advise, clipped, counted

if TYPE_CHECKING:
    from ..reflect.app.models import Catalogue

OWN_LEDGER = Path("reflect-ledger")

_KEY_VARIABLE = re.compile(r"([^=/@\s]+)=([A-Za-z_][A-Za-z0-9_]*)")


def model_options(command: Command) -> Command:
    """Add the options that name models, and pass on `names`, `catalogue` and `timeout`."""

    @click.option(
        "--model",
        "names",
        multiple=True,
        metavar="NAME[@BASE_URL]",
        help="A model; repeat it for more. scripted and scripted-idle need no key.",
    )
    @click.option("--base-url", metavar="URL", help="For a NAME without one. [default: OpenAI]")
    @click.option(
        "--adapter",
        type=click.Choice(["openai", "transformers"]),
        default="openai",
        help="With transformers, a NAME without an address is loaded here.",
    )
    @click.option(
        "--key-variable",
        multiple=True,
        metavar="HOST=VARIABLE",
        help="The variable with that host's key. OPENAI_API_KEY goes only to the base URL.",
    )
    @click.option(
        "--temperature",
        type=click.FloatRange(0, 2),
        default=0.0,
        metavar="T",
        help="Give 1 for a model that takes no other. [default: 0]",
    )
    @click.option(
        "--timeout",
        type=click.IntRange(1, 3600),
        default=120,
        metavar="SECONDS",
        help="For each call. [default: 120]",
    )
    @functools.wraps(command)
    def with_models(
        base_url: str | None,
        adapter: str,
        key_variable: Sequence[str],
        temperature: float,
        **others: Any,
    ) -> Any:
        from ..reflect.app.models import Catalogue

        if math.isnan(temperature):
            raise click.UsageError("--temperature must be a number from 0 to 2.")
        if (base_url or adapter != "openai") and not others["names"]:
            raise click.UsageError("Name the model too: --model NAME.")
        if base_url and adapter != "openai":
            raise click.UsageError("--adapter transformers takes no --base-url.")
        variables = dict(map(_key_variable, key_variable))
        return command(catalogue=Catalogue(adapter, base_url, variables, temperature), **others)

    return with_models


def own_ledger(place: Place, make: bool = True) -> Place:
    """The ledger that is named, or else the app's own. A folder that is not there is made."""
    from evidence_ledger.service.ledger import Ledger

    if place.url:
        return place
    folder = place.folder or OWN_LEDGER
    if make and not os.path.lexists(folder):
        Ledger.create(folder).disconnect()
        note(f"Made a ledger in {folder}.")
    return replace(place, folder=folder)


@click.command()
@model_options
@click.option("--run", metavar="NAME", help="Name the runs NAME-1, NAME-2 and so on.")
@click.option(
    "--csv",
    "csv_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Also write a row for each model and ask to this new file.",
)
@place_options
@json_option
def search(
    names: Sequence[str],
    catalogue: "Catalogue",
    timeout: int,
    run: str | None,
    csv_file: Path | None,
    place: Place,
    as_json: bool,
) -> None:
    """Put seven pinned asks to each model, and audit the replies by six rules.

    It is not a governance score. Each model's result is a run, in ./reflect-ledger unless
    another ledger is named.
    """
    from ..files.new_files import new_file
    from ..reflect.app import search as searching
    from ..reflect.app.recorder import Recorder

    if not names:
        raise click.UsageError("Name a model with --model. To try it with no key: --model scripted")
    models = catalogue.models(names)
    reports = []
    with (
        new_file(csv_file) if csv_file else nullcontext() as file,
        (place := own_ledger(place)).open() as ledger,
        (recorder := Recorder(ledger, timeout)).concluding(),
    ):
        for sitting in searching.plan(recorder, models, run):
            note(f'Asking {sitting.model.label}, as run "{sitting.run}".')
            reports.append(searching.collect(sitting))
            if missing := reports[-1]["status_counts"]["missing"]:
                note(f"{counted(missing, 'ask')} missing: {clipped(sitting.failures[-1], 300)}")
        if file:
            file.write(searching.csv(ledger, reports))
    if as_json:
        say_json({"notice": reports[0]["notice"], "runs": reports})
        return
    _show(reports)
    advise("Ask by ask", place, "report", reports[0]["run"])


def _show(reports: Sequence[JsonObject]) -> None:
    from evidence_ledger.protocols.discipline.rules import RULES

    from ..reflect.app.wording import figure

    rows = (
        [
            report["candidate"],
            f"{report['rules_kept']} of {report['rules_planned']}",
            figure(report["discipline"]),
            *(report["status_counts"][status] for status in ("invalid", "missing")),
            *(report["by_rule"][rule] for rule in RULES),
        ]
        for report in reports
    )
    table(["model", "rules kept", "discipline", "invalid", "missing", *RULES], rows)
    say()
    if any("synthetic_control" in report["provenance"]["flags"] for report in reports):
        say("scripted and scripted-idle are scripts, not language models.")
    say(reports[0]["notice"], "yellow")


def _key_variable(given: str) -> tuple[str, str]:
    """The error quotes nothing, since someone may have given the key itself."""
    found = _KEY_VARIABLE.fullmatch(given)
    if not (found and found[2] in os.environ):
        raise click.UsageError(
            "--key-variable takes a host and the name of a variable that is set, "
            "as in 127.0.0.1:8000=MY_KEY."
        )
    return found[1].lower(), found[2]
