"""A ledger with runs of every protocol and state, and one in which all text is hostile."""

from evidence_ledger.records.interface import every
from tests.golden.scenarios import Stage, dumps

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


def fill(folder):
    with Stage(folder) as stage:
        stage.record_all()
        _hostile(stage)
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
