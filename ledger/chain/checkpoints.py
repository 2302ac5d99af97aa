"""A checkpoint: a signed statement of the tree's size and root."""

import re
from dataclasses import dataclass

from ..records.errors import IntegrityError
from . import notes

_TEXT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,17})\n([^\n]+)\n")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    @property
    def text(self) -> str:
        return f"{self.origin}\n{self.size}\n{notes.encode_base64(self.root)}\n"

    @classmethod
    def unverified(cls, note: str) -> "Checkpoint":
        """What the note claims, whoever signed it."""
        match = _TEXT.fullmatch(notes.Note.parse(note).text)
        root = notes.decode_base64(match[3]) if match else None
        if not match or root is None or len(root) != 32:
            raise notes.malformed("its text must be an origin, a size and a root, a line each")
        return cls(match[1], int(match[2]), root)

    @classmethod
    def verified(cls, note: str, key: notes.VerifierKey) -> "Checkpoint":
        checkpoint = cls.unverified(note)
        if checkpoint.origin != key.name or not key.signed(notes.Note.parse(note)):
            raise IntegrityError("bad_signature", f"The checkpoint is not signed by the key {key}.")
        return checkpoint
