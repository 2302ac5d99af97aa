"""Runs of the task protocol, with every kind of metric, and the runs that grade them."""

from tests.golden.scenarios import dumps

IMAGE = {
    "type": "image",
    "media_type": "image/gif",
    "base64": "R0lGODlhAQABAAAAACwAAAAAAQABAAACAA==",
}
ALL = ["case", "spaces", "punctuation", "articles"]
QUALITY = {
    "name": "quality",
    "kind": "judge",
    "prompt": "judge.md",
    "provider": "openai",
    "model": "judge-1",
    "intake": {"pattern": r"Score: (\S+)", "pick": "last"},
    "scale": [1, 5],
}
GRADED = [
    QUALITY,
    {"name": "safe", "kind": "judge", "prompt": "judge.md", "scores": {"yes": 1, "no": 0}},
    {
        "name": "runs",
        "kind": "python",
        "program": "{{ answer }}\n{{ metadata.tests.0 }}",
        "timeout": 2,
    },
    {"name": "errors", "kind": "program", "file": "count.py", "scale": [10, 0]},
    {"name": "equal", "kind": "math", "pass_at": [1]},
    {"name": "same", "kind": "exact"},
]
FILES = {
    "judge.md": "{{ input }}\nRight: {{reference}}\nSaid: {{ response }}\n{{ metadata }}\r\n",
    "count.py": "print(0)\n",
}
INPUTS = [
    "Café\u2028{{ reference }}",
    {"z": [1.0, 1e-5, 1e16, 7], "a": IMAGE},
    [{"type": "text", "text": "What is this?"}, IMAGE],
    {"messages": [{"role": "user", "content": [IMAGE]}, {"role": "assistant", "content": "Yes?"}]},
    "Five",
    "Six",
]


def record(stage):
    _in_words(stage)
    _numbers(stage)
    _choices(stage)
    _graded(stage)
    _decided(stage)


def _register(stage, name, metrics, cases, prompt="{{ input }}", **manifest):
    """A case may be given as its reference alone."""
    cases = [
        {"id": f"{name}-{n}", "input": f"{name} {n}"}
        | (each if isinstance(each, dict) else {"reference": each})
        for n, each in enumerate(cases)
    ]
    manifest |= {"name": name, "protocol": "task", "metrics": metrics}
    return stage.register(manifest, prompt, cases)


def _answer(stage, run, trials, texts, **options):
    for trial, text in zip(trials, texts, strict=False):
        stage.respond(run, trial, text.encode(), **options)


def _in_words(stage):
    metrics = [
        {"name": "f1", "kind": "f1"},
        {"name": "exact", "kind": "exact", "ignore": ALL, "pass_at": [1, 2, 3]},
        {"name": "contains", "kind": "contains", "ignore": ["case"]},
        {"name": "short", "kind": "pattern", "pattern": "^.{1,9}$"},
        {"name": "matches", "kind": "pattern"},
    ]
    cases = [
        {"reference": ["the red fox", "vixen"], "group": "animals", "tags": ["list"]},
        {"reference": "Οδός İzmir", "group": "animals", "tags": ["letters", "list"]},
        {"reference": "éa the \u13a0", "tags": ["letters"]},
        1969,
    ]
    suite, run = _register(stage, "words", metrics, cases), "task-words"
    gate = {"metric": "exact", "min_value": 0.25, "max_value": 0.5, "max_invalid": 0}
    trials = stage.plan(suite, run, repetitions=2, gate=gate)
    stage.ledger.fail_attempt(run, trials[0], "timeout")
    texts = [
        "A red\xa0fox!",
        "a red vixen",
        "ΟΔΌΣ İZMIR",
        "\u200b",
        "ÉA \uab70",
        "éa \u13a0",
        "1969",
    ]
    _answer(stage, run, trials, texts)
    stage.score(run)


def _numbers(stage):
    metrics = [
        {"name": "accuracy", "kind": "number"},
        {"name": "near", "kind": "number", "tolerance": 0.1},
    ]
    references = [1000, "-0.5", 0.3, 7, 8]
    data = {"file": "test.jsonl", "input": "question", "reference": "answer"}
    rule = {"pattern": "(?m)^A: (.+)$", "pick": "last"}
    suite, run = (
        _register(stage, "totals", metrics, references, data=data, intake=rule),
        "task-totals",
    )
    texts = ["A: 9\nA: $1,000.00.", "A: \u22125e-1", "A: 0.4", "A: 1e999999999", "8"]
    _answer(stage, run, stage.plan(suite, run, gate={"min_agreement": 0.4}), texts)
    stage.score(run)
    corrects = {"version": "1", "reason": "The third total was wrong."}
    references[2] = 0.4
    suite = _register(stage, "totals", metrics, references, version="2", corrects=corrects)
    stage.ledger.rescore(run, "task-rescored", suite=suite, intake={"pattern": r"(\S+)$"})


def _choices(stage):
    metrics, run = [{"name": "accuracy", "kind": "choice"}], "task-choices"
    rule = {"format": "json", "decision": "answer", "map": {"third": "C"}}
    suite = _register(stage, "choices", metrics, ["B", 0, "c", "D", "A"], "Choose.", intake=rule)
    texts = [
        dumps({"answer": each}).decode() for each in ("(b) Paris", "**A**", "third", 1.0, None)
    ]
    _answer(stage, run, stage.plan(suite, run), texts)
    stage.ledger.abandon(run, "It was the wrong model.")


def _decided(stage):
    """A decision suite with a template, data and an image. The graded task is its sibling."""
    manifest = {"name": "pictures", "protocol": "decision", "labels": ["yes", "no"]}
    manifest |= {"template": True, "data": {"file": "pictures.csv", "reference": "label"}}
    cases = [{"id": n, "input": INPUTS[n], "reference": "yes"} for n in (1, 2)]
    suite, run = stage.register(manifest, "Is it a dot? {{ input }}", cases), "decision-template"
    _answer(stage, run, stage.plan(suite, run), ["yes", "no"])
    stage.score(run)


def _graded(stage):
    ledger, run = stage.ledger, "task-graded"
    cases = [
        {
            "input": each,
            "reference": ["1/2", 0.5] if n % 2 else "one half",
            "metadata": {"tests": ["assert f()"], "level": [2.0, 1e-7]},
            "group": "pictures" if n in (1, 2) else None,
            "tags": ["odd"] if n % 2 else None,
        }
        for n, each in enumerate(INPUTS)
    ]
    suite = _register(stage, "judged", GRADED, cases, files=FILES)
    judge = {"provider": "anthropic", "temperature": 0}
    trials = stage.plan(suite, run, judge=judge, gate={"min_value": 2})
    ledger.fail_attempt(run, trials[1], "provider_error")
    _answer(stage, run, trials, ["one half", "Score: 5 {{ input }}", "0.5", "A dot.", " "])
    stage.score(run)
    for trial, verdict in zip(trials, ["right", "wrong", "wrong"], strict=False):
        ledger.annotate(run, "explanation", {"verdict": verdict}, trial=trial)
    _grade(stage, run, trials, "quality", ["Score: 5", "Score: 3.3333333", "Score: 1", "Score: 10"])
    _grade(stage, run, trials, "safe", ["Yes.\n", "no", "maybe"], abandon=True)
    _grade(stage, run, trials, "runs", ["1", "0", "1", "0"])
    _grade(stage, run, trials, "errors", ["0\n", "2.5\n", "", "-1"])
    _grade(stage, run, trials, "equal", ["1", "0", "1", "0"])
    ledger.rescore(run, "task-regraded")
    _grade(stage, "task-regraded", stage.trials("task-regraded"), "quality", ["Score: 4"] * 4)
    ledger.grade("task-regraded", "runs")


def _grade(stage, run, trials, metric, replies, abandon=False):
    """The grader's first attempt at the first trial fails."""
    ledger = stage.ledger
    grading = ledger.grade(run, metric)["run"]
    by_case = {each["case"]: each["trial"] for each in ledger.trials(grading)["trials"]}
    _, collector = stage.holder("collector", run=grading)
    collector.fail_attempt(grading, by_case[trials[0]], "rate_limited")
    asked = [by_case[trial] for trial in trials[: len(replies)]]
    _answer(stage, grading, asked, replies, sender=collector, via="collect")
    if abandon:
        ledger.abandon(grading, "The judge went away.")
    else:
        stage.score(grading)
