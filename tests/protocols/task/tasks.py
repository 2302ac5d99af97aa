"""Small task suites, and runs of them."""

from evidence_ledger import Submission
from evidence_ledger.protocols.suite_checks import from_json
from evidence_ledger.records.interface import every
from tests.service.kit import finish, plan

EXACT = {"name": "accuracy", "kind": "exact"}
JUDGE = {
    "name": "quality",
    "kind": "judge",
    "prompt": "judge.md",
    "provider": "openai",
    "model": "judge-1",
    "intake": {"pattern": r"Score: (\S+)"},
    "scale": [1, 5],
}
RUBRIC = "Q: {{ input }}\nRight: {{ reference }}\nSaid: {{ response }}\n"


def task(references, *metrics, prompt=None, **manifest):
    """A case for each reference. One that is a dict gives the case's own keys."""
    cases = [
        {"id": f"{n:04}", "input": f"question {n}"}
        | (each if isinstance(each, dict) else {"reference": each})
        for n, each in enumerate(references)
    ]
    head = {"name": "task", "version": "1", "protocol": "task", "metrics": list(metrics or [EXACT])}
    if any(each.get("prompt") == "judge.md" for each in metrics):
        head["files"] = {"judge.md": RUBRIC}
    return from_json({"suite": head | manifest, "prompt": prompt, "cases": cases})


def scored(ledger, suite, responses, run="r", **options):
    """Responses are in the suite's order, and None leaves a trial missing."""
    given = zip(plan(ledger, run, suite, **options), responses, strict=True)
    ledger.respond_many(
        run, [Submission(said.encode(), t) for t, said in given if said is not None]
    )
    return finish(ledger, run)


def questions(ledger, grading):
    """The grading run's trials, by the case of the trial that each grades."""
    source = ledger.run(grading)["plan"]["grades"]["run"]
    cases = {each["trial"]: each["case"] for each in every("trials", ledger.trials, source)}
    return {cases[each["case"]]: each for each in every("trials", ledger.trials, grading)}


def graded(ledger, replies, run="r", metric="quality"):
    """Replies are for the valid trials, in the suite's order. Returns the graded run's report."""
    grading = ledger.grade(run, metric)["run"]
    for (_, trial), reply in zip(sorted(questions(ledger, grading).items()), replies, strict=True):
        if reply is not None:
            ledger.respond(grading, trial["trial"], reply.encode())
    finish(ledger, grading)
    return ledger.report(run)
