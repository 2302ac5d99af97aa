"""Large contents that wait for the write lock in a temporary file, and not in memory."""

import weakref
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile

from ..records.limits import MIB


class Spool:
    """It can be read again, since a command is repeated when another in its group fails."""

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._file = SpooledTemporaryFile(16 * MIB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes = [self._file.write(part) for part in parts]

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        for size in self._sizes:
            yield self._file.read(size)
