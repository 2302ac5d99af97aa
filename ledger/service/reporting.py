"""Reading what a run came to: its report, findings and trials, and how it compares or is gated."""

import json
from collections.abc import Iterator, Mapping
from typing import cast

import orjson

from ..chain import blobs, merkle
from ..chain.canonical import canonical
from ..chain.checkpoints import Checkpoint
from ..chain.notes import encode_base64
from ..protocols import registry
from ..protocols.contract import Keys, Protocol
from ..protocols.shared import agreement
from ..records import limits
from ..records import views as shown
from ..records.errors import InvalidInput, Refused, quoted
from ..records.events import EventType
from ..records.findings import Status
from ..records.reports import ComparedRun, Comparison, GateCheck, Report, TrialRecord
from ..records.runs import Response, Run, RunState, Trial
from ..records.strict_json import Json
from ..runs import context, lifecycle, scorecard
from ..store.checking import differs
from ..store.contract import damaged
from . import arguments, showing, submissions
from .transaction import Snapshot

_SHOWN_REJECTIONS = 100


def report(snapshot: Snapshot, run: Run, with_trials: bool) -> shown.ReportView:
    """The stored report with its context, and with its records if they are wanted."""
    view: shown.ReportView = orjson.loads(b"".join(_lines(snapshot, run, "report")))
    view["context"] = context.context(snapshot.state, run, snapshot.log.size())
    if with_trials:
        view["trials"] = list(_records(snapshot, run))
    return _protocol(run).with_floats(view)


def _protocol(run: Run) -> Protocol:
    return registry.nearest(run.plan.protocol, run.plan.scorer)


def _lines(snapshot: Snapshot, run: Run, role: str, skip: int = 0) -> Iterator[bytes]:
    """The lines of a stored `report` or `findings`, whose blobs are all full but the last."""
    lifecycle.require(run, "be reported", *lifecycle.CONCLUDED)
    ids = snapshot.event(run.report_seq or 0).blobs[role]
    first, skip = divmod(skip, limits.BLOB_BYTES)
    return blobs.lines(snapshot.log, ids[first:], skip)


def _records(snapshot: Snapshot, run: Run) -> Iterator[TrialRecord]:
    return map(orjson.loads, _lines(snapshot, run, "findings"))


def findings(
    snapshot: Snapshot, run: Run, filters: Mapping[str, Json], after: int, limit: int
) -> shown.FindingPage:
    """The records that match every filter. The cursor is an offset into the stored findings."""
    wanted = {name: value for name, value in filters.items() if value is not None}
    if "status" in wanted:
        arguments.code(Status, "status", wanted["status"])
    found = _matching(snapshot, run, wanted, after)
    taken, following = showing.page(found, limit, lambda each: each[2], lambda each: each[1])
    records = [record for record, _, _ in taken]
    _protocol(run).with_floats({"trials": records})
    return {"findings": records, "next": following}


def _matching(
    snapshot: Snapshot, run: Run, wanted: Mapping[str, Json], after: int
) -> Iterator[tuple[TrialRecord, int, int]]:
    """Each record, with its size and the offset at which it ends."""
    # Reading starts a byte early, where a true cursor has the end of a line.
    lines = _lines(snapshot, run, "findings", max(after - 1, 0))
    if after < 0 or (after and next(lines, None) != b""):
        raise InvalidInput("invalid_field", "after: this is not a page's `next`.")
    marks = [_mark(name, value) for name, value in wanted.items()]
    for line in lines:
        after += len(line) + 1
        if all(map(line.__contains__, marks)):
            record = orjson.loads(line)
            if all(_has(record, name, value) for name, value in wanted.items()):
                yield record, len(line), after


def _mark(name: str, value: Json) -> bytes:
    """Bytes that a matching record must hold. Records are canonical, so most need no parsing."""
    try:
        spelled = canonical(value)
    except ValueError:
        raise InvalidInput("invalid_field", f"{name}: this is not valid Unicode.") from None
    key = {"problem": b'"code":', "tag": b""}.get(name, b'"%b":' % name.encode())
    return key + spelled


def _has(record: TrialRecord, name: str, value: Json) -> bool:
    if name == "tag":
        return value in record.get("tags", ())
    if name == "problem":
        return any(problem["code"] == value for problem in record["problems"])
    return bool(record.get(name) == value)


def trial(snapshot: Snapshot, run: Run, trial_id: str, note: str) -> shown.TrialDetail:
    """All that is kept about one trial, with a receipt under the checkpoint `note`."""
    lifecycle.require(run, "show a trial", RunState.SEALED, *lifecycle.CONCLUDED)
    state, found, suite = snapshot.state, snapshot.trial(run, trial_id), snapshot.suite_of(run)
    case_input, record = state.input(suite, found.case), None
    if run.report_seq is not None:
        record = next(iter(findings(snapshot, run, {"trial": trial_id}, 0, 1)["findings"]), None)
        if not _agrees(found, record):
            raise differs(f'trial {found.id} of run "{run.name}"')
    annotations = state.remarks(run.name, EventType.RUN_ANNOTATED)
    rejections = state.first_rejections(run, found.id, _SHOWN_REJECTIONS)
    return {
        "run": run.name,
        "trial": found.id,
        "case": state.case_id(suite, found.case),
        "repetition": found.repetition,
        "prompt": suite.definition.prompt if suite.definition else "",
        "input": None if case_input is None else json.loads(case_input),
        "record": record,
        "response": found.response and _response(snapshot, run, found.response, note),
        "attempts": [
            {"attempt": each.number, "actor": each.actor, "cause": each.cause and each.cause.value}
            for each in found.attempts
        ],
        "rejections": list(map(showing.of_rejection, rejections)),
        "annotations": [context.annotation(each) for each in annotations if each.trial == found.id],
    }


def _agrees(found: Trial, record: TrialRecord | None) -> bool:
    """Whether a trial's projection says what its record in the report does."""
    if record is None:
        return found.dormant
    response = found.response
    problems = response.finding.problems if response and response.finding else ()
    own = response and response.seq, len(found.attempts), [each.as_json() for each in problems]
    return own == (record["seq"], record["attempts"], record["problems"])


def _response(snapshot: Snapshot, run: Run, response: Response, note: str) -> shown.KeptResponse:
    entry, signed = snapshot.log.entry(response.seq), Checkpoint.unverified(note)
    event, receipt = entry.event(), None
    blob = showing.response_blob(snapshot, event)
    if blob is not None and response.finding and entry.seq < signed.size:
        salt = blob[: blobs.SALT_BYTES]
        trial_id, finding = event.data["trial"], response.finding
        kept = submissions.Received(trial_id, entry.seq, entry.body, salt, finding, True)
        receipt = submissions.receipt(run.name, kept, note, signed.size, snapshot.log.node)
        proof = list(map(bytes.fromhex, receipt["proof"]))
        if not merkle.includes(signed.root, signed.size, entry.seq, entry.hash, proof):
            raise damaged(f"the tree above event {entry.seq} does not lead to the signed root")
    return {
        "seq": event.seq,
        "time": event.time,
        "actor": event.actor,
        "via": event.data["via"],
        "attempt": event.data["attempt"],
        "status": event.data["status"],
        "base64": None if blob is None else encode_base64(blob[blobs.SALT_BYTES :]),
        "attachments": {role: ids for role, ids in event.blobs.items() if role != "response"},
        "receipt": receipt,
    }


def compare(snapshot: Snapshot, a: Run, b: Run, shared_cases: bool) -> Comparison:
    """Run `a` minus run `b`: in their protocol's own way, or else by agreement on each case."""
    reports = [report(snapshot, run, with_trials=False) for run in (a, b)]
    records = [_records(snapshot, run) for run in (a, b)]
    changed_references, left_out = 0, (0, 0)
    figures = _protocol(a).compare(reports, records) or _protocol(b).compare(reports, records)
    if figures is None:
        for run in (a, b):
            if not _protocol(run).measures_agreement:
                why = f'Run "{run.name}" ({run.plan.protocol}) has no agreement to compare.'
                raise Refused("no_agreement", why)
        if shared_cases:
            in_a, in_b = ({record["case"] for record in each} for each in records)
            left_out, shared = (len(in_a - in_b), len(in_b - in_a)), in_a & in_b
            if not shared:
                raise Refused("different_cases", "The runs have no case in common.")
            records = [filter(lambda r: r["case"] in shared, _records(snapshot, x)) for x in (a, b)]
        figures = dict(agreement.compare(*records))
        changed_references = _changed_references(snapshot, a, b)
    first, second = map(_terms, reports)
    comparison: Comparison = {
        "a": figures["a"] | _compared(a, reports[0], left_out[0]),
        "b": figures["b"] | _compared(b, reports[1], left_out[1]),
        "plan_differences": [
            {"term": term, "a": first.get(term), "b": second.get(term)}
            for term in sorted({*first, *second})
            if first.get(term) != second.get(term)
        ],
        "changed_references": changed_references,
        "production_authorization": "not_assessed",
    }
    return cast(Comparison, {**figures, **comparison})


def _changed_references(snapshot: Snapshot, a: Run, b: Run) -> int:
    """How many shared cases differ in their reference. One that differs in its input raises."""
    if a.plan.suite == b.plan.suite:
        return 0
    split = a.plan.term("split")
    cases = snapshot.cases(snapshot.suite_of(a))
    first = {case.id: case for case in cases if split in (None, case.split)}
    changed = 0
    for case in snapshot.cases(snapshot.suite_of(b)):
        if other := first.get(case.id):
            if other.digest != case.digest:
                raise Refused(
                    "different_cases",
                    f"The runs have different cases: {quoted(case.id)} has another input in each. "
                    "Compare runs that were planned on the same cases.",
                )
            changed += other.reference != case.reference
    return changed


def _compared(run: Run, stored: Keys, left_out: int) -> ComparedRun:
    keys = ("run", "candidate", "retrospective", "planned_trials", "status_counts", "interval")
    named = {key: stored[key] for key in (*keys, "agreement_over_planned_trials") if key in stored}
    named |= {"state": run.state.value, "retracted": run.retracted, "cases_left_out": left_out}
    return cast(ComparedRun, named)


def _terms(stored: Report) -> dict[str, Json]:
    """What was frozen, with each setting and each part of the intake rule on its own."""
    plan = {key: value for key, value in stored["plan"].items() if key not in ("seq", "hash")} | {
        "protocol": stored["protocol"],
        "scorer": stored["scorer"],
        "retrospective": stored["retrospective"],
        "suite": {"name": stored["suite"]["name"], "version": stored["suite"]["version"]},
        "settings": stored["provenance"]["settings"],
    }
    flat: dict[str, Json] = {}
    for name, value in plan.items():
        if isinstance(value, dict):
            flat.update((f"{name}.{key}", part) for key, part in value.items())
        else:
            flat[name] = value
    return flat


def gate(snapshot: Snapshot, run: Run, given: Keys | None) -> shown.GateResult:
    """Hold a report to some limits. A frozen gate applies too, so no looser one can replace it."""
    frozen, protocol = run.plan.term("gate"), _protocol(run)
    if not (given or frozen):
        raise InvalidInput(
            "no_gate", f'Run "{run.name}" froze no gate. Give a limit, such as --min-agreement 0.9.'
        )
    rules, definition = scorecard.version_for(protocol), snapshot.suite_of(run).definition
    if given and definition and (faults := list(rules.gate_faults(given, protocol, definition))):
        raise InvalidInput("invalid_gate", "The gate cannot be applied.", faults)
    stored = report(snapshot, run, with_trials=False)
    checks: list[GateCheck] = [
        {**check, "frozen": source is frozen}
        for source in (frozen, given)
        for check in rules.gate_checks(source or {}, stored)
    ]
    withdrawn = run.retracted or run.state is RunState.ABANDONED
    return {
        "run": run.name,
        "met": not withdrawn and all(check["met"] for check in checks),
        "frozen": frozen is not None,
        "state": run.state.value,
        "retracted": run.retracted,
        "checks": checks,
        "planned_trials": stored["planned_trials"],
        "status_counts": stored["status_counts"],
        "siblings": len(stored["context"]["siblings"]),
        "production_authorization": "not_assessed",
    }
