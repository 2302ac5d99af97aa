"""Reading the text of an output or a transcript, as shells and editors save it."""

import codecs
from collections.abc import Iterator

from ..shared.characters import WHITE_SPACE

SPACE = WHITE_SPACE + "\ufeff"


def decoded(content: bytes) -> str | None:
    """UTF-8, or UTF-16 after a byte order mark, as PowerShell writes. None if it is neither."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        return None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank. Only LF ends one, since JSON may hold a bare U+2028."""
    for number, line in enumerate(text.split("\n"), 1):
        if content := line.strip(SPACE):
            yield number, content
