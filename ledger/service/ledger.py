"""`Ledger`: a ledger in a folder or a database. `Connection` documents its methods.

What few commands need is imported as it is used, so that the others start sooner.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial, wraps
from inspect import isfunction
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, TypeVar

from ..records import limits
from ..records import views as shown
from ..records.access import ACTIONS, Action, Grant, Role
from ..records.errors import IntegrityError, InvalidInput, quoted
from ..records.events import LOCAL, Draft, Event, timestamp
from ..records.interface import Attached, Connection
from ..records.locations import Named, locate
from ..records.ordering import slices
from ..records.reports import Comparison
from ..records.runs import Cause, Proposal, RegisteredSuite, Run, Submission, Unreadable, Via
from ..records.strict_json import JsonObject
from ..records.studies import Study, StudyPage, StudyView
from ..records.suites import Suite
from ..records.witnessing import Cosigned, CosignedList, Proof
from ..runs import gradings, lifecycle, permissions, studies
from ..runs.contents import Contents
from ..store.contract import WAIT_SECONDS, Unfinished
from ..store.disk import StorageErrors
from ..store.key_file import Locked
from . import (
    arguments,
    commands,
    cosigning,
    deriving,
    freezing,
    opening,
    reporting,
    scoping,
    scoring,
    showing,
    stepping,
    submissions,
)
from .transaction import Environment, Snapshot, Storage, Transaction
from .writer import Job, Sent, Signed, Writer

if TYPE_CHECKING:
    from ..audit.verdict import Verdict

T = TypeVar("T")


def _finishing(method: Callable[..., T]) -> Callable[..., T]:
    """If the method meets what a large command has not finished, finish that and call it again."""

    @wraps(method)
    def patient(self: "Ledger", *positional: Any, **named: Any) -> T:
        while True:
            try:
                return method(self, *positional, **named)
            except Unfinished as unfinished:
                if not self._store.is_writable:
                    raise
                owner = unfinished.owner
            self._stepper.finish(owner)
            self._fill(owner, LOCAL)

    return patient


def _all_finishing(cls: type[T]) -> type[T]:
    for name, member in list(vars(cls).items()):
        if isfunction(member) and not name.startswith("_"):
            setattr(cls, name, _finishing(member))
    return cls


@_all_finishing
@arguments.checked
class Ledger(Connection):
    """Threads may share a `Ledger`, and processes a ledger."""

    def __init__(
        self,
        path: Named,
        *,
        key_file: str | PathLike[str] | None = None,
        wait: float = WAIT_SECONDS,
        _environment: Environment | None = None,
        _repairing: bool = False,
        _storage: Storage | None = None,
    ) -> None:
        """`path` is a folder, or a postgresql:// URL, whose signing key is in `key_file`.

        `wait` is how many seconds to wait for another writer.
        """
        self._environment = _environment or Environment()
        self._storage = _storage or opening.open_storage(locate(path, key_file), wait, _repairing)
        self._store, self._read = self._storage.store, self._storage.read
        self._grant: Grant | None = None
        self._writer = Writer(self._storage, self._environment)
        self._stepper = stepping.Stepper(self._store, self._writer, self._environment.random)

    @classmethod
    def create(
        cls,
        path: Named,
        *,
        key_file: str | PathLike[str] | None = None,
        origin: str | None = None,
        succeeds: Named | None = None,
        passphrase: str | None = None,
        _environment: Environment | None = None,
    ) -> Self:
        """Make a ledger in an empty folder or database. It may name one that can no longer sign."""
        predecessor = None if succeeds is None else locate(succeeds)
        using = _environment or Environment()
        made = opening.create(locate(path, key_file), origin, predecessor, passphrase, using)
        return cls(path, _environment=using, _storage=made)

    @classmethod
    def from_bundle(cls, path: str | PathLike[str], *, key: str, token: str | None = None) -> Self:
        """Verify a bundle by the ledger's vkey, and open it to be read. One that fails raises.

        A bundle holds no token's secret, so a server of it accepts `token`, as an auditor's.
        """
        from .bundle_reading import open_bundle

        return cls(path, _storage=open_bundle(Path(path), key, token))

    @property
    def unchecked(self) -> list[str]:
        """What could not be verified of the bundle that this reads, in words."""
        return self._storage.unchecked(None)

    @property
    def verdict(self) -> "Verdict | None":
        """What verifying the bundle that this reads found. None for a ledger."""
        return self._storage.verified()

    def disconnect(self) -> None:
        self._writer.close()
        self._store.close()

    def identity(self) -> shown.Identity:
        keys = self._storage.keys()
        stated: shown.Identity = {"origin": keys.current.name, "vkey": str(keys.current)}
        if keys.handovers:
            stated["handovers"] = [each.note for each in keys.handovers]
        return stated

    # Planning

    def register(self, suite: Suite) -> shown.SuiteView:
        from ..protocols import suite_checks

        with StorageErrors():
            checked = suite_checks.checked(suite)
        return showing.of_suite(self._register(checked))

    def plan(
        self,
        suite: str,
        run: str,
        candidate: str,
        *,
        repetitions: int = 1,
        max_attempts: int = 3,
        timeout_seconds: int = 600,
        retrospective: bool = False,
        intake: JsonObject | None = None,
        settings: JsonObject | None = None,
        split: str | None = None,
        note: str | None = None,
        gate: JsonObject | None = None,
        judge: JsonObject | None = None,
        attachments: Attached | None = None,
    ) -> shown.RunView:
        optional = {"intake": intake, "settings": settings or None, "split": split, "note": note}
        optional |= {"gate": gate, "judge": judge or None}
        terms = {"candidate": candidate} | {k: v for k, v in optional.items() if v is not None}
        proposal = Proposal(run, repetitions, max_attempts, timeout_seconds, retrospective, terms)
        with self._read() as snapshot:
            random = self._environment.random
            command = freezing.plan(snapshot, suite, proposal, attachments or {}, random)
        self._write_in_steps(command)
        return self.run(run)

    def freeze_study(self, study: str, design: JsonObject) -> StudyView:
        from . import studying

        self._write(studying.freezing(study, design))
        return self.study(study)

    # Collecting

    def trials(
        self,
        run: str,
        *,
        state: str | None = None,
        after: str | None = None,
        limit: int = limits.PAGE_DEFAULT,
    ) -> shown.TrialPage:
        with self._read() as snapshot:
            found = snapshot.run(run)
            with_cases = self._may(Action.OPERATE)
            return showing.trials(
                snapshot, found, after or "", limit, state, self._now(), with_cases
            )

    def start_attempt(
        self,
        run: str,
        trial: str,
        *,
        worker: str | None = None,
        resume: bool = False,
        settings: JsonObject | None = None,
    ) -> shown.AttemptView:
        return self._write(
            lambda t: commands.start_attempt(t, run, trial, worker, resume, settings)
        )

    def fail_attempt(
        self,
        run: str,
        trial: str,
        cause: str,
        *,
        attempt: int | None = None,
        detail: str | None = None,
    ) -> shown.AttemptView:
        known = arguments.code(Cause, "cause", cause)
        return self._write(lambda t: commands.fail_attempt(t, run, trial, known, attempt, detail))

    def respond(
        self,
        run: str,
        trial: str,
        body: bytes,
        *,
        attempt: int | None = None,
        attachments: Mapping[str, bytes] | None = None,
        via: str = "direct",
    ) -> shown.Receipt:
        sent = Submission(body, trial, attempt=attempt, attachments=attachments or {})
        return self._writer.wait_for(self._receiving(run, sent, via))

    def respond_many(
        self,
        run: str,
        batch: Sequence[Submission | Unreadable],
        *,
        atomic: bool = False,
        dry_run: bool = False,
        receipts: bool = True,
        via: str = "batch",
    ) -> shown.Batch:
        known = arguments.code(Via, "via", via)
        submissions.require_few(batch)
        if dry_run:
            with self._store.read() as session:
                # It is examined as a writer would examine it, but holds none up.
                snapshot = Snapshot(session, self._storage.memory, is_writing=True)
                verdicts = submissions.rehearse(snapshot, self._actor, self._now(), run, batch)
            signed = self._execute(lambda _: None)[1] if receipts else None
            return {"outcomes": submissions.reply_to_many(self._store, run, verdicts, signed)}
        outcomes: list[shown.LineOutcome] = []
        size = limits.BATCH_LINES if atomic else stepping.responses_at_once()
        for some in list(slices(batch, size)) or [[]]:
            verdicts, signed = self._submit(run, some, known, atomic)
            if atomic:
                submissions.require_none_rejected(verdicts)
            outcomes += submissions.reply_to_many(
                self._store, run, verdicts, signed if receipts else None, len(outcomes) + 1
            )
        return {"outcomes": outcomes}

    def respond_and_claim(
        self,
        run: str,
        batch: Sequence[Submission],
        trials: Sequence[str],
        *,
        via: str = "batch",
        worker: str | None = None,
        resume: bool = False,
        settings: JsonObject | None = None,
    ) -> shown.Turn:
        known = arguments.code(Via, "via", via)
        submissions.require_few([*batch, *trials])

        def turn(t: Transaction) -> tuple[list[submissions.Verdict], list[shown.AttemptView]]:
            verdicts = submissions.submit(t, run, batch, known)
            if any(isinstance(each, submissions.Rejected) for each in verdicts):
                return verdicts, []
            return verdicts, commands.start_attempts(t, run, trials, worker, resume, settings)

        (verdicts, attempts), signed = self._execute(turn)
        outcomes = submissions.reply_to_many(self._store, run, verdicts, signed)
        return {"outcomes": outcomes, "attempts": attempts}

    def stop_import(
        self, run: str, faults: Sequence[str], refused: Submission | None = None
    ) -> shown.RunView:
        self._write(lambda t: submissions.stop_import(t, run, faults, refused))
        return self.run(run)

    # Concluding

    def seal(self, run: str) -> shown.RunView:
        if self._fill(run, self._actor):
            return self.run(run)
        # The seal records the counts, so have them checked first, outside the lock.
        self.run(run, context=False)
        return self._step(run, lifecycle.seal)

    def score(self, run: str, *, trials: bool = True) -> shown.ReportView:
        self._conclude(run, lifecycle.score, {})
        return self.report(run, trials=trials)

    def rescore(
        self,
        run: str,
        new_run: str,
        *,
        suite: str | None = None,
        intake: JsonObject | None = None,
        judge: JsonObject | None = None,
    ) -> shown.ReportView:
        with self._read() as snapshot:
            random = self._environment.random
            command = deriving.derivation(snapshot, run, new_run, suite, intake, judge, random)
        self._write_in_steps(command)
        return self.score(new_run, trials=False)

    def grade(self, run: str, metric: str) -> shown.RunView:
        with self._read() as snapshot:
            source = snapshot.run(run)
            lifecycle.require(source, "be graded", *lifecycle.CONCLUDED)
            if metric not in gradings.awaited(source):
                why = f'Run "{run}" leaves no metric {quoted(metric)} to a grader.'
                raise InvalidInput("unknown_metric", why)
            if planned := gradings.of(snapshot.state, source).get(metric):
                return self.run(planned.name)
            suite = scoring.grading_suite(snapshot, source, metric)
            proposal = scoring.grading_plan(snapshot, source, metric, suite)
        registered = self._register(suite)
        with self._read() as snapshot:
            command = freezing.plan(snapshot, registered.id, proposal, {}, self._environment.random)
        return self.run(self._write_in_steps(command).name)

    def close(self, run: str) -> shown.RunView:
        return self._step(run, lifecycle.close)

    def abandon(self, run: str, reason: str, *, by: str | None = None) -> shown.RunView:
        self._conclude(run, lifecycle.abandon, commands.reason(reason, by))
        return self.run(run)

    def retract(self, run: str, reason: str, *, by: str | None = None) -> shown.RunView:
        return self._step(run, lifecycle.retract, commands.reason(reason, by))

    def annotate(
        self, run: str, kind: str, content: JsonObject, *, trial: str | None = None
    ) -> shown.Recorded:
        event = self._write(lambda t: commands.annotate(t, run, kind, content, trial))
        return self._recorded([event])

    def redact(
        self,
        run: str,
        reason: str,
        *,
        by: str | None = None,
        trial: str | None = None,
        event: int | None = None,
        inputs: bool = False,
        role: str | None = None,
        copies: bool = False,
    ) -> shown.Recorded:
        from . import redacting

        why = commands.reason(reason, by)
        with self._read() as snapshot:
            wanted = redacting.Wanted(trial, event, inputs, role, copies)
            command = redacting.redaction(snapshot, run, why, wanted)
        recorded = self._write_in_steps(command)
        # A command that was killed may have left a copy of a suite's inputs or a plan's source.
        self._stepper.sweep(everything=trial is None)
        self._store.scrub()
        return self._recorded(recorded)

    # Reading

    def suites(
        self, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.SuitePage:
        with self._read() as snapshot:
            return showing.suites(snapshot, after or 0, limit, self._grant)

    def runs(
        self,
        *,
        state: str | None = None,
        protocol: str | None = None,
        suite: str | None = None,
        candidate: str | None = None,
        after: int | None = None,
        limit: int = limits.PAGE_DEFAULT,
    ) -> shown.RunPage:
        wanted = {"state": state, "protocol": protocol, "suite": suite, "candidate": candidate}
        with self._read() as snapshot:
            return showing.runs(snapshot, wanted, after or 0, limit, self._grant)

    def run(self, run: str, *, context: bool = True) -> shown.RunView:
        with self._read() as snapshot:
            found = snapshot.run(run)
            view = showing.of_run(snapshot, found, self._may(Action.READ))
            if context and self._may(Action.READ):
                view["context"] = reporting.context_of(snapshot, found)
                self._fit_context(snapshot, run, view["context"])
            return view

    def report(self, run: str, *, trials: bool = True) -> shown.ReportView:
        with self._read() as snapshot:
            view = reporting.report(snapshot, snapshot.run(run), trials)
            self._fit_context(snapshot, run, view["context"])
        return view

    def findings(
        self,
        run: str,
        *,
        status: str | None = None,
        reference: str | None = None,
        decision: str | None = None,
        agrees: bool | None = None,
        group: str | None = None,
        tag: str | None = None,
        problem: str | None = None,
        cause: str | None = None,
        case: str | None = None,
        after: int | None = None,
        limit: int = limits.PAGE_DEFAULT,
    ) -> shown.FindingPage:
        wanted = {"status": status, "reference": reference, "decision": decision, "agrees": agrees}
        wanted |= {"group": group, "tag": tag, "problem": problem, "cause": cause, "case": case}
        with self._read() as snapshot:
            return reporting.findings(snapshot, snapshot.run(run), wanted, after or 0, limit)

    def trial(self, run: str, trial: str) -> shown.TrialDetail:
        note = self.checkpoint()
        with self._read() as snapshot:
            return reporting.trial(snapshot, snapshot.run(run), trial, note)

    def rejections(
        self, run: str, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.RejectionPage:
        with self._read() as snapshot:
            return showing.rejections(snapshot, snapshot.run(run), after or 0, limit)

    def compare(
        self, a: str, b: str, *, shared_cases: bool = False, metric: str | None = None
    ) -> Comparison:
        from . import comparing

        with self._read() as snapshot:
            self._require_reach(snapshot, a, b)
            runs = snapshot.run(a), snapshot.run(b)
            return comparing.compare(snapshot, *runs, shared_cases, metric)

    def gate(self, run: str, limits: JsonObject | None = None) -> shown.GateResult:
        from . import baselines

        with self._read() as snapshot:
            self._require_reach(snapshot, (limits or {}).get("baseline"))
            return baselines.gate(snapshot, snapshot.run(run), limits)

    def responses(
        self, run: str, *, after: str | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.ResponsePage:
        with self._read() as snapshot:
            return showing.responses(snapshot, snapshot.run(run), after or "", limit)

    def studies(self, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT) -> StudyPage:
        from . import studying

        with self._read() as snapshot:
            return studying.listed(self._studies(snapshot), after or 0, limit)

    def study(self, study: str) -> StudyView:
        from . import studying

        with self._read() as snapshot:
            return self._fit_table(
                snapshot, studying.report(snapshot, studies.named(self._studies(snapshot), study))
            )

    def table(self, run: Sequence[str]) -> StudyView:
        from . import studying

        with self._read() as snapshot:
            self._require_reach(snapshot, *run)
            return self._fit_table(snapshot, studying.table(snapshot, run))

    # Auditing

    def events(
        self, *, run: str | None = None, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.EventPage:
        with self._read() as snapshot:
            return showing.event_page(snapshot, run, after, limit)

    def checkpoint(self) -> str:
        key_file = self._storage.key_file
        if not (self._store.is_writable and key_file.exists()):
            return self._storage.last_signed()
        if not key_file.is_locked():
            with suppress(Locked):
                return self._execute(lambda _: None)[1].note
        # Reading needs no passphrase, unless the last checkpoint is torn.
        with suppress(IntegrityError), self._store.paused():
            return self._storage.last_signed()
        return self._execute(lambda _: None)[1].note

    def inclusion_proof(self, seq: int, size: int) -> shown.InclusionProof:
        with self._read() as snapshot:
            return showing.inclusion_proof(snapshot.log, seq, size)

    def consistency_proof(self, old_size: int, size: int) -> shown.ConsistencyProof:
        with self._read() as snapshot:
            return showing.consistency_proof(snapshot.log, old_size, size)

    def blob(self, blob_id: str) -> bytes:
        with self._read() as snapshot:
            return showing.blob(snapshot.log, blob_id)

    def export(
        self,
        file: BinaryIO,
        *,
        run: str | Sequence[str] | None = None,
        blobs: bool = True,
        start: int = 0,
        cosigned: int | None = None,
    ) -> None:
        from . import exporting

        note = self.checkpoint()
        with self._read() as snapshot:
            note = note if cosigned is None else cosigning.note_of(snapshot, cosigned)
            exporting.export(snapshot, note, file, arguments.names("run", run), blobs, start)

    def publish(
        self,
        file: BinaryIO,
        name: str,
        *,
        withhold: Sequence[str] | None = None,
        cosigned: int | None = None,
    ) -> None:
        from . import publishing, withholding

        withheld = withholding.implied(withhold or ())
        signer = self._write(lambda t: t.signer)
        with ExitStack() as reading:
            # Under the lock, the checkpoint and the view are of the same moment.
            with self._store.paused():
                note, snapshot = self._store.checkpoint(), reading.enter_context(self._read())
                publishing.require_signed(snapshot.log, note, signer)
            note = note if cosigned is None else cosigning.note_of(snapshot, cosigned)
            publishing.publish(snapshot, note, file, name, withheld, signer)

    def rebuild(self) -> shown.Rebuilt:
        from . import rebuilding

        return rebuilding.rebuild(self._storage, self._stepper)

    # Witnesses

    def keep_cosignatures(self, checkpoint: str, witnesses: Sequence[str]) -> Cosigned:
        return self._write(lambda t: cosigning.keep(t, self._storage, checkpoint, witnesses))

    def cosigned(self) -> CosignedList:
        with self._read() as snapshot:
            return {"cosigned": cosigning.covering(snapshot, snapshot.log.size())}

    def proof(self, run: str) -> Proof:
        note = self.checkpoint()
        with self._read() as snapshot:
            return cosigning.proof(snapshot, snapshot.run(run), note)

    # Tokens

    def create_token(
        self,
        role: str,
        *,
        run: str | None = None,
        expires_in: int | None = None,
        name: str | None = None,
        study: str | None = None,
        prefix: str | None = None,
    ) -> shown.TokenView:
        known = arguments.code(Role, "role", role)
        return self._write(
            lambda t: commands.create_token(t, known, run, expires_in, name, study, prefix)
        )

    def revoke_token(self, token_id: str) -> shown.Recorded:
        event = self._write(lambda t: t.record(permissions.revoke(t.state, token_id)))
        return self._recorded([event])

    def tokens(
        self, *, after: str | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.TokenPage:
        with self._read() as snapshot:
            return showing.tokens(snapshot, after or "", limit)

    @property
    def _actor(self) -> str:
        return self._grant.id if self._grant else LOCAL

    def _may(self, action: Action) -> bool:
        return self._grant is None or action in ACTIONS[self._grant.role]

    def _sees(self, snapshot: Snapshot) -> scoping.Sees | None:
        """The test of a run's name, if this is a token that is limited to some."""
        grant = self._grant
        return (
            partial(permissions.reaches, snapshot.state, grant) if grant and grant.scope else None
        )

    def _require_reach(self, snapshot: Snapshot, *runs: object) -> None:
        """Refuse runs beyond a token's limits. A server checks only the one in a request's path."""
        for run in (each for each in runs if isinstance(each, str) and self._sees(snapshot)):
            permissions.allow(snapshot.state, self._actor, Action.READ, run, self._now())

    def _studies(self, snapshot: Snapshot) -> Iterator[Study]:
        sees = self._sees(snapshot)
        return (each for each in snapshot.studies() if not sees or all(map(sees, each.runs)))

    def _fit_context(self, snapshot: Snapshot, run: str, around: shown.Context) -> None:
        """Add what a bundle left unchecked, and take out what a token may not see."""
        if lines := self._storage.unchecked(run):
            around["unchecked"] = lines
        if sees := self._sees(snapshot):
            scoping.narrow_context(around, sees)

    def _fit_table(self, snapshot: Snapshot, table: StudyView) -> StudyView:
        """The same for a table."""
        lines = (line for cell in table["cells"] for line in self._storage.unchecked(cell["run"]))
        if distinct := list(dict.fromkeys(lines)):
            table["unchecked"] = distinct
        if sees := self._sees(snapshot):
            scoping.narrow_table(table, sees, (each.name for each in self._studies(snapshot)))
        return table

    def _now(self) -> str:
        return timestamp(self._environment.now())

    def _execute(self, command: Callable[[Transaction], T]) -> tuple[T, Signed]:
        return self._writer.execute(command, self._actor)

    def _receiving(self, run: str, sent: Submission, via: str) -> Job[shown.Receipt]:
        known = arguments.code(Via, "via", via)
        return Job(
            lambda t, batch: submissions.submit(t, run, batch, known),
            self._actor,
            lambda verdict, signed: submissions.reply_to_one(self._store, run, verdict, signed),
            Sent(run, known, sent),
        )

    def _write(self, command: Callable[[Transaction], T]) -> T:
        return self._execute(command)[0]

    def _write_in_steps(self, prepared: stepping.Prepared[T]) -> T:
        return self._stepper.execute(prepared, self._actor)

    def _register(self, suite: Suite) -> RegisteredSuite:
        with self._read() as snapshot:
            command = freezing.registration(snapshot, suite)
        return self._write_in_steps(command)

    @_finishing
    def _submit(
        self, run: str, batch: Sequence[Submission | Unreadable], via: Via, atomic: bool
    ) -> tuple[list[submissions.Verdict], Signed]:
        return self._execute(lambda t: submissions.submit(t, run, batch, via, atomic=atomic))

    @_finishing
    def _fill(self, run: str, actor: str) -> bool:
        return deriving.fill(self._read, lambda each: self._writer.execute(each, actor)[0], run)

    def _step(
        self, run: str, rule: Callable[[Run], Draft], contents: Contents | None = None
    ) -> shown.RunView:
        self._write(lambda t: t.record(rule(t.run(run)), contents))
        return self.run(run)

    def _conclude(self, name: str, rule: Callable[[Run], Draft], contents: Contents) -> None:
        self._fill(name, self._actor)
        is_stored = False
        while not is_stored:
            with self._read() as snapshot:
                command = scoring.conclusion(snapshot, name, rule, contents)
            is_stored = self._write_in_steps(command)

    def _recorded(self, recorded: list[Event]) -> shown.Recorded:
        with self._read() as snapshot:
            return {"events": [showing.of_event(snapshot.log.entry(each.seq)) for each in recorded]}


class Holder(Ledger):
    """An open ledger as a token's holder sees it. This is how a server acts for its clients."""

    def __init__(self, ledger: Ledger, grant: Grant) -> None:
        vars(self).update(vars(ledger))
        self.grant = self._grant = grant

    @classmethod
    def of(cls, ledger: Ledger, secret: str, action: Action, run: str | None) -> Self:
        """The holder of a secret. It raises unless the token allows `action` in `run`."""
        with ledger._read() as snapshot:
            return cls(ledger, commands.grant_of(snapshot, secret, action, run, ledger._now()))

    def post(self, run: str, sent: Submission, via: str) -> Future[shown.Receipt]:
        """`respond` without waiting, for an event loop. The write checks the token again."""
        return self._writer.submit(self._receiving(run, sent, via))
