"""Checking a suite and building it, whether it came from files, a request or a program.

Its keys come from the published schemas. Values are checked by hand, as there may be millions.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from evidence_ledger import schemas

from ..records import limits, strict_json
from ..records.errors import Fault, InvalidInput, quoted
from ..records.lines import Lines, Stored
from ..records.strict_json import Json, JsonObject
from ..records.suites import MANIFEST, PROMPT, SCHEMA, Case, Definition, Suite
from . import registry
from .contract import Protocol
from .shared import suite_values
from .shared.case_lines import CaseLines
from .shared.suite_values import (
    Unfit,
    identifier,
    kind,
    name,
    names,
    text,
    unknown_key,
)

CASE_KEYS = tuple(schemas.load("case")["properties"])

_CASE_KEYS = frozenset(CASE_KEYS)
_OPTIONAL = _CASE_KEYS - {"id", "input", "reference"}
_BODY_KEYS = ("suite", "prompt", "schema", "cases")
_SHOWN_FAULTS = 1000
_SHARED_VALUES = 10_000
_EXAMPLES = 3
_VALUE_SHOWN = 48
_LINE = re.compile(r", line \d+$")
# What differs between faults of one kind: quoted text, JSON values and numbers.
_PARTICULARS = re.compile(r'".*"|\[.*\]|-?\d[\d.e+-]*|\b(?:true|false)\b')
_VALUE = re.compile(r'"[^"]*"')

# An id and a label side by side in a prompt, as in "case-12: deny".
_LETTER = r"""[^\s"'`,:;|=>{}\[\]*→]"""
_GAP = r"""[ \t"'`,:|=>*→-]++"""
_PAIR = re.compile(
    rf"(?<!{_LETTER})(?=({_LETTER}++){_GAP}(?:(?i:reference|answer|label|is){_GAP})?"
    rf"""({_LETTER}++)[ \t\r"'`*]*+(?:$|[,;|}}\]]))""",
    re.MULTILINE,
)
_ENOUGH_IDS = 3
_ENOUGH_NUMBERS = 10

_T = TypeVar("_T")


def build_suite(
    definition: Definition,
    rows: Iterable[tuple[str, Json] | Fault],
    faults: Iterable[Fault] = (),
    is_spooled: bool = False,
) -> Suite:
    """Check and build a suite, or raise `InvalidInput` with every fault.

    A row is (where, case), or a fault that its reader met. `faults` are those met in reading the
    definition, and a file or key that they name is not faulted again. A suite that `is_spooled`
    takes little memory, and has its references as the ledger stores them.
    """
    definition = replace(definition, manifest=_with_text_versions(definition.manifest))
    if definition.prompt is None and (protocol := protocol_of(definition.manifest)):
        definition = replace(definition, prompt=protocol.default_prompt)
    found = list(faults)
    unread = {_LINE.sub("", fault.where) for fault in found}
    found += [f for f in check_definition(definition) if unread.isdisjoint((_file(f), f.where))]
    builder = _Builder(definition, is_spooled)
    for row in rows:
        if isinstance(row, Fault):
            builder.faults.add(row)
        elif not builder.add(*row):
            break
    if not builder.faults.count and unread.isdisjoint(("cases", MANIFEST)):
        found += _whole_faults(definition, builder.cases)
    if count := len(found) + builder.faults.count:
        summary = f"The suite has {count:,} fault{'s' * (count > 1)}."
        found += builder.faults.lines()
        if len(found) > _SHOWN_FAULTS or builder.faults.is_full:
            summary += " Here are the first."
        raise InvalidInput("invalid_suite", summary, found[:_SHOWN_FAULTS])
    suite = Suite(definition, builder.cases, builder.inputs)
    object.__setattr__(suite, "checked", _content(suite))
    return suite


def checked(suite: Suite) -> Suite:
    """The suite, checked again unless it is still as `build_suite` made it."""
    if suite.checked and suite.checked == _content(suite):
        return suite
    cases, inputs = suite.cases, suite.inputs
    if not (
        isinstance(suite.definition, Definition)
        and isinstance(cases, Sequence)
        and isinstance(inputs, Sequence)
        and len(cases) == len(inputs)
    ):
        message = "must have a Definition, and as many inputs as cases"
        raise InvalidInput("invalid_suite", "The suite has 1 fault.", [Fault("suite", message)])
    return build_suite(suite.definition, map(_row, range(len(cases)), cases, inputs))


def as_json(suite: Suite) -> JsonObject:
    """The suite as the body of `POST /v1/suites`."""
    pairs = zip(suite.cases, suite.inputs, strict=True)
    cases = [_as_written(case, json.loads(content)) for case, content in pairs]
    definition = suite.definition
    parts = definition.manifest, definition.prompt, definition.schema, cases
    return dict(zip(_BODY_KEYS, parts, strict=True))


def from_json(value: Json) -> Suite:
    """The suite in the body of `POST /v1/suites`, which may be any JSON value."""
    if not isinstance(value, dict):
        message = f"must be an object with {', '.join(_BODY_KEYS)}, not {kind(value)}"
        raise InvalidInput("invalid_suite", "The suite has 1 fault.", [Fault("body", message)])
    faults = [Fault("body", unknown_key(key, _BODY_KEYS)) for key in value if key not in _BODY_KEYS]
    cases = value.get("cases", [])
    if not isinstance(cases, list):
        faults.append(Fault("cases", f"must be an array, not {kind(cases)}"))
        cases = []
    manifest: Json = value.get("suite")
    prompt: Json = value.get("prompt")
    rows = ((f"cases[{index}]", case) for index, case in enumerate(cases))
    return build_suite(Definition(manifest, prompt, value.get("schema")), rows, faults)


def check_definition(definition: Definition) -> list[Fault]:
    """Every fault of the manifest, the prompt and the schema."""
    faults = [
        *_manifest_faults(definition.manifest),
        *suite_values.faults(PROMPT, "the prompt", _prompt, definition.prompt),
    ]
    schema_faults = list(suite_values.faults(SCHEMA, "the schema", _schema, definition.schema))
    if not schema_faults and (protocol := protocol_of(definition.manifest)):
        faults.extend(protocol.check_definition(definition))
    return faults + schema_faults


class _Tally:
    """The faults of rows, by kind. Many of one kind are told as one, with a count and examples."""

    def __init__(self) -> None:
        self.count = 0
        self._counts: Counter[str] = Counter()
        self._examples: list[tuple[str, Fault]] = []

    @property
    def is_full(self) -> bool:
        return self._counts.total() < self.count

    def add(self, fault: Fault) -> None:
        self.count += 1
        is_of_row = _file(fault) != MANIFEST
        sort = _PARTICULARS.sub("", fault.message) if is_of_row else str(fault)
        if sort in self._counts or len(self._counts) < _SHOWN_FAULTS:
            self._counts[sort] += 1
            if self._counts[sort] <= _EXAMPLES:
                self._examples.append((sort, fault))

    def lines(self) -> Iterator[Fault]:
        told = set()
        for sort, fault in self._examples:
            if self._counts[sort] <= _EXAMPLES:
                yield fault
            elif sort not in told:
                told.add(sort)
                alike = [each for other, each in self._examples if other == sort]
                yield _as_one(alike, self._counts[sort])


def _as_one(examples: list[Fault], count: int) -> Fault:
    """The first fault, with where the others are, and the first value in which they differ."""
    first = examples[0]
    values = zip(*(_VALUE.findall(fault.message) for fault in examples), strict=False)
    differing = next((each for each in values if len(set(each)) > 1), None)
    places = [fault.where.removeprefix(f"{_file(first)}, ") for fault in examples]
    if differing:
        shown = (quoted(value[1:-1], _VALUE_SHOWN) for value in differing)
        places = [f"{place} ({value})" for place, value in zip(places, shown, strict=True)]
    such = f"There are {count:,} like this; the next are {' and '.join(places[1:])}."
    return Fault(first.where, f"{first.message.removesuffix('.')}. {such}")


class _Builder:
    """Checks cases one at a time, and keeps little beyond the suite itself."""

    def __init__(self, definition: Definition, is_spooled: bool) -> None:
        self._protocol = protocol_of(definition.manifest)
        self.cases: list[Case] | CaseLines = []
        self.inputs: list[bytes] | Lines = []
        if is_spooled and self._protocol:
            self.cases, self.inputs = CaseLines(Lines(), self._protocol.takes_metadata), Lines()
        self.faults = _Tally()
        self._check = self._protocol and self._protocol.arrival_checker(definition)
        self._count = 0
        self._first_with_id: dict[str, str] = {}
        self._groups: dict[str, tuple[str, str | None, str]] = {}
        """Each group's name, and the split and place of its first case."""
        self._shared: dict[object, Json] = {}
        self._bytes = 0
        self._where = ""

    def add(self, where: str, raw: Json) -> bool:
        """Check one case and keep it. False once the suite is too large to read on."""
        self._where = where
        if not isinstance(raw, dict):
            self._fault(f"a case must be an object with id, input and reference, not {kind(raw)}")
            return True
        if not _CASE_KEYS.issuperset(raw):
            for key in (key for key in raw if key not in _CASE_KEYS):
                self._fault(unknown_key(key, CASE_KEYS))
        case_id = self._read(raw, "id", identifier, required=True)
        content, digest = self._read(raw, "input", _input, required=True) or (b"", "")
        reference = self._read(raw, "reference", _reference)
        case = Case(
            case_id or "",
            self._share(reference) if isinstance(reference, str) else reference,
            digest,
            *(() if _OPTIONAL.isdisjoint(raw) else self._optional(raw)),
        )
        if case_id in self._first_with_id:
            self._fault(
                f"the id {quoted(case_id)} is already used at {self._first_with_id[case_id]}"
            )
        elif case_id:
            self._first_with_id[case_id] = where
        if self._check and content and reference is raw.get("reference"):
            for message in self._check(case, raw["input"]):
                self._fault(message)
        self.cases.append(case)
        self.inputs.append(content)
        self._count += 1
        self._bytes += len(content)
        if self._count <= limits.CASES and self._bytes <= limits.SUITE_BYTES:
            return True
        size = limits.SUITE_BYTES // limits.MIB
        most = f"a suite holds at most {limits.CASES:,} cases and {size} MiB of inputs"
        advice = " and metadata; list the columns that graders need under data.metadata"
        self._fault(most + advice * bool(case.metadata))
        return False

    def _optional(self, raw: JsonObject) -> tuple[Json, ...]:
        """A case's fields from `group` on."""
        split = self._share(self._read(raw, "split", name))
        return (
            self._join(self._read(raw, "group", identifier), split),
            split,
            self._share(self._read(raw, "tags", names) or ()),
            self._share(self._read(raw, "track", name)),
            self._read(raw, "metadata", self._metadata),
        )

    def _metadata(self, value: Json) -> JsonObject | None:
        if self._protocol and not self._protocol.takes_metadata:
            raise Unfit(f"is of no use to a {self._protocol.name} suite; remove it")
        _object(value)
        suite_values.require_canonical(value, limits.INPUT_BYTES)
        self._bytes += len(strict_json.dumps(value))
        return dict(value) or None

    def _fault(self, message: str) -> None:
        self.faults.add(Fault(self._where, message))

    def _read(
        self, raw: JsonObject, key: str, read: Callable[[Json], _T], required: bool = False
    ) -> _T | None:
        value = raw.get(key)
        if value is None and not required:
            return None
        try:
            return read(value)
        except Unfit as error:
            self._fault(f"{key} {error}")
            return None

    def _share(self, value: _T) -> _T:
        """One copy of a value that many cases repeat."""
        keep = self._shared.setdefault if len(self._shared) < _SHARED_VALUES else self._shared.get
        shared: _T = keep(value, value)
        return shared

    def _join(self, group: str | None, split: str | None) -> str | None:
        """Require that a case's group lies in one split. Returns one shared copy of its name."""
        if group is None:
            return None
        shared, first_split, place = self._groups.setdefault(group, (group, split, self._where))
        if first_split != split:
            here, there = (f"split {quoted(s)}" if s else "no split" for s in (split, first_split))
            self._fault(
                f"the group {quoted(group)} is in {here} here, but in {there} at {place}; "
                "keep a group within one split"
            )
        return shared


def _content(suite: Suite) -> tuple[object, ...]:
    parts = suite.cases, suite.inputs
    return repr(suite.definition), *(p if isinstance(p, Stored) else tuple(p) for p in parts)


def _as_written(case: Case, case_input: Json) -> JsonObject:
    tags = list(case.tags) if isinstance(case.tags, tuple) else case.tags
    values: tuple[Json, ...] = (
        case.id,
        case_input,
        case.reference,
        case.group,
        case.split,
        tags or None,
        case.track,
    )
    values += (case.metadata,)
    return {key: value for key, value in zip(CASE_KEYS, values, strict=True) if value is not None}


def _row(index: int, case: object, content: object) -> tuple[str, Json] | Fault:
    where = f"cases[{index}]"
    if not (isinstance(case, Case) and isinstance(content, bytes)):
        return Fault(where, "must be a Case, with bytes for its input")
    try:
        return where, _as_written(case, strict_json.loads(content))
    except strict_json.JsonError as error:
        return Fault(where, f"input: {error}")


def _whole_faults(definition: Definition, cases: Sequence[Case]) -> Iterator[Fault]:
    """The faults that show only in all the cases together, once each of them is sound."""
    if not cases:
        yield Fault("cases", "there are none; a suite needs at least one case")
        return
    held_out = isinstance(definition.manifest, dict) and definition.manifest.get("held_out")
    if isinstance(held_out, list):
        splits = {case.split for case in cases}
        for split in held_out:
            if isinstance(split, str) and split not in splits:
                yield Fault(f"{MANIFEST}, held_out", f"no case is in the split {quoted(split)}")
    if isinstance(definition.prompt, str) and (ids := _listed_cases(definition.prompt, cases)):
        yield Fault(
            PROMPT,
            f"it lists {len(ids):,} case ids with their references, beginning with "
            f"{quoted(ids[0])}; the candidate reads the prompt, so remove them",
        )


def _input(value: Json) -> tuple[bytes, str]:
    if value is None:
        raise Unfit("is missing")
    return suite_values.stored_input(value)


def _reference(value: Json) -> Json:
    if not (isinstance(value, str) and value.isascii() and len(value) <= limits.NAME_CHARACTERS):
        suite_values.require_canonical(value, limits.INPUT_BYTES)
    return value


def _file(fault: Fault) -> str:
    return fault.where.partition(",")[0]


def protocol_of(manifest: Json) -> Protocol | None:
    """The protocol that a manifest names, if it names one. The manifest may be any JSON."""
    named = manifest.get("protocol") if isinstance(manifest, dict) else None
    return registry.latest(named) if isinstance(named, str) else None


def _with_text_versions(manifest: Json) -> Json:
    """The manifest, with any version that is an integer written as text."""

    def convert(holder: Json) -> Json:
        is_number = isinstance(holder, dict) and type(holder.get("version")) is int
        return {**holder, "version": str(holder["version"])} if is_number else holder

    if isinstance(manifest, dict) and "corrects" in manifest:
        manifest = {**manifest, "corrects": convert(manifest["corrects"])}
    return convert(manifest)


def _manifest_faults(manifest: Json) -> Iterator[Fault]:
    if not isinstance(manifest, dict):
        yield Fault(MANIFEST, f"the manifest must be an object, not {kind(manifest)}")
        return
    checks: dict[str, Callable[[Json], object]] = {
        "name": name,
        "version": _version,
        "protocol": _protocol_name,
        "description": text,
        "corrects": lambda value: _corrects(value, manifest.get("version")),
        "held_out": names,
        "options": _object,
    }
    schema, protocol = schemas.load("suite"), protocol_of(manifest)
    known = (*schema["properties"], *(protocol.manifest_keys if protocol else ()))
    for key in schema["required"]:
        if key not in manifest:
            yield Fault(MANIFEST, f"{key} is missing")
    for key, value in manifest.items():
        # Which keys a manifest may have is unknown while its protocol is.
        if key not in known and not protocol:
            continue
        if key not in known:
            shown = quoted(key)[1:-1]
            yield Fault(f"{MANIFEST}, {shown}", unknown_key(key, known))
            continue
        where = f"{MANIFEST}, {key}"
        faults = list(suite_values.faults(where, key, checks[key], value)) if key in checks else []
        yield from faults or suite_values.faults(where, key, _manifest_value, value)


def _version(value: Json) -> str:
    if isinstance(value, float):
        raise Unfit("must be in quotes, since 1.1 and 1.10 are the same number")
    return identifier(value)


def _protocol_name(value: Json) -> None:
    protocol = registry.latest(name(value))
    if protocol is None or protocol.is_grading:
        known = (each for each in registry.names() if not registry.require(each).is_grading)
        raise Unfit(f"{quoted(value)} is not one of {', '.join(known)}")


def _corrects(value: Json, own_version: Json) -> None:
    if not isinstance(value, dict) or value.keys() != {"version", "reason"}:
        raise Unfit("must be an object with exactly version and reason")
    for key, check in (("version", _version), ("reason", text)):
        try:
            check(value[key])
        except Unfit as error:
            raise Unfit(f"has a {key} that {error}") from None
    if str(value["version"]) == str(own_version):
        raise Unfit("names this very version; a correction needs a new one")


def _object(value: Json) -> None:
    if not isinstance(value, dict):
        raise Unfit(f"must be an object, not {kind(value)}")


def _manifest_value(value: Json) -> None:
    suite_values.require_canonical(value, limits.SCHEMA_BYTES)


def _prompt(value: Json) -> None:
    if len(text(value).encode()) > limits.PROMPT_BYTES:
        raise Unfit(f"is larger than {limits.PROMPT_BYTES // limits.MIB} MiB")


def _schema(value: Json) -> None:
    suite_values.stored(value, limits.SCHEMA_BYTES)


def _listed_cases(prompt: str, cases: Iterable[Case]) -> list[str]:
    """The ids that the prompt pairs with their references, if that looks like an answer key.

    Prompts number their labels and name their rules. So an id counts only if it has a digit,
    bare numbers need a longer run, and a list that gives each label once is no key.
    """
    said: dict[str, set[str]] = {}
    for first, second in _PAIR.findall(prompt):
        if any(map(str.isdigit, first)):
            said.setdefault(first.rstrip(".)"), set()).add(second.rstrip("."))
    if len(said) < _ENOUGH_IDS:
        return []
    named = [case for case in cases if case.id in said and isinstance(case.reference, str)]
    labels = {case.reference for case in named}
    told = [case for case in named if said[case.id] & labels]
    right = [case for case in told if said[case.id] & labels == {case.reference}]
    enough = _ENOUGH_NUMBERS if any(case.id.isdigit() for case in right) else _ENOUGH_IDS
    repeats = len({case.reference for case in right}) < len(right)
    is_key = len(right) >= enough and repeats and len(right) == len(told)
    return [case.id for case in right] if is_key else []
