from ..records.strict_json import JsonObject  # SHIM
from . import registry


def headline(protocol: str, version: int, report: JsonObject) -> JsonObject:
    return registry.nearest(protocol, version).headline(report)


def with_floats(protocol: str, version: int, report: JsonObject) -> JsonObject:
    return registry.nearest(protocol, version).with_floats(report)
