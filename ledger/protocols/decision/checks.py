"""The decision protocol's checks of a suite: its labels, intake rule, schema and cases."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from evidence_ledger import schemas

from ...records import limits
from ...records.errors import Fault, quoted
from ...records.strict_json import Json, JsonObject
from ...records.suites import Case, Definition
from ..shared import patterns, schema_subset
from ..shared.characters import is_blank
from ..shared.safe_schema import Contract, identity
from .intake import named_fields

_FORMATS = schemas.load("intake", Path(__file__).parent)["$defs"]
_KEYS = {kind: _FORMATS[kind]["properties"] for kind in ("text", "json")}
_REFERENCE_KEYS = _KEYS["json"]["references"]["properties"]
_PICKS = _KEYS["text"]["pick"]["enum"]
_RESERVED = ("invalid", "missing")
_LABELS_SHOWN = 12


# How an input gives its reference away.
_NOUN = "(?:answer|label|decision|verdict|outcome|result|output|class|choice|option)"
_TELLING_KEY = re.compile(
    rf"(?:reference|expected|gold|golden|groundtruth|correct|true|target){_NOUN}s?"
    r"|reference|expected|gold|groundtruth|answers?|answerkey|labels?|solution"
)
_INNER_KEY = re.compile(f"{_NOUN}|value")
# "The correct decision is permit" is what a note would argue. These are how an answer key reads.
_STATEMENT = re.compile(
    rf"\b(?:(?:expected|reference|gold|ground[ _-]truth)[ _-]?{_NOUN}"
    r"|correct[ _-](?:answer|label)|ground[ _-]truth|answer[ _-]key)"
    r"""["'*` ]{0,4}[:=][\s"'*`]{0,8}(?=([^\n]{1,300}))"""
)
_CUES = ("expected", "reference", "gold", "truth", "correct", "key")
_SENTENCE_END = re.compile(r"[.;!?](?:\s|$)")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
_WORD_CHANGE = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
_COULD_BE_CHANCE = re.compile(r".{1,3}|[0-9a-f]+")

_Place = tuple[int, str]


def spellings(manifest: JsonObject) -> dict[str, str]:
    """Each answer that a checked manifest accepts, and the label that it stands for."""
    own = {label: label for label in manifest["labels"]}
    return {**own, **manifest.get("intake", {}).get("map", {})}


def check_definition(definition: Definition) -> Iterator[Fault]:
    manifest, schema = definition.manifest, definition.schema
    rule = manifest.get("intake", {})
    label_faults = list(_check_labels(manifest.get("labels")))
    rule_faults = list(_check_rule(rule, _labels(manifest)))
    schema_faults = [] if schema is None else schema_subset.check(schema)
    yield from (*label_faults, *rule_faults, *schema_faults)
    if schema is None or schema_faults or not _is_json(rule):
        return
    faulty = {key for key in rule if any(f.where.startswith(_in_rule(key)) for f in rule_faults)}
    sound = {key: value for key, value in rule.items() if key not in faulty}
    if "decision" not in faulty:
        answers = None if label_faults or "map" in faulty else spellings(manifest)
        yield from _check_agreement(Contract(schema), sound, answers)


def check_case(definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
    labels, reference = _labels(definition.manifest), case.reference
    if labels and reference not in labels:
        hint = "" if isinstance(reference, str) else " A reference is a string."
        yield f"reference {_shown(reference)} is not one of the labels ({_listed(labels)}).{hint}"
    rule = definition.manifest.get("intake")
    echoed = None
    if isinstance(rule, dict) and _is_json(rule):
        given = case_input if isinstance(case_input, dict) else {}
        if _is_name(echo := rule.get("echo")):
            echoed = given.get(str(echo))
            if echoed is None:
                yield f"input has no {quoted(echo)}, which a response must echo."
        if isinstance(references := rule.get("references"), dict):
            yield from _check_records(references, given)
    if isinstance(reference, str) and reference in labels:
        yield from _leaks(case_input, echoed, reference, labels)


def _check_labels(labels: Json) -> Iterator[Fault]:
    where = "suite.json, labels"
    if not isinstance(labels, list) or not 2 <= len(labels) <= limits.LABELS:
        example = 'such as ["permit", "deny"]'
        yield Fault(where, f"must be a list of 2 to {limits.LABELS} strings, {example}.")
    if not isinstance(labels, list) or len(labels) > limits.LABELS:
        return
    for label in labels:
        if not isinstance(label, str):
            yield Fault(where, f"{_shown(label)} is not a string. Put it in quotes.")
        elif is_blank(label):
            yield Fault(where, f"{quoted(label)} is blank.")
        elif len(label) > limits.NAME_CHARACTERS:
            yield Fault(where, f"{quoted(label)} has over {limits.NAME_CHARACTERS} characters.")
        elif label in _RESERVED:
            yield Fault(where, f"{quoted(label)} cannot be a label: reports use it as a status.")
    for label, count in Counter(label for label in labels if isinstance(label, str)).items():
        if count > 1:
            yield Fault(where, f"{quoted(label)} is listed {count} times.")


def _check_rule(rule: Json, labels: list[Json]) -> Iterator[Fault]:
    if not isinstance(rule, dict):
        yield Fault("suite.json, intake", 'must be an object, such as {"strip": true}.')
        return
    kind = rule.get("format", "text")
    if kind not in ("text", "json"):
        yield Fault(_in_rule("format"), f'{_shown(kind)} is neither "text" nor "json".')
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
        if not isinstance(label, str) or (labels and label not in labels):
            message = f"{quoted(text)} maps to {_shown(label)}, which is not one of the labels"
            yield Fault(_in_rule("map"), f"{message} ({_listed(labels)}).")


def _check_text_rule(rule: JsonObject) -> Iterator[Fault]:
    if not isinstance(rule.get("strip", False), bool):
        yield Fault(_in_rule("strip"), "must be true or false.")
    if rule.get("pick", "only") not in _PICKS:
        yield Fault(_in_rule("pick"), f"{_shown(rule['pick'])} is not one of {', '.join(_PICKS)}.")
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
        yield Fault(where, f"does not allow every label: it rules out {_listed(barred)}.")
    for value in {identity(value): value for value in contract.choices(field)}.values():
        known = isinstance(value, str) and value in answers
        if not known and contract.allows_value(field, value):
            message = f"allows {_shown(value)}, which is not one of the labels"
            yield Fault(where, f"{message} ({_listed(labels)}).")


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
            yield f"record {number} of {quoted(name)} repeats the id {_shown(value)}."
        else:
            seen.add(value)


def _labels(manifest: JsonObject) -> list[Json]:
    labels = manifest.get("labels")
    return labels if isinstance(labels, list) and len(labels) <= limits.LABELS else []


def _is_json(rule: Json) -> bool:
    return isinstance(rule, dict) and rule.get("format") == "json"


def _is_name(name: Json) -> bool:
    return isinstance(name, str) and 0 < len(name) <= limits.NAME_CHARACTERS


def _in_rule(key: str) -> str:
    return f"suite.json, intake.{key}"


def _shown(value: Json) -> str:
    return quoted(value) if isinstance(value, str) else quoted(json.dumps(value))[1:-1]


def _listed(labels: list[Json]) -> str:
    shown = [quoted(label)[1:-1] for label in labels[:_LABELS_SHOWN]]
    return ", ".join([*shown, "…"] if len(labels) > _LABELS_SHOWN else shown)


def _leaks(case_input: Json, echoed: Json, reference: str, labels: list[Json]) -> Iterator[str]:
    """A message for each way in which the input, or the id that is echoed, gives `reference` away.

    This catches the slips of exporting a data set. An input that names another label in the same
    way holds a list of options or of examples, and gives nothing away.
    """
    own = reference.strip().lower()
    keyed: dict[_Place, list[Json]] = {}
    statements: list[str] = []
    _gather(case_input, 0, keyed, statements)
    if not (keyed or statements or echoed):
        return
    others = {label.strip().lower() for label in labels if isinstance(label, str)} - {own, ""}
    for (_, key), values in keyed.items():
        held = {answer for value in values for answer in _answers(value)}
        if own in held and held.isdisjoint(others):
            yield f"input gives its reference away under the key {quoted(key)}. Remove that key."
    stated = next((text for text in statements if _states(text, own, others)), None)
    if stated and not any(
        _states(text, other, (others | {own}) - {other}) for text in statements for other in others
    ):
        yield f"input states its reference, {quoted(reference)}, as the expected answer. Remove it."
    if isinstance(echoed, str) and _spells(echoed, own):  # noqa: SIM102
        if not any(_spells(echoed, other) for other in others if other not in own):
            yield f"the echoed id {quoted(echoed)} spells out the reference. Use an opaque id."


def _gather(
    value: Json, depth: int, keyed: dict[_Place, list[Json]], statements: list[str]
) -> None:
    """Collect the values under keys such as "answer", and the text after "expected answer:"."""
    if isinstance(value, str):
        if ":" in value or "=" in value:
            text = value.lower()
            if any(map(text.__contains__, _CUES)):
                statements += _STATEMENT.findall(text)
    elif isinstance(value, dict):
        for key, member in value.items():
            if _is_telling(key):
                keyed.setdefault((depth, key), []).append(member)
            _gather(member, depth + 1, keyed, statements)
    elif isinstance(value, list):
        for item in value:
            _gather(item, depth + 1, keyed, statements)


@lru_cache(maxsize=1024)
def _is_telling(key: str) -> bool:
    return _TELLING_KEY.fullmatch(_NOT_ALPHANUMERIC.sub("", key.lower())) is not None


def _answers(value: Json) -> Iterator[str]:
    """What a key holds, be it `"deny"`, `["deny"]` or `{"decision": "deny"}`."""
    if isinstance(value, list):
        for item in value:
            yield from _answers(item)
    elif isinstance(value, dict):
        for key, member in value.items():
            if _INNER_KEY.fullmatch(key.lower()):
                yield from _answers(member)
    elif value is not None:
        yield str(value).strip().lower()


def _states(text: str, label: str, others: set[str]) -> bool:
    """Whether the text after "expected answer:" is this label, and not a choice of labels."""
    if not text.startswith(label):
        return False
    rest = text[len(label) :]
    # A short label is also a plain word: "expected answer: a number", "no more than ten".
    if rest[:1].isalnum() or (len(label) <= 3 and rest.lstrip(" -")[:1].isalnum()):
        return False
    if any(len(other) > len(label) and text.startswith(other) for other in others):
        return False
    sentence = _words(_SENTENCE_END.split(rest, maxsplit=1)[0])
    return not any(_words(other) in sentence for other in others)


def _spells(identifier: str, label: str) -> bool:
    """Whether an id holds the label as a word."""
    words = _words(label)
    word = words.strip()
    if not word or word.isdigit() or word.split()[0] not in identifier.lower():
        return False
    if words in _words(identifier):
        return True
    # "deny07" spells a word, but a random id such as "3bad9f" does not.
    return not _COULD_BE_CHANCE.fullmatch(word) and words in _words(
        _WORD_CHANGE.sub(" ", identifier)
    )


def _words(text: str) -> str:
    return f" {_NOT_ALPHANUMERIC.sub(' ', text.lower()).strip()} "
