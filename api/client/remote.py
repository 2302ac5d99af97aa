"""`Client`: a ledger behind a URL. Its methods are those of `Ledger`, which documents them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, BinaryIO, Self, TypeVar, cast

from evidence_ledger.chain.checkpoints import Checkpoint
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.protocols import suites
from evidence_ledger.records import errors, limits
from evidence_ledger.records import views as shown
from evidence_ledger.records.errors import IntegrityError, TooLarge, quoted
from evidence_ledger.records.runs import Submission, Unreadable
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Suite
from evidence_ledger.service import arguments

from . import batches
from .connection import every
from .receipts import require_outcomes, require_receipt
from .transport import Transport, json_body, segment

View = TypeVar("View")
_JSON = "application/json"
_BYTES = "application/octet-stream"
_SENT_FAULTS = 1000
_FAULT_CHARACTERS = 2000
_REJECTIONS = {
    "unknown_trial": errors.NotFound,
    "too_large": errors.TooLarge,
    "malformed": errors.InvalidInput,
}


@arguments.checked
class Client:
    """Threads may share a `Client`. It checks every receipt against what it sent."""

    def __init__(
        self,
        url: str,
        token: str | None,
        *,
        key: str | VerifierKey | None = None,
        timeout: float = 600.0,
    ) -> None:
        """`key` is the ledger's vkey. Without it, the first one that the server states is kept.

        `timeout` is how many seconds the server may be silent.
        """
        self._transport = Transport(url, token, timeout)
        self._key = None if key is None else VerifierKey.parse(str(key))

    def disconnect(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.disconnect()

    def identity(self) -> shown.Identity:
        stated = self._get(shown.Identity, "/v1/ledger")
        key = VerifierKey.parse(str(stated["vkey"]))
        self._key = self._key or key
        if key != self._key:
            raise IntegrityError("wrong_key", f"The server's key is {key}, not {self._key}.")
        return stated

    # Planning

    def register(self, suite: Suite) -> shown.SuiteView:
        return self._post(shown.SuiteView, "/v1/suites", suites.as_json(suite))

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
        attachments: Mapping[str, bytes] | None = None,
    ) -> shown.RunView:
        body = {
            "suite": suite,
            "run": run,
            "candidate": candidate,
            "repetitions": repetitions,
            "max_attempts": max_attempts,
            "timeout_seconds": timeout_seconds,
            "retrospective": retrospective,
            "intake": intake,
            "settings": settings,
            "split": split,
            "note": note,
            "gate": gate,
            "attachments": {role: batches.content(b) for role, b in (attachments or {}).items()},
        }
        return self._post(shown.RunView, "/v1/runs", body)

    # Collecting

    def trials(
        self,
        run: str,
        *,
        state: str | None = None,
        after: str | None = None,
        limit: int = limits.PAGE_DEFAULT,
    ) -> shown.TrialPage:
        path = _path(run, "trials")
        return self._get(shown.TrialPage, path, state=state, after=after, limit=limit)

    def start_attempt(
        self,
        run: str,
        trial: str,
        *,
        worker: str | None = None,
        resume: bool = False,
        settings: JsonObject | None = None,
    ) -> shown.AttemptView:
        body = {"worker": worker, "resume": resume, "settings": settings}
        return self._post(shown.AttemptView, _path(run, "trials", trial, "attempts"), body)

    def fail_attempt(
        self,
        run: str,
        trial: str,
        cause: str,
        *,
        attempt: int | None = None,
        detail: str | None = None,
    ) -> shown.AttemptView:
        body = {"cause": cause, "attempt": attempt, "detail": detail and batches.sendable(detail)}
        return self._post(shown.AttemptView, _path(run, "trials", trial, "failures"), body)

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
            code, detail = str(outcome.get("code")), str(outcome.get("detail"))
            raise _REJECTIONS.get(code, errors.Refused)(code, detail)
        key = self._known_key()
        path = _path(run, "trials", trial, "response")
        query = {"attempt": attempt, "via": None if via == "direct" else via}
        receipt = self._call("PUT", path, query, batches.bounded(body), _BYTES)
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
            raise batches.too_many_lines()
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

    def stop_import(
        self, run: str, faults: Sequence[str], refused: Submission | None = None
    ) -> shown.RunView:
        listed = [batches.sendable(fault[:_FAULT_CHARACTERS]) for fault in faults[:_SENT_FAULTS]]
        if len(faults) > _SENT_FAULTS:
            listed[-1] = f"… and {len(faults) - _SENT_FAULTS + 1:,} more."
        body = {"faults": listed, "refused": refused and batches.addressed(refused)}
        return self._post(shown.RunView, _path(run, "rejections"), body)

    # Concluding

    def seal(self, run: str) -> shown.RunView:
        return self._post(shown.RunView, _path(run, "seal"), {})

    def score(self, run: str, *, trials: bool = True) -> JsonObject:
        return self._report("POST", run, "score", trials)

    def close(self, run: str) -> shown.RunView:
        return self._post(shown.RunView, _path(run, "close"), {})

    def abandon(self, run: str, reason: str, *, by: str | None = None) -> shown.RunView:
        return self._post(shown.RunView, _path(run, "abandon"), {"reason": reason, "by": by})

    def retract(self, run: str, reason: str, *, by: str | None = None) -> shown.RunView:
        return self._post(shown.RunView, _path(run, "retract"), {"reason": reason, "by": by})

    def rescore(
        self, run: str, new_run: str, *, suite: str | None = None, intake: JsonObject | None = None
    ) -> JsonObject:
        body = json_body({"new_run": new_run, "suite": suite, "intake": intake})
        return self._holding("context", self._call("POST", _path(run, "rescore"), {}, body))

    def annotate(
        self, run: str, kind: str, content: JsonObject, *, trial: str | None = None
    ) -> shown.Recorded:
        body = {"kind": kind, "content": content, "trial": trial}
        return self._post(shown.Recorded, _path(run, "annotations"), body)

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
    ) -> shown.Recorded:
        what = {"trial": trial, "event": event, "inputs": inputs, "role": role}
        body = {"reason": reason, "by": by, **what}
        return self._post(shown.Recorded, _path(run, "redactions"), body)

    # Reading

    def suites(
        self, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.SuitePage:
        return self._get(shown.SuitePage, "/v1/suites", after=after, limit=limit)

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
        return self._get(shown.RunPage, "/v1/runs", **wanted, after=after, limit=limit)

    def run(self, run: str) -> shown.RunView:
        return self._get(shown.RunView, _path(run))

    def report(self, run: str, *, trials: bool = True) -> JsonObject:
        return self._report("GET", run, "report", trials)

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
        path = _path(run, "findings")
        return self._get(shown.FindingPage, path, **wanted, after=after, limit=limit)

    def trial(self, run: str, trial: str) -> shown.TrialDetail:
        return self._get(shown.TrialDetail, _path(run, "trials", trial))

    def rejections(
        self, run: str, *, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.RejectionPage:
        return self._get(shown.RejectionPage, _path(run, "rejections"), after=after, limit=limit)

    def compare(self, a: str, b: str, *, shared_cases: bool = False) -> JsonObject:
        query = {"a": a, "b": b, "shared_cases": shared_cases}
        return self._holding("plan_differences", self._call("GET", "/v1/comparison", query))

    def gate(self, run: str, limits: JsonObject | None = None) -> shown.GateResult:
        return self._post(shown.GateResult, _path(run, "gate"), {"limits": limits})

    def responses(
        self, run: str, *, after: str | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.ResponsePage:
        return self._get(shown.ResponsePage, _path(run, "responses"), after=after, limit=limit)

    # Auditing

    def events(
        self, *, run: str | None = None, after: int | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.EventPage:
        return self._get(shown.EventPage, "/v1/events", run=run, after=after, limit=limit)

    def checkpoint(self) -> str:
        key = self._known_key()
        parts = self._transport.stream("GET", "/v1/checkpoint", "text/plain")
        note = b"".join(parts).decode(errors="replace")
        Checkpoint.verified(note, key)
        return note

    def inclusion_proof(self, seq: int, size: int) -> shown.InclusionProof:
        return self._get(shown.InclusionProof, "/v1/proofs/inclusion", seq=seq, size=size)

    def consistency_proof(self, old_size: int, size: int) -> shown.ConsistencyProof:
        path = "/v1/proofs/consistency"
        return self._get(shown.ConsistencyProof, path, old_size=old_size, size=size)

    def blob(self, blob_id: str) -> bytes:
        blob = b"".join(self._transport.stream("GET", f"/v1/blobs/{segment(blob_id)}", _BYTES))
        if sha256(blob).hexdigest() != blob_id:
            raise IntegrityError("bad_blob", f"The server sent other bytes for {quoted(blob_id)}.")
        return blob

    def export(
        self, file: BinaryIO, *, run: str | None = None, blobs: bool = True, start: int = 0
    ) -> None:
        query = {"run": run, "blobs": blobs, "start": start}
        for part in self._transport.stream("GET", "/v1/bundle", "application/zip", query):
            file.write(part)

    def rebuild(self) -> shown.Rebuilt:
        return self._post(shown.Rebuilt, "/v1/rebuild", {})

    # Tokens

    def create_token(
        self, role: str, *, run: str | None = None, expires_in: int | None = None
    ) -> shown.TokenView:
        body = {"role": role, "run": run, "expires_in": expires_in}
        return self._post(shown.TokenView, "/v1/tokens", body)

    def revoke_token(self, token_id: str) -> shown.Recorded:
        return self._post(shown.Recorded, f"/v1/tokens/{segment(token_id)}/revoke", {})

    def tokens(
        self, *, after: str | None = None, limit: int = limits.PAGE_DEFAULT
    ) -> shown.TokenPage:
        return self._get(shown.TokenPage, "/v1/tokens", after=after, limit=limit)

    def _known_key(self) -> VerifierKey:
        return self._key or VerifierKey.parse(self.identity()["vkey"])

    def _report(self, method: str, run: str, step: str, trials: bool) -> JsonObject:
        report = self._holding("context", self._call(method, _path(run, step), {"trials": False}))
        if trials:
            report["trials"] = list(every("findings", self.findings, run, limit=limits.PAGE_ITEMS))
        return report

    def _holding(self, key: str, reply: Json) -> JsonObject:
        if not (isinstance(reply, dict) and key in reply):
            raise self._transport.not_a_ledger("its reply is no report")
        return reply

    def _get(self, view: type[View], path: str, **query: Json) -> View:
        return self._shaped(view, self._call("GET", path, query))

    def _post(self, view: type[View], path: str, body: JsonObject) -> View:
        return self._shaped(view, self._call("POST", path, {}, json_body(body)))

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
    for line in map(batches.line, batch):
        if lines and size + len(line) > limits.BATCH_BYTES:
            yield lines
            lines, size = [], 0
        lines.append(line)
        size += len(line)
    yield lines
