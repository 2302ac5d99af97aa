"""Writing a file that appears whole or not at all, and never in the place of another."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from evidence_ledger.records.errors import InvalidInput


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    if os.path.lexists(path):
        raise _taken(path)
    try:
        scratch = tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-")
    except OSError as error:
        raise InvalidInput("output_unwritable", f"{path}: {error.strerror}.") from None
    with scratch:
        draft = Path(scratch.name, "draft")
        with draft.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        try:
            # Claim the name first, since a rename would replace whatever has appeared meanwhile.
            path.touch(exist_ok=False)
        except FileExistsError:
            raise _taken(path) from None
        draft.replace(path)


def _taken(path: Path) -> InvalidInput:
    return InvalidInput("output_exists", f"{path} already exists. Nothing is overwritten.")
