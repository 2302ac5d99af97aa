"""What can go wrong. Each error has a stable `code`, an HTTP status and an exit code."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing wrong with an input. `where` names the file, line or field."""

    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.where}: {self.message}"


class LedgerError(Exception):
    """The base of every error that this package raises on purpose."""

    status: ClassVar[int] = 500
    exit_code: ClassVar[int] = 1

    def __init__(self, code: str, message: str, faults: Iterable[Fault] = ()) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.faults = tuple(faults)

    def __str__(self) -> str:
        return "\n".join([self.message, *map(str, self.faults)])


class InvalidInput(LedgerError):
    """The request or a file is malformed."""

    status = 400


class Unauthenticated(LedgerError):
    """The token is absent, unknown, expired or revoked."""

    status = 401
    exit_code = 2


class Forbidden(LedgerError):
    """The token's role, or the run that it is tied to, does not allow this."""

    status = 403
    exit_code = 2


class NotFound(LedgerError):
    """No such ledger, run, trial or blob."""

    status = 404


class Refused(LedgerError):
    """A rule of the run forbids this."""

    status = 409
    exit_code = 2


class TooLarge(LedgerError):
    """A limit was exceeded."""

    status = 413
    exit_code = 2


class IntegrityError(LedgerError):
    """What is stored, or what a server sent, is not what was recorded."""

    status = 500
    exit_code = 2


class Unavailable(LedgerError):
    """The ledger is busy, unreachable or cannot write. Trying again is safe."""

    status = 503


class Unsupported(LedgerError):
    """A later release wrote something that this one does not know."""

    status = 501
    exit_code = 3


def quoted(text: object, limit: int = 80) -> str:
    """Someone's text for use in a message: in quotes, bounded, invisible characters spelled out."""
    whole = str(text)
    shown = "".join(c if c.isprintable() else f"<U+{ord(c):04X}>" for c in whole[:limit])
    return f'"{shown}{"…" if len(whole) > limit else ""}"'
