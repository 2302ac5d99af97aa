"""The JSON Schemas that a ledger publishes, by name.

They are the files in `schemas` and in each protocol's folder, with `report` and `finding`, which
are generated from the typed records of every registered protocol.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from evidence_ledger import schemas

from ..records.errors import NotFound, quoted
from ..records.reports import TrialRecord
from ..records.strict_json import JsonObject
from ..records.views import ReportView
from . import registry
from .contract import Protocol

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_ANSWERED = {"cause": {"type": "null"}, "seq": {"type": "integer"}}
_UNANSWERED = {"cause": {"type": "string"}, "seq": {"type": "null"}, "via": {"type": "null"}}
_BY_STATUS = [
    {"properties": {"status": {"const": "valid"}, "problems": {"maxItems": 0}, **_ANSWERED}},
    {"properties": {"status": {"const": "invalid"}, "problems": {"minItems": 1}, **_ANSWERED}},
    {"properties": {"status": {"const": "missing"}, "problems": {"maxItems": 0}, **_UNANSWERED}},
]


def names() -> list[str]:
    return sorted(_makers())


def schema(name: str) -> JsonObject:
    """The schema of that name. Callers must not change it."""
    makers = _makers()
    if name not in makers:
        known = ", ".join(sorted(makers))
        raise NotFound("unknown_schema", f"No schema {quoted(name)}. The schemas are {known}.")
    return makers[name]()


def _makers() -> dict[str, Callable[[], JsonObject]]:
    """A file in a protocol's folder is named after that folder too, as in `folder-file`."""
    makers: dict[str, Callable[[], JsonObject]] = {"report": _report, "finding": _finding}
    pattern = f"*{schemas.SUFFIX}"
    for path in (*schemas.FOLDER.glob(pattern), *Path(__file__).parent.glob(f"*/{pattern}")):
        stem = path.name.removesuffix(schemas.SUFFIX)
        name = stem if path.parent == schemas.FOLDER else f"{path.parent.name}-{stem}"
        makers[name] = partial(schemas.load, stem, path.parent)
    return makers | {"suite": _suite}


def _suite() -> JsonObject:
    shared = schemas.load("suite")
    own: JsonObject = {
        key: shared["$defs"].get(key, {})
        for protocol in _protocols().values()
        for key in protocol.manifest_keys
    }
    return shared | {"properties": own | shared["properties"]}


def _report() -> JsonObject:
    report = _document(ReportView, lambda protocol: protocol.report_type)
    report["required"].remove("context")
    report["allOf"] = [
        {
            "if": {"properties": {"protocol": {"const": p.name}, "scorer": {"const": p.version}}},
            "then": {"$ref": f"#/$defs/{key}"},
        }
        for key, p in _protocols().items()
    ]
    about = "A report. Only a view of one has `context` and `trials`; they are not stored in it."
    return report | {"title": "Report", "description": about}


def _finding() -> JsonObject:
    finding = _document(TrialRecord, lambda protocol: protocol.record_type)
    about = "One trial's record. It also meets $defs/NAME-VERSION of its run's protocol."
    return finding | {"title": "Finding", "description": about, "oneOf": _BY_STATUS}


def _document(shared: type, own: Callable[[Protocol], object]) -> JsonObject:
    """The schema of a shared record, with each protocol's part of it under `$defs`."""
    defs: JsonObject = {}
    schemas.of_type(shared, defs)
    root = defs.pop(shared.__name__)
    for key, protocol in _protocols().items():
        inner: JsonObject = {}
        defs[key] = schemas.of_type(own(protocol), inner, f"#/$defs/{key}/$defs/") | {
            "$defs": inner
        }
    return {"$schema": _DIALECT, **root, "$defs": defs}


def _protocols() -> dict[str, Protocol]:
    return {
        f"{name}-{version}": registry.require(name, version) for name, version in registry.MODULES
    }
