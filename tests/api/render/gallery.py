"""A ledger with runs of every protocol and state, and one in which all text is hostile."""

import base64

from evidence_ledger.records.interface import every
from tests.golden.scenarios import Stage, dumps
from tests.protocols.task.tasks import EXACT, JUDGE, graded, questions, scored, task

FORMULA, SCRIPT = "=2*3", "<script>alert(1)</script>"
LABELS = [FORMULA, SCRIPT, "a|b", "permit"]
TEXTS = [
    FORMULA,
    SCRIPT,
    "@SUM(1)",
    "+cmd",
    "- item",
    "1. item",
    "x;=2*3",
    "]]> &amp; \"quoted\", 'and' \\",
    "\\| `code` **bold** _em_ ~~out~~ # $x$",
    "![x](http://example.invalid/x.png)",
    "https://example.invalid www.example.invalid",
    "café 日本",
]
UNSEEN = "\x1b[2J\r\n\t\x00\x7f\x9b\u2028\u202e\ufffe"
UNSEEN_SPELLED = (
    "<U+001B>[2J<U+000D><U+000A><U+0009><U+0000><U+007F><U+009B><U+2028><U+202E><U+FFFE>"
)
CANDIDATE = '=HYPERLINK("x") <b>m</b> \\n'
BODIES = [
    b"\xff\xfe",
    b"\x00",
    b'{"decision": "\\ud83d"}',
    FORMULA.encode(),
    SCRIPT.encode(),
    b"\x1b[2J",
    b"",
    b'{"decision": "permit", "decision": "permit"}',
]
PICTURE = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAIAAAABCAIAAAB7QOjdAAAADUlEQVR4nGP4zwAE/wEHAAH/4iOeWQAAAABJRU5ErkJggg=="
)
"""A PNG that is two pixels wide."""
IMAGE = {"type": "image", "media_type": "image/png", "base64": base64.b64encode(PICTURE).decode()}


def fill(folder):
    with Stage(folder) as stage:
        stage.record_all()
        _hostile(stage)
        tasks(stage.ledger)
        return [v["run"] for v in every("runs", stage.ledger.runs) if "headline" in v]


def _hostile(stage):
    """Of 12 trials, one agrees, two disagree, eight are invalid and one times out."""
    cases = [
        {"id": text, "input": n, "reference": FORMULA, "group": text, "tags": [text]}
        for n, text in enumerate(TEXTS)
    ]
    manifest = {"name": SCRIPT, "version": FORMULA, "protocol": "decision", "labels": LABELS}
    suite = stage.register(manifest | {"intake": {"format": "json"}}, "Decide.", cases)
    ledger, cell = stage.ledger, {"reference": FORMULA, "decision": SCRIPT, "max": 0}
    ledger.plan(suite, "hostile", CANDIDATE, note=SCRIPT, gate={"max_cells": [cell]})
    by_case = {each["case"]: each["trial"] for each in ledger.trials("hostile")["trials"]}
    trials = [by_case[text] for text in TEXTS]
    bodies = [*(dumps({"decision": label}) for label in LABELS[:3]), *BODIES]
    for trial, body in zip(trials, bodies, strict=False):
        ledger.respond("hostile", trial, body)
    ledger.fail_attempt("hostile", trials[-1], "timeout")
    stage.score("hostile")
    ledger.annotate("hostile", "note", {"text": UNSEEN})
    ledger.annotate("hostile", "explanation", {"verdict": "wrong", "note": SCRIPT}, trial=trials[0])
    ledger.retract("hostile", " ".join(TEXTS))


def tasks(ledger):
    """Sums with two metrics, essays under a judge, and code that is not graded yet."""
    number = {"name": "accuracy", "kind": "number", "pass_at": [1, 5]}
    cases = [{"reference": n, "tags": ["odd" if n % 2 else "even"]} for n in range(6)]
    suite = task(cases, number, {"name": FORMULA, "kind": "f1"}, intake={"pattern": "A: (.+)"})
    scored(ledger, suite, ["A: 0", "A: 1.0", "A: 3", f"A: {SCRIPT}", "No idea.", None], "sums")
    scored(ledger, suite, [f"A: {n}" for n in range(6)], "sums-2", gate={"min_value": 0.9})

    said = [
        ("user", [{"type": "text", "text": SCRIPT}, IMAGE]),
        ("assistant", "Red."),
        ("user", "And?"),
    ]
    chat = {"messages": [{"role": role, "content": content} for role, content in said]}
    cases = [{"input": chat, "reference": ["blue", "Blue."], "group": SCRIPT}, *"bcdef"]
    suite = task(cases, JUDGE, EXACT | {"name": "same"}, name="essays", prompt="Be brief.")
    trials = scored(ledger, suite, ["Blue", "b", "x", "y", "z", " "], "essays")["trials"]
    grading = ledger.grade("essays", "quality")["run"]
    ledger.fail_attempt(grading, questions(ledger, grading)["0001"]["trial"], "timeout")
    graded(ledger, ["Score: 4", "Score: 5", "Score: 1", "Score: 10", None], "essays")
    for trial, verdict in zip(trials, ["right", "wrong", "wrong"], strict=False):
        ledger.annotate("essays", "explanation", {"verdict": verdict}, trial=trial["trial"])

    tests = {"name": "passed", "kind": "python", "program": "{{ answer }}\n{{ reference }}"}
    scored(ledger, task(["assert x == 1"] * 2, tests, name="code"), ["x = 1", "x = 2"], "code")
