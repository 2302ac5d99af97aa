"""The `constant:LABEL` provider: a synthetic control, which asks no model.

It guesses at responses from the intake rule and the schema, and sends one that the judge accepts.
"""

import math
import re
import string
from collections.abc import Iterable, Iterator
from itertools import islice
from urllib.parse import unquote

from evidence_ledger.protocols.contract import Judge, Protocol
from evidence_ledger.protocols.shared import intake, patterns
from evidence_ledger.records import strict_json
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Definition

from ..render.wording import clipped
from .provider import Provider, Question, Reply

_EXPLANATION = "A synthetic control: no model was asked."
_ALPHABET = "x0 " + string.printable
_TOKEN = re.compile(
    r"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
    | (?P<empty> \(\?[\w-]*\) | [$^] | \\[AbBz] )
    | (?P<syntax> \((?:\?[\w-]*:|\?P?<\w+>)? | [)|*+?] | \{\d+(?:,\d*)?\} )
    | \[\^?\]?(?:\[:\^?\w+:\]|\\.|[^]])*\] | \\[pPx]\{.*?\} | \\(?:[pP].|x..|[0-7]{1,3}) | \\?.""",
    re.VERBOSE | re.DOTALL,
)
_INNERMOST = re.compile(r"\((\?[\w-]*:|\?P?<\w+>)?([^()]*)\)")
_REPEATED = re.compile(r"(<[^<>]*>)([*+?]|\{(\d+)[,\d]*\})\??")
_ANSWER = "@"
_SAMPLE = 20
_FILLERS = ("synthetic control", "x")


class Constant(Provider):
    """Gives every trial one answer, in whatever form the run's intake rule takes."""

    takes_conversations = takes_images = True
    _judge: Judge

    @staticmethod
    def require_answers(protocol: Protocol) -> None:
        """Refuse a protocol that takes no answer from a response."""
        if not (
            protocol.answer_field or protocol.is_grading or "metrics" in protocol.manifest_keys
        ):
            raise InvalidInput(
                "invalid_settings",
                f"A constant control is for a protocol whose answers are labels or have metrics, "
                f"and this is {protocol.name}.",
            )

    def fit(self, definition: Definition, inputs: Iterable[Json]) -> None:
        """Learn the form of a response from the labels, intake rule and schema, or refuse them."""
        label = self.settings["provider"].partition(":")[2]
        labels = definition.manifest.get("labels") or None
        if labels and label not in labels:
            known = clipped(", ".join(labels), 200)
            raise InvalidInput(
                "invalid_settings", f"{quoted(label)} is not one of the labels ({known})."
            )
        self._rule, self._schema = definition.manifest.get("intake") or {}, definition.schema
        mapped = self._rule.get("map", {})
        self._label = label if labels else mapped.get(label, label)
        self._spellings = [label, *(text for text in mapped if mapped[text] == label)]
        self._judge = intake.judge(self._rule, labels, self._schema)
        sample = list(islice(inputs, _SAMPLE))
        if sample and not any(map(self._valid, sample)):
            raise InvalidInput(
                "no_constant",
                f"The control cannot write a response that this run's intake rule reads as "
                f"{quoted(label)}. Write one with --provider command.",
            )

    def request(self, question: Question) -> JsonObject:
        """The response to send. If none is valid it is the first guess, and counts as invalid."""
        text = self._valid(question.input) or next(self._guesses(question.input))
        return {"synthetic_control": _EXPLANATION, "response": text}

    def send(self, request: JsonObject, timeout: float) -> Reply:
        return Reply(request["response"].encode())

    def _valid(self, given: Json) -> str | None:
        """The first guess that the judge reads as the label."""
        for text in self._guesses(given):
            finding = self._judge.find(text.encode(), given, {})
            if not finding.problems and finding.values[intake.ANSWER] == self._label:
                return text
        return None

    def _guesses(self, given: Json) -> Iterator[str]:
        for spelling in self._spellings:
            if self._rule.get("format") == "json":
                response = self._object(spelling, given if isinstance(given, dict) else {})
                yield strict_json.dumps(response).decode()
                continue
            yield spelling
            if "pattern" in self._rule:
                yield _matching(self._rule["pattern"], spelling)

    def _object(self, spelling: str, given: JsonObject) -> JsonObject:
        """A JSON response that gives the label, and fills whatever else is required."""
        rule, root = self._rule, self._schema
        schema = _flattened(root, root)
        members = schema.get("properties", {})
        response: JsonObject = {
            name: _allowed(members.get(name), root)
            for name in (*schema.get("required", ()), *rule.get("non_blank", ()))
        }
        response[rule.get("decision", "decision")] = spelling
        if echo := rule.get("echo"):
            response[echo] = given.get(echo)
        if references := rule.get("references"):
            records, key = given.get(references["records"]), references.get("id", "id")
            listed = records if isinstance(records, list) else ()
            ids = [record[key] for record in listed if isinstance(record, dict) and key in record]
            field = _flattened(members.get(references["field"]), root)
            cited = ids[: max(1, int(field.get("minItems", 1)))]
            several = "array" in field.get("type", "array")
            response[references["field"]] = cited if several else next(iter(cited), None)
        return response


def _matching(pattern: str, answer: str | None = None) -> str:
    """A short text that an RE2 pattern should match, with `answer` in the place of its group.

    It is the pattern's own text, rewritten from the inside out until only characters are left.
    """
    characters: list[str] = []

    def hide(found: re.Match[str]) -> str:
        """Put numbers in the place of characters, so that no later step takes one for syntax."""
        if found["syntax"] or found["empty"]:
            return found["syntax"] or ""
        first = len(characters)
        characters.extend([_character(found[0])] if found["quoted"] is None else found["quoted"])
        return "".join(f"<{place}>" for place in range(first, len(characters)))

    def repeat(found: re.Match[str]) -> str:
        return found[1] * max(int(found[3] or found[2] == "+"), _ANSWER in found[1])

    def choose(found: re.Match[str]) -> str:
        branches = _REPEATED.sub(repeat, found[2]).split("|")
        chosen = max(branches, key=lambda branch: _ANSWER in branch)
        is_answer = answer is not None and not (found[1] or "").endswith(":")
        return f"<{_ANSWER if is_answer else ' '.join(re.findall('[0-9@]+', chosen))}>"

    text = f"(?:{_TOKEN.sub(hide, pattern)})"
    while _INNERMOST.search(text):
        text = _INNERMOST.sub(choose, text)
    places = re.findall("[0-9@]+", text)
    return "".join(str(answer) if each == _ANSWER else characters[int(each)] for each in places)


def _character(atom: str) -> str:
    """A character that RE2 accepts for one literal, escape or class. Empty if none is found."""
    first = re.findall(r"^\[(?:\\(?=\W)|(?![\\^]))(.)", atom)
    accepts = patterns.compiled(atom).fullmatch
    return next((c for c in (*first, *_ALPHABET, atom[-1]) if accepts(c.encode())), "")


def _flattened(schema: Json, root: Json) -> JsonObject:
    """A schema as one object: with what `$ref` and `allOf` add, and each choice's first branch."""
    if not isinstance(schema, dict):
        return {}
    parts = [*schema.get("allOf", ()), *schema.get("anyOf", ())[:1], *schema.get("oneOf", ())[:1]]
    if "$ref" in schema:
        target = root
        for step in unquote(schema["$ref"]).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
        parts.append(target)
    whole = dict(schema)
    for part in (_flattened(each, root) for each in parts):
        mine, theirs = whole.get("properties", {}), part.get("properties", {})
        both = {n: {"allOf": [mine.get(n), theirs.get(n)]} for n in mine | theirs}
        required = [*whole.get("required", ()), *part.get("required", ())]
        whole = part | whole | {"properties": both, "required": required}
    return whole


def _allowed(schema: Json, root: Json, variant: int = 0) -> Json:
    """A small value that a schema should allow. Each `variant` gives another, if there is room."""
    rule = _flattened(schema, root)
    if "const" in rule:
        return rule["const"]
    if rule.get("enum"):
        return rule["enum"][variant % len(rule["enum"])]
    kind = rule.get("type", "object" if rule.get("required") else "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if kind == "object":
        members = rule.get("properties", {})
        return {name: _allowed(members.get(name), root) for name in rule.get("required", ())}
    if kind == "array":
        items = [*rule.get("prefixItems", ()), *[rule.get("items")] * int(rule.get("minItems", 0))]
        count = max(int(rule.get("minItems", 0)), len(rule.get("prefixItems", ())))
        return [_allowed(item, root, number) for number, item in enumerate(items[:count])]
    if kind in ("integer", "number"):
        return _number(rule, kind == "integer", variant)
    if kind == "string":
        return _string(rule, variant)
    return bool(variant % 2) if kind == "boolean" else None


def _number(rule: JsonObject, whole: bool, variant: int) -> float:
    low = rule.get("minimum", rule.get("exclusiveMinimum"))
    high = rule.get("maximum", rule.get("exclusiveMaximum"))
    if low is None:
        low = 0 if high is None else high - 2
    middle: float = (low + 1 if high is None else (low + high) / 2) + variant
    step = rule.get("multipleOf", 1 if whole else None)
    return round(math.ceil(middle / step) * step, 12) if step else middle


def _string(rule: JsonObject, variant: int) -> str:
    shortest, longest = int(rule.get("minLength", 0)), rule.get("maxLength", math.inf)
    pattern = rule.get("pattern")
    if pattern is not None:
        text = _matching(pattern) or "x"
    else:
        text = next((each for each in _FILLERS if len(each) <= longest), "")
        text += str(variant or "")
    return text.ljust(shortest, text[-1:] or "x")
