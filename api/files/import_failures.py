"""Recording the failed attempts of an import, each once, however often the import is repeated."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

from evidence_ledger.chain.blobs import SALT_BYTES
from evidence_ledger.records import limits
from evidence_ledger.records.errors import Forbidden, NotFound, Refused
from evidence_ledger.records.events import EventType

from ..client.connection import Connection, every
from .response_file import FailedRow
from .spool import Spool


def record_failures(
    ledger: Connection, run: str, spool: Spool[FailedRow]
) -> Iterator[tuple[FailedRow, Refused | None]]:
    """Each row, with the ledger's refusal unless it is now on the record."""
    given = Counter(str(row.trial) for row in chain.from_iterable(spool.chunks()))
    if not given:
        return
    try:
        recorder: _ByDetail | _ByCount = _ByDetail(ledger, run, given)
    except Forbidden:
        recorder = _ByCount(ledger, run, given)
    for row in chain.from_iterable(spool.chunks()):
        try:
            if row.attempt is None:
                recorder.record(str(row.trial), row)
            else:
                _fail(ledger, run, row, row.attempt)
        except Refused as refusal:
            yield row, refusal
        else:
            yield row, None


def _fail(ledger: Connection, run: str, row: FailedRow, attempt: int | None) -> None:
    """With a number, the ledger itself passes over a repeat."""
    ledger.fail_attempt(run, str(row.trial), row.cause, attempt=attempt, detail=row.detail or None)


class _ByDetail:
    """A row repeats a failure of its trial in the log that has the same cause and detail."""

    def __init__(self, ledger: Connection, run: str, given: Counter[str]) -> None:
        self._ledger, self._run = ledger, run
        self._earlier: defaultdict[tuple[str, str], list[list[str]]] = defaultdict(list)
        for event in every("events", ledger.events, run=run, limit=limits.PAGE_ITEMS):
            data = event["data"]
            if event["type"] == EventType.TRIAL_FAILED and data["trial"] in given:
                self._earlier[data["trial"], data["cause"]].append(event["blobs"].get("detail", []))

    def record(self, trial: str, row: FailedRow) -> None:
        detail = row.detail.encode(errors="backslashreplace")
        unmatched = self._earlier.get((trial, row.cause), [])
        for ids in unmatched:
            with suppress(NotFound):
                if b"".join(self._ledger.blob(each)[SALT_BYTES:] for each in ids) == detail:
                    unmatched.remove(ids)
                    return
        _fail(self._ledger, self._run, row, None)


class _ByCount:
    """A collector cannot read the log, so its rows stand for their trial's latest attempts."""

    def __init__(self, ledger: Connection, run: str, given: Counter[str]) -> None:
        self._ledger, self._run = ledger, run
        self._last = Counter(
            {
                view["trial"]: max(view["attempts"] - given[view["trial"]], 0)
                for view in every("trials", ledger.trials, run, limit=limits.PAGE_ITEMS)
                if view["trial"] in given
            }
        )

    def record(self, trial: str, row: FailedRow) -> None:
        while True:
            self._last[trial] += 1
            try:
                return _fail(self._ledger, self._run, row, self._last[trial])
            except Refused as refusal:
                if refusal.code != "attempt_ended":
                    raise
