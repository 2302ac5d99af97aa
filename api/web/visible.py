"""People's and models' text, with whatever could hide in it spelled out."""

import re
import unicodedata
from collections.abc import Callable

from markupsafe import Markup, escape

from evidence_ledger.protocols.shared.characters import is_blank

_UNUSUAL = re.compile(r"[^\x20-\x7e\n\t]")
_ESCAPED_BYTES = range(0xDC80, 0xDD00)
_NAMES = {"\r": "CR", "\0": "NUL", "\x1b": "ESC", "\ufeff": "BOM"}
_SPACES = {" ": "·", "\t": "→", "\n": "↵"}
_EDGE = 200


def spelled(text: str) -> str:
    """Plain text, fit for a title or an attribute. It can reorder nothing around it."""
    return _replacing(text, lambda character: f"<U+{ord(character):04X}>")


def marked(text: str) -> Markup:
    """HTML in which a mark stands for each hidden character, and cannot be faked by text."""
    return Markup(_replacing(str(escape(text)), _mark))


def raw(body: bytes) -> Markup:
    """As `marked`, and also bytes that are not UTF-8, and the white space at either end."""
    text = body.decode(errors="surrogateescape")
    core = text.strip("".join(_SPACES))
    before, _, after = text.partition(core) if core else (text, "", "")
    middle = _replacing(str(escape(core)), _mark_or_byte)
    return Markup(_spaces(before) + middle + _spaces(after))


def _replacing(text: str, replace: Callable[[str], str]) -> str:
    return _UNUSUAL.sub(lambda found: replace(found[0]) if _hides(found[0]) else found[0], text)


def _hides(character: str) -> bool:
    return is_blank(character) or unicodedata.category(character) in ("Cf", "Cs", "Co")


def _mark(character: str) -> str:
    code = f"U+{ord(character):04X}"
    title = f"{code} {unicodedata.name(character, '')}".strip()
    shown = _NAMES.get(character, code)
    return f'<span class="mark" title="{title}" data-point="{ord(character)}">{shown}</span>'


def _mark_or_byte(character: str) -> str:
    if ord(character) not in _ESCAPED_BYTES:
        return _mark(character)
    byte = ord(character) - 0xDC00
    return f'<span class="mark byte" title="A byte that is not UTF-8">0x{byte:02X}</span>'


def _spaces(run: str) -> str:
    marks = (
        f'<span class="mark space">{_SPACES[each]}</span>' + "\n" * (each == "\n")
        for each in run[:_EDGE]
    )
    return "".join(marks) + run[_EDGE:]
