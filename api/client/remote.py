"""`Client`: a ledger behind a URL. `Connection` documents its methods."""

import functools
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from io import BufferedIOBase
from typing import Any, BinaryIO, Concatenate, ParamSpec, TypeVar, cast

from evidence_ledger.chain.keys import Keys
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.protocols import suite_checks
from evidence_ledger.records import errors, limits
from evidence_ledger.records import views as shown
from evidence_ledger.records.errors import IntegrityError, TooLarge, quoted
from evidence_ledger.records.interface import Attached, Connection, every
from evidence_ledger.records.ordering import slices
from evidence_ledger.records.runs import Submission, Unreadable
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Suite
from evidence_ledger.service import arguments

from . import wire
from .pinning import Expected
from .receipts import require_outcomes, require_receipt
from .threads import Threads
from .transport import Transport, json_body, segment

P = ParamSpec("P")
View = TypeVar("View")

_RUN = "/v1/runs/{run}"
_TRIAL = "/v1/runs/{run}/trials/{trial}"
_JSON = "application/json"
_BYTES = "application/octet-stream"
_SENT_FAULTS = 1000
_FAULT_CHARACTERS = 2000
_CLAIMS_AT_ONCE = 16


def _remote(
    declared: Callable[Concatenate[Any, P], View], method: str, path: str, **encoders: Any
) -> Callable[Concatenate[Any, P], View]:
    """A method of `Client` that is one request.

    Its arguments fill the path, and the rest go in the query of a GET or the body of a POST.
    `encoders` turn those that are not JSON into what is sent.
    """
    signature = inspect.signature(declared)
    optional = {name for name, each in signature.parameters.items() if each.default is None}

    @functools.wraps(declared)
    def call(self: "Client", /, *positional: P.args, **named: P.kwargs) -> View:
        bound = signature.bind(self, *positional, **named)
        bound.apply_defaults()
        _, *given = bound.arguments.items()
        steps = {name: segment(value) for name, value in given if f"{{{name}}}" in path}
        rest = {name: value for name, value in given if name not in steps}
        for name, encode in encoders.items():
            rest[name] = None if rest[name] is None else encode(rest[name])
        # An earlier server refuses an argument that it does not know, even a null one.
        rest = {n: v for n, v in rest.items() if v is not None or n not in optional}
        query, body = (rest, b"") if method == "GET" else ({}, json_body(rest))
        reply = self._call(method, path.format_map(steps), query, body)
        return cast(View, self._shaped(signature.return_annotation, reply))

    return call


def _attached(attachments: Attached) -> JsonObject:
    return {role: wire.content(_whole(each)) for role, each in attachments.items()}


def _whole(content: bytes | BufferedIOBase) -> bytes:
    if isinstance(content, bytes):
        return content
    content.seek(0)
    return content.read()


def _listed(faults: Sequence[str]) -> list[str]:
    """As many faults as fit in a request, each cut short."""
    listed = [wire.sendable(fault[:_FAULT_CHARACTERS]) for fault in faults[:_SENT_FAULTS]]
    if len(faults) > _SENT_FAULTS:
        listed[-1] = f"… and {len(faults) - _SENT_FAULTS + 1:,} more."
    return listed


@arguments.checked
class Client(Connection):
    """A ledger behind a URL. It checks every receipt against what it sent."""

    def __init__(
        self,
        url: str,
        token: str | None,
        *,
        key: str | VerifierKey | None = None,
        timeout: float = 600.0,
    ) -> None:
        """`key` is the ledger's vkey. Without it, the first one that the server states is kept.

        A rotation that it signed is followed.
        `timeout` is how many seconds the server may be silent.
        """
        self._transport = Transport(url, token, timeout)
        self._threads = Threads()
        self._key = None if key is None else VerifierKey.parse(str(key))

    plan = _remote(Connection.plan, "POST", "/v1/runs", attachments=_attached)
    trials = _remote(Connection.trials, "GET", f"{_RUN}/trials")
    start_attempt = _remote(Connection.start_attempt, "POST", f"{_TRIAL}/attempts")
    fail_attempt = _remote(
        Connection.fail_attempt, "POST", f"{_TRIAL}/failures", detail=wire.sendable
    )
    stop_import = _remote(
        Connection.stop_import, "POST", f"{_RUN}/rejections", faults=_listed, refused=wire.addressed
    )
    seal = _remote(Connection.seal, "POST", f"{_RUN}/seal")
    rescore = _remote(Connection.rescore, "POST", f"{_RUN}/rescore")
    grade = _remote(Connection.grade, "POST", f"{_RUN}/grade")
    close = _remote(Connection.close, "POST", f"{_RUN}/close")
    abandon = _remote(Connection.abandon, "POST", f"{_RUN}/abandon")
    retract = _remote(Connection.retract, "POST", f"{_RUN}/retract")
    annotate = _remote(Connection.annotate, "POST", f"{_RUN}/annotations")
    redact = _remote(Connection.redact, "POST", f"{_RUN}/redactions")
    suites = _remote(Connection.suites, "GET", "/v1/suites")
    runs = _remote(Connection.runs, "GET", "/v1/runs")
    findings = _remote(Connection.findings, "GET", f"{_RUN}/findings")
    trial = _remote(Connection.trial, "GET", _TRIAL)
    rejections = _remote(Connection.rejections, "GET", f"{_RUN}/rejections")
    compare = _remote(Connection.compare, "GET", "/v1/comparison")
    gate = _remote(Connection.gate, "POST", f"{_RUN}/gate")
    responses = _remote(Connection.responses, "GET", f"{_RUN}/responses")
    freeze_study = _remote(Connection.freeze_study, "POST", "/v1/studies")
    studies = _remote(Connection.studies, "GET", "/v1/studies")
    study = _remote(Connection.study, "GET", "/v1/studies/{study}")
    table = _remote(Connection.table, "GET", "/v1/table")
    events = _remote(Connection.events, "GET", "/v1/events")
    inclusion_proof = _remote(Connection.inclusion_proof, "GET", "/v1/proofs/inclusion")
    consistency_proof = _remote(Connection.consistency_proof, "GET", "/v1/proofs/consistency")
    keep_cosignatures = _remote(Connection.keep_cosignatures, "POST", "/v1/cosignatures")
    cosigned = _remote(Connection.cosigned, "GET", "/v1/cosignatures")
    proof = _remote(Connection.proof, "GET", f"{_RUN}/proof")
    rebuild = _remote(Connection.rebuild, "POST", "/v1/rebuild")
    create_token = _remote(Connection.create_token, "POST", "/v1/tokens")
    revoke_token = _remote(Connection.revoke_token, "POST", "/v1/tokens/{token_id}/revoke")
    tokens = _remote(Connection.tokens, "GET", "/v1/tokens")

    def disconnect(self) -> None:
        self._threads.close()
        self._transport.close()

    def identity(self) -> shown.Identity:
        pinned = self._key
        stated = self._shaped(shown.Identity, self._call("GET", "/v1/ledger", {}))
        keys = Keys.stated(stated)
        if pinned and pinned not in keys:
            raise IntegrityError("wrong_key", f"The server's key is {keys.current}, not {pinned}.")
        # Another thread may have learned of a later key meanwhile.
        if self._key is None or self._key in keys:
            self._key = keys.current
        return stated

    def register(self, suite: Suite) -> shown.SuiteView:
        reply = self._call("POST", "/v1/suites", {}, json_body(suite_checks.as_json(suite)))
        return self._shaped(shown.SuiteView, reply)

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
        if attachments:
            (outcome,) = self.respond_many(run, [sent], via=via)["outcomes"]
            if "receipt" in outcome:
                return outcome["receipt"]
            raise wire.rejection(outcome)
        key = self._known_key()
        path = _path(run, "trials", trial, "response")
        query = {"attempt": attempt, "via": None if via == "direct" else via}
        receipt = self._call("PUT", path, query, wire.bounded(body), _BYTES)
        require_receipt(receipt, key, run, sent)
        return cast(shown.Receipt, receipt)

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
        """A batch too large for one request is sent in several. An `atomic` one cannot be."""
        if len(batch) > limits.BATCH_LINES:
            raise wire.too_many_lines()
        key = self._known_key()
        path = _path(run, "responses")
        options = {"atomic": atomic, "dry_run": dry_run, "receipts": receipts, "via": via}
        outcomes: list[shown.LineOutcome] = []
        for lines in _in_requests(batch):
            if atomic and not dry_run and len(lines) < len(batch):
                raise TooLarge(
                    "too_large",
                    f"An atomic batch may have at most {limits.BATCH_BYTES // limits.MIB} MiB, "
                    "in base64. Nothing was recorded; send it in smaller batches.",
                )
            reply = self._call("POST", path, options, b"".join(lines), "application/jsonl")
            part, done = self._shaped(shown.Batch, reply)["outcomes"], len(outcomes)
            require_outcomes(part, key, run, list(batch[done : done + len(lines)]), options)
            for outcome in part:
                outcome["line"] += done
            outcomes += part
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
        """The claims are sent at once, each in a request, so that they share the server's commits.

        One that fails in any way is left out, since the others hold and their calls must start.
        """
        if len(batch) + len(trials) > limits.BATCH_LINES:
            raise wire.too_many_lines()
        outcomes = self.respond_many(run, batch, via=via)["outcomes"] if batch else []
        if any(outcome["outcome"] == "rejected" for outcome in outcomes):
            return {"outcomes": outcomes, "attempts": []}

        def claim(trial: str) -> shown.AttemptView | None:
            with suppress(errors.LedgerError):
                return self.start_attempt(
                    run, trial, worker=worker, resume=resume, settings=settings
                )
            return None

        attempts: list[shown.AttemptView] = []
        for some in slices(trials, _CLAIMS_AT_ONCE):
            sent = [self._threads.submit(functools.partial(claim, trial)) for trial in some]
            attempts += filter(None, (each.result() for each in sent))
        return {"outcomes": outcomes, "attempts": attempts}

    def run(self, run: str, *, context: bool = True) -> shown.RunView:
        """The context is left out here, since an earlier server would refuse the argument."""
        view = self._shaped(shown.RunView, self._call("GET", _RUN.format(run=segment(run)), {}))
        if not context:
            view.pop("context", None)
        return view

    def score(self, run: str, *, trials: bool = True) -> shown.ReportView:
        return self._report("POST", run, "score", trials)

    def report(self, run: str, *, trials: bool = True) -> shown.ReportView:
        return self._report("GET", run, "report", trials)

    def checkpoint(self) -> str:
        key = self._known_key()
        parts = self._transport.stream("GET", "/v1/checkpoint", "text/plain")
        note = b"".join(parts).decode(errors="replace")
        key.verified(note)
        return note

    def blob(self, blob_id: str) -> bytes:
        blob = b"".join(self._transport.stream("GET", f"/v1/blobs/{segment(blob_id)}", _BYTES))
        if sha256(blob).hexdigest() != blob_id:
            raise IntegrityError("bad_blob", f"The server sent other bytes for {quoted(blob_id)}.")
        return blob

    def export(
        self,
        file: BinaryIO,
        *,
        run: str | Sequence[str] | None = None,
        blobs: bool = True,
        start: int = 0,
        cosigned: int | None = None,
    ) -> None:
        query = {"run": arguments.names("run", run), "blobs": blobs, "start": start}
        query["cosigned"] = cosigned
        for part in self._transport.stream("GET", "/v1/bundle", "application/zip", query):
            file.write(part)

    def publish(
        self,
        file: BinaryIO,
        name: str,
        *,
        withhold: Sequence[str] | None = None,
        cosigned: int | None = None,
    ) -> None:
        query = {"name": name, "withhold": withhold, "cosigned": cosigned}
        for part in self._transport.stream("GET", "/v1/publication", "application/zip", query):
            file.write(part)

    def _known_key(self) -> Expected:
        key = self._key or VerifierKey.parse(self.identity()["vkey"])
        return Expected(Keys(key), lambda: Keys.stated(self.identity()))

    def _report(self, method: str, run: str, step: str, trials: bool) -> shown.ReportView:
        report = self._shaped(
            shown.ReportView, self._call(method, _path(run, step), {"trials": False})
        )
        if trials:
            report["trials"] = list(every("findings", self.findings, run, limit=limits.PAGE_ITEMS))
        return report

    def _call(self, method: str, path: str, query: JsonObject, *body: Any) -> Json:
        content = b"".join(self._transport.stream(method, path, _JSON, query, *body))
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise self._transport.not_a_ledger("its reply is not JSON") from None

    def _shaped(self, view: type[View], reply: Json) -> View:
        required: frozenset[str] = vars(view)["__required_keys__"]
        if not (isinstance(reply, dict) and required <= reply.keys()):
            raise self._transport.not_a_ledger("its reply lacks the expected fields")
        return cast(View, reply)


def _path(run: str, *steps: str) -> str:
    return "/v1/runs/" + "/".join(map(segment, (run, *steps)))


def _in_requests(batch: Sequence[Submission | Unreadable]) -> Iterator[list[bytes]]:
    """The batch's lines, in groups that each fit one request: at least one group."""
    lines: list[bytes] = []
    size = 0
    for line in map(wire.line, batch):
        if lines and size + len(line) > limits.BATCH_BYTES:
            yield lines
            lines, size = [], 0
        lines.append(line)
        size += len(line)
    yield lines
