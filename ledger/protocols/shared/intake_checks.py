"""Checking an intake rule: by itself, against the response schema, and against an input."""

import json
from collections.abc import Iterator

from evidence_ledger import schemas

from ...records import limits
from ...records.characters import is_blank
from ...records.errors import Fault, quoted
from ...records.strict_json import Json, JsonObject
from ...records.suites import Definition
from . import patterns, schema_subset
from .intake import named_fields, spellings
from .safe_schema import Contract, identity

_FORMATS = schemas.load("intake")["$defs"]
_KEYS = {kind: _FORMATS[kind]["properties"] for kind in ("text", "json")}
_REFERENCE_KEYS = _KEYS["json"]["references"]["properties"]
_PICKS = _KEYS["text"]["pick"]["enum"]
_LABELS_SHOWN = 12


def faults(
    definition: Definition, labels: list[Json] | None, are_sound: bool = False
) -> Iterator[Fault]:
    """The faults of the rule and the schema. Labels that `are_sound` must fit the schema too."""
    rule, schema = definition.manifest.get("intake", {}), definition.schema
    of_rule = list(rule_faults(rule, labels))
    of_schema = [] if schema is None else schema_subset.check(schema)
    yield from (*of_rule, *of_schema)
    if schema is None or of_schema or not _is_json(rule):
        return
    faulty = {key for key in rule if any(f.where.startswith(_in_rule(key)) for f in of_rule)}
    sound = {key: value for key, value in rule.items() if key not in faulty}
    if "decision" not in faulty:
        answers = spellings(rule, labels) if are_sound and "map" not in faulty else None
        yield from _check_agreement(Contract(schema), sound, answers)


def echoed(rule: Json, case_input: Json) -> Json:
    """The value in an input that a response must echo, if the rule asks for one."""
    asks = _is_json(rule) and _is_name(rule.get("echo")) and isinstance(case_input, dict)
    return case_input.get(rule["echo"]) if asks else None


def input_faults(rule: Json, case_input: Json) -> Iterator[str]:
    """What an input lacks of what the rule needs from it."""
    if _is_json(rule):
        if _is_name(rule.get("echo")) and echoed(rule, case_input) is None:
            yield f"input has no {quoted(rule['echo'])}, which a response must echo."
        if isinstance(cited := rule.get("references"), dict):
            yield from _check_records(cited, case_input if isinstance(case_input, dict) else {})


def rule_faults(rule: Json, labels: list[Json] | None) -> Iterator[Fault]:
    """The faults of a rule by itself. `labels` is None where answers are open."""
    if not isinstance(rule, dict):
        yield Fault("suite.json, intake", 'must be an object, such as {"strip": true}.')
        return
    kind = rule.get("format", "text")
    if kind not in ("text", "json"):
        yield Fault(_in_rule("format"), f'{shown(kind)} is neither "text" nor "json".')
        return
    for key in rule:
        if key not in _KEYS[kind]:
            hint = ' For JSON intake, add "format": "json".' if key in _KEYS["json"] else ""
            known = ", ".join(_KEYS[kind])
            message = f"{quoted(key)} is not a key of {kind} intake ({known}).{hint}"
            yield Fault("suite.json, intake", message)
    yield from _check_text_rule(rule) if kind == "text" else _check_json_rule(rule)
    mapping = rule.get("map", {})
    if not isinstance(mapping, dict):
        yield Fault(_in_rule("map"), 'must map answers to labels, as in {"Permit": "permit"}.')
        return
    for text, label in mapping.items():
        if labels is None:
            if not isinstance(label, str) or is_blank(label):
                yield Fault(_in_rule("map"), f"{quoted(text)} must map to text that is not blank.")
        elif not isinstance(label, str) or (labels and label not in labels):
            message = f"{quoted(text)} maps to {shown(label)}, which is not one of the labels"
            yield Fault(_in_rule("map"), f"{message} ({listed(labels)}).")


def _check_text_rule(rule: JsonObject) -> Iterator[Fault]:
    if not isinstance(rule.get("strip", False), bool):
        yield Fault(_in_rule("strip"), "must be true or false.")
    if rule.get("pick", "only") not in _PICKS:
        yield Fault(_in_rule("pick"), f"{shown(rule['pick'])} is not one of {', '.join(_PICKS)}.")
    if "pattern" not in rule:
        return
    if not isinstance(rule["pattern"], str):
        yield Fault(_in_rule("pattern"), "must be a string.")
    elif flaw := patterns.flaw(rule["pattern"]):
        yield Fault(_in_rule("pattern"), flaw)
    elif (groups := patterns.compiled(rule["pattern"]).groups) != 1:
        advice = "Put the answer in (...), and write any other group as (?:...)."
        yield Fault(_in_rule("pattern"), f"has {groups} groups, and needs exactly one. {advice}")


def _check_json_rule(rule: JsonObject) -> Iterator[Fault]:
    for key in ("decision", "echo"):
        if key in rule and not _is_name(rule[key]):
            yield Fault(_in_rule(key), "must be the name of a field.")
    if rule.get("echo") == rule.get("decision", "decision") and "echo" in rule:
        yield Fault(_in_rule("echo"), "names the decision, so the input would hold the answer.")
    names = rule.get("non_blank", [])
    if not isinstance(names, list) or not all(map(_is_name, names)):
        yield Fault(_in_rule("non_blank"), 'must be a list of fields, such as ["explanation"].')
    if "references" not in rule:
        return
    references = rule["references"]
    if not isinstance(references, dict):
        example = '{"field": "evidence_refs", "records": "records", "id": "id"}'
        yield Fault(_in_rule("references"), f"must be an object, such as {example}.")
        return
    for key in references:
        if key not in _REFERENCE_KEYS:
            message = f"{quoted(key)} is not one of its keys ({', '.join(_REFERENCE_KEYS)})."
            yield Fault(_in_rule("references"), message)
    for key in _REFERENCE_KEYS:
        if not _is_name(references.get(key, "id" if key == "id" else None)):
            yield Fault(_in_rule(f"references.{key}"), "must be the name of a field.")


def _check_agreement(
    contract: Contract, rule: JsonObject, answers: dict[str, str] | None
) -> Iterator[Fault]:
    """The ways in which a schema contradicts the rule, and so would void right answers."""
    if not contract.allows_an_object():
        yield Fault(schema_subset.where("type"), "must allow an object, which JSON intake reads.")
        return
    for name in named_fields(rule):
        if not contract.allows_field(name):
            message = "is not allowed by the schema, but the intake rule needs it."
            yield Fault(schema_subset.where("properties", name), message)
    field = rule.get("decision", "decision")
    if answers is None or not contract.allows_field(field):
        return
    where = schema_subset.where("properties", field)
    labels = list(dict.fromkeys(answers.values()))
    reachable = {label for text, label in answers.items() if contract.allows_value(field, text)}
    if barred := [label for label in labels if label not in reachable]:
        yield Fault(where, f"does not allow every label: it rules out {listed(barred)}.")
    for value in {identity(value): value for value in contract.choices(field)}.values():
        known = isinstance(value, str) and value in answers
        if not known and contract.allows_value(field, value):
            message = f"allows {shown(value)}, which is not one of the labels"
            yield Fault(where, f"{message} ({listed(labels)}).")


def _check_records(rule: JsonObject, given: JsonObject) -> Iterator[str]:
    name, key = rule.get("records", ""), rule.get("id", "id")
    if not (_is_name(name) and _is_name(key)):
        return
    records = given.get(name)
    if not isinstance(records, list):
        yield f"input has no list {quoted(name)}, whose records a response cites."
        return
    seen = set()
    for number, record in enumerate(records, 1):
        value = record.get(key) if isinstance(record, dict) else None
        if type(value) not in (str, int):
            yield f"record {number} of {quoted(name)} needs a string or integer as {quoted(key)}."
        elif value in seen:
            yield f"record {number} of {quoted(name)} repeats the id {shown(value)}."
        else:
            seen.add(value)


def _is_json(rule: Json) -> bool:
    return isinstance(rule, dict) and rule.get("format") == "json"


def _is_name(name: Json) -> bool:
    return isinstance(name, str) and 0 < len(name) <= limits.NAME_CHARACTERS


def _in_rule(key: str) -> str:
    return f"suite.json, intake.{key}"


def shown(value: Json) -> str:
    """A value for a message: a string in quotes, and anything else as JSON."""
    return quoted(value) if isinstance(value, str) else quoted(json.dumps(value))[1:-1]


def listed(labels: list[Json]) -> str:
    shown = [quoted(label)[1:-1] for label in labels[:_LABELS_SHOWN]]
    return ", ".join([*shown, "…"] if len(labels) > _LABELS_SHOWN else shown)
