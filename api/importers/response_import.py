"""Importing responses from folders and files: all are checked, then recorded in atomic chunks."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

from evidence_ledger.chain.blobs import SALT_BYTES
from evidence_ledger.protocols.graded.protocol import SCORES, Graded
from evidence_ledger.records import limits
from evidence_ledger.records.errors import (
    Fault,
    Forbidden,
    InvalidInput,
    LedgerError,
    NotFound,
    Refused,
    quoted,
)
from evidence_ledger.records.events import EventType
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.runs import Via
from evidence_ledger.records.views import LineOutcome, RunView

from ..files import run_folder
from ..files.new_files import append_lines
from ..files.response_file import FailedRow, ResponseRow
from .batching import batches
from .response_check import Check, Row, Waiting, submission

# A failure changes nothing for a trial that is over, so the ledger's refusal is no fault.
_TRIAL_IS_OVER = ("trial_answered", "attempts_exhausted", "trial_ended")
_RECEIPT_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Request:
    """What to import, and into which run."""

    run: str
    paths: Sequence[Path]
    """Run folders and files of responses."""
    read_file: Callable[[Path, str | None], Iterable[Row | Fault]]
    """Takes a file and, if the run is graded, the name of the score that counts."""
    via: Via = Via.IMPORT
    receipts: Path | None = None
    """A file to append each receipt to."""


@dataclass(slots=True)
class Imported:
    """Counts of what an import has done so far."""

    valid: int = 0
    invalid: int = 0
    duplicates: int = 0
    """Responses that the ledger already held."""
    failures: int = 0
    """Failed attempts that are on the record, new or not."""
    failures_passed_over: int = 0
    """Failed attempts for trials that were already over."""
    failures_refused: list[Fault] = field(default_factory=list)

    @property
    def recorded(self) -> int:
        """New responses."""
        return self.valid + self.invalid


def run_import(
    ledger: Connection, request: Request, done: Imported, progress: Callable[[str, int], None]
) -> None:
    """Check and record every row. `done` is kept up to date, so it is true even if this raises."""
    view = ledger.run(request.run, context=False)
    _require_usable(request)
    grade = _grade(view)
    with ExitStack() as stack:
        responses = Waiting[ResponseRow](stack.enter_context(TemporaryFile()))
        failures = Waiting[FailedRow](stack.enter_context(TemporaryFile()))
        check = Check(ledger, view, responses, failures)
        for path in request.paths:
            is_folder = path.is_dir()
            rows = (
                run_folder.read(ledger, view, path) if is_folder else request.read_file(path, grade)
            )
            for count in check.add(rows, faults_stop=is_folder):
                progress("Checked", count)
        check.conclude()
        del check
        if grade:
            _require_graded(request.run, chain.from_iterable(responses))
        receipts = stack.enter_context(request.receipts.open("a+b")) if request.receipts else None
        # Failures go first: a response after one is a retry, and must be seen as one.
        _record_failures(ledger, request.run, failures, done)
        for chunk in batches(ledger, chain.from_iterable(responses)):
            outcomes = _record(ledger, request, chunk)
            new = Counter(each["status"] for each in outcomes if each["outcome"] == "recorded")
            done.valid += new["valid"]
            done.invalid += new["invalid"]
            done.duplicates += len(outcomes) - new.total()
            if receipts:
                lines = (json.dumps(each["receipt"]) + "\n" for each in outcomes)
                append_lines(receipts, "".join(lines).encode())
            progress("Recorded", done.recorded + done.duplicates)


def blob_content(ledger: Connection, ids: Iterable[str]) -> bytes:
    """The content that an event stores in the blobs `ids`."""
    return b"".join(ledger.blob(each)[SALT_BYTES:] for each in ids)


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
    strict = [path / name for path in seen for name in (run_folder.INPUTS, run_folder.RESPONSES)]
    if request.receipts.resolve().parent in strict:
        raise InvalidInput("invalid_file", f"{shown} would stop the next import. Put it elsewhere.")
    if request.receipts.is_file():
        with request.receipts.open("rb") as file:
            first = file.readline(_RECEIPT_BYTES)
        if first and not (first.startswith(b"{") and b'"checkpoint"' in first):
            raise InvalidInput("invalid_file", f"{shown} holds something other than receipts.")
    elif request.receipts.exists():
        raise InvalidInput("invalid_file", f"{shown} must be a plain file.")


def _grade(view: RunView) -> str | None:
    """The name of the score that counts, if the run is a graded one."""
    if view["suite"]["protocol"] != Graded.name:
        return None
    return str((view["plan"]["intake"] or {}).get("score", "score"))


def _require_graded(run: str, rows: Iterable[ResponseRow]) -> None:
    """Refuse responses of which none has a grade, since each would be invalid for good."""
    if {SCORES in row.attachments for row in rows} == {False}:
        raise InvalidInput(
            "invalid_responses",
            f'Nothing was recorded. Run "{run}" is graded, but no response comes with a grade. '
            "Give each row a score, or name your own column with --column score=NAME.",
        )


def _record_failures(
    ledger: Connection, run: str, rows: Waiting[FailedRow], done: Imported
) -> None:
    """Record each failed attempt once, however often the import is repeated."""
    given = Counter(str(row.trial) for row in chain.from_iterable(rows))
    if not given:
        return
    try:
        record_unnumbered = _by_detail(ledger, run, given)
    except Forbidden:
        record_unnumbered = _by_count(ledger, run, given)
    for row in chain.from_iterable(rows):
        try:
            if row.attempt is None:
                record_unnumbered(row)
            else:
                _fail(ledger, run, row, row.attempt)
            done.failures += 1
        except Refused as refusal:
            if refusal.code in _TRIAL_IS_OVER:
                done.failures_passed_over += 1
            else:
                done.failures_refused.append(Fault(row.where, refusal.message))


def _fail(ledger: Connection, run: str, row: FailedRow, attempt: int | None) -> None:
    """Record a failure. If the attempt has a number, the ledger itself ignores a repeat."""
    ledger.fail_attempt(run, str(row.trial), row.cause, attempt=attempt, detail=row.detail or None)


def _by_detail(ledger: Connection, run: str, given: Counter[str]) -> Callable[[FailedRow], None]:
    """Records a row, unless the log has a failure of its trial with the same cause and detail."""
    earlier: defaultdict[tuple[str, str], list[list[str]]] = defaultdict(list)
    for event in every("events", ledger.events, run=run, limit=limits.PAGE_ITEMS):
        data = event["data"]
        if event["type"] == EventType.TRIAL_FAILED and data["trial"] in given:
            earlier[data["trial"], data["cause"]].append(event["blobs"].get("detail", []))

    def record(row: FailedRow) -> None:
        unmatched = earlier[str(row.trial), row.cause]
        for ids in unmatched:
            with suppress(NotFound):
                if blob_content(ledger, ids) == row.detail.encode(errors="backslashreplace"):
                    return unmatched.remove(ids)
        return _fail(ledger, run, row, None)

    return record


def _by_count(ledger: Connection, run: str, given: Counter[str]) -> Callable[[FailedRow], None]:
    """Records a trial's rows as its latest attempts, for a token that cannot read the log."""
    last = {
        view["trial"]: max(view["attempts"] - given[view["trial"]], 0)
        for view in every("trials", ledger.trials, run, limit=limits.PAGE_ITEMS)
        if view["trial"] in given
    }

    def record(row: FailedRow) -> None:
        while True:
            last[row.trial] = last.get(row.trial, 0) + 1
            try:
                return _fail(ledger, run, row, last[row.trial])
            except Refused as refusal:
                if refusal.code != "attempt_ended":
                    raise

    return record


def _record(ledger: Connection, request: Request, chunk: list[ResponseRow]) -> list[LineOutcome]:
    try:
        return ledger.respond_many(
            request.run,
            list(map(submission, chunk)),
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
