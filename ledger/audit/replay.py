"""Replay: putting each event through the live ledger's rules and projections again."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

from ..chain import blobs as chain_blobs
from ..chain import events
from ..chain.blobs import Blobs
from ..chain.canonical import canonical
from ..chain.checkpoints import Checkpoint
from ..chain.keys import Handover
from ..chain.notes import VerifierKey
from ..protocols import registry
from ..records import strict_json
from ..records.access import Role
from ..records.errors import IntegrityError, LedgerError, Refused, Unavailable, quoted
from ..records.events import Draft, Event, EventType
from ..records.findings import Finding
from ..records.runs import Cause, Proposal, Reason, Run, Trial
from ..records.strict_json import Json
from ..records.studies import Study
from ..runs import (
    collection,
    contents,
    context,
    gradings,
    lifecycle,
    permissions,
    planning,
    studies,
    tables,
    witnessing,
)
from ..runs.families import Families, counts
from ..runs.projections import OF_A_TRIAL, Projector
from ..runs.state import ReplayState, State, most_trials, run_of, suite_of, trial_of
from . import plans, reading, recomputing, shapes
from .plans import Derivations
from .reading import Reading
from .replayed_evidence import ReplayedEvidence
from .verdict import Failed, Failure, Replayed, RunVerdict, StudyVerdict, Verdict, counted

# A forger with the key can put anything in a blob, so any of these may come of reading one.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


# Looking a member up on its enum is slow, and most events are of this type.
_RECEIVED = EventType.RESPONSE_RECEIVED.value

_STEPS = {
    EventType.RUN_SEALED.value: lifecycle.seal,
    EventType.RUN_SCORED.value: lifecycle.score,
    EventType.RUN_CLOSED.value: lifecycle.close,
    EventType.RUN_ABANDONED.value: lifecycle.abandon,
    EventType.RUN_RETRACTED.value: lifecycle.retract,
}
_ANSWERABLE = (None, Reason.ATTEMPTS_EXHAUSTED)
# The problems that a valid response can seem to have when its input is absent.
_OF_THE_INPUT = ("wrong_echo", "unresolved_reference")


class Replay:
    """Checks events in order, and notes for each run what absent blobs left unchecked."""

    def __init__(
        self,
        state: ReplayState,
        redactions: Collection[tuple[int, str]],
        sources: Collection[str],
        complete: bool,
    ) -> None:
        """`redactions` are each (event, role) erased later, and `sources` the runs rescored.

        If the log is `complete`, as a ledger folder's is, no other blob may be absent.
        """
        self.state = state
        self.blobs = 0
        self.first_gap: int | None = None
        """The first event to lack an unredacted blob, since the last blob that was here."""
        self._kept = 0
        """The blobs that are present although they were redacted."""
        self._unknown: dict[str, tuple[int, int]] = {}
        """For each unknown type or format: its first event, and how many there are."""
        self._redactions = redactions
        self._targets = {seq for seq, _ in redactions}
        self._complete = complete
        self.evidence = ReplayedEvidence(state)
        self._rules = Rules(state, self.evidence.studies)
        self._derivations = Derivations(state, sources)
        self._all_suites_known = True
        self._projector = Projector(state)
        self._runs: dict[str, RunVerdict] = {}
        self._withheld: Counter[str] = Counter()
        self._redacted: Counter[str] = Counter()
        """These two count blobs by the name of their run, or the id of their suite."""
        self._checked_suites: set[tuple[str, int]] = set()
        self._answers: dict[str, dict[str, Json]] = defaultdict(dict)

    def ahead(self, some: list[Reading], blobs_of: Callable[[Event], Blobs]) -> Iterator[Reading]:
        """These readings, examined. Give each to `refusal` before taking the next."""
        find = self._projector.finding
        for stage in reading.examined(some, blobs_of):
            # Whatever goes wrong here does so again, in its event's turn.
            with suppress(LedgerError, *MALFORMED):
                for each in stage:
                    if (event := each.event) and event.type == _RECEIVED and not each.fault:
                        each.finding = find(event, each.blobs)
            yield from stage

    def refusal(self, read: Reading) -> Failure | None:
        """Replay the next event of the chain. Returns why it cannot stand, if it cannot."""
        if what := read.unknown:
            first, count = self._unknown.get(what, (read.fields["seq"], 0))
            self._unknown[what] = first, count + 1
        if what or read.fault or (event := read.event) is None:
            return read.fault
        try:
            self._count(event, read.blobs)
            self._rules.require(event, read.fields["prev"], read.raw, read.blobs)
            self.follow(event, read.blobs, read.finding)
        except Failed as error:
            return Failure.of(error, event.seq)
        except Unavailable:
            raise
        except LedgerError as error:
            why = " ".join([error.message, *map(str, error.faults[:3])])
            if not isinstance(error, IntegrityError):
                why = f"The rules refuse this {event.type}. {why}"
            return Failure(event.seq, error.code, why)
        except MALFORMED as error:
            why = f"Its data or a blob of it is malformed ({quoted(repr(error))})."
            return Failure(event.seq, "malformed_event", why)
        if event.seq in self._targets:
            self._rules.redactable[event.seq] = event
        return None

    def follow(self, event: Event, blobs: Blobs, finding: Finding | None = None) -> None:
        """Apply an event that the rules allow, and check its contents."""
        self._projector.apply(event, blobs, finding)
        self._follow_up(event, blobs)

    def awaiting_responses(self) -> list[str]:
        """The runs that are planned and have no response yet."""
        return [run.name for run in self.state.runs.values() if not run.valid + run.invalid]

    def summarise(self, verdict: Verdict) -> None:
        """Add to the verdict each run's own, and all that could not be checked."""
        verdict.blobs = self.blobs
        verdict.all_known = not self._unknown
        for what, (first, count) in list(self._unknown.items())[:20]:
            verdict.unchecked.append(
                f"This version does not know {what}: {counted(count, 'event')}, from event {first}."
            )
        families = Families(self.state, self.evidence)
        verdict.runs = [self._of_run(run, families, verdict) for run in self.state.runs.values()]
        verdict.studies = [self._of_study(s, families, verdict) for s in self.evidence.studies()]
        if withheld := self._withheld.total():
            verdict.absent.append(
                f"The bundle withholds {counted(withheld, 'blob')}. "
                "A run on a withheld suite may be a sibling that is not shown."
            )
        if redacted := self._redacted.total():
            verdict.absent.append(f"Redaction erased {counted(redacted, 'blob')}.")
        verdict.unchecked += verdict.absent
        if self._kept:
            verdict.notes.append(f"This copy still holds {counted(self._kept, 'redacted blob')}.")

    def _count(self, event: Event, blobs: Blobs) -> None:
        """Count the event's blobs as present, redacted or withheld."""
        for role in sorted(event.blobs):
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
        """Make the checks that need the state after the event."""
        state = self.state
        self.evidence.saw(event)
        if event.type in OF_A_TRIAL:
            run = run_of(state, event)
            if "response" in event.blobs:
                self._derivations.received(run, event, blobs)
                self.evidence.received(run.plan.run, event, blobs)
            if run.plan.terms is None:
                self._bound_trials(run)
            elif event.data["trial"] in self._projector.unjudged.get(run.plan.run, ()):
                self._read_answer(run, event, blobs)
            return
        match event.type:
            case EventType.SUITE_REGISTERED:
                suite = suite_of(state, event.hash)
                plans.check_registration(state, suite, event, blobs)
                self._all_suites_known &= suite.definition is not None
            case EventType.PLAN_FROZEN:
                self._frozen(run_of(state, event), event, blobs)
            case EventType.STUDY_FROZEN:
                self.evidence.studied(studies.of(event, blobs))
            case EventType.RUN_SEALED:
                self._derivations.ended(run_of(state, event))
            case EventType.RUN_SCORED | EventType.RUN_ABANDONED:
                self._derivations.ended(run_of(state, event))
                self._concluded(run_of(state, event), event, blobs)

    def _bound_trials(self, run: Run) -> None:
        """Hold a run whose list of trials is withheld to the number that its plan announced."""
        if len(self.state.trials[run.name]) > most_trials(run):
            raise IntegrityError("unknown_trial", "The plan does not have so many trials.")
        if run.missing < 0:
            self.state.put_run(run._replace(planned=run.valid + run.invalid))

    def _read_answer(self, run: Run, event: Event, blobs: Blobs) -> None:
        """Note the label or scores of a response whose input is absent, as they need no input."""
        prepared = self._projector.intake.prepared(self.state, run.plan)
        field = registry.nearest(run.plan.protocol, run.plan.scorer).answer_field
        body, trial = chain_blobs.whole(blobs, event.blobs["response"]), event.data["trial"]
        if not prepared or body is None:
            return
        if prepared[0].assesses:
            case = self.state.cases[run.plan.suite][trial_of(self.state, run, event).case]
            finding = prepared[0].assess(body, None, case)
            if not any(problem.code in _OF_THE_INPUT for problem in finding.problems):
                self._answers[run.name][trial] = finding.values["scores"]
        elif field:
            self._answers[run.name][trial] = prepared[0].find(body, None, {}).values[field]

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
        if plan.derived_from and not self._derivations.frozen(run, self._all_suites_known):
            why = "With a suite withheld, its own may not be a correction of its source's."
            self._verdict(run).unchecked.append(why)
        self.evidence.frozen(run)

    def _concluded(self, run: Run, event: Event, blobs: Blobs) -> None:
        gaps = recomputing.Gaps(
            self._projector.unjudged.get(run.name, set()),
            self._answers.pop(run.name, {}),
            calls=bool(self._projector.unread_calls.get(run.name)),
            settings=run.name in self._rules.have_settings and run.settings is None,
        )
        recomputing.check_report(self.state, run, event, blobs, self._verdict(run), gaps)
        # Siblings show these figures even where they were not recomputed.
        strict_json.loads(canonical(run.headline))
        is_recomputed = self._verdict(run).report is not Replayed.NOT_CHECKED
        self.evidence.concluded(run, event, blobs, is_recomputed)
        self.state.retire(run, keeps_calls=bool(self._kept))

    def _verdict(self, run: Run) -> RunVerdict:
        return self._runs.setdefault(run.name, RunVerdict(run.name, run.plan.protocol))

    def _of_run(self, run: Run, families: Families, whole: Verdict) -> RunVerdict:
        plan, verdict = run.plan, self._verdict(run)
        unjudged = len(self._projector.unjudged.get(run.name, ()))
        verdict.candidate = plan.term("candidate")
        suite = suite_of(self.state, plan.suite)
        if known := suite.definition:
            verdict.suite = {"id": suite.id, "name": known.name, "version": known.version}
        graded = gradings.source(suite)
        graders = [each.name for each in gradings.of(self.state, run).values()]
        verdict.rests_on = [*filter(None, (plan.derived_from, graded and graded["run"])), *graders]
        verdict.retrospective = plan.retrospective
        verdict.state = run.state.value
        verdict.planned_trials = run.planned
        verdict.status_counts = counts(run)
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
        if verdict.headline is not None:
            self._add_grades(run, verdict)
        if verdict.withheld_blobs:
            verdict.unchecked.append(f"{counted(verdict.withheld_blobs, 'blob')} withheld.")
        if verdict.redacted_blobs:
            verdict.unchecked.append(f"{counted(verdict.redacted_blobs, 'blob')} redacted.")
        if verdict.report in (Replayed.IN_PART, Replayed.NOT_CHECKED) and not verdict.unchecked:
            verdict.unchecked.append("Its report was not recomputed in full.")
        if not whole.failures:
            verdict.around = context.shared(families, run, whole.events)
        return verdict

    def _of_study(self, study: Study, families: Families, whole: Verdict) -> StudyVerdict:
        verdict = StudyVerdict(
            study.name, study.frozen["seq"], list(study.runs), design=study.design
        )
        cells = [self._runs[name] for name in study.runs]
        cells += [self._runs[name] for cell in cells for name in cell.rests_on]
        is_known = all(each.suite and each.report is not Replayed.NOT_CHECKED for each in cells)
        if study.design and is_known and not whole.failures:
            verdict.table = tables.of_study(families, study, study.design)
        return verdict

    def _add_grades(self, run: Run, verdict: RunVerdict) -> None:
        """Add what the run's graders gave, if their own reports were recomputed."""
        found = gradings.of(self.state, run)
        verdict.graded_by = {metric: each.name for metric, each in found.items()}
        unsure = (Replayed.NOT_CHECKED, Replayed.FAILED)
        unchecked = [each.name for each in found.values() if self._verdict(each).report in unsure]
        verdict.unchecked += [f'The grades in run "{name}" were not checked.' for name in unchecked]
        verdict.unchecked += [
            f'The grades in run "{each.name}" were checked only in part.'
            for each in found.values()
            if self._verdict(each).report is Replayed.IN_PART
        ]
        if not unchecked:
            verdict.headline = gradings.headline(self.state, run)


def _difference(event: Event, draft: Draft, raw: bytes) -> str:
    """Words for how an event differs from the one that the rules would have recorded."""
    if not events.is_canonical(raw, events.parse(raw)):
        return "Its bytes are not in canonical form."
    if event.type != draft.type:
        return f"The rules would have recorded {draft.type} here."
    for name, value in draft.data.items():
        if event.data.get(name) != value:
            found = quoted(event.data.get(name))
            return f"Its data.{name} is {found}, where the rules give {quoted(value)}."
    return "It has a field or a run that the rules would not have recorded."


class Rules:
    """Asks the live ledger's rules what they would have recorded in an event's place."""

    def __init__(self, state: State, earlier: Callable[[], Iterable[Study]]) -> None:
        self._state = state
        self._earlier_studies = earlier
        self.redactable: dict[int, Event] = {}
        """The earlier events that a redaction names."""
        self.have_settings: set[str] = set()
        """The runs whose settings an attempt has fixed, though the blob may be withheld."""
        self._due: Draft | None = None
        """What the last event's transaction must go on to record."""

    def resume(self, last: Event) -> None:
        """Go on from a state that already holds the events up to `last`."""
        if last.type == EventType.SUBMISSION_REJECTED and last.data["trial"]:
            run = run_of(self._state, last)
            self._due = _ending(run, trial_of(self._state, run, last), last)

    def require(self, event: Event, prev: str, raw: bytes, blobs: Blobs) -> None:
        """Require the bytes that the rules would have recorded, or raise their own refusal."""
        if event.type != _RECEIVED:
            shapes.check_contents(event, blobs)
        due, self._due = self._due, None
        draft = self._draft(event, blobs)
        permissions.allow_event(self._state, event.actor, draft, event.time)
        if due and draft != due:
            raise Refused("trial_ended", "A response that was too large must first end its trial.")
        if events.encode(event.seq, prev, event.time, event.actor, draft, event.blobs) != raw:
            raise IntegrityError("wrong_event", _difference(event, draft, raw))

    def _draft(self, event: Event, blobs: Blobs) -> Draft:
        state, data = self._state, event.data
        if event.type == _RECEIVED:
            run = run_of(state, event)
            trial = trial_of(state, run, event)
            attempt = collection.attempt_of(trial, event.actor, data["attempt"])
            return collection.receive(run, trial, attempt, data["via"], data["status"])
        match event.type:
            case EventType.LEDGER_CREATED:
                return _created(event)
            case EventType.KEY_ROTATED:
                # Its place and its old key were checked when the ledger's keys were worked out.
                return lifecycle.rotate(Handover.verified(data.get("handover")))
            case EventType.SUITE_REGISTERED:
                definition = contents.definition_of(event, blobs)
                return planning.register(state, data["protocol"], data["cases"], definition)
            case EventType.PLAN_FROZEN:
                return self._frozen(event, blobs)
            case EventType.STUDY_FROZEN:
                name, runs, design = data["study"], data["runs"], studies.of(event, blobs).design
                if design is not None:
                    runs = [cell["run"] for cell in studies.check(name, design)["cells"]]
                return studies.freeze(state, self._earlier_studies(), name, runs, design)
            case EventType.ACCESS_GRANTED:
                role = Role(data["role"])
                return permissions.grant(state, data["token"], role, data["run"], data["expires"])
            case EventType.ACCESS_DESCRIBED:
                study = data["study"] and studies.named(self._earlier_studies(), data["study"])
                holder = contents.json_of(event, "holder", blobs)
                return permissions.describe(state, data["token"], holder, study, data["prefix"])
            case EventType.ACCESS_REVOKED:
                return permissions.revoke(state, data["token"])
            case EventType.CHECKPOINT_COSIGNED:
                return witnessing.keep(data["checkpoint"], data["witnesses"])
        return self._of_run(run_of(state, event), event, blobs)

    def _of_run(self, run: Run, event: Event, blobs: Blobs) -> Draft:
        state, data = self._state, event.data
        match event.type:
            case EventType.TRIAL_STARTED:
                return self._started(run, event, blobs)
            case EventType.TRIAL_FAILED:
                trial, cause = trial_of(state, run, event), Cause(data["cause"])
                draft = collection.fail(run, trial, event.actor, event.time, cause, data["attempt"])
                if draft is None:
                    raise Refused("attempt_ended", "That failure was already recorded.")
                return draft
            case EventType.SUBMISSION_REJECTED:
                return self._rejected(run, event)
            case EventType.RUN_ANNOTATED:
                about = trial_of(state, run, event) if data["trial"] else None
                return lifecycle.annotate(run, data["kind"], about)
            case EventType.BLOB_REDACTED:
                target = self.redactable.get(data["event"])
                if target is None:
                    raise Refused("not_redactable", "It names no earlier event.")
                suite = suite_of(state, run.plan.suite)
                return lifecycle.redact(state, run, suite, target, data["role"])
        return _STEPS[event.type](run)

    def _frozen(self, event: Event, blobs: Blobs) -> Draft:
        data = event.data
        suite = suite_of(self._state, data["suite"])
        protocol = registry.find(suite.protocol, data["scorer"])
        terms = contents.json_of(event, "plan", blobs)
        proposal = Proposal(
            event.run or "",
            data["repetitions"],
            data["max_attempts"],
            data["timeout_seconds"],
            data["retrospective"],
            terms if protocol else None,
            data.get("derived_from"),
        )
        planning.check(proposal, suite.definition, protocol)
        return planning.freeze(self._state, suite, proposal, data["scorer"], data["trials"])

    def _started(self, run: Run, event: Event, blobs: Blobs) -> Draft:
        trial = trial_of(self._state, run, event)
        if "settings" in event.blobs:
            if run.settings or run.name in self.have_settings:
                raise Refused("settings_frozen", "An earlier attempt fixed the settings.")
            self.have_settings.add(run.name)
            if declared := contents.json_of(event, "settings", blobs):
                collection.fixes_settings(run, declared)
        # A lapsed claim is recorded as interrupted first, so it must be over by now.
        return collection.start(run, trial, event.actor, event.data["worker"], event.time)[0]

    def _rejected(self, run: Run, event: Event) -> Draft:
        reason = Reason(event.data["reason"])
        trial = trial_of(self._state, run, event) if event.data["trial"] else None
        if event.blobs and not collection.keeps_body(run, trial):
            raise Refused("too_many_rejections", "It keeps a body past the cap on rejections.")
        if trial and run.plan.terms is None and reason is Reason.RESERVE_NOT_OPEN:
            trial = trial._replace(dormant=True)
        self._due = trial and _ending(run, trial, event)
        return collection.reject(run, trial, event.data["attempt"], reason)


def _ending(run: Run, trial: Trial, rejection: Event) -> Draft | None:
    """The failure that must follow a rejection, if that was of a response too large."""
    # Without the list of trials, this one could be a reserve, which nothing ends.
    ends = rejection.data["reason"] == Reason.TOO_LARGE and run.plan.terms
    if ends and collection.refusal(run, trial, None) in _ANSWERABLE:
        return collection.fail(run, trial, rejection.actor, rejection.time, Cause.TOO_LARGE, None)
    return None


def _created(event: Event) -> Draft:
    if event.seq:
        raise Refused("ledger_exists", "A ledger is created once, by its first event.")
    predecessor = None
    if named := event.data.get("predecessor"):
        predecessor = VerifierKey.parse(named["vkey"]), named["checkpoint"]
        Checkpoint.verified(predecessor[1], predecessor[0])
    return lifecycle.create(VerifierKey.parse(event.data["vkey"]), predecessor)
