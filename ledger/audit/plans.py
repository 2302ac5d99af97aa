"""Replay's checks of a suite's contents, a plan's trials, and a derived run's responses."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from hashlib import sha256
from itertools import pairwise, starmap, zip_longest
from operator import gt, ne

from ..chain import blobs as chain_blobs
from ..chain.blobs import Blobs
from ..protocols.contract import Protocol
from ..protocols.shared import case_lines
from ..protocols.shared.suite_values import input_digest
from ..records import strict_json
from ..records.errors import IntegrityError, Refused, quoted
from ..records.events import TRIAL_ID, Event
from ..records.ordering import stages
from ..records.runs import RegisteredSuite, Run, Trial
from ..records.strict_json import JsonObject
from ..records.suites import Case
from ..runs import contents, corrections, lifecycle, planning
from ..runs.state import ReplayState, suite_of, trial_of
from ..runs.trial_table import TrialTable
from .verdict import Failed


def check_registration(
    state: ReplayState, suite: RegisteredSuite, event: Event, blobs: Blobs
) -> None:
    """Require what must hold of a registered suite under any protocol."""
    if suite.definition is None:
        return
    cases = state.cases[suite.id]
    if (suite.definition.protocol, len(cases)) != (suite.protocol, suite.cases):
        raise _wrong_suite("Its protocol or its number of cases is not that of its blobs.")
    if not all(type(suite.definition.manifest[key]) is str for key in ("name", "version")):
        raise _wrong_suite("Its name or version is not text.")
    if not _has_sound_history(suite.definition.manifest):
        raise _wrong_suite("Its `corrects` or `held_out` is malformed.")
    ids = set()
    try:
        for case, line in zip(cases, cases.lines, strict=True):
            ids.add(case.id)
            if "" in (case.id, case.digest, case.group, case.split, case.track, *case.tags):
                raise ValueError
            # Any other spelling, such as a repeated key, could mean something else elsewhere.
            if case_lines.line_of(case) != line:
                raise _wrong_suite(f"The case {quoted(case.id)} is not in canonical form.")
    except ValueError:
        why = "A case is not JSON, or its id, digest, group, split, track or a tag is not text."
        raise _wrong_suite(why) from None
    if len(ids) != len(cases):
        raise _wrong_suite("Two of its cases have one id.")
    has_inputs = chain_blobs.holds(blobs, event.blobs["inputs"])
    if has_inputs and len(state.inputs(suite.id)) != len(cases):
        raise _wrong_suite("It does not have one input for each case.")


def _has_sound_history(manifest: JsonObject) -> bool:
    corrects = manifest.get("corrects", {"version": "", "reason": ""})
    held_out = manifest.get("held_out", [])
    if not (type(corrects) is dict and type(held_out) is list):
        return False
    texts = (corrects.get("version"), corrects.get("reason"), *held_out)
    return all(type(each) is str for each in texts)


def check_suite(state: ReplayState, suite: RegisteredSuite, protocol: Protocol | None) -> None:
    """Require that a suite passes the checks of the protocol version that a plan names."""
    definition = suite.definition
    if definition is None:
        return
    for fault in protocol.check_definition(definition) if protocol else ():
        raise Failed(suite.seq, "wrong_suite", f"The suite is faulty: {fault}")
    check = protocol and protocol.case_checker(definition)
    for some in stages(_with_inputs(state, suite), lambda each: len(each[1])):
        inputs = [strict_json.loads_stored(content) for _, content in some]
        digests = list(map(input_digest, inputs))
        for (case, _), case_input, digest in zip(some, inputs, digests, strict=True):
            faults = check(case, case_input) if check else ()
            if digest != case.digest:
                faults = ["its digest, by which siblings are found, is not that of its input"]
            for why in faults:
                raise Failed(suite.seq, "wrong_suite", f"Case {quoted(case.id)}: {why}.")


def check_intake(state: ReplayState, suite: RegisteredSuite, run: Run, protocol: Protocol) -> None:
    """Require that a plan's own intake rule asks nothing of the inputs that they lack."""
    if own := suite.definition:
        intake = run.plan.term("intake")
        cases = _with_inputs(state, suite)
        for fault in planning.unfit_cases(protocol, own, intake, cases, is_new=False):
            raise IntegrityError("invalid_plan", f"Its intake rule does not fit the {fault}.")


def _with_inputs(state: ReplayState, suite: RegisteredSuite) -> Iterator[tuple[Case, bytes]]:
    """Each case with its input. There are none if the inputs are absent."""
    return zip(state.cases[suite.id], state.inputs(suite.id), strict=False)


def check_trials(
    state: ReplayState, run: Run, protocol: Protocol | None, event: Event, blobs: Blobs
) -> None:
    """Require that a plan's trials are exactly those that its suite and protocol call for."""
    plan, table = run.plan, state.trials[run.name]
    if plan.terms is None:
        return
    lines = chain_blobs.lines(blobs, event.blobs["trials"])
    if any(starmap(ne, zip_longest(map(contents.trial_line, table), lines))):
        raise _wrong_trials("A trial is listed twice, or not in canonical form.")
    if not all(map(TRIAL_ID.fullmatch, table.ids)) or any(starmap(gt, pairwise(table.ids))):
        raise _wrong_trials("The trial ids are malformed or out of order.")
    dormant = [example.dormant for example in table.examples]
    if dormant.count(False) != plan.trials:
        raise _wrong_trials(f"It does not list the {plan.trials} trials that it announces.")
    if not all(_is_paired(each, table) for each in table.examples if each.reserve or each.dormant):
        raise _wrong_trials("A reserve does not stand for the trial that names it.")
    cases = state.cases.get(plan.suite)
    if cases is None or protocol is None:
        return
    split, rows = plan.term("split"), table.in_suite_order(plan.repetitions)
    taken = planning.in_split((case.split for case in cases), split)
    columns = (map(each.__getitem__, rows) for each in (table.cases, table.repetitions, dormant))
    listed = zip(*columns, strict=True)
    if any(starmap(ne, zip_longest(listed, protocol.slots(taken, plan.repetitions)))):
        raise _wrong_trials("Its trials are not one for each case and repetition of its suite.")


def _is_paired(trial: Trial, table: TrialTable) -> bool:
    other = table.get(trial.reserve or trial.reserve_for or "")
    if other is None or other[1:3] != trial[1:3] or other.dormant == trial.dormant:
        return False
    return trial.id == (other.reserve or other.reserve_for)


def _wrong_suite(why: str) -> IntegrityError:
    return IntegrityError("wrong_suite", why)


def _wrong_trials(why: str) -> IntegrityError:
    return IntegrityError("wrong_trials", why)


_Question = tuple[str, str, int]
"""A case's id, its input's digest, and a repetition."""
_ABSENT = b""


class Derivations:
    """Checks that a derived run has its source's responses: none changed, added or left out."""

    def __init__(self, state: ReplayState, sources: Collection[str]) -> None:
        """`sources` are the runs from which later ones derive."""
        self._state = state
        self._sources = sources
        self._answers: dict[str, dict[_Question, bytes]] = defaultdict(dict)

    def frozen(self, run: Run, all_suites_known: bool) -> bool:
        """Require that a derived run's plan fits its source. False if its suite may not."""
        plan = run.plan
        source = self._state.run(plan.derived_from or "")
        if source is None:
            raise _underived("no earlier run has that name")
        lifecycle.require(source, "be rescored", *lifecycle.CONCLUDED)
        own, theirs = (suite_of(self._state, each.plan.suite) for each in (run, source))
        is_seen = bool(own.definition and theirs.definition)
        try:
            corrections.require_derivable(self._state, source, own)
        except Refused:
            # A withheld suite may be the correction that stands between the two.
            if all_suites_known:
                raise
            is_seen = False
        if not plan.retrospective or plan.repetitions != source.plan.repetitions:
            raise _underived("it is not retrospective, or has other repetitions")
        if plan.terms and source.plan.terms:
            for term in ("candidate", "split"):
                if plan.term(term) != source.plan.term(term):
                    raise _underived(f"its {term} differs")
        return is_seen

    def received(self, run: Run, event: Event, blobs: Blobs) -> None:
        """Remember a response's hash, if its run is derived or is a source."""
        if (run.name in self._sources or run.plan.derived_from) and self._has_cases(run):
            body = chain_blobs.whole(blobs, event.blobs["response"])
            question = self._question(run, trial_of(self._state, run, event))
            self._answers[run.name][question] = _ABSENT if body is None else sha256(body).digest()

    def ended(self, run: Run) -> None:
        """Compare a derived run's responses with its source's, once it takes no more."""
        source = self._state.run(run.plan.derived_from or "")
        if not (source and self._has_cases(source) and self._has_cases(run)):
            return
        theirs, ours = self._answers[source.name], self._answers[run.name]
        for trial in self._state.trials[run.name]:
            question = self._question(run, trial)
            given = theirs.get(question), ours.get(question)
            if given[0] != given[1] and (None in given or _ABSENT not in given):
                raise _underived(f"the response to trial {trial.id} was changed, added or left out")

    def _has_cases(self, run: Run) -> bool:
        return run.plan.terms is not None and run.plan.suite in self._state.cases

    def _question(self, run: Run, trial: Trial) -> _Question:
        case = self._state.cases[run.plan.suite][trial.case]
        return case.id, case.digest, trial.repetition


def _underived(why: str) -> IntegrityError:
    return IntegrityError("wrong_derivation", f"The run does not derive from its source: {why}.")
