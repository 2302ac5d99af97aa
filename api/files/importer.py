"""Importing folders and files: all rows are checked, and then recorded in atomic chunks."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from evidence_ledger.records.errors import Fault, InvalidInput, LedgerError, quoted
from evidence_ledger.records.runs import Via
from evidence_ledger.records.views import LineOutcome

from ..client.connection import Connection
from ..collect import batches
from .import_check import Check, Checked, Row
from .import_failures import record_failures
from .response_file import FailedRow, read_responses
from .returned_folder import read_folder
from .run_folder import INPUTS, RESPONSES
from .spool import Spool

# A failure changes nothing for a trial that is over, so the ledger's refusal is no fault.
_TRIAL_IS_OVER = ("trial_answered", "attempts_exhausted", "trial_ended")
_RECEIPT_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Request:
    run: str
    paths: Sequence[Path]
    via: Via = Via.IMPORT
    columns: Mapping[str, str] | None = None
    encoding: str | None = None
    receipts: Path | None = None


@dataclass(slots=True)
class Imported:
    """What has gone in so far. `recorded` responses are new, and are `valid` or `invalid`."""

    recorded: int = 0
    valid: int = 0
    invalid: int = 0
    duplicates: int = 0
    failures: int = 0
    failures_passed_over: int = 0
    failures_refused: list[Fault] = field(default_factory=list)


def run_import(
    ledger: Connection, request: Request, done: Imported, progress: Callable[[str, int], None]
) -> None:
    """`done` is kept up to date, so that it is still true when this raises."""
    view = ledger.run(request.run)
    _require_usable(request)
    with ExitStack() as stack:
        responses = stack.enter_context(Spool[Checked]())
        failures = stack.enter_context(Spool[FailedRow]())
        check = Check(ledger, view, responses, failures)
        for path in request.paths:
            is_folder = path.is_dir()
            rows = read_folder(ledger, view, path) if is_folder else _file_rows(path, request)
            for count in check.add(rows, faults_stop=is_folder):
                progress("Checked", count)
        check.conclude()
        del check
        receipts = stack.enter_context(request.receipts.open("a+b")) if request.receipts else None
        # Failures go first: a response after one is a retry, and must be seen as one.
        _record_failures(ledger, request.run, failures, done)
        for chunk in responses.chunks():
            outcomes = _record(ledger, request, chunk)
            _count(outcomes, done)
            if receipts:
                _append(receipts, outcomes)
            progress("Recorded", done.recorded + done.duplicates)


def _require_usable(request: Request) -> None:
    seen = set()
    for path in request.paths:
        if not path.exists():
            raise InvalidInput("invalid_file", f"There is no file or folder {quoted(path, 300)}.")
        if path.resolve() in seen:
            raise InvalidInput("invalid_file", f"{quoted(path, 300)} is named twice.")
        seen.add(path.resolve())
    if request.receipts is None:
        return
    shown = f"--receipts: {quoted(request.receipts, 300)}"
    strict = [path / name for path in seen for name in (INPUTS, RESPONSES)]
    if request.receipts.resolve().parent in strict:
        raise InvalidInput("invalid_file", f"{shown} would stop the next import. Put it elsewhere.")
    if request.receipts.is_file():
        with request.receipts.open("rb") as file:
            first = file.readline(_RECEIPT_BYTES)
        if first and not (first.startswith(b"{") and b'"checkpoint"' in first):
            raise InvalidInput("invalid_file", f"{shown} holds something other than receipts.")
    elif request.receipts.exists():
        raise InvalidInput("invalid_file", f"{shown} must be a plain file.")


def _file_rows(path: Path, request: Request) -> Iterator[Row | Fault]:
    # A pipe can be read only once, so it cannot be sampled.
    if request.columns or not (path.is_file() and batches.is_batch_result(path)):
        yield from read_responses(path, columns=request.columns, encoding=request.encoding)
        return
    for row in batches.read_results(path):
        if isinstance(row, batches.FailureRow):
            yield FailedRow(row.where, row.cause, row.detail, row.trial)
        else:
            yield row


def _record_failures(ledger: Connection, run: str, spool: Spool[FailedRow], done: Imported) -> None:
    for row, refusal in record_failures(ledger, run, spool):
        if refusal is None:
            done.failures += 1
        elif refusal.code in _TRIAL_IS_OVER:
            done.failures_passed_over += 1
        else:
            done.failures_refused.append(Fault(row.where, refusal.message))


def _record(ledger: Connection, request: Request, chunk: list[Checked]) -> list[LineOutcome]:
    try:
        return ledger.respond_many(
            request.run,
            [each.submission for each in chunk],
            atomic=True,
            receipts=request.receipts is not None,
            via=request.via.value,
        )["outcomes"]
    except LedgerError as error:
        places = {f"line {number}": each.where for number, each in enumerate(chunk, 1)}
        if not (faults := [f for f in error.faults if f.where in places]):
            raise
        raise type(error)(
            error.code,
            "The run changed after these rows were checked, and it refuses them now.",
            [Fault(places[fault.where], fault.message) for fault in faults[:10]],
        ) from None


def _count(outcomes: list[LineOutcome], done: Imported) -> None:
    statuses = [outcome["status"] for outcome in outcomes if outcome["outcome"] == "recorded"]
    done.recorded += len(statuses)
    done.valid += statuses.count("valid")
    done.invalid += statuses.count("invalid")
    done.duplicates += len(outcomes) - len(statuses)


def _append(file: BinaryIO, outcomes: list[LineOutcome]) -> None:
    lines = "".join(json.dumps(outcome["receipt"]) + "\n" for outcome in outcomes)
    if file.seek(0, os.SEEK_END):
        # A kill may have cut the last line short, and it must not swallow the next.
        file.seek(-1, os.SEEK_END)
        lines = lines if file.read(1) == b"\n" else "\n" + lines
    file.write(lines.encode())
    file.flush()
    os.fsync(file.fileno())
