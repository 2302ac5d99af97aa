"""The zip around a bundle. It must mean the same to every reader, and unpack within bounds."""

import struct
import zipfile
from typing import BinaryIO

from ..chain.notes import NOTE_BYTES
from ..records import limits
from ..records.errors import IntegrityError

MEMBERS = ("checkpoint", "events.jsonl", "blobs.bin")
EXPANSION = 200
"""A member may unpack to this many times its packed size, once it is past `_ALWAYS_FINE`."""
_ALWAYS_FINE = 16 * limits.MIB
_DIRECTORY_BYTES = 128 * 1024
_LOCAL_HEADER = struct.Struct("<6xHH4xIIIHH")
_HAS_DESCRIPTOR = 0x08
_DESCRIPTOR_BYTES = (12, 16, 20, 24)
_SEE_ZIP64 = 0xFFFFFFFF


def refused(why: str) -> IntegrityError:
    return IntegrityError("malformed_bundle", f"The bundle is refused: {why}.")


def expands_too_far(member: zipfile.ZipInfo) -> bool:
    return member.file_size > max(_ALWAYS_FINE, EXPANSION * member.compress_size)


def checked_archive(file: BinaryIO) -> zipfile.ZipFile:
    guarded = _Guarded(file)
    archive = zipfile.ZipFile(guarded)
    guarded.opened = True
    members = sorted(archive.infolist(), key=lambda member: member.header_offset)
    if sorted(member.orig_filename for member in members) != sorted(MEMBERS):
        raise refused(f"it must hold {', '.join(MEMBERS)}, once each, and nothing else")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise refused(f"{member.filename} is neither stored nor deflated")
        if expands_too_far(member):
            raise refused(f"{member.filename} unpacks to over {EXPANSION} times its size")
    if archive.getinfo(MEMBERS[0]).file_size > NOTE_BYTES:
        raise refused("its checkpoint is too long")
    # A reader that streams goes by the local headers, and would take a member that is not listed.
    if members[0].header_offset != 0:
        raise refused("something comes before its first member")
    ends = [*(member.header_offset for member in members[1:]), archive.start_dir]
    for member, end in zip(members, ends, strict=True):
        if not _fills_its_place(file, member, end):
            raise refused(f"{member.filename} is not as the zip's directory describes it")
        # `zipfile` stops at the declared size. With one byte more, a hidden tail fails the CRC.
        member.file_size += 1
    return archive


def _fills_its_place(file: BinaryIO, member: zipfile.ZipInfo, end: int) -> bool:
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
    """Stops `zipfile` from loading a directory of millions of members before we can count them."""

    def __init__(self, file: BinaryIO) -> None:
        self.opened = False
        self._file = file
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if not self.opened and size > _DIRECTORY_BYTES:
            raise refused("it lists too many members")
        return self._file.read(size)
