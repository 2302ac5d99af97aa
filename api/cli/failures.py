"""Turning an error into a message on stderr and an exit code."""

import io

import click

from evidence_ledger.records.errors import LedgerError

from .output import note

_INTERRUPTED = 130


def explain(error: Exception) -> int:
    """An error that nobody foresaw is raised again, since its traceback is the only clue."""
    if isinstance(error, LedgerError):
        for line in (error.message, *map(str, error.faults)):
            note(line)
        return error.exit_code
    if isinstance(error, click.ClickException):
        shown = io.StringIO()
        error.show(shown)
        for line in shown.getvalue().removesuffix("\n").split("\n"):
            note(line)
        return 1
    if isinstance(error, click.Abort):
        note("Interrupted.")
        return _INTERRUPTED
    if isinstance(error, OSError):
        note(f"{error.filename}: {error.strerror}." if error.filename else f"{error}.")
        return 1
    raise error
