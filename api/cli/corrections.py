"""`register`, `suites` and `rescore`. A correction adds to the ledger, and old reports stand."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from evidence_ledger.records.errors import Refused, quoted

from ..client.connection import Connection, every, require_unused
from .file_options import file_options
from .options import Place, json_option, place_options
from .output import note, say, say_json, table
from .plan import read_intake
from .reports import no_trials_option, present
from .show_suite import listing, show_affected
from .wording import advise, clipped, counted

if TYPE_CHECKING:
    from evidence_ledger.records.suites import Suite
    from evidence_ledger.records.views import RunView

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("folder", metavar="SUITE", type=_PATH)
@file_options
@place_options
@json_option
def register(
    folder: Path, columns: dict[str, str], encoding: str | None, place: Place, as_json: bool
) -> None:
    """Record the suite in the folder SUITE without planning a run, and list the runs it corrects.

    A corrected suite keeps its name, has a new version, and says in suite.json:

    \b
    "corrects": {"version": "1", "reason": "Case 7 had the wrong reference."}
    """
    from ..files.suite_folder import read_suite

    suite = read_suite(folder, columns=columns, encoding=encoding)
    with place.open() as ledger:
        listed = listing(ledger, ledger.register(suite)["id"])
    if as_json:
        say_json(listed)
        return
    cases = counted(listed["cases"], "case")
    say(f"Registered suite {listed['name']}, version {listed['version']}: {cases}.", "bold")
    say(f"  id {listed['id']}")
    show_affected(listed)
    if affected := listed["affected_runs"]:
        again = ["rescore", affected[-1], "--run", "NAME", "--suite", folder]
        advise("To judge a scored run's responses anew", place, *again)
    else:
        advise(
            "Next, freeze a plan", place, "plan", folder, "--run", "NAME", "--candidate", "LABEL"
        )


@click.command()
@place_options
@json_option
def suites(place: Place, as_json: bool) -> None:
    """List every version of every suite, with its corrections and the runs that they affect."""
    with place.open() as ledger:
        listed = list(every("suites", ledger.suites))
    if as_json:
        say_json({"suites": listed, "next": None})
        return
    if not listed:
        say("There are no suites yet.")
        return
    table(
        ["suite", "version", "protocol", "cases", "runs", "corrected by", "id"],
        (
            (
                *(clipped(each[key], 30) for key in ("name", "version", "protocol")),
                each["cases"],
                len(each["runs"]),
                clipped(", ".join(later["version"] for later in each["corrected_by"]) or "-"),
                each["id"][:12],
            )
            for each in listed
        ),
    )
    for each in listed:
        show_affected(each)


@click.command()
@click.argument("source", metavar="RUN")
@click.option("--run", required=True, metavar="NAME", help="The derived run's name.")
@click.option("--suite", "folder", type=_PATH, metavar="DIR", help="A corrected suite.")
@click.option("--intake", type=_PATH, metavar="FILE", help="Another intake rule.")
@file_options
@no_trials_option
@place_options
@json_option
def rescore(
    source: str,
    run: str,
    folder: Path | None,
    intake: Path | None,
    columns: dict[str, str],
    encoding: str | None,
    no_trials: bool,
    place: Place,
    as_json: bool,
) -> None:
    """Judge the responses of RUN anew, under corrected references or another intake rule.

    No model is called. The result is a new run, marked as derived and retrospective. The report
    of RUN stays as it is, and names the new run.

    \b
    evidence-ledger rescore pilot-1 --run pilot-1-v2 --suite my-suite-v2
    """
    from ..files.suite_folder import read_suite

    if not (folder or intake):
        raise click.UsageError("Say what changes, with --suite DIR, --intake FILE or both.")
    rule = read_intake(intake) if intake else None
    suite = read_suite(folder, columns=columns, encoding=encoding) if folder else None
    with place.open() as ledger:
        view = ledger.run(source)
        require_unused(ledger, run)
        if suite:
            _require_correction(ledger, view, suite)
        suite_id = ledger.register(suite)["id"] if suite else None
        present(
            ledger, ledger.rescore(source, run, suite=suite_id, intake=rule), no_trials, as_json
        )
    if not as_json:
        note()
        advise("To see what changed", place, "compare", run, source)


def _require_correction(ledger: Connection, view: "RunView", suite: "Suite") -> None:
    """Registering takes a version for good, so these slips are caught before that."""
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
