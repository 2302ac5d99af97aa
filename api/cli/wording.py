"""Counts, shares and advice, put into words the same way by every command."""

import os
import shlex

from ..render.wording import clipped, counted, percent, tally
from .options import Place
from .output import note

__all__ = ["advise", "clipped", "command", "counted", "percent", "tally"]


def command(place: Place | None, *words: object) -> str:
    """A command to paste into a shell. It names the ledger unless the environment does."""
    parts = ["evidence-ledger", *map(str, words)]
    if place and place.folder and str(place.folder) != os.environ.get("EVIDENCE_LEDGER_DIR"):
        parts += ["--ledger", str(place.folder)]
    if place and place.url and place.url != os.environ.get("EVIDENCE_LEDGER_URL"):
        parts += ["--url", place.url]
    if place and place.url and place.token != os.environ.get("EVIDENCE_LEDGER_TOKEN"):
        parts += ["--token", "TOKEN"]
    return shlex.join(parts)


def advise(purpose: str, place: Place | None, *words: object) -> None:
    note(f"{purpose}: {command(place, *words)}")
