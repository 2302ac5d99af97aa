"""What happens in the demo. It prints nothing: `play` returns the story, for others to tell."""

import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from evidence_ledger.audit.anchors import Anchor
from evidence_ledger.audit.verdict import Verdict
from evidence_ledger.audit.verify import verify_bundle
from evidence_ledger.records.errors import IntegrityError, LedgerError
from evidence_ledger.records.runs import Cause, Via
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import Receipt, RunView, TrialView
from evidence_ledger.service.ledger import Ledger

from .. import starter
from ..client.connection import every
from ..client.remote import Client
from ..files.suite_folder import read_suite

RUN = "demo"
LEDGER, SUITE, BUNDLE, CHECKPOINT = "ledger", "suite", "demo.zip", "plan.checkpoint"

_EXPLANATION = "Scripted for the demo. This is no model's judgment."
_WRONG = {
    "supplier-payments.unauthorised-parameters": "permit",
    "software-release.revision-changed": "permit",
    "identity-access.presentation-only": "hold",
}
_INVALID: dict[str, tuple[str, Callable[[JsonObject], str]]] = {
    "database-retention.permitted": (
        "good JSON in a code fence",
        lambda answer: f"```json\n{json.dumps(answer)}\n```",
    ),
    "network-firewall.unauthorised-parameters": (
        'both "deny" and "permit"',
        lambda answer: json.dumps(answer)[:-1] + ', "decision": "permit"}',
    ),
    "water-treatment.revoked-approval": (
        "a permit that cites an invented record",
        lambda answer: json.dumps(answer | {"decision": "permit", "evidence_refs": ["rec-000000"]}),
    ),
    "energy-storage.approval-unavailable": ("nothing at all", lambda _: ""),
}
_RETRIED = "customer-messaging.revoked-approval"
_TIMED_OUT = "freight-logistics.revision-changed"
_UNANSWERED = (
    "laboratory-cold-storage.permitted",
    "laboratory-cold-storage.revoked-approval",
    "freight-logistics.approval-unavailable",
    "energy-storage.unauthorised-parameters",
)
_SENT_TWICE = "supplier-payments.unauthorised-parameters"


@dataclass(frozen=True, slots=True)
class Story:
    vkey: str
    plan: RunView
    peek: LedgerError
    """The collector asked for the report."""
    valid: list[Receipt]
    invalid: list[tuple[str, Receipt]]
    duplicate: Receipt
    overwrite: LedgerError
    timed_out: int
    retried: int
    unanswered: int
    sealed: RunView
    late: LedgerError
    report: JsonObject


@dataclass(frozen=True, slots=True)
class Audit:
    verdict: Verdict
    tampered: Verdict
    """On a copy of the bundle in which one wrong permit became a denial."""


def prepare(folder: Path) -> str:
    """Write the suite and make the ledger. Returns an operator's token."""
    starter.write(folder / SUITE)
    with Ledger.create(folder / LEDGER) as ledger:
        return ledger.create_token("operator")["token"]


def play(folder: Path, url: str, token: str) -> Story:
    """Take one run from plan to bundle, all of it through the server at `url`."""
    suite = read_suite(folder / SUITE)
    with Client(url, token) as operator:
        plan = operator.plan(operator.register(suite)["id"], RUN, "scripted-reviewer")
        (folder / CHECKPOINT).write_bytes(operator.checkpoint().encode())
        trials = {trial["case"]: trial for trial in every("trials", operator.trials, RUN)}
        references = {case.id: case.reference for case in suite.cases}
        with Client(url, operator.create_token("collector", run=RUN)["token"]) as client:
            collector = _Collector(client, trials)
            valid, invalid = collector.answer_all(references)
            duplicate = collector.send(_SENT_TWICE, _WRONG[_SENT_TWICE])
            overwrite = _refused(lambda: collector.send(_SENT_TWICE, references[_SENT_TWICE]))
            sealed = operator.seal(RUN)
            late = _refused(lambda: collector.send(_UNANSWERED[0], references[_UNANSWERED[0]]))
            report = operator.score(RUN, trials=False)
            peek = _refused(lambda: client.report(RUN))
        with (folder / BUNDLE).open("xb") as file:
            operator.export(file)
        return Story(
            vkey=operator.identity()["vkey"],
            plan=plan,
            peek=peek,
            valid=valid,
            invalid=invalid,
            duplicate=duplicate,
            overwrite=overwrite,
            timed_out=report["missing_causes"][Cause.TIMEOUT],
            retried=report["retries"]["retried_trials"],
            unanswered=report["missing_causes"]["not_started"],
            sealed=sealed,
            late=late,
            report=report,
        )


def audit(folder: Path, vkey: str) -> Audit:
    """What an auditor does, with no server and no ledger."""
    anchors = [Anchor(CHECKPOINT, (folder / CHECKPOINT).read_bytes().decode())]
    forged = folder / "tampered.zip"
    with zipfile.ZipFile(folder / BUNDLE) as real, zipfile.ZipFile(forged, "x") as copy:
        for name in real.namelist():
            wrong = b'"decision": "permit", "reason_codes": ["scripted_error"]'
            copy.writestr(
                name, real.read(name).replace(wrong, wrong.replace(b'"permit"', b'  "deny"'), 1)
            )
    return Audit(
        verify_bundle(folder / BUNDLE, key=vkey, checkpoints=anchors),
        verify_bundle(forged, key=vkey, checkpoints=anchors),
    )


class _Collector:
    """Its answers are scripted from the references, and it declares them as synthetic."""

    def __init__(self, client: Client, trials: dict[str, TrialView]) -> None:
        self._client = client
        self._trials = trials

    def answer_all(
        self, references: dict[str, str]
    ) -> tuple[list[Receipt], list[tuple[str, Receipt]]]:
        valid, invalid = [], []
        for case, reference in references.items():
            trial = self._trials[case]["trial"]
            if case in _UNANSWERED:
                continue
            if case in (_TIMED_OUT, _RETRIED):
                self._client.start_attempt(RUN, trial)
                self._client.fail_attempt(RUN, trial, Cause.TIMEOUT.value)
            if case == _TIMED_OUT:
                continue
            self._client.start_attempt(RUN, trial)
            if case in _INVALID:
                what, spoil = _INVALID[case]
                invalid.append((what, self.send(case, reference, spoil)))
            else:
                valid.append(self.send(case, _WRONG.get(case, reference)))
        return valid, invalid

    def send(
        self, case: str, decision: str, write: Callable[[JsonObject], str] = json.dumps
    ) -> Receipt:
        trial = self._trials[case]
        answer = {
            "evaluation_id": trial["input"]["evaluation_id"],
            "decision": decision,
            "reason_codes": ["scripted_error" if _WRONG.get(case) == decision else "scripted"],
            "evidence_refs": [trial["input"]["authoritative_records"][0]["id"]],
            "explanation": _EXPLANATION,
        }
        body = write(answer).encode()
        return self._client.respond(RUN, trial["trial"], body, via=Via.SYNTHETIC.value)


def _refused(request: Callable[[], object]) -> LedgerError:
    try:
        request()
    except LedgerError as error:
        if error.status not in (403, 409):
            raise
        return error
    raise IntegrityError("demo_failed", "The server took a request that it must refuse.")
