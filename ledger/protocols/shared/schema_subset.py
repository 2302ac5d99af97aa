"""Checking that a JSON Schema can be a response contract: quick to apply, and stable."""

from collections.abc import Iterator
from urllib.parse import unquote

from ...records.errors import Fault, quoted
from ...records.problems import pointer
from ...records.strict_json import Json, JsonObject
from ...records.suites import SCHEMA
from . import patterns

Path = tuple[str | int, ...]

SUBSCHEMAS = 2000
DEPTH = 32

# The keywords that decide validity, by what they hold. Any other is an annotation.
HOLD_ONE = (
    *("additionalProperties", "propertyNames", "items", "contains"),
    *("not", "if", "then", "else"),
)
HOLD_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
HOLD_MAP = ("properties", "patternProperties", "dependentSchemas")
ASSERTIONS = (
    *("type", "enum", "const", "pattern", "minLength", "maxLength", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
)

_DEFINITIONS = ("$defs", "definitions")
_REFUSED = {
    "$dynamicRef": "Use $ref.",
    "$recursiveRef": "Use $ref.",
    "additionalItems": "Use prefixItems and items.",
    "contentSchema": "Describe the string with a pattern.",
    "dependencies": "Use dependentRequired or dependentSchemas.",
    "unevaluatedItems": "Use items.",
    "unevaluatedProperties": "Use additionalProperties.",
}
_DIALECTS = (
    "json-schema.org/draft/2020-12/schema",
    "json-schema.org/draft/2019-09/schema",
    "json-schema.org/draft-07/schema",
)


def where(*path: str | int) -> str:
    """A place in the schema file, as a fault names it."""
    steps = (str(step) for step in path)
    shown = ".".join(s if s.isprintable() and 0 < len(s) <= 80 else quoted(s) for s in steps)
    return f"{SCHEMA}, {shown}" if path else SCHEMA


def subschemas(schema: Json, path: Path = ()) -> Iterator[tuple[Path, Json]]:
    """The schema and every schema written inside it."""
    yield path, schema
    for steps, child in _children(schema, (*HOLD_MAP, *_DEFINITIONS)):
        yield from subschemas(child, (*path, *steps))


def targets(schema: Json) -> dict[str, Json]:
    """The subschemas that a `$ref` may name, by their pointers without percent-escapes."""
    return {"#" + pointer(*path): child for path, child in subschemas(schema)}


def check(schema: Json) -> list[Fault]:
    """Every reason why `schema` cannot be a contract."""
    parts = list(subschemas(schema))
    if len(parts) > SUBSCHEMAS:
        return [Fault(SCHEMA, f"is too large: a contract has at most {SUBSCHEMAS} subschemas.")]
    known = targets(schema)
    objects = [(path, part) for path, part in parts if isinstance(part, dict)]
    faults = [fault for path, part in parts for fault in _invalid(path, part)]
    for path, part in objects:
        faults += _unsupported(path, part)
        faults += _reference(path, part, known, _dialect(schema) == _DIALECTS[-1])
    return list(dict.fromkeys([*faults, *_expansion(schema, known)]))


def _children(schema: Json, maps: tuple[str, ...]) -> Iterator[tuple[Path, Json]]:
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if keyword in HOLD_ONE:
            yield (keyword,), value
        elif keyword in HOLD_LIST and isinstance(value, list):
            yield from (((keyword, index), child) for index, child in enumerate(value))
        elif keyword in maps and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items())


def _invalid(path: Path, part: Json) -> Iterator[Fault]:
    """What the metaschema says of one subschema, without those inside it."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    if not isinstance(part, dict):
        if not isinstance(part, bool):
            hint = " For a tuple, use prefixItems." if path[-1:] == ("items",) else ""
            yield Fault(where(*path), f"must be a schema: an object, true or false.{hint}")
        return
    own = {key: _hollow(key, value) for key, value in part.items() if key not in _REFUSED}
    validator = Draft202012Validator(Draft202012Validator.META_SCHEMA, registry=Registry())
    for keyword in sorted({error.path[0] for error in validator.iter_errors(own)}):
        message = f"{quoted(part[keyword])} is not a valid value of this keyword in JSON Schema."
        yield Fault(where(*path, keyword), message)


def _hollow(keyword: str, value: Json) -> Json:
    """A keyword's value with its subschemas left out."""
    if keyword in HOLD_ONE:
        return True
    if keyword in HOLD_LIST and isinstance(value, list):
        return [True] * len(value)
    if keyword in (*HOLD_MAP, *_DEFINITIONS) and isinstance(value, dict):
        return {}
    if keyword == "dependentRequired" and isinstance(value, dict):
        return {name: _hollow("required", names) for name, names in value.items()}
    if keyword in ("required", "type") and isinstance(value, list):
        # The metaschema's uniqueItems would take quadratic time over a list of mixed types.
        return value if all(isinstance(name, str) for name in value) else None
    return value


def _dialect(part: Json) -> str:
    name = part.get("$schema", _DIALECTS[0]) if isinstance(part, dict) else ""
    return str(name).removeprefix("https://").removeprefix("http://").removesuffix("#")


def _unsupported(path: Path, part: JsonObject) -> Iterator[Fault]:
    for keyword, advice in _REFUSED.items():
        if keyword in part:
            yield Fault(where(*path, keyword), f"is not supported in a contract. {advice}")
    if path and "$id" in part:
        yield Fault(where(*path, "$id"), "is supported only at the top of a contract.")
    if _dialect(part) not in _DIALECTS:
        message = f"{quoted(part['$schema'])} is not supported. Use https://{_DIALECTS[0]}."
        yield Fault(where(*path, "$schema"), message)
    if isinstance(source := part.get("pattern"), str) and (flaw := patterns.flaw(source)):
        yield Fault(where(*path, "pattern"), flaw)
    if isinstance(sources := part.get("patternProperties"), dict):
        for source in sources:
            if flaw := patterns.flaw(source):
                yield Fault(where(*path, "patternProperties", source), flaw)


def _reference(
    path: Path, part: JsonObject, known: dict[str, Json], draft_7: bool
) -> Iterator[Fault]:
    reference = part.get("$ref")
    if not isinstance(reference, str):
        return
    if unquote(reference) not in known:
        advice = 'A contract is self-contained, and refers by pointer, as in "#/$defs/name".'
        message = f"{quoted(reference)} is not a schema in this file. {advice}"
        yield Fault(where(*path, "$ref"), message)
    if draft_7 and not part.keys().isdisjoint((*HOLD_ONE, *HOLD_LIST, *HOLD_MAP, *ASSERTIONS)):
        message = "has keywords beside it, which draft 7 ignores. Put both under allOf."
        yield Fault(where(*path, "$ref"), message)


def _expansion(schema: Json, known: dict[str, Json]) -> Iterator[Fault]:
    """The fault of a schema that is recursive, or too large with every `$ref` written out."""
    pending: list[tuple[Json, tuple[str, ...], int]] = [(schema, (), 0)]
    for _ in range(SUBSCHEMAS):
        part, followed, depth = pending.pop()
        if depth > DEPTH:
            break
        pending += ((child, followed, depth + 1) for _, child in _children(part, HOLD_MAP))
        reference = part.get("$ref") if isinstance(part, dict) else None
        if isinstance(reference, str) and unquote(reference) in known:
            if reference in followed:
                message = f"$ref {quoted(reference)} is recursive. Write out the levels you need."
                yield Fault(SCHEMA, message)
                return
            pending.append((known[unquote(reference)], (*followed, reference), depth + 1))
        if not pending:
            return
    limit = f"over {SUBSCHEMAS} subschemas, or is nested over {DEPTH} deep"
    yield Fault(SCHEMA, f"is too large: with every $ref written out it has {limit}.")
