"""The JSON members of a zip, stored or compressed with deflate or Zstandard, within bounds."""

import io
import struct
import zipfile
import zlib
from collections import Counter

from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput

from .documents import Node, bad_log, decoded, parse
from .logs import Original, label

MEMBER_BYTES = 256 * limits.MIB
UNPACKED_BYTES = 8192 * limits.MIB
# An agent's transcript repeats itself, so an honest log can shrink a few hundred times.
RATIO = 500
ANY_RATIO_BYTES = 32 * limits.MIB

_ZSTANDARD = 93
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD)
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
)


class Archive:
    """Nothing is written to disk, and no member unpacks to more than it declares."""

    def __init__(self, original: Original) -> None:
        self._name, self._content = original.name, original.content
        try:
            self._zip = zipfile.ZipFile(io.BytesIO(self._content))
        except _DAMAGE:
            raise bad_log(self._name, "this zip archive is damaged or cut off") from None
        self.names = Counter(self._zip.namelist())
        """How often each name occurs. The last member of a name is the one that is read."""
        unpacked = sum(self._zip.getinfo(name).file_size for name in self.names)
        if unpacked > min(UNPACKED_BYTES, ANY_RATIO_BYTES + RATIO * len(self._content)):
            raise bad_log(
                self._name,
                f"it would unpack to {unpacked // limits.MIB:,} MiB; a log may unpack to "
                f"{RATIO} times its size, and to {UNPACKED_BYTES // limits.MIB:,} MiB at most",
            )

    def document(self, name: str) -> Node:
        where = f"{self._name}, {label(name)}"
        return Node(where, parse(where, decoded(where, self._member(where, name))))

    def _member(self, where: str, name: str) -> bytes:
        info = self._zip.getinfo(name)
        if info.file_size > MEMBER_BYTES:
            raise bad_log(where, f"it unpacks to more than {MEMBER_BYTES // limits.MIB} MiB")
        if info.flag_bits & 1 or info.compress_type not in _METHODS:
            raise bad_log(where, "it is encrypted, or compressed in a way that Inspect never uses")
        try:
            if info.compress_type == _ZSTANDARD:
                content = self._zstandard(info)
            else:
                with self._zip.open(info) as stream:
                    content = stream.read(info.file_size + 1)
        except _DAMAGE:
            content = None
        if content is None or (len(content), zlib.crc32(content)) != (info.file_size, info.CRC):
            raise bad_log(where, "this member of the archive is damaged")
        return content

    def _zstandard(self, info: zipfile.ZipInfo) -> bytes | None:
        try:
            import zstandard
        except ImportError:
            raise InvalidInput(
                "extra_needed",
                f"{self._name} is compressed with Zstandard. To read it, install the zstd extra: "
                "pip install '.[zstd]'",
            ) from None
        magic, *lengths = _LOCAL_HEADER.unpack_from(self._content, info.header_offset)
        if magic != b"PK\x03\x04":
            return None
        start = info.header_offset + _LOCAL_HEADER.size + sum(lengths)
        packed = self._content[start : start + info.compress_size]
        # Inspect writes a large member as several frames.
        with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as stream:
            try:
                return stream.read(info.file_size + 1)
            except zstandard.ZstdError:
                return None
