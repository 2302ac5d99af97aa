"""Turning a trial into the conversation that a model sees."""

from evidence_ledger.records import strict_json
from evidence_ledger.records.strict_json import Json, JsonObject

from .provider import Question


def question(protocol: str, prompt: str, settings: JsonObject, given: Json) -> Question:
    if protocol == "review" and isinstance(given, dict) and isinstance(given.get("packet"), str):
        text = given["packet"]
    else:
        text = given if isinstance(given, str) else strict_json.dumps(given).decode()
    role = settings.get("prompt_role") or "system"
    if not prompt.strip():
        return Question([{"role": "user", "content": text}], given)
    if role == "user":
        return Question([{"role": "user", "content": f"{prompt.rstrip()}\n\n{text}"}], given)
    return Question([{"role": role, "content": prompt}, {"role": "user", "content": text}], given)
