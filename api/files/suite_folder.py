"""Reading a suite's folder."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from evidence_ledger.protocols.suite_checks import CASE_KEYS, build_suite
from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonError, JsonObject
from evidence_ledger.records.suites import MANIFEST, PROMPT, SCHEMA, Definition, Suite

from .columns import Field, Layout
from .json_rows import Row, document, key_lines
from .tables import read_rows
from .text_file import Unreadable, file_name, joined, read_lines

_CASE_FILES = ("cases.jsonl", "cases.csv", "cases.tsv", "cases.json", "cases.xlsx")
# Room for indentation and CRLF. The limits on what is stored apply afterwards.
_SMALL_FILE = 4 * limits.MIB
_OPENS_AN_OBJECT = re.compile(r"""\s*+\{\s*+["'“]""")


def read_suite(
    folder: str | Path, *, columns: Mapping[str, str] | None = None, encoding: str | None = None
) -> Suite:
    """The checked suite, or `InvalidInput` with every fault by file and line.

    `columns` maps our fields to the columns or keys of the cases file. `encoding` is that file's.
    """
    folder = Path(folder)
    present = _listing(folder)
    faults: list[Fault] = []
    texts: dict[str, str] = {}
    parts: dict[str, Json] = {}
    for name in (MANIFEST, PROMPT, SCHEMA):
        try:
            if actual := _named(present, name):
                text = _read_text(folder / actual[0])
                parts[name] = text if name == PROMPT else document(name, text)
                texts[name] = text
            elif (near := _near(name, present)) or name != SCHEMA:
                faults.append(Fault(name, f"the folder has no such file{near}"))
        except Unreadable as error:
            faults.append(error.fault)
    definition = Definition(parts.get(MANIFEST, {}), parts.get(PROMPT, ""), parts.get(SCHEMA))
    try:
        return build_suite(definition, _cases(folder, present, columns, encoding), faults)
    except InvalidInput as error:
        lines = {name: key_lines(text) for name, text in texts.items() if name != PROMPT}
        located = [_located(fault, lines) for fault in error.faults]
        raise InvalidInput(error.code, error.message, located) from None


def read_json_file(path: str | Path) -> Json:
    """The one JSON value in a small file, or `InvalidInput`."""
    path = Path(path)
    try:
        return document(file_name(path), _read_text(path))
    except Unreadable as error:
        message = f"Cannot use {quoted(path, 255)}."
        raise InvalidInput("invalid_file", message, [error.fault]) from None


def _listing(folder: Path) -> list[str]:
    try:
        return sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise InvalidInput(
            "invalid_suite",
            f"Cannot read the suite {quoted(folder, 255)} ({error.strerror}). "
            f"A suite is a folder with {MANIFEST}, {PROMPT} and a file of cases.",
        ) from None


def _near(name: str, present: list[str]) -> str:
    """Advice to rename a file that has gained `.txt`, as Notepad's do. Empty if there is none."""
    near = _named(present, f"{name}.txt")
    return f"; rename {quoted(near[0])} to {name}" if near else ""


def _named(present: list[str], *names: str) -> list[str]:
    """The files that have one of `names` in any letter case, with exact matches first."""
    return sorted((n for n in present if n.lower() in names), key=lambda n: n not in names)


def _read_text(path: Path) -> str:
    """A small file's text with LF endings, so that a checkout on Windows holds the same suite."""
    text = joined(file_name(path), read_lines(path), _SMALL_FILE)
    return text.replace("\r\n", "\n")


def _located(fault: Fault, lines: Mapping[str, Mapping[tuple[str, ...], int]]) -> Fault:
    """The fault with its line added, if it names a key, as `suite.json, intake.pattern` does."""
    name, _, field = fault.where.partition(", ")
    path = field.split(".")
    for length in range(len(path), 0, -1):
        if line := lines.get(name, {}).get(tuple(path[:length])):
            said = fault.message.startswith(f"{field} ") or f'"{field}"' in fault.message
            return Fault(f"{name}, line {line}{'' if said else f', {field}'}", fault.message)
    return fault


def _cases(
    folder: Path, present: list[str], columns: Mapping[str, str] | None, encoding: str | None
) -> Iterator[Row | Fault]:
    found = _named(present, *_CASE_FILES)
    if len(found) > 1:
        yield Fault("cases", f"the folder has {' and '.join(found)}; keep one")
    elif not found:
        near = next(filter(None, (_near(name, present) for name in _CASE_FILES)), "")
        yield Fault("cases", f"the folder has none of {', '.join(_CASE_FILES)}{near}")
    else:
        rows = read_rows(folder / found[0], _LAYOUT, columns, encoding)
        yield next(rows, Fault(found[0], "holds no cases; a suite needs at least one"))
        yield from rows


def _case(cells: Mapping[Field, str]) -> JsonObject:
    """A table's row as a case."""
    case: JsonObject = {}
    for field, cell in cells.items():
        if field.key:
            if cell or field.form != "json":
                case.setdefault(field.name, {})[field.key] = _value(field, cell)
        elif cell:
            case[field.name] = _tags(field, cell) if field.name == "tags" else _value(field, cell)
    return case


def _value(field: Field, cell: str) -> Json:
    may_be_object = field.name in _LAYOUT.structured and not field.form
    if may_be_object and _OPENS_AN_OBJECT.match(cell):
        return _json(field, cell, f"; if it is meant as text, head it {quoted(f'{field}:text')}")
    return _json(field, cell) if field.form == "json" else cell


def _tags(field: Field, cell: str) -> Json:
    if cell.startswith("["):
        return _json(field, cell)
    return [tag.strip() for tag in re.split("[,;]", cell) if tag.strip()]


def _json(field: Field, cell: str, remedy: str = "") -> Json:
    try:
        return strict_json.loads(cell)
    except JsonError as error:
        raise ValueError(f"in the cell for {quoted(field)}: {error}{remedy}") from None


_LAYOUT = Layout(
    fields=CASE_KEYS,
    required=(("id",), ("input",)),
    verbatim="input",
    from_cells=_case,
    structured=("input", "reference"),
)
