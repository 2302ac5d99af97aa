"""Reading a rubric: the criteria on which the answers of two runs are reviewed."""

import re
from pathlib import Path

from evidence_ledger.protocols.shared.characters import is_blank
from evidence_ledger.records.errors import Fault, InvalidInput, quoted
from evidence_ledger.records.strict_json import Json

from ..files.suite_folder import read_json_file
from ..files.text_file import Unreadable, file_name, read_lines

_HEADING = re.compile(r"##[ \t]+(\S.*)")
_FENCE = re.compile(r" {0,3}(```+|~~~+)")

Criterion = tuple[str, Json, Json]
"""Where it stands, its name and its text."""


def read_rubric(path: Path) -> dict[str, str]:
    """Name → text, from Markdown with a `## name` heading for each, or from JSON."""
    try:
        given = _from_json(path) if path.suffix.lower() == ".json" else _from_markdown(path)
    except Unreadable as error:
        raise _unusable([error.fault]) from None
    criteria: dict[str, str] = {}
    faults = []
    for where, name, text in given:
        if not all(isinstance(each, str) and not is_blank(each) for each in (name, text)):
            faults.append(Fault(where, "a criterion needs a name and a text"))
        elif name in criteria:
            faults.append(Fault(where, f"the criterion {quoted(name)} is already given"))
        else:
            criteria[name] = text.strip()
    if not given:
        message = 'there is no criterion; head each "## name", or give JSON of {name: text}'
        faults.append(Fault(file_name(path), message))
    if faults:
        raise _unusable(faults)
    return criteria


def _unusable(faults: list[Fault]) -> InvalidInput:
    return InvalidInput("invalid_rubric", "The rubric cannot be used.", faults)


def _from_json(path: Path) -> list[Criterion]:
    value, name = read_json_file(path), file_name(path)
    if isinstance(value, dict) and isinstance(value.get("criteria"), dict | list):
        value = value["criteria"]
    if isinstance(value, dict):
        return [(f"{name}, {quoted(key)}", key, text) for key, text in value.items()]
    items = [i if isinstance(i, dict) else {} for i in value] if isinstance(value, list) else []
    return [
        (f"{name}, item {number}", item.get("name"), item.get("text", item.get("graderMarkdown")))
        for number, item in enumerate(items, 1)
    ]


def _from_markdown(path: Path) -> list[Criterion]:
    sections: list[tuple[str, str, list[str]]] = []
    stray, fence = None, ""
    for number, whole in enumerate(read_lines(path), 1):
        where, line = f"{file_name(path)}, line {number}", whole.rstrip()
        if not fence and (heading := _HEADING.fullmatch(line)):
            sections.append((where, heading[1], []))
        elif sections:
            sections[-1][2].append(line)
        elif line and not line.startswith("# "):
            stray = stray or where
        if marks := _FENCE.match(line):
            fence = ("" if marks[1].startswith(fence) else fence) if fence else marks[1]
    if stray and sections:
        raise Unreadable(stray, "no reviewer would see this; move it under a criterion's heading")
    return [(where, name, "\n".join(lines)) for where, name, lines in sections]
