"""Writing new files and folders: whole or not at all, and never over what exists."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from evidence_ledger.records.errors import InvalidInput, quoted


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file to write to, which gets its name only once the block has ended and it is on disk."""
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


def write_new(path: Path, content: bytes) -> None:
    """Write a new file, making its folder if need be."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with new_file(path) as file:
        file.write(content)


def append_lines(file: BinaryIO, lines: bytes) -> None:
    """Append whole lines, such as receipts, durably to a file that was opened as `a+b`."""
    if file.seek(0, os.SEEK_END):
        # A kill may have cut the last line short, and it must not swallow the next.
        file.seek(-1, os.SEEK_END)
        lines = lines if file.read(1) == b"\n" else b"\n" + lines
    file.write(lines)
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Make a folder that does not exist yet. If the block fails, it is removed again."""
    shown = quoted(folder, 300)
    try:
        made = list(takewhile(lambda parent: not parent.exists(), folder.parents))
        folder.mkdir(parents=True)
    except OSError as error:
        if isinstance(error, FileExistsError) and Path(error.filename) == folder:
            message = f"{shown} already exists, and nothing is overwritten. Choose a new folder."
            raise InvalidInput("output_exists", message) from None
        message = f"Cannot make the folder {shown}: {error.strerror}."
        raise InvalidInput("output_unwritable", message) from None
    try:
        yield folder
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            for parent in made:
                parent.rmdir()
        raise


def _taken(path: Path) -> InvalidInput:
    return InvalidInput("output_exists", f"{path} already exists. Nothing is overwritten.")
