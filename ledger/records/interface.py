"""The one interface to a ledger, which `Ledger` implements for a folder and `Client` for a URL."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from io import BufferedIOBase
from typing import Any, BinaryIO, Protocol, Self

from . import limits
from . import views as shown
from .reports import Comparison
from .runs import Submission, Unreadable
from .strict_json import JsonObject
from .studies import StudyPage, StudyView
from .suites import Suite
from .witnessing import Cosigned, CosignedList, Proof

Attached = Mapping[str, bytes | BufferedIOBase]
"""A plan's attachments, by role. An open file is read from its start, a little at a time."""


class Connection(Protocol):
    """Everything that can be done with a ledger. Threads may share a connection.

    A method that returns a page takes that page's `next` as `after`, to return the following one.
    """

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def disconnect(self) -> None:
        """Release the connections. Leaving a `with` block does the same."""

    def identity(self) -> shown.Identity:
        """The ledger's name and public key."""

    # Planning

    def register(self, suite: Suite) -> shown.SuiteView:
        """Record a suite. The same content again returns the same id."""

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
        """Freeze a plan over the registered suite with the id `suite`."""

    def freeze_study(self, study: str, design: JsonObject) -> StudyView:
        """Freeze a table of runs that have only been planned: its `cells` and its `claims`."""

    # Collecting

    def trials(
        self,
        run: str,
        *,
        state: str | None = None,
        after: str | None = None,
        limit: int = limits.PAGE_DEFAULT,
    ) -> shown.TrialPage:
        """A page of a run's trials, with the prompt and all else that a candidate may see."""

    def start_attempt(
        self,
        run: str,
        trial: str,
        *,
        worker: str | None = None,
        resume: bool = False,
        settings: JsonObject | None = None,
    ) -> shown.AttemptView:
        """Claim a trial. With `resume`, a claim of the same token and `worker` is interrupted."""

    def fail_attempt(
        self,
        run: str,
        trial: str,
        cause: str,
        *,
        attempt: int | None = None,
        detail: str | None = None,
    ) -> shown.AttemptView:
        """Record why an attempt failed. By default it is the caller's running attempt."""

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
        """Record a response byte for byte. A refusal is recorded too, and then raised."""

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
        """Record a batch, with an outcome for each line. A faulty `atomic` batch raises instead."""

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
        """`respond_many` and then, unless it rejects a line, `start_attempt` for each trial.

        A folder or database takes it all in one commit. A trial that could not be claimed is left
        out of `attempts`, and `start_attempt` says why.
        """

    def stop_import(
        self, run: str, faults: Sequence[str], refused: Submission | None = None
    ) -> shown.RunView:
        """Record, as one rejection, that an import was stopped and why."""

    # Concluding

    def seal(self, run: str) -> shown.RunView:
        """End collection, for good."""

    def score(self, run: str, *, trials: bool = True) -> shown.ReportView:
        """Store a sealed run's report, and return it as `report` does."""

    def rescore(
        self,
        run: str,
        new_run: str,
        *,
        suite: str | None = None,
        intake: JsonObject | None = None,
        judge: JsonObject | None = None,
    ) -> shown.ReportView:
        """Judge a run's responses anew, as a derived run. `suite` is the id of a correction."""

    def grade(self, run: str, metric: str) -> shown.RunView:
        """Plan the one run that grades a metric of a scored run, or return it if it exists."""

    def close(self, run: str) -> shown.RunView:
        """Mark a scored run as final."""

    def abandon(self, run: str, reason: str, *, by: str | None = None) -> shown.RunView:
        """Give a run up. What it had come to is stored, and shown beside its siblings."""

    def retract(self, run: str, reason: str, *, by: str | None = None) -> shown.RunView:
        """Mark a scored run as withdrawn. It stays in sight."""

    def annotate(
        self, run: str, kind: str, content: JsonObject, *, trial: str | None = None
    ) -> shown.Recorded:
        """Record a later judgment. It joins the run's context, and changes no finding."""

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
        """Erase all that is kept for a trial or an event (or one `role` of it), or the inputs.

        With `copies`, a trial goes from each run that rescores or grades its response too.
        """

    # Reading

    def suites(
        self, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.SuitePage:
        """A page of the suites, with their corrections and the runs that those affect."""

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
        """A page of the runs that match every filter. `suite` is an id or a name."""

    def run(self, run: str, *, context: bool = True) -> shown.RunView:
        """A run's state and counts and, for those who may read results, its context.

        The context takes longer the more runs there are, so leave it out to follow a run's counts.
        """

    def report(self, run: str, *, trials: bool = True) -> shown.ReportView:
        """The stored report with its `context`. For a large run, page `findings` for `trials`."""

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
        """A report's records that match every filter. An invalid one may have a `decision` too."""

    def trial(self, run: str, trial: str) -> shown.TrialDetail:
        """All that is kept about one trial of a run that is no longer open."""

    def rejections(
        self, run: str, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.RejectionPage:
        """A page of a run's refused submissions."""

    def compare(
        self, a: str, b: str, *, shared_cases: bool = False, metric: str | None = None
    ) -> Comparison:
        """Run `a` minus run `b`. With `shared_cases`, those that only one has are left out."""

    def gate(self, run: str, limits: JsonObject | None = None) -> shown.GateResult:
        """Whether the report keeps these limits, and those that its plan froze.

        `max_drop` limits how much worse the run may be than the run `baseline`, paired by case.
        """

    def responses(
        self, run: str, *, after: str | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.ResponsePage:
        """A page of the exact responses of a run that is no longer open."""

    def studies(self, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT) -> StudyPage:
        """A page of the studies, with their runs."""

    def study(self, study: str) -> StudyView:
        """A study's table, and what has come of its claims."""

    def table(self, run: Sequence[str]) -> StudyView:
        """The same table for any runs, marked as chosen afterwards."""

    # Auditing

    def events(
        self, *, run: str | None = None, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.EventPage:
        """A page of the log, or of the events of one run."""

    def checkpoint(self) -> str:
        """The signed note for the whole log. A copy that cannot sign gives the last one."""

    def inclusion_proof(self, seq: int, size: int) -> shown.InclusionProof:
        """Prove that the event `seq` is in the tree of the first `size` events."""

    def consistency_proof(self, old_size: int, size: int) -> shown.ConsistencyProof:
        """Prove that the tree of `size` events extends that of `old_size`."""

    def blob(self, blob_id: str) -> bytes:
        """A blob as it is hashed: 32 bytes of salt, then the content."""

    def export(
        self,
        file: BinaryIO,
        *,
        run: str | Sequence[str] | None = None,
        blobs: bool = True,
        start: int = 0,
        cosigned: int | None = None,
    ) -> None:
        """Write a bundle: every event, with all blobs, those of a `run` or of several, or none.

        With `start` it leaves earlier events out, and is of use only to a mirror. With `cosigned`,
        it ends at the checkpoint which that event keeps, and has that one as its own.
        """

    def publish(
        self,
        file: BinaryIO,
        name: str,
        *,
        withhold: Sequence[str] | None = None,
        cosigned: int | None = None,
    ) -> None:
        """Write a zip of a study's or a run's bundle, and of the statement that the ledger signs.

        `withhold` names any of `inputs`, `references` and `responses`. Nothing is recorded.
        `cosigned` is as for `export`. If a run that is named has changed since, it raises `busy`.
        """

    def rebuild(self) -> shown.Rebuilt:
        """Make the projections again from events and blobs."""

    # Witnesses

    def keep_cosignatures(self, checkpoint: str, witnesses: Sequence[str]) -> Cosigned:
        """Check and record a checkpoint that has a line for each of these vkeys, in their order.

        If only cosignatures have been recorded since they last signed, that one is returned.
        """

    def cosigned(self) -> CosignedList:
        """The cosigned checkpoints that hold the whole log, but for cosignatures at its end."""

    def proof(self, run: str) -> Proof:
        """A tlog-proof of a run's report, under the checkpoint that has the most cosignatures."""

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
        """Make a token that lasts `expires_in` seconds. Its secret is returned only here.

        It may be limited to one `run`, a `study`'s runs, or those whose names have a `prefix`.
        """

    def revoke_token(self, token_id: str) -> shown.Recorded:
        """End a token at once."""

    def tokens(
        self, *, after: str | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.TokenPage:
        """A page of the tokens, without their secrets."""


def every(items: str, fetch: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """The items of all pages, as in `every("trials", ledger.trials, run)`."""
    while True:
        page = fetch(*arguments, **options)
        yield from page[items]
        if page["next"] is None:
            return
        options["after"] = page["next"]


def original(ledger: Connection, run: shown.RunView) -> shown.RunView:
    """The run that first had this one's responses: itself, unless it is derived."""
    while source := run["plan"]["derived_from"]:
        run = ledger.run(source)
    return run
