"""What a mirror keeps of an offer that it refused. Nothing here is ever overwritten."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..chain.checkpoints import Checkpoint
from ..chain.notes import NOTE_BYTES, VerifierKey
from ..records.errors import IntegrityError
from . import folder

PROOFS = "proofs"
HELD = "held.checkpoint"
OFFERED = "offered.checkpoint"
HISTORY = "history.zip"
README = "README.txt"


class Signed(NamedTuple):
    note: str
    size: int
    root: bytes

    @classmethod
    def of(cls, note: str, key: VerifierKey) -> "Signed":
        checkpoint = Checkpoint.verified(note, key)
        return cls(note, checkpoint.size, checkpoint.root)

    @property
    def label(self) -> str:
        return f"{self.size}-{self.root[:6].hex()}"


def folders(where: Path) -> list[Path]:
    return sorted(path for path in where.glob(f"{PROOFS}/*") if path.is_dir())


def read_signed(paths: list[Path], key: VerifierKey) -> Iterator[Signed]:
    """Those of the files that are there, and that the key signed."""
    for path in paths:
        with suppress(FileNotFoundError, IntegrityError), path.open("rb") as file:
            yield Signed.of(file.read(NOTE_BYTES).decode(errors="replace"), key)


def kept_checkpoints(where: Path) -> list[Path]:
    return sorted(where.glob(f"{PROOFS}/*/*.checkpoint"))


class Proof:
    """One folder for each cause, so that a mirror run every hour does not fill the disk."""

    def __init__(self, where: Path, scratch: Path, name: str) -> None:
        self.path = where / PROOFS / name
        self._scratch = scratch
        self.path.mkdir(parents=True, exist_ok=True)
        folder.sync(self.path)

    def keep_checkpoints(self, held: Signed | None, offered: Signed) -> None:
        for name, signed in ((HELD, held), (OFFERED, offered)):
            if signed:
                content = signed.note.encode()
                if (self.path / name).exists() and (self.path / name).read_bytes() != content:
                    name = name.replace(".", f"-{signed.label}.")
                self.keep_text(name, signed.note)

    def keep_text(self, name: str, text: str) -> None:
        self.keep(name, lambda file: file.write(text.encode()))

    def keep(self, name: str, write: Callable[[BinaryIO], object]) -> None:
        """Whole or not at all. The caller holds the mirror's lock."""
        if not (self.path / name).exists():
            draft = self._scratch / "proof"
            with draft.open("w+b") as file:
                write(file)
            folder.sync(draft)
            os.replace(draft, self.path / name)
            folder.sync(self.path / name)
