"""Registering suites and freezing plans. The long work is done before the write lock is taken."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from tempfile import SpooledTemporaryFile

from ..chain import blobs
from ..protocols import registry
from ..records import limits
from ..records.errors import InvalidInput
from ..records.runs import Proposal, RegisteredSuite, Run
from ..records.suites import Suite
from ..runs import contents, planning
from .submissions import attachment_fault
from .transaction import Snapshot, Transaction

_SHOWN_FAULTS = 10


class Spool:
    """Large contents that wait for the write lock in a temporary file, and not in memory.

    They can be read again, since a command is repeated when another in its group fails.
    """

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._file = SpooledTemporaryFile(16 * limits.MIB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._sizes = [self._file.write(part) for part in parts]

    def __iter__(self) -> Iterator[bytes]:
        self._file.seek(0)
        return map(self._file.read, self._sizes)


def registration(suite: Suite) -> Callable[[Transaction], RegisteredSuite]:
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
        return transaction.suite(transaction.record(draft, parts).hash)

    return command


def plan(
    snapshot: Snapshot,
    suite_id: str,
    proposal: Proposal,
    attachments: Mapping[str, bytes],
    random: Callable[[int], bytes],
) -> Callable[[Transaction], Run]:
    """The command that freezes the plan."""
    suite = snapshot.suite(suite_id)
    protocol = registry.require(suite.protocol)
    terms = dict(proposal.terms or {})
    if suite.definition and "intake" in suite.definition.manifest:
        terms.setdefault("intake", suite.definition.manifest["intake"])
    for name, value in terms.items():
        planning.stored_form(name, value)
    parts = {"plan": [planning.stored_form("plan", terms)]}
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
    parts.update((role, blobs.split([content])) for role, content in attachments.items())
    cases = planning.in_split(snapshot.state.splits(suite), terms.get("split"))
    trials = planning.draw_trials(
        protocol, cases, proposal.repetitions, lambda: "t" + random(10).hex()
    )
    parts["trials"] = blobs.split(contents.trial_line(trial) + b"\n" for trial in trials)
    count = sum(not trial.dormant for trial in trials)

    def command(transaction: Transaction) -> Run:
        state, current = transaction.state, transaction.suite(suite_id)
        draft = planning.freeze(state, current, proposal, protocol.version, count)
        transaction.record(draft, parts)
        return transaction.run(proposal.run)

    return command
