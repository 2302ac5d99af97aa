"""Opening a ledger, whether it is a folder here or a server elsewhere."""

import os

from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, NotFound, Refused, TooLarge, quoted
from evidence_ledger.records.interface import Attached, Connection
from evidence_ledger.records.locations import Location

SENT_BYTES = 380 * limits.MIB
"""A plan's attachments go to a server in base64, in one body with the plan's terms."""


def connect(folder: Location | None, url: str | None, token: str | None) -> Connection:
    if folder is not None:
        from evidence_ledger.service.ledger import Ledger

        return Ledger(folder)
    if url is None:
        raise InvalidInput(
            "no_ledger",
            "Name a ledger with --ledger DIR, or --url and --token, since there is none in "
            "./evidence. To make one: evidence-ledger init DIR",
        )
    from .remote import Client

    return Client(url, token)


def require_unused(ledger: Connection, run: str) -> None:
    try:
        ledger.run(run, context=False)
    except NotFound:
        return
    raise Refused(
        "run_exists", f"Run {quoted(run)} exists, and a name is never reused. Choose another."
    )


def require_sendable(ledger: Connection, attachments: Attached) -> None:
    """Refuse attachments that a server would, before their plan's suite is registered."""
    sizes = (
        len(a) if isinstance(a, bytes) else a.seek(0, os.SEEK_END) for a in attachments.values()
    )
    if (size := sum(sizes)) <= SENT_BYTES:
        return
    from .remote import Client

    if isinstance(ledger, Client):
        raise TooLarge(
            "too_large",
            f"A server takes at most {SENT_BYTES // limits.MIB} MiB of files with a plan, and "
            f"these have {size:,} bytes. Run this where the ledger is, with --ledger.",
        )
