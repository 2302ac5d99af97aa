"""What a server asks of its ledger, beyond what its clients can."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from ..chain.notes import VerifierKey
from ..records.errors import LedgerError
from ..records.locations import Database, Location
from ..records.runs import Trial
from ..records.sign_ins import SignIns
from ..records.views import Receipt
from ..store.contract import fenced
from ..store.key_file import Locked
from . import extending, opening, reporting
from .keeping_keys import unlock
from .ledger import Holder, Ledger

_MAY_PASS = ("awaiting_signers", "behind_checkpoint", "ledger_moved")
"""A server starts in spite of these, since it can still be read, and can report as a signer."""


def opened(where: Location) -> tuple[Ledger, list[str]]:
    """A ledger to serve, and what its operator should be warned of.

    A passphrase is asked for now, or never: nobody is there to type it for a request.
    """
    with ExitStack() as on_failure:
        ledger = on_failure.enter_context(Ledger(where))
        warnings = []
        if isinstance(where, Database):
            warnings = list(_check_database(ledger, where))
        else:
            try:
                unlock(ledger)
            except Locked as error:
                if error.code != "passphrase_needed":
                    raise
                warnings = [f"Serving only to read. {error.message}"]
        on_failure.pop_all()
    return ledger, warnings


def _check_database(ledger: Ledger, database: Database) -> Iterator[str]:
    """Raise if a server that was given a key could not make a receipt that holds."""
    if database.key_file is None:
        yield "Serving only to read, since there is no --key-file."
        return
    storage = ledger._storage
    storage.key_file.ask()
    storage.key_file.signer(storage.key)
    try:
        Health(ledger).require()
    except LedgerError as error:
        if error.code not in _MAY_PASS:
            raise
        yield error.message
    with closing(opening.postgres_at(database)) as store, store.read() as session:
        if session.owns_tables():
            yield (
                "This role owns the tables, so it could remove their guards. Serve under one that "
                "has only what CALL allow_server('ROLE') gives."
            )


def shared_sign_ins(ledger: Ledger) -> SignIns | None:
    """Where all the servers of this ledger keep their sign-ins, if there is such a place."""
    return ledger._store.sign_ins


def own_trials(holder: Holder, run: str, worker: str) -> set[str]:
    """The trials that this token answered, and the others whose running attempt is its worker's."""
    actor = holder.grant.id

    def is_own(trial: Trial) -> bool:
        if trial.response:
            return trial.response.actor == actor
        return bool(
            trial.running and (trial.running.actor, trial.running.worker) == (actor, worker)
        )

    with holder._read() as snapshot:
        trials = snapshot.state.trials_after(snapshot.run(run), "", None)
        return {each.id for each in trials if is_own(each)}


def own_receipt(holder: Holder, run: str, trial: str) -> Receipt | None:
    """The receipt of a response that this token sent, unless that is redacted."""
    note = holder.checkpoint()
    with holder._read() as snapshot:
        found = snapshot.run(run)
        response = snapshot.trial(found, trial).response
        if response is None or response.actor != holder.grant.id:
            return None
        return reporting.kept_response(snapshot, found, response, note)["receipt"]


class Health:
    """Whether a server can do its work, which includes signing if it could when it started.

    It does not take the write lock.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._storage = storage = ledger._storage
        has_key = storage.key_file.exists() and not storage.key_file.is_locked()
        self._signs = storage.store.is_writable and has_key
        self._opened: VerifierKey | None = None

    def require(self) -> None:
        """Raise what a request would meet."""
        storage, store = self._storage, self._storage.store
        if self._signs:
            store.require_fit()
        # The checkpoint comes first, so that the view of the log is no older.
        note = store.checkpoint()
        with store.read() as session:
            log = session.log
            if log.fence():
                raise fenced()
            if self._signs:
                extending.require_extension(storage, log, note)
                if (key := storage.keys(log).current) != self._opened:
                    self._opened = storage.key_file.signer(key).key
