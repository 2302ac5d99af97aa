"""Making the projections again from events and blobs."""

from ..chain import events, merkle
from ..chain.notes import VerifierKey
from ..protocols import registry
from ..records.events import FORMAT_VERSION, EventType
from ..records.views import Rebuilt
from ..runs.projections import Projector
from ..runs.state import State
from ..store import schema
from ..store.database import Store
from ..store.log import Log, damaged
from . import folder
from .writer import require_extension


def rebuild(store: Store, key: VerifierKey) -> Rebuilt:
    """All or nothing. It signs nothing, so it needs no signing key."""
    with store.locked(), store.write() as snapshot:
        _require_known(snapshot.log)
        snapshot.reset_projections()
        frontier = project(snapshot.log, snapshot.state)
        on_disk = folder.read_checkpoint(store.folder)
        require_extension(store.folder, key, snapshot.log, frontier, on_disk)
        return {"events": frontier.size, "runs": snapshot.state.count_runs()}


def _require_known(log: Log) -> None:
    """Projections of what this version cannot read would be silently incomplete."""
    types = frozenset(EventType)
    for row in log.rows():
        if row.type not in types or not row.body.endswith(b'"v":%d}' % FORMAT_VERSION):
            row.event()
            raise schema.newer()
        if row.type == EventType.PLAN_FROZEN:
            data = row.event().data
            if registry.find(data["protocol"], data["scorer"]) is None:
                raise schema.newer()


def project(log: Log, state: State, complete: bool = True) -> merkle.Frontier:
    """Fold the whole log into an empty `state`, checking the chain on the way.

    Unless `complete` is false, only a redacted blob may be absent.
    """
    projector = Projector(state)
    frontier, prev = merkle.Frontier(), events.GENESIS
    absent: dict[str, int] = {}
    for row in log.rows():
        event = row.event()
        subtrees = b"".join(frontier.append(bytes.fromhex(event.hash)))
        if (events.parse(row.body)["prev"], subtrees) != (prev, row.subtrees):
            raise damaged(f"event {row.seq} does not follow the one before it")
        prev = event.hash
        absent.update((b, row.seq) for ids in event.blobs.values() for b in ids if b not in log)
        if event.type == EventType.BLOB_REDACTED:
            for erased in event.data["blobs"]:
                absent.pop(erased, None)
        projector.apply(event, log)
    if absent and complete:
        raise damaged(f"a blob of event {min(absent.values())} is absent, and was not redacted")
    return frontier
