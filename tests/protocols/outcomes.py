"""Outcomes for the tests of reports: made by hand, or from published responses."""

import json
import re

from evidence_ledger.protocols.decision.protocol import PROTOCOL
from evidence_ledger.records.findings import Finding, Outcome, Problem
from evidence_ledger.records.suites import Case, Definition


def outcome(case, reference, answer, *, repetition=1, retried=False, **fields):
    """`answer` is a decision, None when missing, or `!` and whatever parsed when invalid."""
    finding = None
    if answer is not None:
        problems = (Problem("no_match"),) if answer.startswith("!") else ()
        finding = Finding(problems, {"decision": answer.removeprefix("!") or None})
    case = Case(str(case), reference, "", **fields)
    return Outcome(f"{case.id}.{repetition}", case, repetition, finding, retried)


def report_of(outcomes, labels=("permit", "deny", "hold")):
    return PROTOCOL.report(Definition({"labels": list(labels)}, ""), outcomes)


def records_of(outcomes):
    for each in outcomes:
        yield {
            "case": each.case.id,
            "group": each.case.group,
            "repetition": each.repetition,
            "status": each.status.value,
            **(each.finding.values if each.finding else {}),
            **PROTOCOL.record(each),
        }


def published(folder, name):
    """The outcomes of a set of real responses, whose suites all strip and pick the last match."""
    pattern = re.compile(json.loads((folder / "suite.json").read_bytes())["intake"]["pattern"])
    answers = {
        line["case"]: ["!", *pattern.findall(line["text"].strip())][-1]
        for line in _lines(folder / "responses" / f"{name}.jsonl")
    }
    return [
        outcome(case["id"], case["reference"], answers[case["id"]], group=case.get("group"))
        for case in _lines(folder / "cases.jsonl")
    ]


def _lines(path):
    return map(json.loads, path.read_bytes().splitlines())
