"""The Jinja environment, and the addresses that pages link to."""

import functools
import json
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from ..blind import wording as review_wording
from ..cli.wording import clipped, counted, percent, tally
from . import figures, visible


def render(template: str, **values: Any) -> str:
    return environment().get_template(template).render(values)


@functools.cache
def static(name: str) -> bytes:
    return files(__package__).joinpath("static", name).read_bytes()


def address(*parts: str, **query: object) -> str:
    """`address("runs", "a", "trials", status="invalid")`. What is None is left out."""
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    given = {k: str(v).lower() if isinstance(v, bool) else v for k, v in query.items()}
    encoded = urlencode({k: v for k, v in given.items() if v is not None}, errors="replace")
    return f"{path}?{encoded}" if encoded else path


@functools.cache
def environment() -> Environment:
    made = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_final,
    )
    made.globals.update(address=address, figures=figures, review_wording=review_wording)
    made.filters.update(
        clipped=clipped,
        counted=counted,
        percent=percent,
        tally=tally,
        marked=visible.marked,
        raw=visible.raw,
        number="{:,}".format,
        decimal=figures.decimal,
        signed=figures.signed,
        moment=lambda time: f"{time[:10]} {time[11:19]} UTC",
        as_text=_as_text,
        as_line=lambda value: _as_text(value, None),
    )
    return made


def _final(value: object) -> object:
    """Every printed value passes here, so no template can forget about hidden characters."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else visible.spelled(str(value))


def _as_text(value: object, indent: int | None = 2) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
