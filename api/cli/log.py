"""`log`."""

import time
from collections.abc import Iterator
from itertools import islice

import click

from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection, every
from ..files.long_json import object_lines
from .options import Place, json_option, place_options
from .streams import say_all, say_json_lines, say_under
from .wording import advise, clipped

_LARGEST = 2**53 - 1
_PAUSE_SECONDS = 0.5
_HEADER = f"{'seq':>7}  {'time':24}  {'event':19}  details"


@click.command()
@click.option("--run", metavar="NAME", help="Only this run's events.")
@click.option(
    "--after", type=click.IntRange(0, _LARGEST), metavar="SEQ", help="Start after this one."
)
@click.option("--limit", type=click.IntRange(1, _LARGEST), metavar="N", help="Stop after N events.")
@click.option("--follow", is_flag=True, help="Wait for more. --json then prints an event a line.")
@place_options
@json_option
def log(
    run: str | None, after: int | None, limit: int | None, follow: bool, place: Place, as_json: bool
) -> None:
    """List the events, oldest first. They hold codes, ids and hashes, and nobody's text."""
    last: int | None = None

    def limited(events: Iterator[JsonObject]) -> Iterator[JsonObject]:
        nonlocal last
        for event in islice(events, limit):
            last = event["seq"]
            yield event
        if next(events, None) is None:
            last = None

    with place.open() as ledger:
        if follow:
            followed = islice(_followed(ledger, run, after), limit)
            if as_json:
                say_json_lines(followed)
            else:
                say_under(_HEADER, map(_event_line, followed))
            return
        size = min((limit or _LARGEST) + 1, limits.PAGE_ITEMS)
        events = limited(every("events", ledger.events, run=run, after=after, limit=size))
        if as_json:
            say_all(object_lines({}, "events", events, lambda: {"next": last}))
            return
        say_under(_HEADER, map(_event_line, events))
    if last is not None:
        chosen = ["--run", run] if run else []
        advise("For more", place, "log", *chosen, "--after", last, "--limit", limit)


def _followed(ledger: Connection, run: str | None, after: int | None) -> Iterator[JsonObject]:
    while True:
        for event in every("events", ledger.events, run=run, after=after):
            after = event["seq"]
            yield event
        time.sleep(_PAUSE_SECONDS)


def _event_line(event: JsonObject) -> str:
    fields = {"run": event["run"], "actor": event["actor"], **event["data"]}
    details = " ".join(
        f"{name}={clipped(value, 70)}"
        for name, value in fields.items()
        if isinstance(value, str | int) and value is not False
    )
    return f"{event['seq']:7}  {event['time']}  {event['type']:19}  {details}"
