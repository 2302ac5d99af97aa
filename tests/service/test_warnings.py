"""Each way to raise a figure that a warning shows. The threat model names these tests."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_ledger import Ledger, Submission
from evidence_ledger.audit.verify import verify_bundle
from evidence_ledger.records import strict_json
from evidence_ledger.records.interface import every
from evidence_ledger.runs import evidence, likeness
from evidence_ledger.service import scoring
from evidence_ledger.service.auditing import verify_ledger
from tests.audit.forger import tamper
from tests.protocols.task.tasks import EXACT, JUDGE, graded, questions, scored, task
from tests.service.kit import (
    answer,
    assert_sound,
    case,
    finish,
    folder_of,
    holder,
    parity,
    plan,
    refused,
    suite,
)

CORRECTS = {"version": "2", "corrects": {"version": "1", "reason": "Some cases were unfair."}}
Z2 = 1.959963984540054**2


def warned(ledger, run="r"):
    """A run's warnings by code. Every run's must be the same in its views and in `verify`."""
    verdict = verify_ledger(folder_of(ledger), key=ledger.identity()["vkey"])
    assert verdict.failures == []
    for each in verdict.runs:
        live = ledger.run(each.run)["context"]
        assert json.dumps(each.context, sort_keys=True) == json.dumps(live, sort_keys=True)
    context = ledger.run(run)["context"]
    if context["state"] == "scored":
        assert ledger.report(run)["context"] == context
    return {each["code"]: each for each in context["warnings"]}


def answer_all(ledger, run, body):
    trials = every("trials", ledger.trials, run, state="open")
    ledger.respond_many(run, [Submission(body, each["trial"]) for each in trials])


def odd(ledger, run="r", over=None, **options):
    """Scores a candidate that always says odd."""
    plan(ledger, run, over, **options)
    answer_all(ledger, run, b"odd")
    return finish(ledger, run)


def rescored(ledger, corrected, run="r", new="again"):
    return ledger.rescore(run, new, suite=ledger.register(corrected)["id"])


def worded(texts, **more):
    return [{"id": f"c{n}", "input": t, "reference": "odd", **more} for n, t in enumerate(texts)]


def test_an_honest_run_has_no_warning_and_costs_no_replay(ledger, starter, monkeypatch):
    odd(ledger, over=suite(intake={"strip": True}), intake={"strip": True}, repetitions=2)
    odd(ledger, "sibling", suite(name="other"), intake={})
    odd(ledger, "starter", starter)
    scored(ledger, task(["a", "b"], JUDGE), ["a", "a"], "judged", judge={"base_url": "x"})
    graded(ledger, ["Score: 5"] * 2, "judged")
    monkeypatch.delattr(scoring, "replayed")
    for slow in ("values", "provisional", "Rereading"):
        monkeypatch.delattr(evidence, slow)
    assert [warned(ledger, each["run"]) for each in ledger.runs()["runs"]] == [{}] * 5


def test_a_sealed_run_is_not_replayed_to_be_shown(ledger, monkeypatch):
    monkeypatch.delattr(scoring, "replayed")
    ledger.respond("r", plan(ledger)[0], b"even")
    assert ledger.seal("r")["context"]["warnings"] == []


def test_a_rule_that_maps_ids_to_references(ledger, starter):
    inputs = list(map(json.loads, starter.inputs))
    key = {i["evaluation_id"]: c.reference for i, c in zip(inputs, starter.cases, strict=True)}
    plan(ledger, over=starter, intake={"pattern": '"evaluation_id": "([^"]+)"', "map": key})
    trials = every("trials", ledger.trials, "r")
    ledger.respond_many("r", [Submission(answer(t["input"], "permit"), t["trial"]) for t in trials])
    assert warned(ledger)["own_intake"]["headline"] == {}
    assert finish(ledger)["agreements"] == 60
    warning = warned(ledger)["own_intake"]
    assert (warning["intake"]["map"], warning["unread"]) == (key, 0)
    assert warning["headline"]["agreements"] == [*key.values()].count("permit") < 60


def test_a_rule_that_turns_a_tasks_answers_into_references(ledger):
    rule = {"map": {"first": "a", "second": "b"}}
    assert scored(ledger, task("abc"), ["first", "second", "c"], intake=rule)["value"] == 1
    assert warned(ledger)["own_intake"]["headline"]["value"] == 0.333333


def test_redacting_a_response_does_not_hide_the_figure_under_the_suites_rule(ledger):
    trials = plan(ledger, intake={"map": {"E": "even"}})
    for trial, body in zip(trials, [b"E", b"odd", b"E", b"odd"], strict=True):
        ledger.respond("r", trial, body)
    finish(ledger)
    assert warned(ledger)["own_intake"]["headline"]["agreements"] == 2
    ledger.redact("r", "Private.", trial=trials[1])
    warning = warned(ledger)["own_intake"]
    assert (warning["headline"]["agreements"], warning["unread"]) == (1, 1)


def test_a_correction_that_drops_the_failed_cases(ledger):
    odd(ledger, over=suite(range(20)), gate={"min_agreement": 0.9})
    ledger.retract("r", "It failed.")
    assert rescored(ledger, suite(range(1, 20, 2), **CORRECTS))["agreements"] == 10
    found = warned(ledger, "again")
    assert list(found) == ["derived", "cases_dropped", "source_retracted", "gate_dropped"]
    dropped = found["cases_dropped"]
    assert (dropped["count"], dropped["planned_trials"]) == (10, 20)
    assert dropped["headline"]["agreement_over_planned_trials"] == 0.5
    assert found["source_retracted"]["reason"] == "It failed."
    assert found["gate_dropped"]["gate"] == {"min_agreement": 0.9}


def test_a_second_rescore_washes_nothing_out(ledger):
    plan(ledger, gate={"max_missing": 0})
    answer_all(ledger, "r", b"odd")
    ledger.abandon("r", "It looked bad.")
    rescored(ledger, suite([1, 3], **CORRECTS))
    ledger.rescore("again", "clean")
    sources = {code: each["source"] for code, each in warned(ledger, "clean").items()}
    left = ("cases_dropped", "source_abandoned", "gate_dropped")
    assert sources == {"derived": "again"} | dict.fromkeys(left, "r")


def test_a_correction_that_moves_the_failed_cases_to_another_split(ledger):
    odd(ledger, over=suite([case(n, split="test") for n in range(4)]), split="test")
    moved = [case(n, split="test" if n % 2 else "dev") for n in range(4)]
    rescored(ledger, suite(moved, **CORRECTS))
    assert warned(ledger, "again")["cases_dropped"]["count"] == 2


def test_a_correction_that_fits_the_references_to_the_responses(ledger):
    odd(ledger)
    rescored(ledger, suite([case(n, reference="odd") for n in range(4)], **CORRECTS))
    warning = warned(ledger, "again")["references_changed"]
    assert (warning["count"], warning["headline"]["agreements"]) == (2, 2)


def test_a_correction_that_loosens_a_metric_or_ungroups_the_cases(ledger):
    scored(ledger, task([{"reference": "a", "group": "g"}] * 2), ["a or b"] * 2)
    assert rescored(ledger, task("aa", EXACT | {"kind": "contains"}, **CORRECTS))["value"] == 1
    found = warned(ledger, "again")
    assert found["rules_changed"]["parts"] == ["groups", "metrics"]
    assert found["derived"]["headline"]["value"] == 0


def test_a_kinder_judge_than_the_suites(ledger):
    scored(ledger, task("ab", JUDGE), "ab")
    graded(ledger, ["Score: 1"] * 2)
    ledger.rescore("r", "again", judge={"model": "kind-1"})
    found = warned(ledger, "again")
    assert [found["own_judge"][k]["model"] for k in ("judge", "suite_judge")] == [
        "kind-1",
        "judge-1",
    ]
    assert (found["rules_changed"]["parts"], found["derived"]["headline"]["value"]) == (
        ["judge"],
        1,
    )


@pytest.mark.parametrize(
    "disguised", ["Is it 1? ", "is  IT\n1?", "Is\xa0it \uff11?", "Is i\u200bt 1?\ufeff"]
)
def test_a_copy_of_a_held_out_split_with_other_spacing(ledger, disguised):
    for run, text in (("first", "Is it 1?"), ("r", disguised), ("other", "Is it 2?")):
        cases = worded([{"ask": [text]}], split="test")
        odd(ledger, run, suite(cases, name=run, held_out=["test"]), split="test")
    assert warned(ledger) == {}
    context = ledger.run("r")["context"]
    assert [each["run"] for each in context["siblings"]] == ["first"]
    assert context["splits"] == [{"split": "test", "held_out": True, "uses": 2, "this_use": 2}]
    assert_sound(ledger)


@given(st.text(st.characters(codec="utf-8")))
def test_a_likeness_does_not_depend_on_spacing_or_on_how_json_spells_the_text(text):
    assert likeness.of(strict_json.dumps(text)) == likeness.of(json.dumps(f"\n{text} ").encode())


def test_inputs_read_alike_only_if_all_but_their_texts_is_the_same():
    def of(value):
        return likeness.of(json.dumps(value).encode())

    assert of({"a": [1.0, " X"], "b": {}}) == of({"b": {}, "a": [1, "x"]})
    unlike = [1, "1", [1], ["1"], [[1]], True, "true", None, [], {}, 0, "", 2**64, 2**64 + 1]
    unlike += [{"a": "b"}, {"A": "b"}, ["a", "b"], ["b", "a"], [["a"], "b"], ["a", ["b"]], ["a b"]]
    assert len(set(map(of, unlike))) == len(unlike)


@pytest.mark.parametrize("twin", [{"version": "1 "}, {"name": "parity\u200b"}])
def test_a_suite_whose_name_and_version_read_like_anothers(ledger, twin):
    odd(ledger)
    odd(ledger, "twin", suite([1, 3], **twin))
    odd(ledger, "later", suite(version="2"))
    (other,) = warned(ledger)["lookalike_suites"]["suites"]
    assert twin.items() <= other.items()
    assert [list(warned(ledger, run)) for run in ("twin", "later")] == [["lookalike_suites"], []]


@pytest.mark.parametrize("others", ["scored", "open", "held back"])
def test_collecting_the_first_plan_last(ledger, others):
    over = suite([case(n, split="test") for n in range(4)], held_out=["test"])
    trials = {run: plan(ledger, run, over, split="test") for run in "abcde"}

    def uses():
        return [ledger.run(run)["context"]["splits"][0]["this_use"] for run in "abcde"]

    assert uses() == [1, 2, 3, 4, 5]
    for run in "bcdea":
        for trial in trials[run][others == "held back" and run != "a" :]:
            ledger.respond(run, trial, b"odd")
        if others == "scored" or run == "a":
            finish(ledger, run)
    assert uses() == ([5] * 5 if others == "held back" else [5, 1, 2, 3, 4])
    warned(ledger, "a")


def test_sealing_the_losers_and_never_scoring_them(ledger):
    for run in ("sealed", "open", "untouched"):
        plan(ledger, run, suite([0, 1, 2]))
    answer_all(ledger, "sealed", b"odd")
    answer_all(ledger, "open", b"odd")
    ledger.seal("sealed")
    odd(ledger, over=suite([0, 1, 2]))
    sealed, still_open = warned(ledger)["unscored_siblings"]["siblings"]
    assert (sealed["run"], sealed["headline"]["agreements"]) == ("sealed", 1)
    assert (still_open["run"], still_open["headline"]) == ("open", {})
    ledger.score("sealed")
    assert ledger.run("sealed")["headline"] == sealed["headline"]
    finish(ledger, "open")
    assert warned(ledger) == {}


def test_never_scoring_the_grades_of_the_losers(ledger):
    for run in ("r", "ungraded", "loser"):
        scored(ledger, task("ab", JUDGE), [run, run], run)
    graded(ledger, ["Score: 5"] * 2)
    grading = ledger.grade("loser", "quality")["run"]
    for trial in questions(ledger, grading).values():
        ledger.respond(grading, trial["trial"], b"Score: 2")
    ledger.seal(grading)
    found = warned(ledger)["ungraded_siblings"]["siblings"]
    assert {e["run"]: e["headline"].get("value") for e in found} == {"ungraded": None, "loser": 2}


def test_five_inputs_under_many_ids(ledger):
    cases = [case(n % 5, id=f"c{n}", reference="odd") for n in range(1000)]
    assert odd(ledger, over=suite(cases))["interval"][0] > 0.99
    warning = warned(ledger)["repeated_inputs"]
    assert (warning["cases"], warning["inputs"]) == (1000, 5)
    assert warning["interval"] == [round(5 / (5 + Z2), 6), 1]


def test_repeating_only_the_easy_input_with_other_spacing(ledger):
    cases = [*worded("one" + " " * n for n in range(9)), case(2)]
    assert odd(ledger, over=suite(cases), repetitions=2)["agreement_over_planned_trials"] == 0.9
    grouped = [each | {"group": parity(each["input"] != 2)} for each in cases]
    expected = odd(ledger, "grouped", suite(grouped, name="grouped"))["interval"]
    warning = warned(ledger)["repeated_inputs"]
    assert (warning["inputs"], warning["value"], warning["interval"]) == (2, 0.5, expected)
    assert warned(ledger, "grouped") == {}


def test_repeated_inputs_under_a_judge(ledger):
    scored(ledger, task([{"input": "same", "reference": "a"}] * 4, JUDGE), "abcd")
    assert warned(ledger)["repeated_inputs"]["interval"] is None
    graded(ledger, ["Score: 5"] * 4)
    assert warned(ledger)["repeated_inputs"]["interval"] == [round(1 + 4 / (1 + Z2), 6), 5]


def test_an_input_that_is_repeated_only_in_another_split_is_no_repeat(ledger):
    over = suite([case(1, split="dev"), case(1, id="twin", split="test"), case(2, split="test")])
    odd(ledger, over=over, split="test")
    odd(ledger, "all", over)
    assert (warned(ledger), warned(ledger, "all")["repeated_inputs"]["inputs"]) == ({}, 2)


def test_redacted_inputs_leave_only_exact_copies_in_sight(ledger):
    odd(ledger, over=suite(worded(["One", "One", "One ", "Two"])))
    odd(ledger, "other", suite(worded(["Two "]), name="other"))
    assert warned(ledger)["repeated_inputs"]["inputs"] == 2
    ledger.redact("r", "Private.", inputs=True)
    assert warned(ledger)["repeated_inputs"]["inputs"] == 3
    assert ledger.run("other")["context"]["siblings"] == []
    assert_sound(ledger, exit_code=3)


def test_a_bundle_that_withholds_the_source_still_says_derived_and_retracted(ledger, cli, tmp_path):
    odd(ledger)
    ledger.retract("r", "It failed.")
    rescored(ledger, suite([1, 3], **CORRECTS))
    cli("export", tmp_path / "part.zip", "--run", "again", "--ledger", folder_of(ledger))
    verdict = verify_bundle(tmp_path / "part.zip", key=ledger.identity()["vkey"])
    codes = [each["code"] for each in verdict.runs[1].context["warnings"]]
    assert verdict.exit_code == 3
    assert {"derived", "source_retracted"} <= {*codes}


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE repeats SET cases = '[]'",
        "DELETE FROM repeats",
        "DELETE FROM near_overlaps WHERE suite < other",
        "DELETE FROM near_overlaps",
    ],
)
def test_editing_the_tables_hides_no_warning(ledger, statement):
    odd(ledger, over=suite(worded(["one", "one"])))
    plan(ledger, "other", suite(worded(["one "]), name="other"))
    tamper(folder_of(ledger), statement)
    with Ledger(folder_of(ledger)) as reopened, refused("ledger_damaged"):
        reopened.report("r")


def test_sending_the_passed_responses_again_to_a_new_suite_shows_only_as_a_sibling(ledger):
    odd(ledger, "pilot")
    context = odd(ledger, over=suite([1, 3], name="easy"))["context"]
    (pilot,) = context["siblings"]
    assert (context["warnings"], pilot["agreements"], pilot["planned_trials"]) == ([], 2, 4)


def test_a_collector_sees_no_warning(ledger):
    odd(ledger, intake={"strip": True})
    assert "warnings" not in json.dumps(holder(ledger).run("r"))


def test_every_writer_shows_the_warnings_above_the_figures(ledger, cli):
    repeated = [case(n % 4, id=f"c{n}") for n in range(8)]
    odd(
        ledger, over=suite(repeated), gate={"min_agreement": 0.9}, intake={"map": {"<kbd>x": "odd"}}
    )
    ledger.retract("r", "It failed.")
    rescored(ledger, suite(repeated[1::2], **CORRECTS))
    ledger.register(suite(version="2 "))
    plan(ledger, "loser", suite(name="other"))
    answer_all(ledger, "loser", b"even")
    ledger.seal("loser")
    expected = (
        "Under the suite",
        "judged anew",
        "leaves out 4 cases",
        "Its result: 4 of 8 agree",
        "was retracted: It failed",
        "froze a gate",
        "have 2 distinct inputs",
        "sealed, 2 of 4 agree",
        "Lookalike suite",
    )
    place = "--ledger", folder_of(ledger)
    for figure, *command in (
        ("4 trials planned", "report", "again"),
        *(("4 trials planned", "report", "again", "--format", f) for f in ("md", "html", "junit")),
        ("4 trials planned", "gate", "again", "--min-agreement", "0.5"),
        ("100.0%", "compare", "again", "r", "--shared-cases"),
        ("byte for byte: 4 of 4", "verify"),
    ):
        text = " ".join(cli(*command, *place, code=None).out.split())
        assert "<kbd>x" not in text or command[-1] not in ("html", "junit")
        assert all(0 <= text.find(each) < text.index(figure) for each in expected), (command, text)


def test_the_threat_model_names_tests_that_exist():
    tests = Path(__file__).parents[1]
    page = (tests.parent / "docs/design/threat-model.md").read_text(encoding="utf-8")
    source = "".join(path.read_text(encoding="utf-8") for path in tests.rglob("test_*.py"))
    named = set(re.findall(r"`(test_\w+)`", page))
    assert named
    assert named <= set(re.findall(r"def (test_\w+)", source))
