"""The second verifier, written from the manual, gets the same bytes for tasks and their grades."""

import io
import json
import random
import re
import sys
from pathlib import Path

import pytest

from evidence_ledger import Submission
from evidence_ledger.protocols.task import matching, metrics
from evidence_ledger.records.characters import is_blank
from evidence_ledger.records.interface import every
from tests.audit.forger import exported
from tests.chain.second import tasks, verifier
from tests.golden.scenarios import Stage
from tests.golden.scenarios import task as scenario
from tests.protocols.task.tasks import scored, task

WORDS = [
    *["a", "An", "THE", "the_", "fox", "Fox.", "fox's", "éa", "a\u0301", "ΟΔΟΣ", "οδος", "İ", "ß"],
    *["\u13a0", "\uab70", "\U0001e900", "\u200b", "\x1c", "\xa0", "\n", "\t", "-", "{{ input }}"],
]
NUMBERS = [0, 1, -1, 0.5, 1.1, 1000, 1e-7, 1e21, "1,000", "$1.10"]
NUMBER_PIECES = [*"0011.,-+$ e5\u2212€", "\\$", ",000", "000", "e-7", "1.2"]
CHOICE_PIECES = [*"ABCabc().:*[] \n", "**", "(b)", "Paris"]
JSON_VALUES = [1.0, 1e-5, 1e16, -0.0, 12, True, "é\u2028\x7f\x00", [], {}, scenario.IMAGE]
PLACEHOLDERS = ["input", "reference", "\tanswer", "metadata", "metadata.a.b", "metadata.z.1.y.x"]


def replayed(ledger):
    """How many findings of each run the second verifier took on trust."""
    return verifier.verify(io.BytesIO(exported(ledger)), ledger.identity()["vkey"])


class Draw(random.Random):
    def some(self, items, least=0):
        return self.sample(items, self.randint(least, len(items)))

    def text(self, pieces, most=5):
        return "".join(self.choices(pieces, k=self.randint(1, most)))

    def phrase(self):
        return self.text(WORDS + [" "] * 9, 7)

    def value(self, depth=2):
        shapes = [*JSON_VALUES, *scenario.INPUTS[2:4]]
        if depth and self.random() < 0.6:
            shapes = [[self.value(depth - 1)], {"z": self.value(depth - 1), "a": None}]
        return self.choice(shapes)

    def family(self):
        """Metrics that go together, with what draws a reference and an answer for them."""
        ignoring = [
            {"kind": kind, "ignore": self.some(list(matching.IGNORABLE), 1)}
            for kind in ("exact", "contains", "f1")
        ]
        near = {"kind": "number", "tolerance": self.choice([0.1, 1e-7, 1])}
        return self.choice(
            [
                ([*ignoring, {"kind": "f1"}, {"kind": "exact"}], self.phrase, self.phrase),
                (
                    [{"kind": "number", "pass_at": [1, 2]}, near],
                    lambda: self.choice(NUMBERS),
                    lambda: self.text(NUMBER_PIECES, 4),
                ),
                (
                    [{"kind": "choice"}, {"kind": "choice", "choices": ["c", "Paris", "A", "B"]}],
                    lambda: self.choice(["A", "(b)", "C.", 0, "2"]),
                    lambda: self.text(CHOICE_PIECES, 4),
                ),
                (
                    [{"kind": "pattern", "pass_at": [3]}, {"kind": "pattern", "pattern": "[Ff]ox"}],
                    lambda: self.choice(["^a", r"\bthe", "é.", "ß|İ"]),
                    self.phrase,
                ),
            ]
        )

    def template(self):
        names = self.some([*PLACEHOLDERS, "response"])
        body = "".join(f"{self.choice(['', '{', '} '])}{{{{{name} }}}}" for name in names)
        return body + "{{response}}" + self.choice(["", "\n", "\r\n", "\n\n", "\r"])

    def graders(self):
        judge = {"kind": "judge", "prompt": "j", "provider": "openai"}
        scale = self.choice([[1, 5], [1.5, -0.25], [0, 1]])
        return [
            judge | {"scale": scale, "intake": {"pattern": "=([^=]*)", "pick": "last"}},
            judge | {"model": "m", "scores": {"yes": 1, "Yes": 0.5, "no": 0, "No": 0, "ς": -2}},
            {"kind": "python", "program": self.template(), "pass_at": [1, 2]},
            {"kind": "program", "file": "p", "scale": scale, "timeout": 0.5},
            {"kind": "math"},
        ]

    def reply(self):
        said = ["0", "1", "1.", "0.3333335", "1.2500005", "5", "9", "yes", "YES", "NO.", "Σ", ""]
        return self.choice(["", "", "="]) + self.choice(said) + self.choice(["", "\n"])


def collected(ledger, run, draw, say):
    """Some trials are retried, and some stay missing."""
    for trial in every("trials", ledger.trials, run):
        if draw.random() < 0.15:
            ledger.fail_attempt(run, trial["trial"], draw.choice(["timeout", "rate_limited"]))
        if draw.random() < 0.9:
            ledger.respond(run, trial["trial"], say().encode())
    if draw.random() < 0.2:
        ledger.abandon(run, "Enough.")
    else:
        ledger.seal(run)
        ledger.score(run)


@pytest.mark.parametrize("seed", range(24))
def test_it_agrees_on_a_generated_task_and_its_gradings(seed, tmp_path):
    draw = Draw(seed)
    entries, reference, answer = draw.family()
    entries = draw.some(entries + draw.some(draw.graders()), len(entries))
    named = [entry | {"name": f"m {n}"} for n, entry in enumerate(entries)]
    cases = [
        {
            "id": f"c{n}",
            "input": draw.value(),
            "reference": draw.choice(
                [reference(), [reference()], [reference(), None, reference()]]
            ),
            "metadata": {
                "z": [0, {"y.x": draw.value()}],
                "a": {"b": 0},
                "a.b": draw.choice([0.5, 2.0, "x", scenario.IMAGE]),
            },
            "group": draw.choice([None, "c0", "g"]) if n else None,
            "tags": draw.some(["x", "y"]) or None,
        }
        for n in range(draw.randint(1, 8))
    ]
    for case in cases:
        case["metadata"] = json.loads(json.dumps(case["metadata"]).replace("1e+16", "1e+21"))
    rule = draw.choice([{}, {"strip": True, "map": {"a": "A"}}, {"pattern": "([^-]+)"}])
    manifest = {"name": "drawn", "protocol": "task", "metrics": named, "intake": rule}
    manifest["files"] = {"j": draw.template(), "p": "print(1)  # é\x7f\x01\n"}
    gate = {"min_value": 0.25, "max_value": 0.5, "metric": draw.choice(named)["name"]}
    with Stage(tmp_path / "ledger", seed) as stage:
        ledger, suite = stage.ledger, stage.register(manifest, "Answer.", cases)
        stage.plan(suite, "r", repetitions=draw.randint(1, 3), gate=gate | {"max_missing": 1})
        collected(ledger, "r", draw, answer)
        ledger.rescore("r", "anew", intake={"pattern": "([^.]+)", "pick": "first"})
        gradings = [ledger.grade("r", m)["run"] for m in ledger.run("r").get("awaits_grading", ())]
        for grading in gradings:
            collected(ledger, grading, draw, draw.reply)
        assert replayed(ledger) == dict.fromkeys(["r", "anew", *gradings], 0)


def test_it_gives_the_same_value_to_many_generated_answers():
    draw, outcomes = Draw(0), set()
    for _ in range(4000):
        entries, reference, answer = draw.family()
        said, right = answer(), str(reference())
        for entry in entries:
            ours = metrics.KINDS[entry["kind"]](entry | {"name": "m"}, {}).value(said, [right])
            assert ours == tasks.value(entry, said, right), (entry, said, right)
            outcomes.add((entry["kind"], bool(ours)))
    assert len(outcomes) == 6 * 2


def test_it_reads_the_same_number_in_many_generated_texts():
    draw = Draw(0)
    texts = [draw.text(NUMBER_PIECES, 6) for _ in range(20_000)]
    assert [text for text in texts if matching.number(text) != tasks.number(text)] == []


def test_it_has_the_same_letters_and_blanks_in_all_of_unicode():
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    assert matching.normalised(everything, ["case"]) == tasks.small(everything)
    assert "".join(filter(is_blank, everything)) == "".join(tasks.BLANK.findall(everything))


def test_its_patterns_are_those_on_the_page():
    page = (Path(__file__).parents[2] / "docs/reference/format.md").read_text("utf-8")
    assert re.search(r"```regex\n(.*)\n", page)[1] == tasks.NUMBER
    assert f"``{tasks.LEADING}``" in page


def test_it_agrees_on_gsm8k(ledger, shared):
    lines = (shared / "gsm8k/example_model_solutions.jsonl").read_text("utf-8").splitlines()
    rows = list(map(json.loads, lines))
    answers = (shared / "gsm8k/test.jsonl").read_text("utf-8").splitlines()
    references = [json.loads(line)["answer"].rpartition("#### ")[2] for line in answers]
    rule = {"pattern": "(?m)^A: (.+)$", "pick": "last"}
    suite = task(references, {"name": "accuracy", "kind": "number"}, intake=rule)
    right = {"6b_finetuning": 286, "6b_verification": 515}
    right |= {"175b_finetuning": 458, "175b_verification": 742}
    for model, count in right.items():
        ledger.plan(ledger.register(suite)["id"], model, model, retrospective=True)
        solutions = [
            Submission(row[model]["solution"].encode(), case=f"{n:04}")
            for n, row in enumerate(rows)
        ]
        ledger.respond_many(model, solutions, receipts=False)
        ledger.seal(model)
        assert ledger.score(model)["metrics"]["accuracy"]["total"] == count
    assert replayed(ledger) == dict.fromkeys(right, 0)


def test_it_agrees_on_the_golden_scenario_and_says_what_it_took_on_trust(tmp_path):
    with Stage(tmp_path / "ledger") as stage:
        scenario.record(stage)
        ledger = stage.ledger
        trusted = {run: count for run, count in replayed(ledger).items() if count}
        assert trusted == {"task-choices": 5}
        for run in ("task-words", "task-graded.quality"):
            ledger.redact(run, "Private.", trial=ledger.responses(run)["responses"][0]["trial"])
        ledger.redact("task-graded", "Private.", inputs=True)
        trusted |= {"task-words": 1, "task-graded.quality": 1, "task-graded": 4, "task-regraded": 4}
        assert {run: count for run, count in replayed(ledger).items() if count} == trusted


def test_it_agrees_that_a_question_is_too_long_to_ask(ledger):
    python = {"name": "runs", "kind": "python", "program": "{{ response }}" * 16}
    longest = "x" * (2**20 - 1)
    report = scored(ledger, task(["a", "b"], python), [longest, longest + "x"])
    assert [bool(each["grader_inputs"]) for each in report["trials"]] == [True, False]
    assert replayed(ledger) == {"r": 0}
