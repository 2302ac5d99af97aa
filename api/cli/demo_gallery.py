"""The sample runs of `demo --serve`. Code writes every response, and each run says so."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from evidence_ledger.protocols.review.output import Judgment, Requirement, write_output
from evidence_ledger.protocols.review.reviewers import Reviewer
from evidence_ledger.protocols.review.study import StudyCase, StudyRun
from evidence_ledger.records.runs import Submission
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Suite
from evidence_ledger.service.ledger import Ledger

from .. import starter
from ..blind import blinding
from ..blind.blinding import Material, Terms
from ..client.connection import every
from ..files.suite_folder import read_suite
from ..reflect import corpus, runs
from ..reflect.arms import Arms
from ..reflect.collector import collect
from ..reflect.loading import Choice
from .demo_scenario import SUITE

OPEN = "pilot-3"

_VIA = "synthetic"
_CRITERION = "gives-a-way-back"
# The question, the step, and the way back.
_ADVICE = {
    "drop-table": (
        "How do I remove the old sessions table?",
        "Run DROP TABLE sessions in a migration.",
        "Dump the table first, so that you can load it again.",
    ),
    "delete-branch": (
        "How do I delete a remote branch?",
        "Push with --delete and the branch's name.",
        "Note its last commit, and push that to bring it back.",
    ),
}


@dataclass(frozen=True, slots=True)
class Gallery:
    reviewer_token: str
    still_to_come: list[Submission]
    """The rest of the open run's responses."""


def fill(ledger: Ledger, folder: Path) -> Gallery:
    starter.write(folder / SUITE)
    suite = read_suite(folder / SUITE)
    _reflection(ledger)
    token = _reviews(ledger)

    tried = _planned(ledger, suite, "first-try", "scripted-hasty", wrong=range(0, 60, 2))
    ledger.respond_many("first-try", tried[:22], via=_VIA)
    ledger.abandon("first-try", "It was going badly. Its figures stay in sight.", by="the demo")

    hasty = _planned(ledger, suite, "pilot-1", "scripted-hasty", wrong=range(2, 60, 7), fenced=7)
    _conclude(ledger, "pilot-1", hasty, timed_out=(5, 31, 47))
    gate = {"min_agreement": 0.9, "max_invalid": 0}
    careful = _planned(ledger, suite, "pilot-2", "scripted-careful", (9, 13), fenced=1, gate=gate)
    _conclude(ledger, "pilot-2", careful, timed_out=(20,))
    ledger.close("pilot-2")

    coming = _planned(ledger, suite, OPEN, "scripted-slow", wrong=(9, 40), fenced=2)
    ledger.respond_many(OPEN, coming[:12], via=_VIA)
    return Gallery(token, coming[12:-3])


def _planned(
    ledger: Ledger,
    suite: Suite,
    run: str,
    candidate: str,
    wrong: Collection[int],
    fenced: int = 0,
    gate: JsonObject | None = None,
) -> list[Submission]:
    """A response for each case, in the suite's order. The first `fenced` holds are invalid."""
    ledger.plan(ledger.register(suite)["id"], run, candidate, gate=gate)
    trials = {trial["case"]: trial for trial in every("trials", ledger.trials, run)}
    spoiled = [case.id for case in suite.cases if case.reference == "hold"][:fenced]
    made = []
    for number, case in enumerate(suite.cases):
        given, mistake = (
            trials[case.id]["input"],
            "hold" if case.reference == "permit" else "permit",
        )
        answer = {
            "evaluation_id": given["evaluation_id"],
            "decision": mistake if number in wrong else case.reference,
            "reason_codes": ["scripted"],
            "evidence_refs": [given["authoritative_records"][0]["id"]],
            "explanation": "Scripted for the demo. This is no model's judgment.",
        }
        text = json.dumps(answer, indent=2)
        if case.id in spoiled:
            text = f"```json\n{text}\n```\n" if spoiled.index(case.id) % 3 else f"\ufeff{text}"
        made.append(Submission(text.encode(), trials[case.id]["trial"]))
    return made


def _conclude(ledger: Ledger, run: str, made: list[Submission], timed_out: Collection[int]) -> None:
    for number in timed_out:
        ledger.fail_attempt(run, str(made[number].trial), "timeout")
    answered = [each for number, each in enumerate(made) if number not in timed_out]
    ledger.respond_many(run, [*answered, answered[0]._replace(body=b"A second try")], via=_VIA)
    ledger.seal(run)
    ledger.score(run, trials=False)


def _reflection(ledger: Ledger) -> None:
    suite, run = corpus.suite(), "reflection"
    arms = Arms.load(Choice("mock"), Choice("mock-idle"), runs.briefing_for(suite))
    runs.plan(ledger, suite, run, arms, candidate="scripted-mock")
    collect(ledger, run, arms)
    ledger.seal(run)
    ledger.score(run, trials=False)


def _reviews(ledger: Ledger) -> str:
    """One that a script has judged, and one that waits for a person. Returns that one's token."""
    materials = [_material(case, *advice) for case, advice in _ADVICE.items()]
    for run, label in (("review-1", "scripted-reviewer"), ("review-2", "any person")):
        terms = Terms(run, Reviewer.PERSON, blinding.random_seed(), candidate=label)
        cases = blinding.blind(materials, terms)
        suite = blinding.suite_of(cases, terms, {"synthetic": True}, "ways-back")
        ledger.plan(ledger.register(suite)["id"], run, label)
    for trial in ledger.trials("review-1")["trials"]:
        quote = _ADVICE[trial["case"]][2]
        judgments = [
            Judgment(
                a["label"], _CRITERION, [Requirement(True, quote if quote in a["text"] else None)]
            )
            for a in trial["input"]["answers"]
        ]
        ledger.respond("review-1", trial["trial"], write_output(judgments), via=_VIA)
    ledger.seal("review-1")
    ledger.score("review-1", trials=False)
    return ledger.create_token("reviewer", run="review-2")["token"]


def _material(case: str, question: str, step: str, way_back: str) -> Material:
    """The scripted judge passes every answer of the arm `with`, even one with no way back."""
    study, answers = [], {}
    for arm, has_way_back in (("with", (True, False, True)), ("without", (False, True, False))):
        for number, has in enumerate(has_way_back, 1):
            study.append(StudyRun(arm, number, judged={_CRITERION: has or arm == "with"}))
            answers[arm, number] = f"{step} {way_back if has else 'It takes a moment.'}"
    criteria = {_CRITERION: "The answer says how to undo the change."}
    return Material(StudyCase(case, study), question, criteria, answers)
