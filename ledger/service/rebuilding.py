"""Making the projections again from the log. It signs nothing, so it needs no signing key.

They are made on the side, from a view that holds up no writer, and only the rows that differ are
then replaced. Where that cannot help, as with a damaged page, all are replaced under the lock.
"""

from contextlib import ExitStack, closing, suppress

from ..records.errors import IntegrityError
from ..records.ordering import slices
from ..records.views import Rebuilt
from ..store.contract import Reference, Store, WrongRow
from . import extending, history, stepping
from .transaction import Storage

_ROUNDS = 3
"""A writer may copy a wrong row before it is mended, so they are compared again afterwards."""


def rebuild(storage: Storage, stepper: stepping.Stepper) -> Rebuilt:
    store = storage.store
    is_mended = _mend(storage, stepper)
    with store.locked(), store.write() as session:
        if is_mended:
            session.restore_guards()
        else:
            session.reset()
            history.Fold(session.state).follow(session.log)
        extending.require_extension(storage, session.log, store.checkpoint())
        return {"events": session.log.size(), "runs": session.state.count_runs()}


def _mend(storage: Storage, stepper: stepping.Stepper) -> bool:
    """Whether the projections are right now. It raises if the log is not."""
    store, reference = storage.store, None
    with suppress(IntegrityError), store.read() as session:
        if session.has_its_tables() and not session.physical_faults():
            reference = session.reference()
    if reference is None:
        return False
    with closing(reference):
        fold, rounds = history.Fold(reference.state), 0
        while rounds < _ROUNDS:
            note = store.checkpoint()
            with ExitStack() as reading:
                session = reading.enter_context(store.read())
                fold.follow(session.log)
                extending.require_extension(storage, session.log, note)
                try:
                    with reading.pop_all():
                        # Rows that are owed would all count as wrong.
                        wrong = None if session.state.debts() else session.wrong_rows(reference)
                    if wrong is None:
                        stepper.finish()
                    elif not wrong:
                        return True
                    else:
                        rounds += 1
                        _replace(store, wrong, reference, fold)
                except IntegrityError:
                    break
    return False


def _replace(store: Store, rows: list[WrongRow], reference: Reference, fold: history.Fold) -> None:
    for some in slices(rows, stepping.responses_at_once()):
        with store.read() as session:
            fold.follow(session.log)
        with store.locked(), store.write() as session:
            fold.follow(session.log)
            session.mend(some, reference)
