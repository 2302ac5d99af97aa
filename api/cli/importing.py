"""The `import` command."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from evidence_ledger.records.errors import Fault, Refused
from evidence_ledger.records.runs import Via
from evidence_ledger.records.views import RunView

from ..collect import batches
from ..files.response_file import read_responses
from ..importers.response_check import Row
from ..importers.response_import import Imported, Request, run_import
from ..render.wording import accounted, counted
from .options import PATH, Place, Reader, file_options, ledger_options, option
from .output import advise, end_if_json, note, say

_SECONDS_BETWEEN_NOTES = 5
_LISTED = 10


@click.command("import")
@click.argument("run")
@click.argument("paths", metavar="PATH...", type=PATH, nargs=-1, required=True)
@option("--manual", "Declare that someone copied the responses by hand.")
@option("--receipts FILE", "Append each receipt to FILE, as JSON Lines.")
@file_options
@ledger_options
def import_(
    run: str,
    paths: tuple[Path, ...],
    manual: bool,
    receipts: Path | None,
    reader: Reader,
    place: Place,
) -> None:
    """Record responses in RUN from files or from the run's folder, byte for byte.

    \b
    Each PATH is one of:
    - the folder that plan --output wrote, with responses/<trial>.txt;
    - JSON Lines, a JSON array, CSV, TSV or xlsx, whose rows have
      trial (or case, in a retrospective run) and text (or failure);
    - the results of an OpenAI or Anthropic batch.

    All is checked before anything is recorded. An import can be repeated: what is already in the
    ledger is not counted twice.
    """
    via = Via.MANUAL if manual else Via.IMPORT
    request = Request(run, paths, file_reader(reader), via, receipts)
    done = Imported()
    with place.open() as ledger:
        try:
            run_import(ledger, request, done, _progress())
        except BaseException:
            if done.recorded:
                note(
                    f"The import was cut off, with {counted(done.recorded, 'response')} recorded. "
                    "Running it again is safe."
                )
            raise
        view = ledger.run(run, context=False)
    if refused := done.failures_refused:
        raise Refused(
            "failures_refused",
            f"Recorded {counted(done.recorded, 'response')}, but the ledger refused "
            f"{counted(len(refused), 'failed attempt')}. Running the import again is safe.",
            refused[:_LISTED],
        )
    names = ("recorded", "valid", "invalid", "duplicates", "failures", "failures_passed_over")
    standing = {"planned_trials": view["planned_trials"], "status_counts": view["status_counts"]}
    end_if_json({"run": run, **{name: getattr(done, name) for name in names}, **standing})
    _show(done, view, receipts, place)


def file_reader(reader: Reader) -> Callable[[Path, str | None], Iterator[Row | Fault]]:
    """What reads a file of responses, or the results of a vendor's batch."""

    def read_file(path: Path, grade: str | None) -> Iterator[Row | Fault]:
        # A pipe can be read only once, so it cannot be sampled.
        if reader.columns or not (path.is_file() and batches.is_batch_result(path)):
            return read_responses(
                path, columns=reader.columns, encoding=reader.encoding, grade=grade
            )
        return batches.read_results(path)

    return read_file


def _progress() -> Callable[[str, int], None]:
    last = time.monotonic()

    def report(doing: str, count: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _SECONDS_BETWEEN_NOTES:
            last = time.monotonic()
            note(f"{doing} {counted(count, 'row')} so far.")

    return report


def _show(done: Imported, view: RunView, receipts: Path | None, place: Place) -> None:
    run = view["run"]
    say(
        f"Recorded {counted(done.recorded, 'response')} in run {run}: "
        f"{done.valid:,} valid, {done.invalid:,} invalid."
    )
    if done.duplicates:
        say(f"{counted(done.duplicates, 'was', 'were')} already in the ledger.")
    if done.failures:
        say(f"{counted(done.failures, 'failed attempt is', 'failed attempts are')} on the record.")
    if done.failures_passed_over:
        say(
            f"Passed over {counted(done.failures_passed_over, 'failed attempt')}, since a trial "
            "that is answered or out of attempts takes none.",
            "yellow",
        )
    if receipts and done.recorded + done.duplicates:
        say(f"Appended {counted(done.recorded + done.duplicates, 'receipt')} to {receipts}.")
    say(f"{accounted(view)}.")
    if view["state"] != "open":
        advise(f"The run is {view['state']}", place, "report", run)
    elif view["status_counts"]["missing"]:
        advise("Import more, or count the rest as missing", place, "score", run, "--seal")
    else:
        advise("Next, seal and score it", place, "score", run, "--seal")
