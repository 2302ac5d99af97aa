"""The `constant:LABEL` provider: a synthetic control, which asks no model."""

from collections.abc import Iterator

from evidence_ledger.protocols.contract import Judge
from evidence_ledger.protocols.decision.protocol import PROTOCOL
from evidence_ledger.records import strict_json
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Definition
from evidence_ledger.records.views import RunView, TrialPage

from . import examples
from .provider import Provider, Question, Reply

_EXPLANATION = "A synthetic control: no model was asked."


class Constant(Provider):
    """Gives every trial one label, in whatever form the run's intake rule takes."""

    _judge: Judge

    def fit(self, run: RunView, page: TrialPage) -> None:
        """Learn the form from what any collector is shown."""
        self._label = self.settings["provider"].partition(":")[2]
        labels = page["labels"] or []
        if run["protocol"] != PROTOCOL.name:
            raise InvalidInput(
                "invalid_settings",
                f'Run "{run["run"]}" is a {run["protocol"]} run, and a constant control is for '
                "the decision protocol.",
            )
        if self._label not in labels:
            raise InvalidInput(
                "invalid_settings",
                f"{quoted(self._label)} is not one of the labels ({', '.join(labels)}).",
            )
        self._rule, self._schema = run["plan"]["intake"] or {}, page["schema"]
        mapped = [text for text, label in self._rule.get("map", {}).items() if label == self._label]
        self._spellings = [self._label, *mapped]
        manifest = {"labels": labels, "intake": self._rule}
        self._judge = PROTOCOL.judge(Definition(manifest, page["prompt"], self._schema))
        if page["trials"] and not any(self._valid(t["input"]) for t in page["trials"]):
            raise InvalidInput(
                "no_constant",
                f"The control cannot write a response that this run's intake rule reads as "
                f"{quoted(self._label)}. Write one with --provider command.",
            )

    def request(self, question: Question) -> JsonObject:
        """An input that admits no valid response gets the nearest, which is recorded as invalid."""
        text = self._valid(question.input) or next(self._guesses(question.input))
        return {"synthetic_control": _EXPLANATION, "response": text}

    def send(self, request: JsonObject, timeout: float) -> Reply:
        return Reply(request["response"].encode())

    def _valid(self, given: Json) -> str | None:
        for text in self._guesses(given):
            finding = self._judge.find(text.encode(), given, {})
            if not finding.problems and finding.values["decision"] == self._label:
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
                yield examples.matching(self._rule["pattern"], spelling) or spelling

    def _object(self, spelling: str, given: JsonObject) -> JsonObject:
        rule, root = self._rule, self._schema
        schema = examples.flattened(root, root)
        members = schema.get("properties", {})
        response: JsonObject = {
            name: examples.allowed(members.get(name), root)
            for name in (*schema.get("required", ()), *rule.get("non_blank", ()))
        }
        response[rule.get("decision", "decision")] = spelling
        if echo := rule.get("echo"):
            response[echo] = given.get(echo)
        if references := rule.get("references"):
            records, key = given.get(references["records"]), references.get("id", "id")
            listed = records if isinstance(records, list) else ()
            ids = [record[key] for record in listed if isinstance(record, dict) and key in record]
            field = examples.flattened(members.get(references["field"]), root)
            cited = ids[: max(1, int(field.get("minItems", 1)))]
            several = "array" in field.get("type", "array")
            response[references["field"]] = cited if several else next(iter(cited), None)
        return response
