"""Running each event through the rules and the projections, and noting what blobs were lacking."""

from collections import Counter, defaultdict
from collections.abc import Collection

from ..chain import blobs as chain_blobs
from ..chain import events
from ..chain.blobs import Blobs
from ..chain.canonical import canonical
from ..protocols import registry
from ..protocols.contract import Judge
from ..records import strict_json
from ..records.errors import IntegrityError, LedgerError, Unavailable, quoted
from ..records.events import Draft, Event, EventType
from ..records.runs import Run
from ..records.strict_json import Json
from ..runs import context
from ..runs.planning import scorer_of, with_intake
from ..runs.projections import Projector, run_of, suite_of
from . import plans, recomputing, shapes
from .bundle import blob_roles
from .derivations import Derivations
from .rules import Rules
from .state import ReplayState, most_trials
from .verdict import Failed, Replayed, RunVerdict, Verdict, counted

# A forger with the key can put anything in a blob, so any of these may come of reading one.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Replay:
    def __init__(
        self,
        state: ReplayState,
        redactions: Collection[tuple[int, str]],
        sources: Collection[str],
        complete: bool,
    ) -> None:
        """`redactions` are the (event, role) that later events erase; `sources`, the runs rescored.

        In a `complete` source, such as a ledger folder, no other blob may be absent.
        """
        self.state = state
        self.blobs = 0
        self.first_gap: int | None = None
        """The first event to lack an unredacted blob, since the last blob that was here."""
        self._kept = 0
        self._redactions = redactions
        self._targets = {seq for seq, _ in redactions}
        self._complete = complete
        self._rules = Rules(state)
        self._derivations = Derivations(state, sources)
        self._all_suites_known = True
        self._projector = Projector(state)
        self._runs: dict[str, RunVerdict] = {}
        self._withheld: Counter[str] = Counter()
        self._redacted: Counter[str] = Counter()
        """Both by run name, or by the id of a suite."""
        self._checked_suites: set[tuple[str, int]] = set()
        self._judges: dict[str, Judge] = {}
        self._decisions: dict[str, dict[str, Json]] = defaultdict(dict)

    def apply(self, event: Event, prev: str, raw: bytes, blobs: Blobs) -> None:
        try:
            shapes.check(event)
            self._count(event, blobs)
            if event.type != EventType.RESPONSE_RECEIVED:
                shapes.check_contents(event, blobs)
            draft = self._rules.draft(event, blobs)
            if events.encode(event.seq, prev, event.time, event.actor, draft, event.blobs) != raw:
                raise IntegrityError("wrong_event", _difference(event, draft, raw))
            self._projector.apply(event, blobs)
            self._follow_up(event, blobs)
        except Unavailable:
            raise
        except LedgerError as error:
            why = " ".join([error.message, *map(str, error.faults[:3])])
            if not isinstance(error, IntegrityError):
                why = f"The rules refuse this {event.type}. {why}"
            raise Failed(event.seq, error.code, why) from None
        except _MALFORMED as error:
            why = f"Its data or a blob of it is malformed ({quoted(repr(error))})."
            raise Failed(event.seq, "malformed_event", why) from None
        if event.seq in self._targets:
            self._rules.redactable[event.seq] = event

    def awaiting_responses(self) -> list[str]:
        return [run.name for run in self.state.runs.values() if not run.valid + run.invalid]

    def summarise(self, verdict: Verdict) -> None:
        verdict.blobs = self.blobs
        verdict.runs = [self._of_run(run, verdict) for run in self.state.runs.values()]
        if withheld := self._withheld.total():
            verdict.unchecked.append(
                f"The bundle withholds {counted(withheld, 'blob')}. "
                "A run on a withheld suite may be a sibling that is not shown."
            )
        if redacted := self._redacted.total():
            verdict.unchecked.append(f"Redaction erased {counted(redacted, 'blob')}.")
        if self._kept:
            verdict.notes.append(f"This copy still holds {counted(self._kept, 'redacted blob')}.")

    def _count(self, event: Event, blobs: Blobs) -> None:
        for role in blob_roles(event):
            is_redacted = (event.seq, role) in self._redactions
            for blob_id in event.blobs[role]:
                if blob_id in blobs:
                    self.blobs += 1
                    self._kept += is_redacted
                    self.first_gap = None
                elif is_redacted:
                    self._redacted[event.run or event.hash] += 1
                elif self._complete:
                    raise IntegrityError("blob_absent", f"Its {role} is gone, but not redacted.")
                else:
                    self._withheld[event.run or event.hash] += 1
                    self.first_gap = self.first_gap or event.seq

    def _follow_up(self, event: Event, blobs: Blobs) -> None:
        state = self.state
        match event.type:
            case EventType.RESPONSE_RECEIVED | EventType.TRIAL_STARTED | EventType.TRIAL_FAILED:
                run = run_of(state, event)
                if "response" in event.blobs:
                    self._derivations.received(run, event, blobs)
                if run.plan.terms is None:
                    self._bound_trials(run)
                elif event.data["trial"] in self._projector.unjudged.get(run.name, ()):
                    self._read_decision(run, event, blobs)
            case EventType.SUITE_REGISTERED:
                suite = suite_of(state, event.hash)
                plans.check_registration(state, suite, event, blobs)
                self._all_suites_known &= suite.definition is not None
            case EventType.PLAN_FROZEN:
                self._frozen(run_of(state, event), event, blobs)
            case EventType.RUN_SEALED:
                self._derivations.ended(run_of(state, event))
            case EventType.RUN_SCORED | EventType.RUN_ABANDONED:
                self._derivations.ended(run_of(state, event))
                self._concluded(run_of(state, event), event, blobs)

    def _bound_trials(self, run: Run) -> None:
        """Without the list of trials, only their number is known."""
        if len(self.state.trials[run.name]) > most_trials(run):
            raise IntegrityError("unknown_trial", "The plan does not have so many trials.")
        if run.missing < 0:
            self.state.put_run(run._replace(planned=run.valid + run.invalid))

    def _read_decision(self, run: Run, event: Event, blobs: Blobs) -> None:
        """An input bears on whether a decision is valid, but never on which one was made."""
        plan = run.plan
        definition = suite_of(self.state, plan.suite).definition
        body = chain_blobs.whole(blobs, event.blobs["response"])
        if (plan.protocol, plan.scorer) == ("decision", 1) and definition and body is not None:
            if run.name not in self._judges:
                own = with_intake(definition, plan.term("intake"))
                self._judges[run.name] = scorer_of(plan).judge(own)
            finding = self._judges[run.name].find(body, None, {})
            self._decisions[run.name][event.data["trial"]] = finding.values["decision"]

    def _frozen(self, run: Run, event: Event, blobs: Blobs) -> None:
        plan = run.plan
        protocol = registry.find(plan.protocol, plan.scorer)
        suite = suite_of(self.state, plan.suite)
        if (plan.suite, plan.scorer) not in self._checked_suites:
            plans.check_suite(self.state, suite, protocol)
            self._checked_suites.add((plan.suite, plan.scorer))
        if protocol:
            plans.check_intake(self.state, suite, run, protocol)
        plans.check_trials(self.state, run, protocol, event, blobs)
        if plan.derived_from is not None:
            self._derivations.frozen(run, self._all_suites_known)

    def _concluded(self, run: Run, event: Event, blobs: Blobs) -> None:
        gaps = recomputing.Gaps(
            self._projector.unjudged.get(run.name, set()),
            self._decisions.pop(run.name, {}),
            calls=bool(self._projector.unread_calls.get(run.name)),
            settings=run.name in self._rules.have_settings and run.settings is None,
        )
        recomputing.check_report(self.state, run, event, blobs, self._verdict(run), gaps)
        # Siblings show these figures even where they were not recomputed.
        strict_json.loads(canonical(run.headline))
        self.state.retire(run)

    def _verdict(self, run: Run) -> RunVerdict:
        return self._runs.setdefault(run.name, RunVerdict(run.name, run.plan.protocol))

    def _of_run(self, run: Run, whole: Verdict) -> RunVerdict:
        plan, verdict = run.plan, self._verdict(run)
        unjudged = len(self._projector.unjudged.get(run.name, ()))
        verdict.candidate = plan.term("candidate")
        verdict.retrospective = plan.retrospective
        verdict.state = run.state.value
        verdict.planned_trials = run.planned
        verdict.status_counts = context.counts(run)
        verdict.rejudged = run.valid + run.invalid - unjudged
        verdict.withheld_blobs = self._withheld[run.name] + self._withheld[plan.suite]
        verdict.redacted_blobs = self._redacted[run.name] + self._redacted[plan.suite]
        if registry.find(plan.protocol, plan.scorer) is None:
            whole.all_known = False
            verdict.unchecked.append(
                f"This version does not know version {plan.scorer} of the protocol {plan.protocol}."
            )
        elif unjudged:
            verdict.unchecked.append(f"Intake was not redone on {counted(unjudged, 'response')}.")
        if verdict.withheld_blobs:
            verdict.unchecked.append(f"{counted(verdict.withheld_blobs, 'blob')} withheld.")
        if verdict.redacted_blobs:
            verdict.unchecked.append(f"{counted(verdict.redacted_blobs, 'blob')} redacted.")
        if verdict.report in (Replayed.IN_PART, Replayed.NOT_CHECKED) and not verdict.unchecked:
            verdict.unchecked.append("Its report was not recomputed in full.")
        if not whole.failures:
            verdict.context = context.context(self.state, run, whole.events)
        return verdict


def _difference(event: Event, draft: Draft, raw: bytes) -> str:
    if not events.is_canonical(raw, events.parse(raw)):
        return "Its bytes are not in canonical form."
    if event.type != draft.type:
        return f"The rules would have recorded {draft.type} here."
    for name, value in draft.data.items():
        if event.data.get(name) != value:
            found = quoted(event.data.get(name))
            return f"Its data.{name} is {found}, where the rules give {quoted(value)}."
    return "It has a field or a run that the rules would not have recorded."
