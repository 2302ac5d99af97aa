"""Reading the checkpoints, timestamps and receipts that an auditor kept."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from evidence_ledger.audit.anchors import Anchor
from evidence_ledger.chain.checkpoints import Checkpoint
from evidence_ledger.chain.notes import NOTE_BYTES
from evidence_ledger.records.errors import Fault, IntegrityError, InvalidInput, Unsupported
from evidence_ledger.records.events import timestamp
from evidence_ledger.records.strict_json import Json

from . import json_rows
from .json_rows import Row
from .text_file import Unreadable, file_name, joined, read_lines

if TYPE_CHECKING:
    from .timestamps import Certificates

_PROOF = ("event", "proof", "checkpoint")


def timestamp_path(checkpoint: Path) -> Path:
    """Where a checkpoint's timestamp is kept: beside it, with `.tsr` added."""
    return checkpoint.with_name(checkpoint.name + ".tsr")


def read_note(path: Path) -> str:
    """The checkpoint in a file: a signed note, a receipt, or the JSON that `checkpoint` prints.

    What a shell, an editor or mail does to a file is undone: its encoding, its line endings and the
    blank space around lines. The signature is then checked over the note as it was written.
    """
    try:
        text = joined(file_name(path), read_lines(path), 16 * NOTE_BYTES)
    except Unreadable as error:
        raise InvalidInput("invalid_checkpoint", f"{path}: {error.fault.message}.") from None
    note = "".join(line.strip() + "\n" for line in re.split(r"\r\n?|\n", text.strip()))
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        note = str(json.loads(text)["checkpoint"])
    try:
        Checkpoint.unverified(note)
    except IntegrityError as error:
        raise InvalidInput("invalid_checkpoint", f"{path}: {error.message}") from None
    return note


def read_anchors(paths: Iterable[Path], tsa_cert: Path | None = None) -> list[Anchor]:
    """The checkpoint in each file, with the result of checking the timestamp beside it."""
    trusted = None
    if tsa_cert is not None:
        from .timestamps import read_certificates

        trusted = read_certificates(tsa_cert)
    anchors, stamped = [], False
    for path in paths:
        anchor = Anchor(str(path), read_note(path))
        if timestamp_path(path).exists():
            anchor, stamped = _stamped(anchor, path, trusted), True
        anchors.append(anchor)
    if trusted and anchors and not stamped:
        why = f"--tsa-cert was given, but there is no timestamp such as {anchors[0].name}.tsr."
        anchors[0] = anchors[0]._replace(timestamp_unchecked=why)
    return anchors


def _stamped(anchor: Anchor, path: Path, trusted: "Certificates | None") -> Anchor:
    from . import timestamps

    stamp = timestamp_path(path)
    with stamp.open("rb") as file:
        reply = file.read(timestamps.REPLY_BYTES)
    try:
        time = timestamps.check(reply, [anchor.note.encode(), path.read_bytes()], trusted)
    except IntegrityError as error:
        return anchor._replace(timestamp_fault=f"The timestamp {stamp} is false: {error.message}.")
    except Unsupported as error:
        return anchor._replace(timestamp_unchecked=f"The timestamp {stamp}, as {error.message}.")
    except InvalidInput as error:
        return anchor._replace(timestamp_unchecked=f"The timestamp {stamp}. {error.message}")
    if trusted is None:
        why = f"Who made the timestamp {stamp}. Name the authority's certificate with --tsa-cert."
        return anchor._replace(timestamp_unchecked=why)
    return anchor._replace(timestamp=timestamp(time))


def read_receipts(paths: Iterable[Path]) -> Iterator[Row]:
    """Each receipt in the files, with its place. A file may also hold the replies to batches."""
    for path in paths:
        found = None
        try:
            for where, value in _values(path):
                for found in _receipts(where, value):
                    yield found
        except Unreadable as error:
            message = "The receipts cannot be read."
            raise InvalidInput("invalid_receipts", message, [error.fault]) from None
        if found is None:
            raise InvalidInput("invalid_receipts", f"{path} holds no receipts.")


def _values(path: Path) -> Iterator[Row]:
    for row, line in json_rows.values(file_name(path), read_lines(path)):
        for each in _run_together(row.where, line) if isinstance(row, Fault) and line else [row]:
            if isinstance(each, Fault):
                raise Unreadable(each.where, each.message)
            yield each


def _run_together(where: str, line: str) -> Iterator[Row | Fault]:
    """The values on one line. `curl >> FILE` puts no line feed between its replies."""
    decoder, items, start = json.JSONDecoder(), [], 0
    with suppress(ValueError, RecursionError):
        while "}{" in line and start < len(line):
            end = decoder.raw_decode(line, start)[1]
            items.append(line[start:end])
            start = end
    items += filter(None, [line[start:]])
    for number, item in enumerate(items, 1):
        yield json_rows.parse_line(f"{where}, item {number}" if len(items) > 1 else where, item)


def _receipts(where: str, value: Json) -> Iterator[Row]:
    if isinstance(value, dict) and isinstance(value.get("outcomes"), list):
        for number, outcome in enumerate(value["outcomes"], 1):
            yield from _receipts(f"{where}, outcome {number}", outcome)
    elif not isinstance(value, dict):
        raise Unreadable(where, "a receipt must be a JSON object")
    elif value.get("outcome") not in ("rejected", "acceptable"):
        receipt = value["receipt"] if isinstance(value.get("receipt"), dict) else value
        if absent := [key for key in _PROOF if key not in receipt]:
            raise Unreadable(where, f"this is not a whole receipt: it has no {absent[0]}")
        yield where, receipt
