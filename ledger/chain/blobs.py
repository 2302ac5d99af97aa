"""Salted blobs, and contents that are split across several."""

import typing
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain

from ..records.limits import BLOB_BYTES

SALT_BYTES = 32


def blob_id(blob: bytes) -> str:
    return sha256(blob).hexdigest()


class Blobs(typing.Protocol):
    """Somewhere that holds blobs. One may be absent: withheld, or redacted."""

    def __contains__(self, blob_id: str, /) -> bool: ...

    def __getitem__(self, blob_id: str, /) -> bytes:
        """The salt and the content."""

    def get(self, blob_id: str, /) -> bytes | None: ...


def split(parts: Iterable[bytes]) -> list[bytes]:
    """Join `parts`, and cut the whole into contents of bounded size: at least one."""
    whole = b"".join(parts)
    return [whole] if len(whole) <= BLOB_BYTES else list(pieces([whole]))


def pieces(parts: Iterable[bytes]) -> Iterator[bytes]:
    """The contents that `split` gives, one at a time."""
    pending = bytearray()
    for part in parts:
        pending += part
        while len(pending) > BLOB_BYTES:
            yield bytes(pending[:BLOB_BYTES])
            del pending[:BLOB_BYTES]
    yield bytes(pending)


def holds(blobs: Blobs, ids: Sequence[str]) -> bool:
    return all(map(blobs.__contains__, ids))


def whole(blobs: Blobs, ids: Sequence[str]) -> bytes | None:
    """The content that these blobs hold together, or None if any of them is absent."""
    if len(ids) == 1:
        blob = blobs.get(ids[0])
        return None if blob is None else blob[SALT_BYTES:]
    if not holds(blobs, ids):
        return None
    return b"".join([blobs[each][SALT_BYTES:] for each in ids])


def lines(blobs: Blobs, ids: Sequence[str], skip: int = 0) -> Iterator[bytes]:
    """The lines of JSON Lines content, without their line feeds, from `skip` bytes in."""
    return chain.from_iterable(_lines_by_blob(blobs, ids, skip))


def _lines_by_blob(blobs: Blobs, ids: Sequence[str], skip: int) -> Iterator[list[bytes]]:
    rest = b""
    for each in ids:
        complete = (rest + blobs[each][SALT_BYTES + skip :]).split(b"\n")
        rest, skip = complete.pop(), 0
        yield complete
    if rest:
        yield [rest]
