"""Reading the files and the JSON of a log, with faults that name their place."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evidence_ledger.protocols.shared.suite_values import kind
from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

from ..files.json_rows import BLANK
from ..files.text_file import Unreadable, decode
from .logs import Original

LOG_BYTES = 256 * limits.MIB

_EXAMPLES: dict[type, Json] = {dict: {}, list: [], str: "", bool: False}


def bad_log(where: str, message: str) -> InvalidInput:
    return InvalidInput("invalid_log", f"{where}: {message}.")


def read_original(path: Path, room: int = LOG_BYTES) -> Original:
    """`room` is what is left of the limit, where a log has several files."""
    try:
        with path.open("rb") as stream:
            content = None if path.stat().st_size > room else stream.read(room + 1)
    except OSError as error:
        raise bad_log(str(path), f"cannot be read ({error.strerror or error})") from None
    if content is None or len(content) > room:
        size = LOG_BYTES // limits.MIB
        raise bad_log(str(path), f"a log may have at most {size} MiB, since it is kept whole")
    return Original(path, content)


def decoded(where: str, content: bytes) -> str:
    """A log's text. Half a surrogate pair is kept, since a model may have produced it."""
    try:
        return decode(where, content, errors="surrogatepass")
    except Unreadable as error:
        raise bad_log(error.fault.where, error.fault.message) from None


def parse(where: str, text: str) -> Json:
    """Harnesses write NaN and half pairs, so unlike a suite a log may hold them."""
    try:
        return json.loads(text, object_pairs_hook=_members)
    except json.JSONDecodeError as error:
        place = f"{where}, line {error.lineno}" if "\n" in text else where
        at_end = not text[error.pos :].strip(BLANK) or error.msg.startswith("Unterminated")
        reason = f"not valid JSON at column {error.colno} ({error.msg.removesuffix(' at')})"
        raise bad_log(place, reason + "; it seems to be cut off" * at_end) from None
    except RecursionError:
        raise bad_log(where, "the JSON is nested too deeply") from None
    except _RepeatedKey as error:
        raise bad_log(where, f"the key {quoted(error)} is repeated in one object") from None
    except ValueError:
        raise bad_log(where, "a number is too long") from None


class Node:
    """A JSON object that knows where it is. An absent member is the same as a null one."""

    __slots__ = ("value", "where")

    def __init__(self, where: str, value: Json) -> None:
        if not isinstance(value, dict):
            raise bad_log(where, f"this must be an object, not {kind(value)}")
        self.where = where
        self.value: JsonObject = value

    def get(self, key: str) -> Json:
        return self.value.get(key)

    def child(self, key: str) -> "Node":
        return Node(f"{self.where}, {key}", self._typed(key, dict) or {})

    def children(self, key: str) -> list["Node"]:
        return [Node(f"{self.where}, {key}[{n}]", each) for n, each in enumerate(self.array(key))]

    def array(self, key: str) -> list[Json]:
        return self._typed(key, list) or []

    def text(self, key: str) -> str:
        return self._typed(key, str) or ""

    def count(self, key: str, *, least: int = 0, default: int | None = None) -> int:
        """Required, unless there is a default."""
        value = self.get(key)
        if value is None and default is not None:
            return default
        if value is None:
            raise bad_log(self.where, f"{key} is missing")
        if type(value) is not int or not least <= value <= limits.TRIALS:
            wanted = f"a whole number from {least} to {limits.TRIALS:,}"
            given = quoted(value) if type(value) in (int, float) else kind(value)
            raise bad_log(self.where, f"{key} must be {wanted}, not {given}")
        return value

    def _typed(self, key: str, wanted: type) -> Any:
        value = self.get(key)
        if value is not None and not isinstance(value, wanted):
            raise bad_log(self.where, f"{key} must be {kind(_EXAMPLES[wanted])}, not {kind(value)}")
        return value


def lines(name: str, text: str) -> Iterator[Node]:
    start = number = 0
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        number += 1
        if line := text[start:end].strip(BLANK):
            where = f"{name}, line {number}"
            yield Node(where, parse(where, line))
        start = end + 1


def as_text(value: Json) -> str:
    """Text stays as it is. Anything else that a model produced is kept as compact JSON."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def require_plannable(where: str, cases: int, repetitions: int = 1) -> None:
    """A few bytes can claim any number of samples, so this comes before they are listed."""
    if not cases:
        raise bad_log(where, "the log has no samples, and does not say that any were planned")
    if cases * repetitions > limits.TRIALS:
        planned = f"{cases * repetitions:,} samples are planned"
        raise bad_log(where, f"{planned}, but a run may have at most {limits.TRIALS:,}")


class _RepeatedKey(Exception):
    pass


def _members(pairs: list[tuple[str, Json]]) -> JsonObject:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise _RepeatedKey(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return members
