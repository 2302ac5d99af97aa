"""Asking the live ledger's rules what they would have recorded in an event's place."""

from ..chain.blobs import Blobs
from ..chain.checkpoints import Checkpoint
from ..chain.notes import VerifierKey
from ..protocols import registry
from ..records.access import Role
from ..records.errors import Refused
from ..records.events import Draft, Event, EventType
from ..records.runs import Cause, Reason, Run
from ..runs import access, collection, contents, lifecycle, planning
from ..runs.projections import run_of, suite_of, trial_of
from .state import ReplayState

_STEPS = {
    EventType.RUN_SEALED.value: lifecycle.seal,
    EventType.RUN_SCORED.value: lifecycle.score,
    EventType.RUN_CLOSED.value: lifecycle.close,
    EventType.RUN_ABANDONED.value: lifecycle.abandon,
    EventType.RUN_RETRACTED.value: lifecycle.retract,
}
_ANSWERABLE = (None, Reason.ATTEMPTS_EXHAUSTED)


class Rules:
    def __init__(self, state: ReplayState) -> None:
        self._state = state
        self.redactable: dict[int, Event] = {}
        """The earlier events that a redaction names."""
        self.have_settings: set[str] = set()
        """The runs whose settings an attempt has fixed, though the blob may be withheld."""
        self._due: Draft | None = None
        """What the last event's transaction must go on to record."""

    def draft(self, event: Event, blobs: Blobs) -> Draft:
        """Raises the rule's own refusal, where it would have recorded nothing."""
        due, self._due = self._due, None
        draft = self._draft(event, blobs)
        access.allow_event(self._state, event.actor, draft, event.time)
        if due and draft != due:
            raise Refused("trial_ended", "A response that was too large must first end its trial.")
        return draft

    def _draft(self, event: Event, blobs: Blobs) -> Draft:
        state, data = self._state, event.data
        match event.type:
            case EventType.RESPONSE_RECEIVED:
                run = run_of(state, event)
                trial = trial_of(state, run, event)
                attempt = collection.attempt_of(trial, event.actor, data["attempt"])
                return collection.receive(run, trial, attempt, data["via"], data["status"])
            case EventType.LEDGER_CREATED:
                return _created(event)
            case EventType.SUITE_REGISTERED:
                definition = contents.definition_of(event, blobs)
                return planning.register(state, data["protocol"], data["cases"], definition)
            case EventType.PLAN_FROZEN:
                return self._frozen(event, blobs)
            case EventType.ACCESS_GRANTED:
                role = Role(data["role"])
                return access.grant(state, data["token"], role, data["run"], data["expires"])
            case EventType.ACCESS_REVOKED:
                return access.revoke(state, data["token"])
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
        proposal = planning.Proposal(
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
            if run.name in self.have_settings:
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
        # Without the list of trials, this one could be a reserve, which nothing ends.
        ends = trial and reason is Reason.TOO_LARGE and run.plan.terms
        if trial and ends and collection.refusal(run, trial, None) in _ANSWERABLE:
            self._due = collection.fail(run, trial, event.actor, event.time, Cause.TOO_LARGE, None)
        return collection.reject(run, trial, event.data["attempt"], reason)


def _created(event: Event) -> Draft:
    if event.seq:
        raise Refused("ledger_exists", "A ledger is created once, by its first event.")
    predecessor = None
    if named := event.data.get("predecessor"):
        predecessor = VerifierKey.parse(named["vkey"]), named["checkpoint"]
        Checkpoint.verified(predecessor[1], predecessor[0])
    return lifecycle.create(VerifierKey.parse(event.data["vkey"]), predecessor)
