"""Writing and reading a bundle: a zip of `checkpoint`, `events.jsonl` and `blobs.bin`.

Both are done as streams. The zip must mean the same to every reader, and unpack within bounds.
"""

import io
import lzma
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, BinaryIO, Self

from ..chain.blobs import SALT_BYTES, blob_id
from ..chain.events import HASH
from ..chain.notes import NOTE_BYTES
from ..records import limits
from ..records.errors import IntegrityError, InvalidInput, quoted
from ..records.events import Event
from ..records.lines import terminated
from ..records.ordering import stages
from . import packing

MEMBERS = ("checkpoint", "events.jsonl", "blobs.bin")
EXPANSION = 200
"""A member may unpack to this many times its packed size, once it is past `_ALWAYS_FINE`."""
_ALWAYS_FINE = 16 * limits.MIB
_DIRECTORY_BYTES = 128 * 1024
_LOCAL_HEADER = struct.Struct("<6xHH4xIIIHH")
_HAS_DESCRIPTOR = 0x08
_DESCRIPTOR_BYTES = (12, 16, 20, 24)
_SEE_ZIP64 = 0xFFFFFFFF

_IN_MEMORY = 32 * limits.MIB
REACHING_BACK = (
    *('"type":"blob.redacted"', '"derived_from":'),
    *('"type":"key.rotated"', '"type":"checkpoint.cosigned"'),
)
"""Text that marks the events to read ahead of the others, since they bear on earlier ones."""
_REACHING_BACK = [mark.encode() for mark in REACHING_BACK]
_BLOCK_BYTES = limits.MIB // 4
_STRAY_BYTES = 256 * limits.MIB
_UNREADABLE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(EOFError, OSError, ValueError, OverflowError, NotImplementedError, RuntimeError),
)


def blob_order(event: Event) -> list[str]:
    """The ids of an event's blobs, in the order that its bytes name them."""
    if len(named := event.blobs) == 1:
        return next(iter(named.values()))
    return [each for role in sorted(named) for each in named[role]]


def write(
    file: BinaryIO,
    note: str,
    events: Callable[[], Iterable[bytes]],
    blobs: Callable[[], Iterable[bytes]],
) -> None:
    """Write a bundle to an empty, seekable file. `blobs` is called once the `events` are written.

    If it packs so well that a reader would take it for a zip bomb, it is written again unpacked.
    """
    for is_packed in (True, False):
        file.seek(0)
        file.truncate()
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(MEMBERS[0], note)
            lines, framed = terminated(events()), _framed(blobs)
            for name, parts in zip(MEMBERS[1:], (lines, framed), strict=True):
                if is_packed:
                    packing.write_deflated(archive, file, name, parts)
                else:
                    packing.write_stored(archive, name, parts)
            if not any(map(_expands_too_far, archive.infolist())):
                return


def _framed(blobs: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    for some in stages(blobs(), len):
        lengths = [len(blob).to_bytes(8) for blob in some]
        yield b"".join(chain.from_iterable(zip(lengths, some, strict=True)))


def require_like_one(path: Path) -> None:
    """Refuse a file that is plainly something else, since a slip of the hand is no forgery."""
    with suppress(OSError), path.open("rb") as file:
        if not file.seekable():
            return
        start = file.read(_LOCAL_HEADER.size + 16)
        file.seek(max(0, file.seek(0, 2) - _DIRECTORY_BYTES))
        ends = start + file.read()
        if b"PK" not in ends[:2] + ends[-22:-20] or not any(n.encode() in ends for n in MEMBERS):
            why = f"{path} is not a bundle. That is the zip which export or publish writes."
            raise InvalidInput("not_a_bundle", why)


@contextmanager
def _unpacking(what: str) -> Iterator[None]:
    try:
        yield
    except _UNREADABLE as error:
        raise _refused(f"{what} cannot be read: {quoted(error)}") from None


class Bundle:
    """A bundle being read, from its first event to its last."""

    is_live = False

    def __init__(self, path: Path, start: int = 0) -> None:
        """Open a bundle. `start` is its first event, which is 0 unless a mirror asked for it."""
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise InvalidInput("unreadable_file", f"{path}: {error.strerror}.") from None
        if not self._file.seekable():
            self._file.close()
            raise InvalidInput("unreadable_file", f"{path}: a bundle must be a file, not a pipe.")
        self._start = start
        self._spill = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._unpacker = ThreadPoolExecutor(1)
        self._ahead: tuple[str, bytes] | None = None
        self._passed = 0
        try:
            with _unpacking("it"):
                self._archive = _checked_archive(self._file)
                self.note = self._archive.read(MEMBERS[0]).decode()
                self._blobs = self._open(MEMBERS[2])
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._unpacker.shutdown(cancel_futures=True)
        self._spill.close()
        self._file.close()

    def events(self) -> Iterator[bytes]:
        return chain.from_iterable(block.split(b"\n") for block in self._blocks())

    def _blocks(self) -> Iterator[bytes]:
        """The events, many whole lines at a time. The last line feed of each block is left off."""
        with _unpacking(MEMBERS[1]):
            member = self._open(MEMBERS[1])
            while start := member.read(_BLOCK_BYTES):
                whole, ended, begun = start.rpartition(b"\n")
                if ended:
                    yield whole
                if begun:
                    last = begun + member.readline(limits.EVENT_BYTES + 1 - len(begun))
                    if not last.endswith(b"\n"):
                        raise _refused(f"a line of {MEMBERS[1]} is cut off, or longer than 1 MiB")
                    yield last[:-1]

    def rewind(self) -> None:
        """Go back to the first blob, to read the same file again."""
        with _unpacking(MEMBERS[2]):
            self._blobs = self._open(MEMBERS[2])
        self._ahead, self._passed = None, 0

    def reaching_back(self) -> Iterator[bytes]:
        """The events that may be redactions, derived plans, rotations or cosignatures."""
        seq = self._start
        for block in self._blocks():
            if b'"seq":%d,' % seq not in block:
                return  # The chain breaks here, so a flood of lines is not read twice.
            if any(mark in block for mark in _REACHING_BACK):
                for at, line in enumerate(block.split(b"\n"), seq):
                    if b'"seq":%d,' % at not in line:
                        return
                    if any(mark in line for mark in _REACHING_BACK):
                        yield line
            seq += block.count(b"\n") + 1

    def blobs_of(self, event: Event) -> "dict[str, bytes] | _Spilled":
        """Those of the event's blobs that the bundle holds. They last until the next call."""
        ids = blob_order(event)
        found: dict[str, bytes] | _Spilled = _Spilled(self._spill) if len(ids) > 16 else {}
        for each in ids:
            ahead = self._ahead = self._ahead or self._next_blob()
            if ahead and ahead[0] == each:
                found[each] = ahead[1]
                self._ahead = None
        return found

    def unclaimed_blobs(self) -> Iterator[bytes]:
        """The blobs that are still unread, as far as they can be read."""
        with suppress(IntegrityError):
            while found := self._next_blob():
                yield found[1]

    def finish(self, first_gap: int | None) -> tuple[int | None, str] | None:
        """The event to blame and why, if a blob is left that no event claimed.

        `first_gap` is the first event that lacked a blob, which a changed one may have belonged to.
        """
        stray = self._ahead or self._next_blob()
        if stray is None:
            return None
        blob = f"Blob number {self._passed} of {MEMBERS[2]}"
        if self._first_to_name({stray[0]}) is None:
            return first_gap, f"{blob} is not one that any event names: it was changed or added."
        # Reading stopped at this one, but a later one may belong to an earlier event.
        strays, weight = set(), 0
        while stray and weight < _STRAY_BYTES:
            strays.add(stray[0])
            weight += max(len(stray[1]), 4096)
            stray = self._next_blob()
        return self._first_to_name(strays), f"A blob of it is out of place in {MEMBERS[2]}."

    def _first_to_name(self, ids: set[str]) -> int | None:
        for seq, line in enumerate(self.events(), self._start):
            if not ids.isdisjoint(HASH.findall(line.decode())):
                return seq
        return None

    def _next_blob(self) -> tuple[str, bytes] | None:
        try:
            prefix = self._blobs.read(8)
            if not prefix:
                return None
            self._passed += 1
            length = int.from_bytes(prefix)
            if not SALT_BYTES <= length <= SALT_BYTES + limits.BLOB_BYTES:
                raise _refused(f"blob number {self._passed} has an impossible length")
            blob = self._blobs.read(length)
        except _UNREADABLE as error:
            raise _refused(f"{MEMBERS[2]} cannot be read: {quoted(error)}") from None
        if len(prefix) < 8 or len(blob) < length:
            raise _refused(f"{MEMBERS[2]} is cut off")
        return blob_id(blob), blob

    def _open(self, name: str) -> IO[bytes]:
        return io.BufferedReader(
            packing.ReadAhead(self._archive.open(name), self._unpacker), _BLOCK_BYTES
        )


class _Spilled:
    """The blobs of one large event, kept on disk."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[str, tuple[int, int]] = {}
        file.seek(0)
        file.truncate()

    def __setitem__(self, blob_id: str, blob: bytes) -> None:
        self._places[blob_id] = self._file.seek(0, 2), self._file.write(blob)

    def __contains__(self, blob_id: str) -> bool:
        return blob_id in self._places

    def __getitem__(self, blob_id: str) -> bytes:
        start, length = self._places[blob_id]
        self._file.seek(start)
        return self._file.read(length)

    def get(self, blob_id: str) -> bytes | None:
        return self[blob_id] if blob_id in self._places else None


def _refused(why: str) -> IntegrityError:
    return IntegrityError("malformed_bundle", f"The bundle is refused: {why}.")


def _expands_too_far(member: zipfile.ZipInfo) -> bool:
    return member.file_size > max(_ALWAYS_FINE, EXPANSION * member.compress_size)


def _checked_archive(file: BinaryIO) -> zipfile.ZipFile:
    """Open the zip. Refuses one that two readers could read differently, or a zip bomb."""
    guarded = _Guarded(file)
    archive = zipfile.ZipFile(guarded)
    guarded.opened = True
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    if sorted(member.orig_filename for member in members) != sorted(MEMBERS):
        raise _refused(f"it must hold {', '.join(MEMBERS)}, once each, and nothing else")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise _refused(f"{member.filename} is neither stored nor deflated")
        if _expands_too_far(member):
            raise _refused(f"{member.filename} unpacks to over {EXPANSION} times its size")
    if archive.getinfo(MEMBERS[0]).file_size > NOTE_BYTES:
        raise _refused("its checkpoint is too long")
    # A reader that streams goes by the local headers, and would take a member that is not listed.
    if members[0].header_offset != 0:
        raise _refused("something comes before its first member")
    ends = [*(member.header_offset for member in members[1:]), archive.start_dir]
    for member, end in zip(members, ends, strict=True):
        if not _fills_its_place(file, member, end):
            raise _refused(f"{member.filename} is not as the zip's directory describes it")
        # `zipfile` stops at the declared size. With one byte more, a hidden tail fails the CRC.
        member.file_size += 1
    return archive


def _fills_its_place(file: BinaryIO, member: zipfile.ZipInfo, end: int) -> bool:
    """Whether a member's own header agrees with the directory, and its data runs to `end`."""
    file.seek(member.header_offset)
    header = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    flags, method, crc, packed, size, name_bytes, extra_bytes = header
    gap = end - (file.tell() + name_bytes + extra_bytes + member.compress_size)
    if method != member.compress_type:
        return False
    if flags & _HAS_DESCRIPTOR:
        return gap in _DESCRIPTOR_BYTES
    sizes = packed in (member.compress_size, _SEE_ZIP64) and size in (member.file_size, _SEE_ZIP64)
    return bool(sizes and crc == member.CRC and gap == 0)


class _Guarded:
    """A file that stops `zipfile` from loading a directory of millions of members."""

    def __init__(self, file: BinaryIO) -> None:
        self.opened = False
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if not self.opened and size > _DIRECTORY_BYTES:
            raise _refused("it lists too many members")
        return self._file.read(size)
