"""The first half of an import: every row is put to the ledger, and nothing is recorded."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, TypeVar

from evidence_ledger.records import limits
from evidence_ledger.records.errors import Fault, InvalidInput, Refused, quoted
from evidence_ledger.records.runs import FREE_CAUSES, Reason, Submission
from evidence_ledger.records.views import LineOutcome, RunView

from ..client.connection import Connection
from .response_file import FailedRow, ResponseRow
from .spool import Spool

CHUNK_ROWS = 5_000
_CHUNK_BYTES = 16 * limits.MIB
_LISTED = 100
_LISTED_ALIKE = 10

Row = ResponseRow | FailedRow
Kind = TypeVar("Kind", ResponseRow, FailedRow)


class Checked(NamedTuple):
    """A response that the ledger would take, or already holds."""

    where: str
    submission: Submission


class _Faults:
    """A count of all, and enough of them to show each kind."""

    def __init__(self) -> None:
        self.count = 0
        self.listed: list[Fault] = []
        self._alike: Counter[str] = Counter()

    def add(self, fault: Fault, kind: str | None = None) -> None:
        self.count += 1
        kind = kind or fault.message
        if len(self.listed) < _LISTED and self._alike[kind] < _LISTED_ALIKE:
            self._alike[kind] += 1
            self.listed.append(fault)

    def __str__(self) -> str:
        some = f" (here are {len(self.listed)})" if len(self.listed) < self.count else ""
        return f"{self.count:,} fault{'s' * (self.count > 1)}{some}"


class Check:
    """Takes the rows of each source in turn. `conclude` raises unless all of them can go in."""

    def __init__(
        self,
        ledger: Connection,
        view: RunView,
        responses: Spool[Checked],
        failures: Spool[FailedRow],
    ) -> None:
        self.rows = 0
        self._ledger = ledger
        self._run = view["run"]
        self._plan = view["plan"]
        self._responses = responses
        self._failures = failures
        self._malformed = _Faults()
        self._stopping = _Faults()
        self._first_refused: Submission | None = None
        self._answered_at: dict[str, str] = {}
        self._occurrences: Counter[str] = Counter()
        self._spent: Counter[str] = Counter()

    def add(self, rows: Iterable[Row | Fault], *, faults_stop: bool) -> Iterator[int]:
        """Yields the number of rows checked so far.

        With `faults_stop`, a fault of the source is a refusal, and not a mere slip in a file.
        """
        for chunk in _chunks(self._sendable(rows, faults_stop)):
            # Apart, since the ledger would take a failure and a response for two responses.
            responses = [
                Checked(
                    row.where, Submission(row.body, trial, None, None, row.attempt, row.attachments)
                )
                for row, trial in self._admitted([r for r in chunk if isinstance(r, ResponseRow)])
            ]
            failures = [
                replace(row, trial=trial)
                for row, trial in self._admitted([r for r in chunk if isinstance(r, FailedRow)])
            ]
            self._spent.update(str(row.trial) for row in failures if row.cause not in FREE_CAUSES)
            if not (self._malformed.count or self._stopping.count):
                self._responses.add(responses)
                self._failures.add(failures)
            self.rows += len(chunk)
            yield self.rows

    def conclude(self) -> None:
        """A file that cannot be read leaves no trace. A refusal leaves one rejection."""
        if self._malformed.count:
            message = f"Nothing was recorded, because of {self._malformed}."
            raise InvalidInput("invalid_responses", message, self._malformed.listed)
        for trial, spent in self._spent.items():
            if spent >= self._plan["max_attempts"] and (where := self._answered_at.get(trial)):
                message = f"the failures given for trial {quoted(trial)} spend all of its attempts"
                self._stopping.add(Fault(where, message), "spent")
        if faults := self._stopping.listed:
            self._ledger.stop_import(self._run, list(map(str, faults)), self._first_refused)
            raise Refused(
                Reason.IMPORT_STOPPED.value,
                f"The import stopped at {self._stopping}. No response was recorded, the ledger "
                "keeps one rejection, and the files are as they were.",
                faults,
            )

    def _sendable(self, rows: Iterable[Row | Fault], faults_stop: bool) -> Iterator[Row]:
        most = self._plan["repetitions"]
        for row in rows:
            if isinstance(row, Fault):
                (self._stopping if faults_stop else self._malformed).add(row)
                continue
            if most > 1 and row.case is not None and row.repetition is None:
                self._occurrences[row.case] += 1
                if (number := self._occurrences[row.case]) > most:
                    message = f"case {quoted(row.case)} occurs more than the plan's {most} times"
                    self._malformed.add(Fault(row.where, message), "occurrences")
                    continue
                row = replace(row, repetition=number)
            if excess := _excess(row):
                self._stopping.add(Fault(row.where, excess))
            else:
                yield row

    def _admitted(self, rows: list[Kind]) -> Iterator[tuple[Kind, str]]:
        if not rows:
            return
        sent = list(map(_submission, rows))
        batch = self._ledger.respond_many(self._run, sent, dry_run=True, receipts=False)
        for row, submission, outcome in zip(rows, sent, batch["outcomes"], strict=True):
            if trial := self._admit(row, submission, outcome):
                yield row, trial

    def _admit(self, row: Row, submission: Submission, outcome: LineOutcome) -> str | None:
        """The row's trial, unless it has a fault."""
        trial, code = outcome["trial"], outcome.get("code")
        if trial and isinstance(row, FailedRow):
            return trial
        if trial and trial in self._answered_at:
            name = f"trial {quoted(trial)}" if row.case is None else f"case {quoted(row.case)}"
            message = f"{name} is already answered at {self._answered_at[trial]}"
            self._malformed.add(Fault(row.where, message), "repeated")
            return None
        if trial:
            self._answered_at[trial] = row.where
        if outcome["outcome"] != "rejected":
            return trial
        faults = self._malformed if code == Reason.MALFORMED else self._stopping
        faults.add(Fault(row.where, outcome["detail"]), code)
        if self._first_refused is None and isinstance(row, ResponseRow):
            self._first_refused = submission
        return None


def _submission(row: Row) -> Submission:
    if isinstance(row, FailedRow):
        # A dry run with no bytes finds the trial.
        return Submission(b"", row.trial, row.case, row.repetition)
    return Submission(row.body, row.trial, row.case, row.repetition, row.attempt, row.attachments)


def _excess(row: Row) -> str | None:
    """Judged here, since a request that carried the row might itself be too large."""
    if isinstance(row, FailedRow):
        size = len(row.detail.encode(errors="backslashreplace"))
        return "the detail is larger than 1 MiB" if size > limits.REQUEST_BYTES else None
    if len(row.body) > limits.RESPONSE_BYTES:
        return "the response is larger than 1 MiB, the most that one may have"
    if row.attachments and _size(row) - len(row.body) > limits.ATTACHMENT_BYTES:
        return f"the attachments are larger than {limits.ATTACHMENT_BYTES // limits.MIB} MiB"
    return None


def _size(row: Row) -> int:
    if isinstance(row, FailedRow):
        return len(row.detail)
    return len(row.body) + sum(map(len, row.attachments.values()))


def _chunks(rows: Iterator[Row]) -> Iterator[list[Row]]:
    chunk: list[Row] = []
    size = 0
    for row in rows:
        chunk.append(row)
        size += _size(row)
        if len(chunk) == CHUNK_ROWS or size > _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
