"""Writing a ledger out as a bundle, without holding up its writers."""

from collections.abc import Iterator
from itertools import takewhile
from typing import BinaryIO

from ..audit import bundle
from ..chain.checkpoints import Checkpoint
from ..records.errors import IntegrityError
from ..store.database import Store
from ..store.log import Row
from . import lookups


def export(
    store: Store, note: str, file: BinaryIO, run: str | None, with_blobs: bool, start: int
) -> None:
    size = Checkpoint.unverified(note).size
    with store.read() as snapshot:
        log = snapshot.log
        suite = None if run is None else lookups.run(snapshot.state, run).plan.suite
        if log.size() < size:
            raise IntegrityError("behind_checkpoint", "The ledger is behind its own checkpoint.")

        def rows() -> Iterator[Row]:
            return takewhile(lambda row: row.seq < size, log.rows(start - 1))

        def blobs() -> Iterator[bytes]:
            for event in map(Row.event, rows() if with_blobs else ()):
                if run is None or event.run == run or event.hash == suite:
                    yield from filter(None, map(log.get, bundle.blob_order(event)))

        bundle.write(file, note, lambda: (row.body for row in rows()), blobs)
