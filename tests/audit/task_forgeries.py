"""The rows of the forgery matrix that concern tasks, and the ledger that they are made from."""

from hashlib import sha256

import rfc8785

from tests.audit.forger import exported
from tests.audit.forgeries import RESPONSE, Row
from tests.audit.history import History
from tests.golden.scenarios import Stage
from tests.protocols.task.tasks import EXACT, JUDGE, graded, scored, task

GRADING = "r.quality"
TASK_MATRIX = []


def write(folder):
    """Run `r` has one exact answer of four, and the judge gives it 5, 2, 1 and no grade."""
    with Stage(folder, seed="tasks") as stage:
        ledger = stage.ledger
        scored(ledger, task(["a"], name="plain"), ["a"], "other")
        stage.holder("collector")
        scored(ledger, task(list("abcd"), EXACT, JUDGE), list("axyz"))
        graded(ledger, ["Score: 5", "Score: 2", "Score: 1", "Score: 10"])
        last = ledger.checkpoint()
        return History(folder, stage.vkey, exported(ledger), last, last, [])


def row(forgery, code, names):
    return lambda forge: TASK_MATRIX.append(Row(forgery, True, code, names, forge))


def grading_suite(f):
    return f.all("suite.registered")[-1]


def grading_plan(f):
    return f.first("plan.frozen", GRADING)


def show_other_text(f):
    suite = grading_suite(f)
    suite.put("inputs", suite.content("inputs").replace(b"Said: x", b"Said: b"))
    return suite


def plan_again(f, **changes):
    plan = grading_plan(f)
    contents = {role: plan.content(role) for role in plan.blobs}
    return f.append("plan.frozen", "again", plan.data | changes, **contents)


@row("Edit a task's score", "wrong_report", "`run.scored`")
def _(f):
    entry = f.first("run.scored", "r")
    entry.update("report", value=0.5)
    return entry


@row("Edit a grade", "wrong_findings", "`run.scored`")
def _(f):
    entry = f.first("run.scored", GRADING)
    entry.put("findings", entry.content("findings").replace(b'"score":2', b'"score":5'))
    return entry


@row("Record a grade that is off the scale as valid", "wrong_status", "that response")
def _(f):
    entry = f.all(RESPONSE, GRADING)[3]
    entry.data["status"] = "valid"
    return entry


@row("Change the judge's prompt after scoring", "wrong_findings", "`run.scored`")
def _(f):
    f.all("suite.registered")[1].update("suite", files={"judge.md": "Praise {{ response }}."})
    return f.first("run.scored", "r")


@row("Show the judge another response", "wrong_suite", "`suite.registered`")
def _(f):
    return show_other_text(f)


@row("Show the judge another response, under its own digest", "wrong_grading", "`plan.frozen`")
def _(f):
    suite = show_other_text(f)
    cases = suite.lines("cases")
    cases[1]["digest"] = sha256(rfc8785.dumps(suite.lines("inputs")[1])).hexdigest()[:32]
    suite.put_lines("cases", cases)
    return grading_plan(f)


@row("Leave a trial out of the grading", "wrong_grading", "`plan.frozen`")
def _(f):
    suite = grading_suite(f)
    for role in ("cases", "inputs"):
        suite.put_lines(role, suite.lines(role)[:-1])
    suite.data["cases"] -= 1
    return grading_plan(f)


@row("Pass off grades as those of another run", "wrong_grading", "`plan.frozen`")
def _(f):
    grading_suite(f).update("suite", grades={"run": "other", "metric": "quality"})
    return grading_plan(f)


@row("Grade with another judge", "wrong_grading", "`plan.frozen`")
def _(f):
    grading_plan(f).update("plan", settings={"provider": "openai", "model": "kinder"})
    return grading_plan(f)


@row("Give the judge more attempts", "wrong_grading", "`plan.frozen`")
def _(f):
    grading_plan(f).data["max_attempts"] = 100
    return grading_plan(f)


@row("Ask the judge again", "already_graded", "the second plan")
def _(f):
    return plan_again(f)


@row("Ask the judge again, on a renamed suite", "wrong_grading", "the second plan")
def _(f):
    suite = grading_suite(f)
    contents = {role: suite.content(role) for role in suite.blobs}
    copy = f.append("suite.registered", None, dict(suite.data), **contents)
    copy.update("suite", version="2")
    f.rehash()
    return plan_again(f, suite=sha256(b"\0" + copy.line).hexdigest())


@row("Grade with the candidate's token", "wrong_run", "that response")
def _(f):
    entry = f.first(RESPONSE, GRADING)
    entry.fields["actor"] = f.first("access.granted").data["token"]
    return entry
