"""Numbered, forward-only changes to the database. A released statement never changes."""

from functools import cache
from importlib import resources


@cache
def scripts() -> tuple[tuple[str, str], ...]:
    """Each migration's name and SQL, in order. `PRAGMA user_version` counts those applied."""
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return tuple(
        (file.name.removesuffix(".sql"), file.read_text(encoding="utf-8"))
        for file in files
        if file.name.endswith(".sql")
    )
