"""The options that many commands share."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from evidence_ledger.records.errors import quoted

if TYPE_CHECKING:
    from evidence_ledger.records.interface import Connection

Command = Callable[..., Any]
PATH = click.Path(path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


@dataclass(frozen=True, slots=True)
class Place:
    """Where the ledger is: a folder, or a server and a token. It is empty if none was named."""

    folder: Path | None
    url: str | None = None
    token: str | None = None

    def open(self) -> "Connection":
        from ..client.connection import connect

        return connect(self.folder, self.url, self.token)

    def local(self) -> Path:
        """The folder, for a command that cannot work through a server."""
        if self.folder is None:
            raise click.UsageError("This needs the ledger's own folder: give --ledger DIR.")
        return self.folder


def place_options(command: Command) -> Command:
    """Add --ledger, --url and --token, and pass them on as `place`. A flag beats a variable."""

    @click.option(
        "--ledger", type=PATH, metavar="DIR", help="The ledger's folder. [env: EVIDENCE_LEDGER_DIR]"
    )
    @click.option("--url", metavar="URL", help="A ledger's server. [env: EVIDENCE_LEDGER_URL]")
    @click.option("--token", metavar="TOKEN", help="A token for it. [env: EVIDENCE_LEDGER_TOKEN]")
    @functools.wraps(command)
    def with_place(ledger: Path | None, url: str | None, token: str | None, **others: Any) -> Any:
        if ledger is None and url is None:
            named = os.environ.get("EVIDENCE_LEDGER_DIR")
            ledger = Path(named) if named else None
            url = os.environ.get("EVIDENCE_LEDGER_URL") or None
        if ledger is not None and url is not None:
            raise click.UsageError(
                "Both a ledger folder and a URL are set. Choose one with --ledger or --url."
            )
        place = Place(ledger, url, token or os.environ.get("EVIDENCE_LEDGER_TOKEN") or None)
        return command(place=place, **others)

    return with_place


def ledger_options(command: Command) -> Command:
    """Add the options of a command on a ledger, and pass them on as `place` and `as_json`."""
    return place_options(json_option(command))


def file_options(command: Command) -> Command:
    """Add --column and --encoding, and pass them on as `columns` and `encoding`."""
    column = click.option(
        "--column",
        "columns",
        multiple=True,
        callback=_columns,
        metavar="FIELD=NAME",
        help="Read FIELD from your column or key NAME; ignore=NAME leaves one out. Repeatable.",
    )
    encoding = click.option(
        "--encoding",
        metavar="NAME",
        help="The encoding of the file of cases or responses, such as cp1252. [default: Unicode]",
    )
    return column(encoding(command))


def _columns(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    columns: dict[str, str] = {}
    for pair in given:
        field, _equals, name = pair.partition("=")
        if not (field and name):
            raise click.BadParameter(f"{quoted(pair)} must be FIELD=NAME, as in text=output.")
        if field in columns and field != "ignore":
            raise click.BadParameter(f"{quoted(field)} is given twice.")
        columns[field] = f"{columns[field]},{name}" if field in columns else name
    return columns
