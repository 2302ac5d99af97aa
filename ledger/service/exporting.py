"""Writing a ledger, or the blobs of some of its runs, as a bundle."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, takewhile
from typing import BinaryIO

from ..audit import bundle
from ..chain.checkpoints import Checkpoint
from ..records.errors import IntegrityError
from ..records.lines import Lines
from ..records.ordering import STAGE_ITEMS, slices
from ..runs import gradings
from ..store.contract import Entry, Log
from . import fetching
from .transaction import Snapshot


def export(
    snapshot: Snapshot,
    note: str,
    file: BinaryIO,
    runs: Sequence[str] | None,
    with_blobs: bool,
    start: int,
) -> None:
    """Write the events from `start` that `note` signed as a bundle.

    It has all blobs, or those of some runs, of the runs that grade them, and of their studies.
    """
    log, size = snapshot.log, Checkpoint.unverified(note).size
    chosen = list(map(snapshot.run, runs or ()))
    chosen += [each for one in chosen for each in gradings.of(snapshot.state, one).values()]
    owners = {name for each in chosen for name in (each.name, each.plan.suite)}
    whole = (each for each in snapshot.studies() if owners.issuperset(each.runs))
    owners |= {snapshot.event(each.frozen["seq"]).hash for each in whole}
    if log.size() < size:
        raise IntegrityError("behind_checkpoint", "The ledger is behind its own checkpoint.")

    def ids(entry: Entry) -> list[str]:
        if runs is None:
            return entry.blob_ids()
        event = entry.event()
        return bundle.blob_order(event) if (event.run or event.hash) in owners else []

    write_bundle(file, log, note, start, ids if with_blobs else lambda _: ())


def write_bundle(
    file: BinaryIO, log: Log, note: str, start: int, chosen: Callable[[Entry], Iterable[str]]
) -> None:
    """Write the events from `start` that `note` signed, with the blobs `chosen` of each."""
    size, named = Checkpoint.unverified(note).size, Lines()

    def bodies() -> Iterator[bytes]:
        nonlocal named
        named = Lines()
        signed = takewhile(lambda entry: entry.seq < size, log.entries(start - 1))
        for some in slices(signed, STAGE_ITEMS):
            named.append(" ".join(chain.from_iterable(map(chosen, some))).encode())
            yield from [entry.body for entry in some]

    def blobs() -> Iterator[bytes]:
        return fetching.held(log, chain.from_iterable(line.decode().split() for line in named))

    bundle.write(file, note, bodies, blobs)
