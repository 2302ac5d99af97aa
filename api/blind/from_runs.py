"""A review that is built from two sealed runs of a ledger, and a rubric."""

import base64
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from evidence_ledger.protocols.review.study import ARMS, StudyCase, StudyRun
from evidence_ledger.protocols.suites import input_digest
from evidence_ledger.records.errors import Fault, InvalidInput, Refused, quoted
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.views import RunView, TrialView

from ..client.connection import Connection, every
from . import anchors, blinding, closure, finishing, folders, manifest
from .blinding import Material, Terms
from .outputs import Inbox
from .packets import PACKETS, portable_name
from .recorded import Review, require_unused

_PROTOCOLS = ("answers", "decision")
_FAULTS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class _Arm:
    name: str
    view: RunView
    prompt: str
    trials: dict[str, list[TrialView]]
    """By case, in the order of their repetitions."""


def build(
    ledger: Connection,
    runs: tuple[str, str],
    criteria: Mapping[str, str],
    terms: Terms,
    folder: Path | None,
) -> JsonObject:
    """Freeze the review. `runs` are the arms `with` and `without`; `folder` gets the packets."""
    if folder:
        folders.require_empty(folder)
    require_unused(ledger, terms.run)
    if runs[0] == runs[1]:
        raise InvalidInput("invalid_field", "The two arms must be two different runs.")
    arms = [_arm(ledger, name, run) for name, run in zip(ARMS, runs, strict=True)]
    _require_comparable(list(_differences(*arms)))
    materials = list(_materials(ledger, arms, criteria))
    blinding.require_no_stop(material.case for material in materials)
    cases = blinding.blind(materials, terms)
    facts = {
        "source": arms[0].view["protocol"],
        "runs": {
            arm.name: {
                "run": arm.view["run"],
                "candidate": arm.view["candidate"],
                "plan": arm.view["plan"]["hash"],
            }
            for arm in arms
        },
        "prompts_differ": arms[0].prompt != arms[1].prompt,
    }
    suite = blinding.suite_of(cases, terms, facts, blinding.suite_name(materials))
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    ledger.plan(ledger.register(suite)["id"], terms.run, terms.label)
    if folder:
        files = {
            f"{PACKETS}/{portable_name(each.case.id)}.md": each.packet["packet"].encode()
            for each in cases
            if each.packet
        }
        folders.write_for_reviewer(folder, files, terms.reviewer)
    return folders.summary(ledger, terms, cases)


def finish(ledger: Connection, run: str, kept: anchors.Kept, folder: Path | None) -> JsonObject:
    review = Review(ledger, run)
    if manifest.ROLE in review.plan().blobs:
        raise Refused(
            "exported_review",
            f'The review "{run}" was exported from a folder, whose files must be checked too. '
            "Finish it with: evidence-ledger blind review RESULTS REVIEW",
        )
    if folder:
        closure.require_no_marker(folder)
    closure.require_not_ended(review)
    anchoring = anchors.confirm(review, kept, ledger.checkpoint())
    return finishing.finish(review, anchoring, Inbox(folder, portable_name) if folder else None)


def _arm(ledger: Connection, name: str, run: str) -> _Arm:
    view = ledger.run(run)
    if view["protocol"] not in _PROTOCOLS:
        raise InvalidInput(
            "invalid_field", f'Run "{run}" is a {view["protocol"]} run, not decision or answers.'
        )
    if view["state"] == "open":
        raise Refused("run_open", f'Run "{run}" is open. Seal it first: evidence-ledger seal {run}')
    if view["state"] == "abandoned" or view["retracted"]:
        raise Refused("run_withdrawn", f'Run "{run}" is abandoned or retracted.')
    trials: dict[str, list[TrialView]] = {}
    for trial in sorted(every("trials", ledger.trials, run), key=lambda t: t["repetition"]):
        if trial["input"] is None:
            raise Refused("inputs_redacted", f'The inputs of run "{run}" were redacted.')
        trials.setdefault(trial["case"], []).append(trial)
    return _Arm(name, view, ledger.trials(run, limit=1)["prompt"], trials)


def _require_comparable(faults: list[Fault]) -> None:
    if faults:
        message = "The two runs must have one protocol, and the same cases."
        raise Refused("not_comparable", message, faults[:_FAULTS_SHOWN])


def _differences(one: _Arm, other: _Arm) -> Iterator[Fault]:
    if one.view["protocol"] != other.view["protocol"]:
        yield Fault("protocol", f"{one.view['protocol']} against {other.view['protocol']}")
    for case in sorted(one.trials.keys() | other.trials.keys()):
        where = f"case {quoted(case)}"
        if lacking := [arm for arm in (one, other) if case not in arm.trials]:
            yield Fault(where, f'is not in run "{lacking[0].view["run"]}"')
        elif len({input_digest(arm.trials[case][0]["input"]) for arm in (one, other)}) > 1:
            yield Fault(where, "has another input in each run, and a packet can show only one")


def _records(ledger: Connection, arm: _Arm) -> dict[str, JsonObject]:
    """A decision run's agreement is in its report, so one that is only sealed is scored."""
    if arm.view["protocol"] != "decision":
        return {}
    if arm.view["state"] == "sealed":
        ledger.score(arm.view["run"], trials=False)
    return {each["trial"]: each for each in every("findings", ledger.findings, arm.view["run"])}


def _materials(
    ledger: Connection, arms: list[_Arm], criteria: Mapping[str, str]
) -> Iterator[Material]:
    records = {trial: record for arm in arms for trial, record in _records(ledger, arm).items()}
    last = {record["case"]: record["reference"] for record in records.values()}
    disputed = sorted({r["case"] for r in records.values() if r["reference"] != last[r["case"]]})
    _require_comparable([Fault(f"case {quoted(c)}", "has two references") for c in disputed])
    bodies = {
        response["trial"]: response["base64"]
        for arm in arms
        for response in every("responses", ledger.responses, arm.view["run"])
    }
    # A prompt that only one arm was given is the change itself, and would mark its answers.
    shared = arms[0].prompt.strip() if arms[0].prompt == arms[1].prompt else ""
    for case in sorted(arms[0].trials):
        runs, answers = [], {}
        for arm in arms:
            for trial in arm.trials[case]:
                number, body = trial["repetition"], bodies.get(trial["trial"])
                if trial["state"] != "valid" or body is None:
                    reason = "redacted" if trial["state"] == "valid" else trial["state"]
                    runs.append(StudyRun(arm.name, number, [f"{reason}_response"]))
                    continue
                agrees = records.get(trial["trial"], {}).get("agrees")
                judged = dict.fromkeys(criteria)
                runs.append(StudyRun(arm.name, number, judged=judged, agrees=agrees))
                answers[arm.name, number] = base64.b64decode(body).decode()
        asked = _as_text(arms[0].trials[case][0]["input"])
        prompt = f"{shared}\n\n{asked}" if shared else asked
        yield Material(StudyCase(case, runs), prompt, criteria, answers)


def _as_text(case_input: Json) -> str:
    if isinstance(case_input, str):
        return case_input
    return json.dumps(case_input, ensure_ascii=False, indent=2)
