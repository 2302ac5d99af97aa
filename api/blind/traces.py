"""The traces of a study's runs: keeping them, and finding a run that saw the suite."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from evidence_ledger.protocols.review.reviewers import within
from evidence_ledger.protocols.review.text import numbered_lines
from evidence_ledger.records.strict_json import Json

from ..files.new_files import new_file
from ..files.text_file import decode
from .aggregate import Attempted

TRANSCRIPTS = "transcripts"

_TOOL_BLOCK = re.compile(r"(?:^|_)tool_(?:use|result)$")
# A name also starts after an escaped line break, and after the colour code of a listing.
_NAME_STARTS = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=[0-9]m))"


def kept_name(case: str, run: Attempted) -> str:
    """The kept trace's path within RESULTS."""
    return f"{TRANSCRIPTS}/{case}/{run.arm}-run{run.number}.trace.jsonl"


def source_of(results: Path, run: Attempted) -> Path | None:
    """The file at `tracePath`, if it still exists. A relative path starts at RESULTS, or here."""
    named = run.fields.get("tracePath")
    if not (named and isinstance(named, str)):
        return None
    return next((path for path in (results / named, Path(named)) if os.path.isfile(path)), None)


def keep(kept: Path, content: bytes) -> None:
    kept.parent.mkdir(parents=True, exist_ok=True)
    with new_file(kept) as file:
        file.write(content)


def names_folder(trace: bytes, folder: str) -> bool:
    """Whether a tool call or result holds the folder's name, other than inside a longer name."""
    name = re.compile(rf"{_NAME_STARTS}{re.escape(folder)}(?![\w-]|\.\w)")
    text = decode("trace", trace, "utf-8", errors="replace")
    return any(name.search(said) for _, line in numbered_lines(text) for said in _tool_texts(line))


def _tool_texts(line: str) -> Iterator[str]:
    try:
        # Every value of a repeated key is kept, so that none can hide another.
        message = json.loads(line, object_pairs_hook=_with_repeats)
    except (ValueError, RecursionError):
        # A line that was cut off cannot be taken apart, so all of it counts.
        if "tool_use" in line or "tool_result" in line:
            yield line
        return
    for value in within(message):
        if isinstance(value, dict):
            is_block = _TOOL_BLOCK.search(str(value.get("type")))
            yield from _strings(value if is_block else value.get("tool_use_result"))


def _with_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    members: dict[str, Json] = {}
    for position, (key, value) in enumerate(pairs):
        members[f"{key} {position}" if key in members else key] = value
    return members


def _strings(whole: Json) -> Iterator[str]:
    for value in within(whole):
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            yield from (key for key in value if "/" in key)
