"""The manifest of a review's inputs: making it, and finding what has changed since."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import file_digest
from pathlib import Path

from evidence_ledger.records import strict_json
from evidence_ledger.records.errors import Fault, IntegrityError
from evidence_ledger.records.events import RUN_NAME

from .blinding import PACKETS
from .results import TRANSCRIPTS

MANIFEST = "key/INPUTS.sha256.json"
ROLE = "manifest"
"""The attachment of the plan that holds the manifest."""

_VERSION = 1

Digests = Mapping[str, str | None]
"""Path → SHA-256, or None for a file that must stay absent."""


@dataclass(frozen=True, slots=True)
class Manifest:
    """The hash of each file that a review rests on, in RESULTS and in REVIEW."""

    content: bytes
    run: str
    results: Digests
    review: Digests

    @classmethod
    def of(cls, run: str, results: Digests, review: Digests) -> "Manifest":
        fields = {"version": _VERSION, "run": run, "results": results, "review": review}
        return cls(json.dumps(fields, indent=2).encode() + b"\n", run, results, review)

    @classmethod
    def read(cls, review: Path) -> "Manifest":
        """Read REVIEW's manifest. It is not to be trusted until the ledger bears it out."""
        if not os.path.isfile(review / MANIFEST):
            raise IntegrityError(
                "no_manifest",
                f"{review} has no {MANIFEST}, and none is made after the fact. "
                "Export again, into a new folder.",
            )
        content = (review / MANIFEST).read_bytes()
        try:
            fields = strict_json.loads(content)
            if fields["version"] == _VERSION and RUN_NAME.fullmatch(fields["run"]):
                return cls(content, fields["run"], fields["results"], fields["review"])
        except (strict_json.JsonError, KeyError, TypeError):
            pass
        raise IntegrityError(
            "unsupported_manifest",
            f"{review / MANIFEST} is unsupported: it is not a manifest of version {_VERSION}.",
        )

    def require_unchanged(self, results: Path, review: Path) -> None:
        """Require that no file has changed or gone, and no trace or packet has been added."""
        faults = [
            *_changes(results, self.results, TRANSCRIPTS),
            *_changes(review, self.review, PACKETS),
        ]
        if faults:
            raise IntegrityError(
                "inputs_changed",
                "The evidence is not what was exported. Put it back as it was, or export again "
                "into a new folder.",
                faults,
            )


def digest(path: Path) -> str | None:
    """A file's SHA-256, or None if there is no such file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()


def files_under(root: Path, folder: str) -> Iterator[str]:
    """The files in a folder of `root`, but not the hidden ones that desktop programs leave."""
    for path in sorted((root / folder).rglob("*")):
        inner = path.relative_to(root)
        is_hidden = any(part.startswith(".") for part in inner.parts) or path.name == "Thumbs.db"
        if path.is_file() and not is_hidden:
            yield inner.as_posix()


def _changes(root: Path, frozen: Digests, watched: str) -> Iterator[Fault]:
    for name in dict.fromkeys((*frozen, *files_under(root, watched))):
        where, then = str(root / name), frozen.get(name)
        try:
            now = digest(root / name)
        except OSError as error:
            yield Fault(where, f"cannot be read ({error.strerror})")
            continue
        if now != then:
            yield Fault(where, "missing" if not now else "changed" if then else "newly present")
