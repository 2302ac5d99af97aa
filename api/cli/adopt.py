"""The `adopt` command."""

from pathlib import Path
from typing import Any

import click

from evidence_ledger.records.errors import Unavailable

from ..importers import adoption
from ..importers.harness_log import Choices
from ..render import exports, run_report
from .options import PATH, Place, ledger_options, option, wants_json
from .output import advise, note, say_all, show

_FROM_ONE = click.IntRange(min=1)


@click.command()
@click.argument("log", type=PATH)
@option("--run NAME", "The new run's name.", required=True)
@option("--candidate LABEL", "What was evaluated. [default: the log's model]")
@option(
    "--score NAME",
    "The scorer or metric that counts. [default: the one that the harness leads with]",
)
@option("--pass-min N", "A score of at least N passes.", type=float)
@option("--pass-max N", "A score of at most N passes.", type=float)
@option("--results FILE", "lm-eval: the results file, if it is not beside the samples.")
@option("--task NAME", "lm-eval: a task or group of the results file.")
@option(
    "--only-column N",
    "promptfoo: take one prompt and provider, counting from 1. [default: all]",
    "column",
    type=_FROM_ONE,
)
@option(
    "--repeats N", "promptfoo: the --repeat that it ran with. [default: inferred]", type=_FROM_ONE
)
@ledger_options
def adopt(log: Path, run: str, place: Place, **options: Any) -> None:
    """Record another harness's LOG as a retrospective run, and show its report.

    LOG is an Inspect log (.eval or .json), a samples or results file of lm-evaluation-harness, or
    promptfoo's JSON output. It is kept byte for byte, and its grades are the harness's own. Unless
    a pass mark is given, a sample agrees when its score is 1.

    If the command is cut off, run it again.
    """
    choices = Choices(**options)
    with place.open() as ledger:
        prepared = adoption.prepare(adoption.read_log(log, choices), run, choices)
        try:
            adoption.adopt(ledger, prepared, note)
        except (KeyboardInterrupt, Unavailable):
            note("The log is not wholly adopted. To finish, run the same command again.")
            raise
        report = ledger.report(run, trials=False)
        if wants_json():
            say_all(exports.report_lines(ledger, report))
            return
        show(run_report.of(ledger, report))
    note()
    advise("For an auditor", place, "export", f"{run}.zip")
