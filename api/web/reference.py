"""The API reference, read from the OpenAPI document."""

from flask import Response, current_app

from evidence_ledger.records.strict_json import JsonObject

from .visit import Visit


def reference(visit: Visit) -> Response:
    document = current_app.extensions["openapi"]()
    return visit.page("reference.html", document=document, type_of=type_of, named=_named)


def type_of(schema: JsonObject) -> str:
    """A JSON Schema in a few words."""
    if "$ref" in schema:
        return _named(schema)
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(map(type_of, choices))
    if "enum" in schema:
        return " | ".join("null" if each is None else str(each) for each in schema["enum"])
    kind = schema.get("type", "any")
    if kind == "array":
        return f"list of {type_of(schema.get('items', {}))}"
    return " or ".join(kind) if isinstance(kind, list) else str(kind)


def _named(pointer: JsonObject) -> str:
    return str(pointer["$ref"]).rpartition("/")[2]
