"""The synthetic control."""

import pytest

from evidence_ledger import read_suite


def decisions(report):
    return [(trial["status"], trial["decision"]) for trial in report["trials"]]


@pytest.mark.parametrize("label", ["permit", "deny", "hold"])
def test_each_constant_gets_20_of_60_and_says_that_it_is_synthetic(bench, starter, label):
    bench.ledger.plan(bench.ledger.register(starter)["id"], "r", "control")
    ran = bench.collect("r", "--provider", f"constant:{label}", "--score")
    report = bench.ledger.report("r")
    assert (report["agreements"], report["planned_trials"]) == (20, 60)
    assert set(decisions(report)) == {("valid", label)}
    assert report["provenance"]["by_arrival"] == {"synthetic": 60}
    assert report["provenance"]["flags"] == ["synthetic_control"]
    assert "(a synthetic control)" in ran.out
    assert b"synthetic control" in bench.stored()[0]["response"]


@pytest.mark.parametrize(("name", "label"), [("llmbar-natural", "b"), ("bbh-hyperbaton", "(A)")])
def test_the_control_meets_the_patterns_of_published_suites(bench, shared, name, label):
    bench.ledger.plan(bench.ledger.register(read_suite(shared / name))["id"], "r", "control")
    bench.collect("r", "--provider", f"constant:{label}", "--limit", 1, code=3)
    assert ("valid", label) in decisions(bench.report())


@pytest.mark.parametrize(
    "intake",
    [
        {"strip": False},
        {"pattern": r"(?m)^Answer: (\w+)$"},
        {"pattern": r"(?is)<think>.+?</think>\s*<answer>\s+([a-z]+)</answer>"},
        {"pattern": r"\AStep \d{2,}[^\w\s]\W\S (?:none|is (?P<a>permit|deny))\.\z"},
        {"pattern": r"\Q**\E\p{L}+: (?<a>\pL+)?!"},
        {"pattern": r"Verdict: ([YN])", "map": {"Y": "permit", "N": "deny"}},
        {"pattern": r"^\Q(*\E{2}[(|)]<0>@ (?:no|(?:it )?is (\w+)){1,2}[[:digit:]]\x21$"},
        {"format": "json"},
        {"format": "json", "decision": "verdict", "non_blank": ["why"]},
    ],
)
def test_the_control_is_valid_under_the_run_s_own_intake(bench, intake):
    bench.plan(intake=intake)
    bench.collect("r", "--provider", "constant:deny")
    assert decisions(bench.report()) == [("valid", "deny")]


def test_the_control_fills_whatever_the_contract_requires(bench):
    members = {
        "decision": {"enum": ["permit", "deny"]},
        "id": {"type": "integer"},
        "cites": {"type": "string"},
        "confidence": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        "steps": {"type": "integer", "minimum": 3, "multipleOf": 5},
        "codes": {"type": "array", "items": {"type": "string"}, "minItems": 2, "uniqueItems": True},
        "ticket": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]+$"},
        "essay": {"type": "string", "minLength": 40},
        "detail": {"$ref": "#/$defs/detail"},
    }
    detail = {"properties": {"sure": {"anyOf": [{"type": "boolean"}]}}, "required": ["sure"]}
    schema = {
        "type": "object",
        "properties": members,
        "required": list(members),
        "additionalProperties": False,
        "$defs": {"detail": {"allOf": [detail, {"type": "object"}]}},
    }
    references = {"field": "cites", "records": "documents", "id": "name"}
    bench.plan(
        cases=[{"id": n, "documents": [{"name": f"d{n}"}]} for n in (1, 2)],
        intake={"format": "json", "echo": "id", "references": references},
        schema=schema,
    )
    bench.collect("r", "--provider", "constant:deny")
    assert decisions(bench.report()) == [("valid", "deny")] * 2


@pytest.mark.parametrize(
    ("label", "pattern", "said"),
    [("Deny", "(.*)", "not one of the labels (permit, deny)"), ("deny", r"(p\w+)", "cannot write")],
)
def test_a_control_that_cannot_be_valid_records_nothing(bench, label, pattern, said):
    bench.plan(intake={"pattern": pattern})
    assert said in bench.collect("r", "--provider", f"constant:{label}", code=1).err
    assert bench.events("trial.started") == []


def test_a_control_cannot_finish_a_model_s_run(bench, vendor):
    bench.plan(cases=2)
    bench.ask(vendor, "--limit", 1, code=3)
    assert "frozen" in bench.collect("r", "--provider", "constant:permit", code=2).err
