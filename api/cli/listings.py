"""`runs` and `trials`. Each reads page by page, so a list may be of any length."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection, every
from ..files import run_folder
from ..files.long_json import object_lines
from ..files.new_folder import new_folder
from ..render import LIST_FORMATS, rows, spreadsheet
from ..render.wording import accounted, outcome_in_words, standing
from .options import Place, json_option, place_options
from .output import note, say, say_json, table
from .streams import say_all, say_document, say_json_lines, say_under
from .wording import advise, clipped, percent

_STATUSES = ["valid", "invalid", "missing"]
_format = click.option(
    "--format", "kind", type=click.Choice(LIST_FORMATS), help="Print the list in this format."
)


@click.command()
@click.option(
    "--state",
    type=click.Choice(["open", "sealed", "scored", "closed", "abandoned"]),
    help="Only the runs in this state.",
)
@click.option("--protocol", metavar="NAME", help="Only those of this protocol.")
@click.option("--suite", metavar="NAME", help="Only those on the suite with this name or id.")
@click.option("--candidate", metavar="LABEL", help="Only those of this candidate.")
@_format
@place_options
@json_option
def runs(kind: str | None, place: Place, as_json: bool, **wanted: str | None) -> None:
    """List the runs, oldest first. Agreement is over planned trials, once a run has a report."""
    kind = _chosen(kind, as_json)
    with place.open() as ledger:
        listed = list(every("runs", ledger.runs, **wanted))
    if kind == "json":
        say_json({"runs": listed, "next": None})
    elif kind == "jsonl":
        say_json_lines(listed)
    elif kind == "csv":
        say_document(spreadsheet.write(rows.RUN_COLUMNS, map(rows.of_run, listed)))
    elif listed:
        table(
            ["run", "state", "suite", "candidate", "planned", *_STATUSES, "agreement"],
            (
                (
                    view["run"],
                    standing(view),
                    clipped(f"{view['suite']['name']} {view['suite']['version']}", 30),
                    clipped(view["candidate"], 30),
                    view["planned_trials"],
                    *map(view["status_counts"].get, _STATUSES),
                    _agreement(view.get("headline", {})).rjust(9),
                )
                for view in listed
            ),
        )
        advise("To see one", place, "report", listed[-1]["run"])
    elif any(value is not None for value in wanted.values()):
        say("No run matches.")
    else:
        say("There are no runs yet.")
        advise("To freeze one", place, "plan", "SUITE", "--run", "NAME", "--candidate", "LABEL")


@click.command()
@click.argument("run")
@click.option(
    "--state",
    "--status",
    "state",
    type=click.Choice(["open", "claimed", *_STATUSES]),
    help="Only the trials in this state.",
)
@click.option("--reference", metavar="LABEL", help="Only those with this reference.")
@click.option("--decision", metavar="LABEL", help="Only those with this decision, valid or not.")
@click.option(
    "--agrees/--no-agrees",
    default=None,
    help="Only those that agree; or all others, invalid and missing ones too.",
)
@click.option("--case", metavar="ID", help="Only those of this case.")
@click.option("--group", metavar="NAME", help="Only those of this group.")
@click.option("--tag", metavar="NAME", help="Only those with this tag.")
@click.option("--problem", metavar="CODE", help="Only the invalid ones with this problem.")
@click.option("--cause", metavar="CODE", help="Only the missing ones with this cause.")
@click.option("--inputs", is_flag=True, help="List a scored run as a collector saw it.")
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write the prompt and the inputs to this new folder, as plan --output does.",
)
@_format
@place_options
@json_option
def trials(
    run: str,
    state: str | None,
    inputs: bool,
    output: Path | None,
    kind: str | None,
    place: Place,
    as_json: bool,
    **filters: Any,
) -> None:
    """List the trials of RUN, or write them to a folder.

    A run that has a report lists each trial's record, and takes every filter. Any other takes only
    --state, and keeps the plan's shuffled order; --json then adds the prompt, the schema and each
    input. An operator's list names each case, so give a candidate the folder, which does not.
    """
    wanted = {name: value for name, value in filters.items() if value is not None}
    if output and (state or wanted or kind):
        raise click.UsageError(
            "A folder holds all trials: --output takes no --state, --format or filter."
        )
    if inputs and wanted:
        raise click.UsageError("--inputs takes no filter but --state.")
    kind = _chosen(kind, as_json)
    with place.open() as ledger:
        if output:
            _write_folder(ledger, run, output, place, as_json)
            return
        view = ledger.run(run)
        if not wanted and (inputs or "headline" not in view):
            _list_inputs(ledger, run, state, kind)
            return
        records: Iterator[JsonObject] = iter(())
        if state not in ("open", "claimed") or "headline" not in view:
            status = state if state in _STATUSES else None
            records = every("findings", ledger.findings, run, status=status, **wanted)
        _list_records(run, view["protocol"], records, kind)
    if not kind:
        note(f"The whole run has {accounted(view)}.")


def _chosen(kind: str | None, as_json: bool) -> str | None:
    if as_json and kind not in (None, "json"):
        raise click.UsageError(f"Choose one of --json and --format {kind}.")
    return "json" if as_json else kind


def _write_folder(ledger: Connection, run: str, output: Path, place: Place, as_json: bool) -> None:
    with new_folder(output):
        run_folder.write(ledger, run, output)
    if as_json:
        say_json({"run": run, "output": str(output)})
        return
    say(f"Wrote the prompt and the inputs to {output}. Nothing private is in it.")
    note(f"Save each response, exactly as it came, as {output / 'responses'}/<trial>.txt.")
    advise("Then record them", place, "import", run, output)


def _list_inputs(ledger: Connection, run: str, state: str | None, kind: str | None) -> None:
    listed = every("trials", ledger.trials, run, state=state, limit=limits.PAGE_ITEMS)
    if kind == "json":
        page = ledger.trials(run, limit=1)
        head = {key: value for key, value in page.items() if key not in ("trials", "next")}
        say_all(object_lines(head, "trials", listed, lambda: {"next": None}))
    elif kind == "jsonl":
        say_json_lines(listed)
    elif kind == "csv":
        say_document(spreadsheet.write(rows.TRIAL_COLUMNS, listed))
    else:
        say_under(f"{'trial':21}  state    attempts  case", map(_trial_line, listed))


def _list_records(run: str, protocol: str, records: Iterator[JsonObject], kind: str | None) -> None:
    if kind == "json":
        say_all(object_lines({}, "trials", records, lambda: {"next": None}))
    elif kind == "jsonl":
        say_json_lines(records)
    elif kind == "csv":
        flat = (rows.of_finding(run, record) for record in records)
        say_document(spreadsheet.write(rows.finding_columns(protocol), flat))
    else:
        say_under(f"{'trial':21}  status   {'case':20}  outcome", map(_record_line, records))


def _agreement(headline: JsonObject) -> str:
    share = headline.get("agreement_over_planned_trials")
    return "-" if share is None else percent(share)


def _case(trial: JsonObject) -> str:
    repetition = f" #{trial['repetition']}" if trial.get("repetition", 1) > 1 else ""
    return f"{trial.get('case', '-')}{repetition}"


def _trial_line(trial: JsonObject) -> str:
    return f"{trial['trial']}  {trial['state']:7}  {trial['attempts']:8}  {_case(trial)}"


def _record_line(record: JsonObject) -> str:
    head = f"{record['trial']}  {record['status']:7}  {_case(record):20}"
    return f"{head}  {outcome_in_words(record)}".rstrip()
