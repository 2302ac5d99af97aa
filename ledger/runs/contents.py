"""How suites and trials are written in blobs, and read back."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256

import orjson

from ..chain import blobs as chain_blobs
from ..chain.blobs import Blobs
from ..chain.canonical import canonical
from ..protocols import registry
from ..protocols.shared import case_lines
from ..protocols.shared.case_lines import CaseLines
from ..records import strict_json
from ..records.events import Event
from ..records.lines import Lines, terminated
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


def of_suite(suite: Suite) -> dict[str, Iterable[bytes]]:
    """The contents of its blobs. Each can be read once."""
    definition = suite.definition
    contents: dict[str, Iterable[bytes]] = {
        "suite": of_json(definition.manifest),
        "prompt": chain_blobs.split([definition.prompt.encode()]),
        "cases": chain_blobs.pieces(of_cases(suite.cases)),
        "inputs": chain_blobs.pieces(terminated(suite.inputs)),
    }
    if definition.schema is not None:
        contents["schema"] = chain_blobs.split([strict_json.dumps(definition.schema)])
    return contents


def of_cases(cases: Sequence[Case]) -> Iterator[bytes]:
    lines = cases.lines if isinstance(cases, CaseLines) else map(case_lines.line_of, cases)
    return terminated(lines)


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


def cases_of(event: Event, blobs: Blobs) -> Iterator[Case]:
    read = case_lines.reader(registry.nearest(event.data["protocol"]).takes_metadata)
    return map(read, chain_blobs.lines(blobs, event.blobs["cases"]))


def stored_cases(protocol: str, lines: Lines) -> CaseLines:
    """The cases in the lines of a `cases` blob."""
    return CaseLines(lines, registry.nearest(protocol).takes_metadata)


def trial_line(trial: Trial) -> bytes:
    fields = {"trial": trial.id, "case": trial.case, "repetition": trial.repetition}
    if trial.reserve_for:
        fields["reserve_for"] = trial.reserve_for
    if trial.reserve:
        fields["reserve"] = trial.reserve
    return orjson.dumps(fields, option=orjson.OPT_SORT_KEYS)


def trials_of(event: Event, blobs: Blobs) -> Iterator[Trial]:
    new = tuple.__new__
    for fields in map(orjson.loads, chain_blobs.lines(blobs, event.blobs["trials"])):
        place = fields["trial"], fields["case"], fields["repetition"]
        reserve_for, reserve = fields.get("reserve_for"), fields.get("reserve")
        yield new(Trial, (*place, reserve_for, reserve, reserve_for is not None, (), None, 0))
