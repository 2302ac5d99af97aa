"""The many rows that one event can give, as steps that each write a bounded number.

The same event and size always give the same steps, so a count says how far they have come. What is
slow to work out is done as a step is made, and not as it is taken.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby, repeat, starmap
from operator import attrgetter, itemgetter
from typing import Any

from ...chain import blobs
from ...chain.canonical import canonical
from ...records.events import Event, EventType
from ...records.lines import Lines
from ...records.ordering import in_order, slices
from ...records.runs import Trial
from ...records.suites import Case
from ...runs import contents, figures, likeness
from ...runs.state import Score
from ..contract import Step, View
from . import codec
from .tables import Tables

ROWS = 2500
"""How many rows a step writes."""
_BYTES_A_ROW = 1024
"""A step of rows that are larger than this has fewer."""
_STEPS_IN_A_BAND = 10
_IGNORED = "ON CONFLICT DO NOTHING"
_TRIALS = "trials (run, id, position, repetition, dormant)"
_PAIRED_TRIALS = "trials (run, id, position, repetition, reserve_for, reserve, dormant)"


def of(event: Event, size: int, view: View) -> Iterator[Step]:
    """What `StoredState.owing` left out of an event."""
    log = _Blobs(view)
    match event.type, event.data.get("role"):
        case EventType.SUITE_REGISTERED, _:
            lines, inputs = (blobs.lines(log, event.blobs[role]) for role in ("cases", "inputs"))
            yield from cases(event.seq, event.data["protocol"], lines, inputs, size)
        case EventType.PLAN_FROZEN, _:
            yield from trials(event.seq, contents.trials_of(event, log), size)
        case EventType.RUN_SCORED | EventType.RUN_ABANDONED, _:
            yield _usage(event.run or "", view)
            yield from scores(figures.scores(event, log), size)
        case EventType.BLOB_REDACTED, "call":
            yield _usage(event.run or "", view)
        case EventType.BLOB_REDACTED, "inputs":
            with view() as (whole, _):
                suite = whole.entry(event.data["event"]).event()
            yield from erasure(suite.seq, suite.data["cases"], len(event.data["blobs"]), size)


def cases(
    suite: int, protocol: str, lines: Iterable[bytes], inputs: Iterable[bytes] | None, size: int
) -> Iterator[Step]:
    def values(position: int, case: Case) -> codec.Values:
        reference = canonical(case.reference).decode()
        tags = codec.text(case.tags) if case.tags else "[]"
        return suite, position, case.id, reference, case.group, case.split, tags

    listed, hashes = contents.stored_cases(protocol, Lines(lines)), array("q")
    is_compared = likeness.applies_to(protocol)

    def texts() -> Iterator[codec.Values]:
        for position, each in enumerate(inputs or ()):
            if is_compared:
                hashes.append(likeness.of(each))
            yield suite, position, each.decode()

    yield from _inserts("cases", starmap(values, enumerate(listed)), size, weighed=3)
    yield from _inserts("inputs", texts(), size, weighed=2)
    compared = listed if is_compared else ()
    for some in _hashed(suite, ((case.split, case.digest) for case in compared), size):
        yield partial(_add_hashes, "digests", '"overlaps"', some)
    yield from likenesses(suite, compared, hashes, size)


def likenesses(
    suite: int, listed: Sequence[Case], hashes: Sequence[int], size: int
) -> Iterator[Step]:
    """Note which inputs of a suite read like others. There are no `hashes` without them."""
    for some in _hashed(suite, zip(map(attrgetter("split"), listed), hashes, strict=False), size):
        yield partial(_add_hashes, "likenesses", "near_overlaps", some)
    yield partial(_put, "repeats", [codec.of_repeats(suite, likeness.repeats(listed, hashes))])


def trials(run: int, given: Iterable[Trial], size: int) -> Iterator[Step]:
    """Trials are indexed by their random ids and by their cases, and a step is near in both.

    In the order of either alone, each commit would write all of the other's index again.
    """
    for band in slices(given, _STEPS_IN_A_BAND * size):
        for some in map(sorted, slices(sorted(band, key=attrgetter("case")), size)):
            if any(trial.reserve or trial.reserve_for for trial in some):
                yield partial(_insert, _PAIRED_TRIALS, [(run, *trial[:6]) for trial in some])
            else:
                yield partial(_insert, _TRIALS, [(run, *trial[:3], False) for trial in some])


def scores(given: Iterable[Score], size: int) -> Iterator[Step]:
    return (partial(_put, "scores", some) for some in slices(given, size))


def erasure(suite: int, count: int, pieces: int, size: int) -> Iterator[Step]:
    """Erase `count` inputs, which took `pieces` blobs, and what only they could tell.

    A row is emptied and not deleted: SQLite would then move its neighbours, and leave copies.
    """
    parts = max(-(-count // size), pieces // 2)
    for part in range(parts):
        positions = (count * (part + end) // parts for end in (0, 1))
        sql = "UPDATE inputs SET input = '' WHERE suite = ? AND position >= ? AND position < ?"
        yield partial(_execute, sql, (suite, *positions))
        hashes = (2**likeness.BITS * (part + end) // parts for end in (0, 1))
        sql = "DELETE FROM likenesses WHERE suite = ? AND digest >= ? AND digest < ?"
        yield partial(_execute, sql, (suite, *hashes))
    yield partial(_keep_exact_repeats, suite)


def _keep_exact_repeats(suite: int, tables: Tables) -> None:
    found = codec.repeat(tables.execute("SELECT * FROM repeats WHERE suite = ?", suite).fetchone())
    tables.put("repeats", [codec.of_repeats(suite, likeness.exact(found))])


def _usage(run: str, view: View) -> Step:
    with view() as (_, state):
        return partial(_put, "usage", [codec.of_usage(run, figures.totals(state.calls(run)))])


def _hashed(
    suite: int, pairs: Iterable[tuple[str | None, Any]], size: int
) -> Iterator[list[codec.Values]]:
    """Each split's hashes as rows. They are in order, so that a step touches few pages."""
    by_split: dict[str | None, list[Any]] = defaultdict(list)
    for split, each in pairs:
        by_split[split].append(each)
    rows = (zip(in_order(by_split[s]), repeat(suite), repeat(s or "")) for s in by_split)
    return slices(chain.from_iterable(rows), size)


def _add_hashes(index: str, overlaps: str, rows: list[codec.Values], tables: Tables) -> None:
    """Put hashes in one table, and in another the splits that share any."""
    # A suite has some of its likenesses until the erasure of its inputs is over.
    erased = "SELECT 1 FROM suites WHERE seq = ? AND redacted_through IS NOT NULL"
    holders = f"SELECT suite, split FROM {index} WHERE digest"
    for own, group in groupby(rows, itemgetter(1, 2)):
        some, sharing = list(group), {own}
        # Their range mostly holds hashes of every other suite, but in a first suite none.
        if tables.execute(f"{holders} BETWEEN ? AND ? LIMIT 1", some[0][0], some[-1][0]).fetchone():
            sql = f"{holders} IN ({', '.join('?' * len(some))}) GROUP BY suite, split"
            sharing.update(tables.execute(sql, *map(itemgetter(0), some)))
        tables.insert(index, some, _IGNORED)
        for other in sharing:
            if index == "digests" or not tables.execute(erased, other[0]).fetchone():
                tables.insert(overlaps, [own + other, other + own], _IGNORED)


def _inserts(into: str, rows: Iterable[codec.Values], size: int, weighed: int) -> Iterator[Step]:
    """`weighed` is the column whose text may be long."""
    some, weight = [], 0
    for row in rows:
        some.append(row)
        weight += len(row[weighed])
        if len(some) == size or weight > size * _BYTES_A_ROW:
            yield partial(_insert, into, some)
            some, weight = [], 0
    if some:
        yield partial(_insert, into, some)


def _insert(into: str, rows: list[codec.Values], tables: Tables) -> None:
    tables.insert(into, rows)


def _put(table: str, rows: Iterable[codec.Values], tables: Tables) -> None:
    tables.put(table, rows)


def _execute(sql: str, values: codec.Values, tables: Tables) -> None:
    tables.execute(sql, *values)


class _Blobs:
    """Reads each blob in a view of its own. One long view would keep the WAL from being reused."""

    def __init__(self, view: View) -> None:
        self._view = view

    def __contains__(self, blob_id: str) -> bool:
        with self._view() as (log, _):
            return blob_id in log

    def __getitem__(self, blob_id: str) -> bytes:
        with self._view() as (log, _):
            return log[blob_id]

    def get(self, blob_id: str) -> bytes | None:
        with self._view() as (log, _):
            return log.get(blob_id)
