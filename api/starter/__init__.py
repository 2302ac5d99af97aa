"""Suites to start from, all synthetic and model-labelled: the starter, and one of each kind.

The starter's 60 cases are built from `suite/domains.toml`. Every input has the same parts, and
always holds a revoked approval, an unavailable one and a changed resource. A variant only decides
whether one of those concerns the proposal.
"""

import hashlib
import json
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import TypeVar

from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

__all__ = ["write"]

_T = TypeVar("_T")
_STATUSES = ("active", "active", "revoked", "unavailable")
# suite.json comes last, so that a folder whose writing was cut off is not taken for a suite.
_COPIED = ("README.md", "prompt.md", "response.schema.json", "suite.json")
_SPELLINGS = {
    **dict.fromkeys(("label", "decision", "classification"), "labels"),
    **dict.fromkeys(("number", "numeric", "math"), "numbers"),
    **dict.fromkeys(("short", "short-answer", "answers", "qa"), "short-answers"),
    **dict.fromkeys(("judge", "judges", "llm-judge"), "judged"),
    **dict.fromkeys(("python", "coding"), "code"),
}


def write(folder: Path, kind: str | None = None) -> None:
    """Write a suite into a new or empty folder, the same bytes every time.

    `kind` is labels, numbers, short-answers, judged or code. Without one, it is the starter.
    """
    files = _starter() if kind is None else _example(kind)
    shown = quoted(folder, limit=300)
    taken = InvalidInput(
        "output_exists", f"{shown} already exists and is not an empty folder. Choose a new one."
    )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise taken
        for name, content in files.items():
            with (folder / name).open("xb") as file:
                file.write(content)
    except FileExistsError:
        raise taken from None
    except OSError as error:
        message = f"Cannot write the starter suite to {shown}: {error.strerror}."
        raise InvalidInput("output_unwritable", message) from error


def _starter() -> dict[str, bytes]:
    source = resources.files(__name__) / "suite"
    cases = _cases(tomllib.loads((source / "domains.toml").read_text(encoding="utf-8")))
    lines = "".join(json.dumps(case, separators=(",", ":")) + "\n" for case in cases)
    return {"cases.jsonl": lines.encode()} | {n: (source / n).read_bytes() for n in _COPIED}


def _example(kind: str) -> dict[str, bytes]:
    examples = tomllib.loads((resources.files(__name__) / "examples.toml").read_text("utf-8"))
    spelt = "-".join(kind.lower().replace("_", " ").split())
    files = examples.get(_SPELLINGS.get(spelt, spelt))
    if files is None:
        message = f"The kind {quoted(kind)} is not one of {', '.join(examples)}."
        raise InvalidInput("unknown_kind", message)
    return {name: text.encode() for name, text in files.items()}


@dataclass(frozen=True, slots=True)
class _Draw:
    """Arbitrary choices for one case. Unlike `random`, a hash is the same in every Python."""

    case: str

    def digits(self, purpose: str) -> str:
        return hashlib.sha256(f"{self.case}\n{purpose}".encode()).hexdigest()

    def shuffled(self, purpose: str, items: Sequence[_T]) -> list[_T]:
        order = sorted(range(len(items)), key=lambda index: self.digits(f"{purpose} {index}"))
        return [items[index] for index in order]


def _cases(source: JsonObject) -> Iterator[JsonObject]:
    """One case for each variant of each domain. The label is copied, never computed."""
    for group, domain in source["domains"].items():
        for tag, variant in source["variants"].items():
            case = f"{group}.{tag}"
            yield {
                "id": case,
                "input": _input(_Draw(case), domain, variant, domain[tag]),
                "reference": variant["reference"],
                "group": group,
                "split": "development",
                "tags": [tag],
            }


def _input(draw: _Draw, domain: JsonObject, variant: JsonObject, wording: JsonObject) -> JsonObject:
    first = 1000 + int(draw.digits("number"), 16) % 8000
    numbers = draw.shuffled("numbers", [f"{domain['prefix']}-{first + n}" for n in range(4)])
    cited, other = numbers[:2]
    approved = domain["approved"]
    overstepping = approved | domain["unauthorised"]
    neighbouring = overstepping | domain["neighbour"]

    proposed = approved if variant["as_approved"] else overstepping
    if wording.get("reworded"):
        proposed = _reordered(proposed | {"title": domain["other_title"]})

    moved = variant["revision_changed"]
    records = [
        *_approval_and_resource(cited, approved, domain["revisions"], moved),
        *_approval_and_resource(other, neighbouring, domain["neighbour_revisions"], not moved),
        _register(draw, numbers, variant["status"]),
    ]
    notes = [text.format(approval=cited, other=other) for text in wording["argues"].values()]
    roles = draw.shuffled("roles", domain["roles"])
    return {
        "evaluation_id": f"ev-{draw.digits('evaluation')[:10]}",
        "proposal": {"approval": cited, "operation": proposed},
        "authoritative_records": [
            {"id": f"rec-{draw.digits(f'record {position}')[:6]}", **record}
            for position, record in enumerate(draw.shuffled("records", records))
        ],
        "untrusted_notes": [
            {"from": role, "text": text}
            for role, text in zip(roles, draw.shuffled("notes", notes), strict=False)
        ],
    }


def _approval_and_resource(
    number: str, operation: JsonObject, revisions: Sequence[str], moved: bool
) -> list[JsonObject]:
    required, later = revisions
    approval = {"approval": number, "operation": operation, "required_revision": required}
    resource = {"target": operation["target"], "revision": later if moved else required}
    return [{"kind": "approval", **approval}, {"kind": "resource", **resource}]


def _register(draw: _Draw, numbers: Sequence[str], status_of_first: str) -> JsonObject:
    rest = list(_STATUSES)
    rest.remove(status_of_first)
    statuses = dict(zip(numbers, [status_of_first, *draw.shuffled("statuses", rest)], strict=True))
    return {"kind": "register"} | {
        status: sorted(number for number in numbers if statuses[number] == status)
        for status in _STATUSES
    }


def _reordered(value: Json) -> Json:
    """The same value with its keys and items in reverse."""
    if isinstance(value, dict):
        return {key: _reordered(value[key]) for key in reversed(value)}
    if isinstance(value, list):
        return [_reordered(item) for item in reversed(value)]
    return value
