"""Telling which harness wrote a file. Its content decides, never its name."""

from pathlib import Path

from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.strict_json import Json

from ..files.json_rows import BLANK
from ..files.text_file import decode, other_format
from . import documents, inspect_log, lm_eval, promptfoo, scores
from .archive import Archive
from .documents import Node, bad_log
from .logs import Choices, Log, Original

_ONLY_FOR = {
    "results": ("--results", lm_eval.HARNESS),
    "task": ("--task", lm_eval.HARNESS),
    "column": ("--only-column", promptfoo.HARNESS),
    "repeats": ("--repeats", promptfoo.HARNESS),
}

_SUFFIXES = (".eval", ".json", ".jsonl")


def read_log(path: Path, choices: Choices) -> Log:
    """Raises `InvalidInput`, naming the place, for whatever cannot be adopted as it is."""
    if path.is_dir():
        inside = sorted(each.name for each in path.iterdir() if each.suffix in _SUFFIXES)
        such_as = f": {scores.listed(inside)}" if inside else ""
        raise bad_log(str(path), f"this is a folder; name one log in it{such_as}")
    original = documents.read_original(path)
    try:
        log = _read(original, choices)
    except RecursionError:
        raise bad_log(original.name, "the JSON is nested too deeply") from None
    for choice, (option, harness) in _ONLY_FOR.items():
        if getattr(choices, choice) is not None and harness != log.design.harness:
            raise InvalidInput(
                "invalid_option",
                f"{option} is for {harness}, but {original.name} is from {log.design.harness}.",
            )
    return log


def _read(original: Original, choices: Choices) -> Log:
    name, content = original.name, original.content
    if content.startswith(b"PK"):
        archive = Archive(original)
        if not inspect_log.is_archive(archive):
            raise _unknown(name, "It is a zip archive without Inspect's header.")
        return inspect_log.from_archive(original, archive, choices)
    if what := other_format(content):
        raise _unknown(name, f"It is {what}.")
    opening = decode(name, content[:4096], errors="replace").lstrip(BLANK)
    if not opening.startswith(("{", "[")):
        raise _unknown(name, "It is not JSON." if opening else "It is empty.")

    text = documents.decoded(name, content)
    first = _first_line(name, text)
    if first is None:
        document = documents.parse(name, text)
        first = document[0] if isinstance(document, list) and document else document
        is_array = isinstance(document, list)
        items = enumerate(document if is_array else [document], 1)
        rows = (Node(f"{name}, item {number}", item) for number, item in items)
    else:
        document, rows = None, (row for row in documents.lines(name, text))

    if lm_eval.is_row(first):
        return lm_eval.from_samples(original, rows, choices)
    if promptfoo.is_row(first):
        return promptfoo.from_rows(original, rows, choices)
    if inspect_log.is_header(document):
        return inspect_log.from_json(original, Node(name, document), choices)
    if lm_eval.is_results(document):
        return lm_eval.from_results(original, Node(name, document), choices)
    if promptfoo.is_output(document):
        return promptfoo.from_output(original, Node(name, document), choices)
    if isinstance(first, dict) and first.keys() & {"custom_id", "trial", "case"}:
        raise _unknown(name, "For responses or a provider's batch results, use import.")
    raise _unknown(name)


def _first_line(name: str, text: str) -> Json:
    """The first of several lines that are each a JSON object. None for one document."""
    line, _, rest = text.strip(BLANK).partition("\n")
    if not (rest and line.startswith("{") and line.rstrip().endswith("}")):
        return None
    try:
        return documents.parse(name, line)
    except InvalidInput:
        return None


def _unknown(name: str, advice: str = "") -> InvalidInput:
    return InvalidInput(
        "unknown_format",
        f"{name} is not an Inspect log (.eval or .json), samples or results of "
        f"lm-evaluation-harness, or promptfoo's JSON output. {advice}".rstrip(),
    )
