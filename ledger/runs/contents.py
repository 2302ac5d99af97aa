"""How suites and trials are written in blobs, and read back."""

import sys
from collections.abc import Iterable, Iterator
from hashlib import sha256

import orjson

from ..chain import blobs as chain_blobs
from ..chain.blobs import Blobs
from ..chain.canonical import canonical
from ..protocols import registry
from ..records import strict_json
from ..records.events import Event
from ..records.runs import Trial
from ..records.strict_json import Json
from ..records.suites import Case, Definition, Suite

Contents = dict[str, list[bytes]]
"""For each role, the contents of its blobs."""


def of_json(value: Json) -> list[bytes]:
    return chain_blobs.split([canonical(value)])


def json_of(event: Event, role: str, blobs: Blobs) -> Json:
    """The JSON under one role of an event. None if it has no such role, or the blob is absent."""
    content = chain_blobs.whole(blobs, event.blobs[role]) if role in event.blobs else None
    return None if content is None else strict_json.loads(content)


def of_suite(suite: Suite) -> Contents:
    definition = suite.definition
    contents = {
        "suite": of_json(definition.manifest),
        "prompt": chain_blobs.split([definition.prompt.encode()]),
        "cases": chain_blobs.split(case_line(case) + b"\n" for case in suite.cases),
        "inputs": chain_blobs.split(each + b"\n" for each in suite.inputs),
    }
    if definition.schema is not None:
        contents["schema"] = chain_blobs.split([strict_json.dumps(definition.schema)])
    return contents


def definition_of(event: Event, blobs: Blobs) -> Definition | None:
    """A registered suite's definition. None if any of its blobs but the inputs is absent."""
    if not all(chain_blobs.holds(blobs, ids) for r, ids in event.blobs.items() if r != "inputs"):
        return None
    prompt = chain_blobs.whole(blobs, event.blobs["prompt"]) or b""
    return Definition(
        json_of(event, "suite", blobs), prompt.decode(), json_of(event, "schema", blobs)
    )


def fingerprint(definition: Definition, cases: Iterable[bytes]) -> str:
    """A hash of a suite's content. `cases` are its `cases` blobs, which digest each input."""
    head = [canonical(definition.manifest).decode(), definition.prompt, definition.schema]
    digest = sha256(strict_json.dumps(head))
    for content in cases:
        digest.update(content)
    return digest.hexdigest()


def case_line(case: Case) -> bytes:
    """A line of the `cases` blob. Format 1 fixes its keys, so metadata goes inside `reference`."""
    private = {"metadata": case.metadata, "value": case.reference}
    reference = private if case.metadata else case.reference
    fields = {"id": case.id, "reference": reference, "digest": case.digest}
    optional = {"group": case.group, "split": case.split, "track": case.track}
    fields.update((name, value) for name, value in optional.items() if value is not None)
    if case.tags:
        fields["tags"] = case.tags
    return canonical(fields)


def cases_of(event: Event, blobs: Blobs) -> Iterator[Case]:
    takes_metadata = registry.nearest(event.data["protocol"]).takes_metadata
    for line in chain_blobs.lines(blobs, event.blobs["cases"]):
        fields = orjson.loads(line)
        reference, metadata = fields["reference"], None
        if takes_metadata and type(reference) is dict and reference.keys() == {"metadata", "value"}:
            reference, metadata = reference["value"], reference["metadata"]
        yield Case(
            fields["id"],
            _shared(reference),
            fields["digest"],
            _shared(fields.get("group")),
            _shared(fields.get("split")),
            tuple(map(_shared, fields.get("tags", ()))),
            _shared(fields.get("track")),
            metadata,
        )


def trial_line(trial: Trial) -> bytes:
    fields = {"trial": trial.id, "case": trial.case, "repetition": trial.repetition}
    if trial.reserve_for:
        fields["reserve_for"] = trial.reserve_for
    if trial.reserve:
        fields["reserve"] = trial.reserve
    return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)


def trials_of(event: Event, blobs: Blobs) -> Iterator[Trial]:
    for line in chain_blobs.lines(blobs, event.blobs["trials"]):
        fields = orjson.loads(line)
        reserve_for = fields.get("reserve_for")
        yield Trial(
            fields["trial"],
            fields["case"],
            fields["repetition"],
            reserve_for,
            fields.get("reserve"),
            reserve_for is not None,
        )


def _shared(value: Json) -> Json:
    """One copy of a string, since labels, groups and tags recur across a million cases."""
    return sys.intern(value) if type(value) is str else value
