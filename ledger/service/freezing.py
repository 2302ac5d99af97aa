"""Registering suites and freezing plans. The long work is done before the write lock is taken."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from ..chain import blobs
from ..protocols import suites
from ..protocols.contract import Protocol
from ..records import strict_json
from ..records.errors import Fault, InvalidInput, quoted
from ..records.runs import RegisteredSuite, Run
from ..records.strict_json import JsonObject
from ..records.suites import Suite
from ..runs import contents, planning
from ..runs.planning import Proposal
from ..store.database import Snapshot
from . import lookups
from .spool import Spool
from .submissions import attachment_fault
from .transaction import Transaction

_SHOWN_FAULTS = 10


def registration(suite: Suite) -> Callable[[Transaction], RegisteredSuite]:
    """The command that registers `suite`."""
    suite = suites.checked(suite)
    definition = suite.definition
    parts = {role: Spool(each) for role, each in contents.of_suite(suite).items()}
    fingerprint = contents.fingerprint(definition, parts["cases"])

    def command(transaction: Transaction) -> RegisteredSuite:
        state = transaction.state
        known = state.suite_named(definition.name, definition.version)
        if known and known.fingerprint == fingerprint:
            return known
        draft = planning.register(state, definition.protocol, len(suite.cases), definition)
        return lookups.suite(state, transaction.record(draft, parts).hash)

    return command


def plan(
    snapshot: Snapshot,
    suite_id: str,
    proposal: Proposal,
    attachments: Mapping[str, bytes],
    random: Callable[[int], bytes],
) -> Callable[[Transaction], Run]:
    """The command that freezes the plan."""
    suite = lookups.suite(snapshot.state, suite_id)
    protocol = planning.protocol_of(suite)
    terms = dict(proposal.terms or {})
    if suite.definition and "intake" in suite.definition.manifest:
        terms.setdefault("intake", suite.definition.manifest["intake"])
    for name, value in terms.items():
        planning.stored_form(name, value)
    parts = {"plan": [planning.stored_form("plan", terms)]}
    proposal = replace(proposal, terms=terms)
    planning.check(proposal, suite.definition, protocol)
    planning.require_unused(snapshot.state, proposal.run)
    if faults := list(islice(_unfit_cases(snapshot, suite, protocol, terms), _SHOWN_FAULTS)):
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
        state = transaction.state
        current = lookups.suite(state, suite_id)
        transaction.record(
            planning.freeze(state, current, proposal, protocol.version, count), parts
        )
        return lookups.run(state, proposal.run)

    return command


def _unfit_cases(
    snapshot: Snapshot, suite: RegisteredSuite, protocol: Protocol, terms: JsonObject
) -> Iterator[Fault]:
    """A plan's own rule may ask of the inputs what they lack, which would void every response."""
    own = suite.definition
    if own is None or suite.redacted_through or terms.get("intake") == own.manifest.get("intake"):
        return
    definition = planning.with_intake(own, terms["intake"])
    if protocol.judge(definition).needs_input:
        log = snapshot.log
        event = log.row(suite.seq).event()
        inputs = blobs.lines(log, event.blobs["inputs"])
        for case, line in zip(contents.cases_of(event, log), inputs, strict=True):
            for message in protocol.check_case(definition, case, strict_json.loads(line)):
                yield Fault(f"case {quoted(case.id)}", message)
