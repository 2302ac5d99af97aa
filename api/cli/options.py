"""The options that many commands share."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..client.connection import Connection

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON value.")


@dataclass(frozen=True, slots=True)
class Place:
    """Where the ledger is: a folder, or a server and a token. It may be neither."""

    folder: Path | None
    url: str | None
    token: str | None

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
        "--ledger",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The ledger's folder. [env: EVIDENCE_LEDGER_DIR]",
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
