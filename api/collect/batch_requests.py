"""Writing a run's unanswered trials as a request file for a vendor's batch API."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from evidence_ledger.records import strict_json
from evidence_ledger.records.errors import InvalidInput, Refused, quoted
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection, every
from ..files.new_files import new_file
from . import registry, settings, suitability
from .provider import Access
from .questions import question


@dataclass(frozen=True, slots=True)
class Format:
    most_requests: int
    most_bytes: int
    row: Callable[[JsonObject], JsonObject]
    opening: bytes = b""
    separator: bytes = b"\n"
    closing: bytes = b"\n"


FORMATS = {
    "openai": Format(
        50_000,
        200_000_000,
        lambda body: {"method": "POST", "url": "/v1/chat/completions", "body": body},
    ),
    "anthropic": Format(
        100_000, 256_000_000, lambda body: {"params": body}, b'{"requests":[\n', b",\n", b"\n]}\n"
    ),
}


@dataclass(frozen=True, slots=True)
class Written:
    files: dict[Path, int]
    """How many requests each holds."""
    settings: JsonObject
    unfrozen: list[str]
    """The settings that the ledger does not know of."""


def write_requests(ledger: Connection, run: str, path: Path, given: JsonObject) -> Written:
    """Past the vendor's limits there are further files. If one cannot be written, none stays."""
    view, page = ledger.run(run), ledger.trials(run, limit=1)
    if view["state"] != "open":
        state = view["state"]
        raise Refused(f"run_{state}", f'Run "{run}" is {state}, and takes no more responses.')
    if view["protocol"] == suitability.REVIEW:
        raise InvalidInput(
            "wrong_protocol",
            f'Run "{run}" is a review, and batch results cannot show that the reviewer had '
            "no tools. Use collect.",
        )
    suitability.require_askable(view)
    frozen = page["settings"]
    chosen = settings.settled(view, frozen, given)
    if chosen["provider"] not in FORMATS:
        raise InvalidInput(
            "invalid_settings",
            f"A batch is for the provider openai or anthropic, not {quoted(chosen['provider'])}.",
        )
    form = FORMATS[chosen["provider"]]
    access = Access(given.get("base_url") or chosen.get("base_url"))
    provider = registry.find(chosen["provider"])(chosen, access)

    def rows() -> Iterator[bytes]:
        for trial in every("trials", ledger.trials, run, state="open"):
            asked = question(view["protocol"], page["prompt"], chosen, trial["input"])
            body = provider.request(asked)["body"]
            yield strict_json.dumps({"custom_id": trial["trial"]} | form.row(body))

    files = _write(path, form, rows())
    if not files:
        raise Refused(
            "nothing_to_ask", f'Every trial of run "{run}" has ended, or is claimed by a collector.'
        )
    return Written(files, chosen, sorted(chosen.keys() - frozen.keys()))


def _write(path: Path, form: Format, rows: Iterable[bytes]) -> dict[Path, int]:
    files: dict[Path, int] = {}
    with ExitStack() as drafts:
        for number, part in groupby(_numbered(form, rows), key=lambda pair: pair[0]):
            target = path.with_name(f"{path.stem}.{number}{path.suffix}") if number > 1 else path
            file, files[target] = drafts.enter_context(new_file(target)), 0
            for _, row in part:
                file.write((form.separator if files[target] else form.opening) + row)
                files[target] += 1
            file.write(form.closing)
    return files


def _numbered(form: Format, rows: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each row with the number of the file that it goes in."""
    room = form.most_bytes - len(form.opening) - len(form.closing)
    number, count, size = 1, 0, 0
    for row in rows:
        needed = len(row) + len(form.separator)
        if count and (count == form.most_requests or size + needed > room):
            number, count, size = number + 1, 0, 0
        count, size = count + 1, size + needed
        yield number, row
