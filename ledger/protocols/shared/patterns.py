"""Users' regular expressions, run by RE2 on UTF-8 bytes in time linear in the text."""

from typing import Any

import re2

from ...records.errors import quoted

Pattern = Any

# The time that a search takes for each byte can grow with the size of the compiled pattern.
_PROGRAM_SIZE = 10_000


def compiled(source: str) -> Pattern:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(source.encode("utf-8", "surrogatepass"), options)


def flaw(source: str) -> str | None:
    """Why `source` cannot be used, if it cannot."""
    try:
        pattern = compiled(source)
    except re2.error as error:
        reason = error.args[0]
        if isinstance(reason, bytes):
            reason = reason.decode("utf-8", "replace")
        return (
            f"is not an RE2 pattern: {quoted(reason)}. "
            r"RE2 has no lookaround or backreferences, and writes \u00e9 as \x{e9}."
        )
    if pattern.programsize > _PROGRAM_SIZE:
        return "is too large a pattern to run quickly. Use smaller counts in {n,m}."
    return None
