"""Checking everything of a suite but its cases."""

from collections.abc import Callable, Iterator

from ..records import limits
from ..records.errors import Fault, quoted
from ..records.strict_json import Json
from ..records.suites import Definition
from . import registry
from .contract import Protocol
from .shared import suite_values
from .shared.suite_values import Unfit, identifier, kind, name, names, text, unknown_key

MANIFEST = "suite.json"
PROMPT = "prompt.md"
SCHEMA = "response.schema.json"

_REQUIRED = ("name", "version", "protocol")
_MANIFEST_KEYS = (*_REQUIRED, "labels", "intake", "description", "corrects", "held_out", "options")


def check_definition(definition: Definition) -> list[Fault]:
    """Every fault of the manifest, the prompt and the schema."""
    faults = [
        *_manifest_faults(definition.manifest),
        *_unfit(PROMPT, "the prompt", _prompt, definition.prompt),
    ]
    schema_faults = list(_unfit(SCHEMA, "the schema", _schema, definition.schema))
    if not schema_faults and (protocol := protocol_of(definition.manifest)):
        faults.extend(protocol.check_definition(definition))
    return faults + schema_faults


def protocol_of(manifest: Json) -> Protocol | None:
    known = isinstance(manifest, dict) and manifest.get("protocol") in registry.NAMES
    return registry.latest(manifest["protocol"]) if known else None


def with_text_versions(manifest: Json) -> Json:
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
    for key in _REQUIRED:
        if key not in manifest:
            yield Fault(MANIFEST, f"{key} is missing")
    for key, value in manifest.items():
        if key not in _MANIFEST_KEYS:
            shown = quoted(key)[1:-1]
            yield Fault(f"{MANIFEST}, {shown}", unknown_key(key, _MANIFEST_KEYS))
            continue
        where = f"{MANIFEST}, {key}"
        faults = list(_unfit(where, key, checks[key], value)) if key in checks else []
        yield from faults or _unfit(where, key, _manifest_value, value)


def _unfit(where: str, what: str, check: Callable[[Json], object], value: Json) -> Iterator[Fault]:
    try:
        check(value)
    except Unfit as error:
        yield Fault(where, f"{what} {error}")


def _version(value: Json) -> str:
    if isinstance(value, float):
        raise Unfit("must be in quotes, since 1.1 and 1.10 are the same number")
    return identifier(value)


def _protocol_name(value: Json) -> None:
    if name(value) not in registry.NAMES:
        raise Unfit(f"{quoted(value)} is not one of {', '.join(registry.NAMES)}")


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
