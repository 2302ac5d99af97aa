"""One interface to a ledger, whether it is a folder here or a server elsewhere."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from evidence_ledger.records.errors import InvalidInput, NotFound, Refused, quoted

if TYPE_CHECKING:
    from evidence_ledger.service.ledger import Ledger

    from .remote import Client

Connection: TypeAlias = "Ledger | Client"


def connect(folder: Path | None, url: str | None, token: str | None) -> Connection:
    if folder is not None:
        from evidence_ledger.service.ledger import Ledger

        return Ledger(folder)
    if url is None:
        raise InvalidInput(
            "no_ledger",
            "Name a ledger with --ledger DIR, or --url and --token. "
            "To make one: evidence-ledger init DIR",
        )
    from .remote import Client

    return Client(url, token)


def every(items: str, fetch: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """The items of all pages, as in `every("trials", ledger.trials, run)`."""
    while True:
        page = fetch(*arguments, **options)
        yield from page[items]
        if page["next"] is None:
            return
        options["after"] = page["next"]


def require_unused(ledger: Connection, run: str) -> None:
    try:
        ledger.run(run)
    except NotFound:
        return
    raise Refused(
        "run_exists", f"Run {quoted(run)} exists, and a name is never reused. Choose another."
    )
