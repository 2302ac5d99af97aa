"""HTML: the Jinja environment that all pages share, and marks for hidden characters."""

import functools
import json
import re
import unicodedata
from collections.abc import Callable
from importlib.resources import files
from urllib.parse import quote, urlencode

from jinja2 import ChoiceLoader, Environment, PackageLoader
from markupsafe import Markup, escape

from evidence_ledger.protocols.shared.characters import is_blank

from . import drawing
from .wording import clipped, counted, percent, tally

POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
PAGE_HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
}

_UNUSUAL = re.compile(r"[^\x20-\x7e\n\t]")
_ESCAPED_BYTES = range(0xDC80, 0xDD00)
_NAMES = {"\r": "CR", "\0": "NUL", "\x1b": "ESC", "\ufeff": "BOM"}
_SPACES = {" ": "·", "\t": "→", "\n": "↵"}
_EDGE = 200


@functools.cache
def environment(package: str = __package__) -> Environment:
    """The environment for the templates of `package`, which can also use the shared ones."""
    made = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader(__package__)]),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_final,
    )
    made.globals.update(address=address, figures=drawing)
    made.filters.update(
        clipped=clipped,
        counted=counted,
        percent=percent,
        tally=tally,
        marked=marked,
        raw=raw,
        number="{:,}".format,
        decimal=drawing.decimal,
        signed=drawing.signed,
        moment=lambda time: f"{time[:10]} {time[11:19]} UTC",
        as_text=_as_text,
        as_line=lambda value: _as_text(value, None),
    )
    return made


def _final(value: object) -> object:
    """Every printed value passes here, so no template can forget about hidden characters."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else spelled(str(value))


def _as_text(value: object, indent: int | None = 2) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)


@functools.cache
def static(name: str, package: str = __package__) -> bytes:
    """A file in a package's `static` folder. This one has `style.css` and `icon.svg`."""
    return files(package).joinpath("static", name).read_bytes()


def address(*parts: str, **query: object) -> str:
    """`address("runs", "a", "trials", status="invalid")`. What is None is left out."""
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    given = {k: str(v).lower() if isinstance(v, bool) else v for k, v in query.items()}
    encoded = urlencode({k: v for k, v in given.items() if v is not None}, errors="replace")
    return f"{path}?{encoded}" if encoded else path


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
