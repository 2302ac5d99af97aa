"""Many lines of bytes, kept in a file and found by their place."""

import weakref
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain
from tempfile import SpooledTemporaryFile
from typing import IO, TypeVar, overload

from .limits import MIB
from .ordering import stages

T = TypeVar("T")

_BLOCK_BYTES = MIB // 4


def terminated(lines: Iterable[bytes]) -> Iterator[bytes]:
    """These lines, each with a line feed, joined into fewer parts."""
    return map(_joined, stages(lines, len))


def _joined(lines: list[bytes]) -> bytes:
    return b"\n".join([*lines, b""])


class Stored(Sequence[T]):
    """A sequence whose items are made as they are asked for. It is quickest in order."""

    def item(self, place: int) -> T:
        raise NotImplementedError

    @overload
    def __getitem__(self, place: int) -> T: ...

    @overload
    def __getitem__(self, place: slice) -> list[T]: ...

    def __getitem__(self, place: int | slice) -> T | list[T]:
        found = range(len(self))[place]
        return self.item(found) if isinstance(found, int) else list(map(self.item, found))


class Lines(Stored[bytes]):
    """No line holds a line feed. Several may share a `file`, but only its last can grow."""

    def __init__(self, lines: Iterable[bytes] = (), file: IO[bytes] | None = None) -> None:
        if file is None:
            file = SpooledTemporaryFile(4 * MIB)  # noqa: SIM115
            weakref.finalize(self, file.close)
        self._file = file
        self._starts = array("q", [self._file.seek(0, 2)])
        self._unwritten = bytearray()
        for some in stages(lines, len):
            ends = accumulate([len(line) + 1 for line in some], initial=self._starts.pop())
            self._starts.extend(ends)
            # Reading the lines may have moved the file's position.
            self._file.seek(0, 2)
            self._file.write(_joined(some))

    def append(self, line: bytes) -> None:
        self._starts.append(self._starts[-1] + len(line) + 1)
        self._unwritten += line
        self._unwritten += b"\n"
        if len(self._unwritten) > _BLOCK_BYTES:
            self._flush()

    def _flush(self) -> None:
        self._file.seek(0, 2)
        self._file.write(self._unwritten)
        self._unwritten.clear()

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self.blocks())

    def item(self, place: int) -> bytes:
        return self._read(place, place + 1)

    def blocks(self) -> Iterator[list[bytes]]:
        """All the lines, some at a time."""
        first = 0
        while first < len(self):
            end = bisect_left(self._starts, self._starts[first] + _BLOCK_BYTES, first, len(self))
            yield self._read(first, end).split(b"\n")
            first = end

    def _read(self, first: int, end: int) -> bytes:
        if self._unwritten:
            self._flush()
        start = self._file.seek(self._starts[first])
        return self._file.read(self._starts[end] - start - 1)
