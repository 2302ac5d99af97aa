"""The commands `adopt` and `disagreements`."""

from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

import click

from evidence_ledger.records.errors import Unavailable
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.strict_json import JsonObject

from ..importers import case_matching
from ..importers.harness_log import Choices
from ..render import disagreements as document
from ..render import exports, run_report
from .options import PATH, Place, Reader, file_options, ledger_options, option, wants_json
from .output import advise, end_if_json, note, say_all, show
from .settings import judge_options

_FROM_ONE = click.IntRange(min=1)
_pass_min = option("--pass-min X", "A score of at least X passes.")
_pass_max = option("--pass-max X", "A score of at most X passes.")


@click.command()
@click.argument("log", type=PATH)
@option("--run NAME", "The new run's name.", required=True)
@option("--candidate LABEL", "What was evaluated. [default: the log's model]")
@option(
    "--score NAME",
    "The scorer or metric that counts. [default: the one that the harness leads with]",
)
@_pass_min
@_pass_max
@click.option(
    "--scale",
    metavar="WORST BEST",
    type=(float, float),
    help="The ends of the score's scale, as in 1 10. [default: 0 to 1, widened to what is seen]",
)
@option("--results FILE", "lm-eval: the results file, if it is not beside the samples.")
@option("--task NAME", "lm-eval: a task or group of the results file.")
@option("--chosen-samples", "lm-eval: it ran with --samples, so only those logged were planned.")
@option(
    "--only-column N",
    "promptfoo: take one prompt and provider, counting from 1. [default: all]",
    "column",
    type=_FROM_ONE,
)
@option(
    "--repeats N", "promptfoo: the --repeat that it ran with. [default: inferred]", type=_FROM_ONE
)
@option("--suite DIR", "Judge the raw responses by this suite's metrics.", "folder")
@option(
    "--match",
    "With --suite: what a sample shares with its case. [default: input]",
    type=click.Choice(case_matching.WAYS),
)
@option("--skip-unmatched", "With --suite: leave out the samples that have no case.")
@file_options
@judge_options
@ledger_options
def adopt(
    log: Path,
    run: str,
    folder: Path | None,
    match: str | None,
    skip_unmatched: bool,
    reader: Reader,
    judge: JsonObject,
    place: Place,
    **options: Any,
) -> None:
    """Record another harness's LOG as a retrospective run, and show its report.

    LOG is an Inspect log (.eval or .json), a samples or results file of lm-evaluation-harness, or
    promptfoo's JSON output. It is kept byte for byte, and its grades are the harness's own. Unless
    a pass mark is given, a sample agrees when its score is 1, and scores beyond 0 to 1 are
    reported only as numbers.

    With --suite, the suite's metrics judge what the model wrote, and the report ends with where
    they disagree with the harness.

    If the command is cut off, run it again.
    """
    from ..collect import judges
    from ..importers import adoption, suite_adoption

    choices = Choices(**options)
    if not folder and (match or skip_unmatched or judge or reader.columns or reader.encoding):
        raise click.UsageError(
            "--match, --skip-unmatched, --column, --encoding and the judge's options need --suite."
        )
    if folder and choices.scale:
        raise click.UsageError("With --suite, each metric has its own scale: leave out --scale.")
    with place.open() as ledger:
        if folder:
            suite = reader.suite(folder)
            frozen = judges.frozen(suite, judge)
            target = suite_adoption.Target(suite, match or "input", skip_unmatched, frozen)
            prepared = suite_adoption.prepare(adoption.read_log(log, choices), run, choices, target)
        else:
            prepared = adoption.prepare(adoption.read_log(log, choices), run, choices)
        try:
            adoption.adopt(ledger, prepared, note)
        except (KeyboardInterrupt, Unavailable):
            note("The log is not wholly adopted. To finish, run the same command again.")
            raise
        _present(ledger, run, on_suite=bool(folder))
        is_ungraded = ledger.run(run, context=False).get("awaits_grading")
    if wants_json():
        return
    note()
    if is_ungraded:
        advise("Next, grade it", place, "grade", run)
    if folder:
        advise("For the whole report", place, "report", run)
        advise("To see the disagreements again", place, "disagreements", run)
    else:
        advise("For an auditor", place, "export", f"{run}.zip")


def _present(ledger: Connection, run: str, on_suite: bool) -> None:
    from ..importers import disagreement

    report = ledger.report(run, trials=False)
    beside = {}
    if on_suite:
        grades = disagreement.kept_grades(ledger, run)
        beside["disagreements"] = disagreement.find(ledger, report, grades, None)
    if wants_json():
        say_all(exports.report_lines(ledger, {**report, **beside}))
    elif on_suite:
        show([*run_report.short(ledger, report), *document.of(report, beside["disagreements"])])
    else:
        show(run_report.of(ledger, report))


@click.command()
@click.argument("run")
@option("--metric NAME", "The suite's metric. [default: its first]")
@_pass_min
@_pass_max
@ledger_options
def disagreements(
    run: str, metric: str | None, pass_min: float | None, pass_max: float | None, place: Place
) -> None:
    """Show where a harness's own grades differ from the suite's, for a RUN of adopt --suite.

    A pass mark is for the harness's score, in place of any that it was adopted with. --json lists
    every such trial.
    """
    from ..importers import disagreement

    if not (-inf if pass_min is None else pass_min) <= (inf if pass_max is None else pass_max):
        raise click.UsageError("No score could pass: check --pass-min and --pass-max.")
    with place.open() as ledger:
        grades = disagreement.kept_grades(ledger, run)
        if pass_min is not None or pass_max is not None:
            grades = replace(grades, pass_min=pass_min, pass_max=pass_max)
        report = ledger.report(run, trials=False)
        found = disagreement.find(ledger, report, grades, metric)
    end_if_json(found)
    show(document.of(report, found))
    if found["trials"]:
        note()
        advise("To read one in full", place, "trial", run, found["trials"][0]["trial"])
