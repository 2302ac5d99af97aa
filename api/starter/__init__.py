"""The starter suite: 60 synthetic, model-labelled cases for a first run."""

import json
import tomllib
from importlib import resources
from pathlib import Path

from evidence_ledger.records.errors import InvalidInput, quoted

from ._cases import build_cases

__all__ = ["write"]

_COPIED = ("README.md", "prompt.md", "response.schema.json", "suite.json")


def write(folder: Path) -> None:
    """Write the suite into a new or empty folder, the same bytes every time."""
    files = _files()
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
        raise InvalidInput(
            "output_unwritable", f"Cannot write the starter suite to {shown}: {error.strerror}."
        ) from error


def _files() -> dict[str, bytes]:
    source = resources.files(__name__) / "suite"
    domains = tomllib.loads((source / "domains.toml").read_text(encoding="utf-8"))
    cases = "".join(json.dumps(case, separators=(",", ":")) + "\n" for case in build_cases(domains))
    # suite.json comes last, so that a folder whose writing was cut off is not taken for a suite.
    return {"cases.jsonl": cases.encode()} | {
        name: (source / name).read_bytes() for name in _COPIED
    }
