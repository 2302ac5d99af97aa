"""Reading many events' blobs, which one query for each blob would make slow."""

from collections.abc import Iterable, Iterator
from itertools import islice

from ..records.events import Event
from ..records.ordering import slices
from ..store.contract import Log

_AT_ONCE = 1024


class Fetched:
    """A log's blobs, of which those of some events are already at hand."""

    def __init__(self, log: Log, events: list[Event]) -> None:
        named = (each for event in events for ids in event.blobs.values() for each in ids)
        self._log, self._found = log, log.fetch(list(islice(named, _AT_ONCE)))

    def __contains__(self, blob_id: str) -> bool:
        return blob_id in self._found or blob_id in self._log

    def __getitem__(self, blob_id: str) -> bytes:
        return self._found.get(blob_id) or self._log[blob_id]

    def get(self, blob_id: str) -> bytes | None:
        return self._found.get(blob_id) or self._log.get(blob_id)


def held(log: Log, blob_ids: Iterable[str]) -> Iterator[bytes]:
    """Those of these blobs that the log holds, in this order."""
    for some in slices(blob_ids, _AT_ONCE):
        found = log.fetch(some)
        yield from filter(None, (found.get(each) or log.get(each) for each in some))
