"""A suite's `data`: how the rows of a data set, as its authors publish it, become cases."""

import base64
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from evidence_ledger.chain.canonical import SAFE_INTEGER, canonical
from evidence_ledger.protocols.shared import intake, intake_checks, suite_values
from evidence_ledger.protocols.shared.suite_values import Unfit, kind
from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, quoted
from evidence_ledger.records.strict_json import Json, JsonError, JsonObject
from evidence_ledger.records.suites import MANIFEST

from .data_file import DataFormat, no_column
from .json_rows import Row
from .suite_files import as_image, inside
from .text_file import Unreadable

_FIELDS = ("input", "id", "reference", "group", "split", "tags", "metadata")
_ROWS_SEARCHED = 10_000
"""A column that none of so many rows has is taken to be misspelt."""
_INDEX = re.compile("-?[0-9]{1,9}")
_SURROGATE = re.compile("[\ud800-\udfff]")
_ENDING_SHOWN = 30


def read_cases(
    folder: Path, data: Json, encoding: str | None, *, has_labels: bool, keeps_metadata: bool
) -> Iterator[Row | Fault]:
    """Each row as a case, or a fault in its place. Images are left to `suite_files`."""
    if faults := list(_faults(data)):
        yield from faults
        return
    maker = _CaseMaker({"input": "input", **data}, has_labels, keeps_metadata)
    wanted = {column.name: field for field, column in reversed(maker.named)}
    data_format = DataFormat(wanted, data.get("rows"), data.get("columns"))
    if data_format.header and (unlisted := data_format.absent(data_format.header)):
        yield from (no_column(wanted[c], c, "data.columns", data_format.header) for c in unlisted)
        return
    number = 0
    for name in _several(data["file"]):
        try:
            rows = data_format.read(_file(folder, name), encoding)
            top: list[Row | Fault] = []
            if faults := list(_misspelt(name, wanted, rows, top)):
                yield from faults
                return
            for row in chain(top, rows):
                number += 1
                yield row if isinstance(row, Fault) else maker.case(number, *row)
        except Unreadable as error:
            yield error.fault


def _file(folder: Path, name: str) -> Path:
    try:
        return inside(folder, name)
    except Unfit as error:
        raise Unreadable(f"{MANIFEST}, data.file", f"{quoted(name, 255)} {error}") from None


def _several(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _names(value: Json) -> None:
    if value == []:
        raise Unfit("is an empty list")
    suite_values.names(value)


def _name_or_names(value: Json) -> None:
    (_names if isinstance(value, list) else suite_values.name)(value)


def _pattern(value: Json) -> None:
    for fault in intake_checks.rule_faults({"pattern": value}, None):
        raise Unfit(fault.message)


def _map(value: Json) -> None:
    if not (isinstance(value, dict) and all(isinstance(each, str) for each in value.values())):
        raise Unfit('must map the file\'s values to text, as in {"0": "negative"}')


_CHECKS: Mapping[str, Callable[[Json], object]] = {
    "file": _name_or_names,
    "rows": suite_values.name,
    "columns": _names,
    "id": suite_values.name,
    "input": _name_or_names,
    "reference": suite_values.name,
    "reference_pattern": _pattern,
    "reference_map": _map,
    "group": suite_values.name,
    "split": suite_values.name,
    "tags": _name_or_names,
    "metadata": suite_values.names,
}


def _faults(data: Json) -> Iterator[Fault]:
    where = f"{MANIFEST}, data"
    if not isinstance(data, dict):
        yield Fault(where, 'data must be an object, as in {"file": "test.jsonl", "input": "text"}')
        return
    for key, value in data.items():
        if key in _CHECKS:
            yield from suite_values.faults(f"{where}.{key}", f"data.{key}", _CHECKS[key], value)
        else:
            yield Fault(f"{where}.{quoted(key)[1:-1]}", suite_values.unknown_key(key, _CHECKS))
    if "file" not in data:
        yield Fault(where, "data needs a file")
    if data.keys() & {"reference_pattern", "reference_map"} and "reference" not in data:
        yield Fault(where, "data needs a reference: the column for its pattern or map to read")


def _misspelt(
    name: str, wanted: Mapping[str, str], rows: Iterator[Row | Fault], top: list[Row | Fault]
) -> Iterator[Fault]:
    """Read rows into `top` until each column has been seen, and fault those that never are."""
    unseen, file = dict(wanted), quoted(name, 255)[1:-1]
    for row in islice(rows, _ROWS_SEARCHED):
        top.append(row)
        for column in list(unseen):
            with suppress(LookupError):
                _at(None if isinstance(row, Fault) else row[1], column)
                del unseen[column]
        if not unseen:
            return
    objects = [row[1] for row in top if not isinstance(row, Fault) and isinstance(row[1], dict)]
    if not top:
        yield Fault(file, "holds no rows; a suite needs at least one")
    elif objects and not isinstance(top[0], Fault):
        first = objects[0]
        lists = [key for key, each in first.items() if isinstance(each, list)]
        if len(top) == 1 and lists and unseen == wanted:
            message = (
                f"{file} is one object, with none of the columns that are named. "
                f'If {quoted(lists[0])} holds its rows, add "rows": {quoted(lists[0])}'
            )
            yield Fault(f"{MANIFEST}, data", message)
            return
        for column, key in reversed(unseen.items()):
            outer = column.partition(".")[0]
            inner = first.get(outer)
            present = [f"{outer}.{each}" for each in inner] if isinstance(inner, dict) else first
            yield no_column(key, column, file, present)


def _at(value: Json, path: str) -> Json:
    """The value at a key, or at a path such as `answers.text` or `choices.0`, or `LookupError`.

    A key is looked up in each item of a list, and text is read as JSON if the path goes into it.
    """
    if isinstance(value, str):
        with suppress(JsonError):
            value = strict_json.loads(value)
    if isinstance(value, dict) and path in value:
        return value[path]
    step, dot, rest = path.partition(".")
    if isinstance(value, list) and not _INDEX.fullmatch(step):
        return [_at(item, path) for item in value]
    if not isinstance(value, dict | list):
        raise LookupError(path)
    inner = value[step] if isinstance(value, dict) else value[int(step)]
    return _at(inner, rest) if dot else inner


@dataclass(frozen=True, slots=True)
class _Column:
    """A column as `data` names it, such as `answers.text` or `photo:image`."""

    name: str
    form: str
    """`json` or `image` if its text is that, or an image's file. Otherwise empty."""

    @classmethod
    def parse(cls, text: str) -> "_Column":
        name, colon, form = text.rpartition(":")
        return cls(name, form) if colon and form in ("json", "image") else cls(text, "")

    def value(self, row: JsonObject) -> Json:
        """Its value in a row, or None."""
        try:
            value = _at(row, self.name)
        except LookupError:
            return None
        if not (self.form and isinstance(value, str)):
            return value
        if not value.strip():
            return None
        if self.form == "image":
            return {"type": "image", "file": value.strip()}
        try:
            return strict_json.loads(value)
        except JsonError as error:
            raise Unfit(f"in the column {quoted(self.name)}: {error}") from None


class _CaseMaker:
    """Makes cases of rows, by a `data` that has no faults."""

    def __init__(self, data: JsonObject, has_labels: bool, keeps_metadata: bool) -> None:
        self._data, self._has_labels, self._keeps_metadata = data, has_labels, keeps_metadata
        self._columns = {f: list(map(_Column.parse, _several(data.get(f, [])))) for f in _FIELDS}
        self.named = [(field, each) for field in _FIELDS for each in self._columns[field]]
        rule = {"pattern": data.get("reference_pattern"), "pick": "last"}
        self._finder = intake.judge(rule, None, None) if rule["pattern"] else None
        # Graders see these whole as the input or the reference, and the rest as metadata.
        is_reworked = self._finder or "reference_map" in data
        whole = ("input",) if is_reworked else ("input", "reference")
        self._taken = {column.name for field, column in self.named if field in whole}

    def case(self, number: int, where: str, row: Json) -> Row | Fault:
        if not isinstance(row, dict):
            return Fault(where, f"a row must be an object, not {kind(row)}")
        try:
            case = {
                "id": self._value("id", row) if "id" in self._data else number,
                "input": self._input(row),
                "reference": self._reference(self._value("reference", row)),
                "group": _text(self._value("group", row)),
                "split": _text(self._value("split", row)),
                "tags": self._tags(row),
            }
            if self._keeps_metadata:
                case["metadata"] = _metadata(self._others(row))
        except Unfit as error:
            return Fault(where, str(error))
        return where, case

    def _others(self, row: JsonObject) -> JsonObject:
        if "metadata" in self._data:
            return {column.name: column.value(row) for column in self._columns["metadata"]}
        return {name: value for name, value in row.items() if name not in self._taken}

    def _value(self, field: str, row: JsonObject) -> Json:
        """The value of a field that has one column, or None if it is empty."""
        value = _storable(self._columns[field][0].value(row)) if self._columns[field] else None
        return None if value in ("", []) else value

    def _input(self, row: JsonObject) -> Json:
        values = {column.name: column.value(row) for column in self._columns["input"]}
        if all(value in (None, "") for value in values.values()):
            raise Unfit(f"input is missing: the row has nothing under {quoted(next(iter(values)))}")
        (name, value), *others = values.items()
        if not others and _is_messages(value):
            # A reply that is the reference, as in a file for fine-tuning, is not sent.
            is_answered = self._data.get("reference", "").startswith(f"{name}.-1.")
            turns = value[:-1] if is_answered else value
            return {"messages": list(map(_without_nulls, turns))}
        return values if isinstance(self._data["input"], list) else value

    def _reference(self, value: Json) -> Json:
        if isinstance(value, list):
            return list(map(self._reference, value))
        if isinstance(value, dict):
            return value
        if self._finder and value is not None:
            text = _text(value)
            value = self._finder.find(text.encode(), None, {}).values[intake.ANSWER]
            if value is None:
                ending = "…" * (len(text) > _ENDING_SHOWN) + text[-_ENDING_SHOWN:]
                raise Unfit(f"reference_pattern finds nothing in the reference {quoted(ending)}")
            value = value.strip()
        value = self._data.get("reference_map", {}).get(_text(value) or "", value)
        return _text(value) if self._has_labels else value

    def _tags(self, row: JsonObject) -> list[str]:
        """With several columns, each tag says which it is from, as in `level=3`."""
        tags = {}
        for column in self._columns["tags"]:
            prefix = f"{column.name}=" if len(self._columns["tags"]) > 1 else ""
            for value in _several(_storable(column.value(row))):
                if text := (_text(value) or "").strip():
                    tags[prefix + text] = True
        return list(tags)


def _text(value: Json) -> Json:
    """A storable value as text. None stays None."""
    return value if value is None or isinstance(value, str) else canonical(value).decode()


def _is_messages(value: Json) -> bool:
    turns = value if isinstance(value, list) else []
    return bool(turns) and all(isinstance(t, dict) and {"role", "content"} <= {*t} for t in turns)


def _without_nulls(value: Json) -> Json:
    """A message without its null keys. Parquet gives every item of a list the keys of all."""
    if isinstance(value, dict) and "path" not in value:
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _metadata(columns: JsonObject) -> JsonObject:
    """The columns as they can be stored. If they are too large together, the largest go."""
    kept: JsonObject = _storable(columns)
    while len(strict_json.dumps(kept)) > limits.INPUT_BYTES:
        del kept[max(kept, key=lambda key: len(strict_json.dumps({key: kept[key]})))]
    return kept


def _storable(value: object, depth: int = suite_values.DEPTH) -> Json:
    """Any value as canonical JSON can hold it. NaN is null, and what has no form there is text."""
    match value:
        case str():
            return value if value.isascii() else _SURROGATE.sub("\ufffd", value)
        case float() if math.isnan(value):
            return None
        case int() | float():
            return value if abs(value) <= SAFE_INTEGER else repr(value)
        case bytes(content) | {"bytes": bytes(content), "path": _}:
            return as_image(content) or base64.b64encode(content).decode()
        case dict() if depth > 1:
            return {_storable(key): _storable(each, depth - 1) for key, each in value.items()}
        case list() if depth > 1:
            return [_storable(each, depth - 1) for each in value]
    return None if value is None else _storable(str(value))
