"""Making a ledger."""

from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ..chain.notes import Signer, VerifierKey
from ..records.events import LOCAL
from ..runs import lifecycle
from . import folder
from .transaction import Environment
from .writer import Writer


def create(path: Path, origin: str | None, succeeds: Path | None, environment: Environment) -> None:
    private = Ed25519PrivateKey.from_private_bytes(environment.random(32))
    name = f"evidence-ledger/{environment.random(8).hex()}" if origin is None else origin
    key = Signer(name, private).key
    draft = lifecycle.create(key, _predecessor(succeeds) if succeeds else None)
    folder.make_empty(path)
    with folder.undone_on_failure(path), closing(folder.create_store(path)) as store:
        with store.translating():
            folder.write_key(path, private)
        Writer(store, key, environment).execute(lambda t: t.record(draft), LOCAL)


def _predecessor(path: Path) -> tuple[VerifierKey, str]:
    """The old ledger's key, and the last checkpoint that it signed."""
    store, key = folder.open_guarded(path, folder.WAIT_SECONDS, repairing=True)
    with closing(store):
        return key, folder.last_signed(store, key)
