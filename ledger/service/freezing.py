"""Registering suites and freezing plans. The long work is done before the write lock is taken."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from io import BufferedIOBase
from itertools import islice

from ..chain import blobs
from ..protocols import registry
from ..records import limits
from ..records.errors import InvalidInput
from ..records.interface import Attached
from ..records.lines import terminated
from ..records.runs import Proposal, RegisteredSuite, Run
from ..records.suites import Suite
from ..runs import contents, planning
from ..runs.state import run_of, suite_of
from . import stepping
from .stepping import Prepared
from .submissions import attachment_fault
from .transaction import Snapshot, Spool, Transaction

_SHOWN_FAULTS = 10


def registration(snapshot: Snapshot, suite: Suite) -> Prepared[RegisteredSuite]:
    """The command that registers a suite, which has passed its checks."""
    definition = suite.definition
    parts = {role: Spool(each) for role, each in contents.of_suite(suite).items()}
    fingerprint = contents.fingerprint(definition, parts["cases"])

    def command(transaction: Transaction) -> RegisteredSuite:
        state = transaction.state
        known = state.suite_named(definition.name, definition.version)
        if known and known.fingerprint == fingerprint:
            return known
        draft = planning.register(state, definition.protocol, len(suite.cases), definition)
        registered = suite_of(state, transaction.record(draft, parts).hash)
        if registered.fingerprint != fingerprint:
            # Its cases were written ahead, and so not read under the lock.
            state.put_suite(registered := replace(registered, fingerprint=fingerprint))
        return registered

    if snapshot.state.suite_named(definition.name, definition.version):
        return Prepared(command)
    return Prepared(command, stepping.ahead(len(suite.cases), parts["cases"], parts["inputs"]))


def _parts(content: bytes | BufferedIOBase) -> Iterable[bytes]:
    if isinstance(content, bytes):
        return [content]
    content.seek(0)
    return iter(partial(content.read, limits.BLOB_BYTES), b"")


def plan(
    snapshot: Snapshot,
    suite_id: str,
    proposal: Proposal,
    attachments: Attached,
    random: Callable[[int], bytes],
) -> Prepared[Run]:
    """The command that freezes the plan."""
    suite = snapshot.suite(suite_id)
    protocol = registry.require(suite.protocol)
    terms = planning.with_usual_intake(suite.definition, proposal.terms or {})
    for name, value in terms.items():
        planning.stored_form(name, value)
    stored_terms = planning.stored_form("plan", terms)
    proposal = replace(proposal, terms=terms)
    planning.check(proposal, suite.definition, protocol)
    planning.require_unused(snapshot.state, proposal.run)
    if suite.definition and not suite.redacted_through:
        inputs = blobs.lines(snapshot.log, snapshot.event(suite.seq).blobs["inputs"])
        both = zip(snapshot.cases(suite), inputs, strict=True)
        unfit = planning.unfit_cases(protocol, suite.definition, terms.get("intake"), both)
        if faults := list(islice(unfit, _SHOWN_FAULTS)):
            raise InvalidInput("invalid_plan", "The intake rule does not fit the cases.", faults)
    if fault := attachment_fault(attachments, ("plan", "trials")):
        raise InvalidInput("invalid_plan", fault)
    parts = {role: Spool(blobs.pieces(_parts(content))) for role, content in attachments.items()}
    cases = planning.in_split(snapshot.state.splits(suite), terms.get("split"))
    count, trials = planning.draw_trials(protocol, cases, proposal.repetitions, random)
    parts["trials"] = Spool(blobs.pieces(terminated(map(contents.trial_line, trials))))

    def command(transaction: Transaction) -> Run:
        state, current = transaction.state, transaction.suite(suite_id)
        draft = planning.freeze(state, current, proposal, protocol.version, count)
        return run_of(state, transaction.record(draft, {"plan": [stored_terms], **parts}))

    return Prepared(command, stepping.ahead(count, *parts.values()))
