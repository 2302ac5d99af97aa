"""The rules of registering a suite and freezing a plan."""

from collections.abc import Callable, Collection, Iterable, Iterator
from operator import itemgetter

from ..chain.canonical import canonical
from ..protocols import registry
from ..protocols.contract import Protocol
from ..protocols.shared import suite_values
from ..records import limits, strict_json
from ..records.characters import is_blank
from ..records.errors import Fault, InvalidInput, Refused, TooLarge, quoted
from ..records.events import RUN_NAME, Draft, EventType
from ..records.ordering import in_order
from ..records.runs import Proposal, RegisteredSuite, Trial
from ..records.strict_json import Json, JsonObject
from ..records.suites import Case, Definition
from . import gradings, scorecard
from .state import State

_BOUNDS = {"repetitions": 10_000, "max_attempts": 100, "timeout_seconds": 30 * 24 * 3600}
_TERMS: dict[str, type] = {
    "candidate": str,
    "settings": dict,
    "intake": dict,
    "split": str,
    "note": str,
    "gate": dict,
}


def register(state: State, protocol: str, cases: int, definition: Definition | None) -> Draft:
    """Record a suite. A name and version can be registered only once."""
    if definition and state.suite_named(definition.name, definition.version):
        raise Refused(
            "suite_version_taken",
            f"Suite {quoted(definition.name)} version {quoted(definition.version)} is already "
            "registered with other content. Give the changed suite a new version in suite.json.",
        )
    return Draft(EventType.SUITE_REGISTERED, None, {"protocol": protocol, "cases": cases})


def check(proposal: Proposal, definition: Definition | None, protocol: Protocol | None) -> None:
    """Refuse a malformed plan, with all of its faults."""
    faults = list(_faults(proposal, protocol.plan_terms if protocol else ()))
    terms = proposal.terms or {}
    intake = terms.get("intake")
    if not faults and definition and protocol and intake != definition.manifest.get("intake"):
        found = protocol.check_definition(definition.with_intake(intake))
        faults = [Fault(f.where.removeprefix("suite.json, "), f.message) for f in found]
    if not faults and definition and protocol and proposal.terms is not None:
        faults = list(protocol.check_terms(definition, terms))
    if not faults and definition and protocol and "gate" in terms:
        shared = scorecard.version_for(protocol)
        faults = list(shared.gate_faults(terms["gate"], protocol, definition))
    if faults:
        raise InvalidInput("invalid_plan", "The plan cannot be frozen.", faults)


def unfit_cases(
    protocol: Protocol,
    own: Definition,
    intake: Json,
    cases: Iterable[tuple[Case, bytes]],
    is_new: bool = True,
) -> Iterator[Fault]:
    """The cases whose input lacks what a plan's own intake rule needs of it.

    No response to those could be valid. `cases` are read only if the rule looks at inputs.
    """
    if intake in (None, own.manifest.get("intake")):
        return
    definition = own.with_intake(intake)
    check_case = (protocol.arrival_checker if is_new else protocol.case_checker)(definition)
    for case, content in cases if protocol.judge(definition).needs_input else ():
        for message in check_case(case, strict_json.loads(content)):
            yield Fault(f"case {quoted(case.id)}", message)


def freeze(
    state: State, suite: RegisteredSuite, proposal: Proposal, scorer: int, trials: int
) -> Draft:
    """Record a plan, whose proposal has passed `check`."""
    require_unused(state, proposal.run)
    if suite.redacted_through:
        raise Refused(
            "inputs_redacted", "The suite's inputs were redacted. Register it as a new version."
        )
    if registry.nearest(suite.protocol, scorer).is_grading:
        gradings.require_first_and_true(state, suite, proposal)
    data = {
        "suite": suite.id,
        "protocol": suite.protocol,
        "scorer": scorer,
        "trials": trials,
        "repetitions": proposal.repetitions,
        "max_attempts": proposal.max_attempts,
        "timeout_seconds": proposal.timeout_seconds,
        "retrospective": proposal.retrospective,
    }
    if proposal.derived_from is not None:
        data["derived_from"] = proposal.derived_from
    return Draft(EventType.PLAN_FROZEN, proposal.run, data)


def require_unused(state: State, name: str) -> None:
    if state.run(name):
        raise Refused("run_exists", f'Run "{name}" exists, and a name is never reused.')


def draw_trials(
    protocol: Protocol, cases: list[int], repetitions: int, random: Callable[[int], bytes]
) -> tuple[int, Iterator[Trial]]:
    """How many trials count, and all of them in the order of their ids, which are random."""
    if len(cases) * repetitions > limits.TRIALS:
        raise TooLarge("too_many_trials", f"A plan may have at most {limits.TRIALS:,} trials.")
    drawn: list[tuple[str, int, int]] = []
    paired: dict[str, Trial] = {}
    for case, repetition, is_reserve in protocol.slots(cases, repetitions):
        drawn.append(("t" + random(10).hex(), case, repetition))
        if is_reserve:
            own, reserve = drawn[-2:]
            paired[own[0]] = Trial(*own, reserve=reserve[0])
            paired[reserve[0]] = Trial(*reserve, reserve_for=own[0], dormant=True)
    trials = (paired.get(each[0]) or Trial(*each) for each in in_order(drawn, itemgetter(0)))
    return len(drawn) - len(paired) // 2, trials


def in_split(splits: Iterable[str | None], split: str | None) -> list[int]:
    """The positions of the cases that a plan takes, given the split of every case."""
    cases = [position for position, own in enumerate(splits) if split in (None, own)]
    if not cases:
        raise InvalidInput("invalid_plan", f"split: no case is in the split {quoted(split)}.")
    return cases


def stored_form(name: str, value: Json) -> bytes:
    """The canonical bytes of a caller's value. Refuses one that could not be read back."""
    try:
        suite_values.require_canonical(value, limits.SUITE_BYTES)
    except suite_values.Unfit as error:
        raise InvalidInput("invalid_field", f"{name}: this {error}.") from None
    content = canonical(value)
    if len(content) > limits.REQUEST_BYTES:
        raise TooLarge("too_large", f"{name}: this may have at most 1 MiB.")
    return content


def with_usual_intake(definition: Definition | None, given: JsonObject) -> JsonObject:
    """A plan's terms, with the suite's intake rule unless they have their own."""
    terms = dict(given)
    if definition and "intake" in definition.manifest:
        terms.setdefault("intake", definition.manifest["intake"])
    return terms


def require_storable(definition: Definition, terms: JsonObject) -> None:
    """Refuse terms that are too large together, with the suite's rule if they have none."""
    whole = with_usual_intake(definition, terms)
    stored_form("The plan's terms together, with its note and intake rule", whole)


def _faults(proposal: Proposal, own_terms: Collection[str]) -> Iterator[Fault]:
    if not RUN_NAME.fullmatch(proposal.run):
        yield Fault(
            "run",
            f"{quoted(proposal.run)} must be 1 to 64 letters, digits, dots, dashes or "
            "underscores, starting with a letter or digit.",
        )
    for name, most in _BOUNDS.items():
        value = getattr(proposal, name)
        if type(value) is not int or not 1 <= value <= most:
            yield Fault(name, f"must be a whole number from 1 to {most:,}.")
    if type(proposal.retrospective) is not bool:
        yield Fault("retrospective", "must be true or false.")
    if proposal.terms is None:
        return
    for name, value in proposal.terms.items():
        kind = _TERMS.get(name, dict if name in own_terms else None)
        if kind is None:
            yield Fault(quoted(name), "is not a term of a plan.")
        elif not isinstance(value, kind):
            yield Fault(name, f"must be {'text' if kind is str else 'a JSON object'}.")
    candidate = str(proposal.terms.get("candidate", ""))
    if is_blank(candidate) or len(candidate) > limits.NAME_CHARACTERS:
        yield Fault("candidate", f"must be 1 to {limits.NAME_CHARACTERS} characters, not blank.")
