import json
import os
import re

import pytest

from evidence_ledger import Submission
from evidence_ledger.api.render.wording import percent
from evidence_ledger.records import limits

HOSTILE = "\x1b]0;x\x07\x1b[2J\x9b1m\r\n\u202e\x7f[bold red]:smile:"


def rows(text):
    return [line.split() for line in text.split("\n")]


def call(model, reply):
    return {"call": json.dumps({"reported_model": model, "response_id": reply}).encode()}


def test_a_sealed_empty_plan_is_all_missing_and_no_accuracy(desk, starter_folder):
    desk.plan(suite=starter_folder)
    desk("seal", "r")
    report = desk("score", "r", "--json").json
    assert report["planned_trials"] == len(report["trials"]) == 60
    assert report["status_counts"] == {"valid": 0, "invalid": 0, "missing": 60}
    assert repr(report["agreement_over_planned_trials"]) == "0.0"
    assert report["agreement_over_valid_responses"] is None
    assert report["production_authorization"] == "not_assessed"
    assert "no estimate of the candidate's accuracy" in desk("report", "r").out


@pytest.fixture
def mixed(desk):
    """Two trials agree (one on a retry), two wrongly permit, one tries to, and one is missing."""
    references = ["permit", "deny", "hold", "deny", "deny", "hold"]
    cases = [
        {"id": f"c{n}", "input": {"id": n}, "reference": r, "group": f"g{n // 3}", "tags": [r[0]]}
        for n, r in enumerate(references)
    ]
    intake = {"format": "json", "decision": "d", "non_blank": ["why"]}
    trials = list(
        dict(sorted(desk.plan(suite=desk.suite(cases=cases, intake=intake)).items())).values()
    )
    desk.ledger.fail_attempt("r", trials[3], "provider_error")
    desk.ledger.fail_attempt("r", trials[5], "timeout")
    answers = [("permit", "a"), ("permit", "a"), ("permit", "a"), ("deny", "a"), ("permit", " ")]
    for trial, (decision, why) in zip(trials, answers, strict=False):
        desk.ledger.respond("r", trial, json.dumps({"d": decision, "why": why}).encode())
    return trials


def test_the_matrix_and_the_disagreements_come_before_any_percentage(desk, mixed):
    before, _, after = desk("score", "r", "--seal").out.partition("%")
    assert "6 trials planned: 4 valid, 1 invalid, 1 missing" in before
    for row in (
        ["reference", "permit", "deny", "hold", "invalid", "missing"],
        ["permit", "1", "0", "0", "0", "0"],
        ["deny", "1", "1", "0", "1", "0"],
        ["hold", "1", "0", "0", "0", "1"],
        ["c1", "deny", "permit", mixed[1]],
        ["c2", "hold", "permit", mixed[2]],
        ["c4", "blank_text", "/why", mixed[4]],
    ):
        assert row in rows(before)
    assert re.search(r"invalid +blank_text +1 .*\nmissing +timeout +1 ", before)
    assert before.endswith("Agreement over planned trials: 2 of 6 (33.3")
    assert "Agreement over valid responses: 2 of 4 (50.0%)" in after


def test_the_terminal_shows_permits_retries_and_the_breakdown(desk, mixed):
    out = desk("score", "r", "--seal").out
    for line in (
        "Permits on deny cases: 1 of 3",
        "Permits on hold cases: 1 of 2",
        f"Attempted permits, in invalid responses: 1\n  c4 (reference deny), trial {mixed[4]}",
        "With 1 retried trial counted as missing: 16.7%",
        "Had every invalid and missing trial agreed: 66.7%",
        "from 2 independent groups",
        "Production authorisation: not assessed",
    ):
        assert line in out
    assert ["g1", "3", "1", "1", "1", "1", "33.3%"] in rows(out)
    assert ["h", "2", "1", "0", "1", "0", "0.0%"] in rows(out)


def test_five_of_five_has_an_interval_with_width(desk):
    cases = [{"id": n, "input": n, "reference": "deny"} for n in range(5)]
    for trial in desk.plan(suite=desk.suite(cases=cases)).values():
        desk.ledger.respond("r", trial, b"deny")
    assert "95% interval: 56.6% to 100.0%" in desk("score", "r", "--seal").out


def test_rounding_never_claims_all_or_none():
    shares = [0.0, 0.000001, 0.5, 0.999999, 1.0]
    assert list(map(percent, shares)) == ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]


@pytest.mark.parametrize("state", ["open", "sealed"])
def test_a_run_that_is_not_scored_shows_counts_only(desk, mixed, state):
    if state == "sealed":
        desk("seal", "r")
    shown = desk("report", "r").out
    assert "4 valid, 1 invalid, 1 " in shown
    for out in (shown, desk("report", "r", "--json").out):
        assert not re.search("%|agree|permit", out)
    assert "%" not in desk("runs").out
    desk("report", "r", "--output", "out", code=2)
    assert not os.path.exists("out")


def test_score_seals_only_when_asked_and_goes_on_from_a_seal(desk, mixed):
    assert "Seal it first" in desk("score", "r", "--output", "out", code=2).err
    desk("seal", "r")
    desk("score", "r", "--seal", "--output", "out")
    assert "evidence-ledger report r" in desk("score", "r", "--seal", code=2).err


def test_an_existing_folder_is_refused_before_anything_is_sealed(desk, mixed):
    desk.write("out/report.json", "an earlier report")
    assert "already exists" in desk("score", "r", "--seal", "--output", "out", code=1).err
    assert desk.ledger.run("r")["state"] == "open"
    assert desk.snapshot("out") == {"report.json": b"an earlier report"}


def test_a_report_read_in_pages_is_the_ledgers_whole_report(desk, mixed, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 2)
    printed = desk("score", "r", "--seal", "--output", "out", "--json").json
    files = desk.snapshot("out")
    assert printed == json.loads(files.pop("report.json")) == desk.ledger.report("r")
    assert set(files) == {f"responses/{trial}.txt" for trial in mixed[:5]}
    assert "blank_text" in desk("report", "r").out
    del printed["trials"]
    assert desk("report", "r", "--json", "--no-trials").json == printed


def test_provenance_is_flagged_in_words_before_the_figures(desk):
    trials = desk.plan("--retrospective")
    desk.ledger.respond("r", trials["1"], b"permit", via="synthetic")
    desk.ledger.respond("r", trials["2"], b"deny", attachments=call("m1", "same"))
    desk.ledger.respond("r", trials["3"], b"deny", attachments=call("m2", "same"))
    head = desk("score", "r", "--seal").out.partition("trials planned")[0]
    for words in (
        "Retrospective",
        "Synthetic control: 1 response",
        "Several models answered: m1 1, m2 1",
        "1 response id came with more than one reply",
    ):
        assert words in head


def test_the_context_shows_what_happened_around_the_run(desk):
    desk.ledger.respond("peek", desk.plan(run="peek")["1"], b"permit")
    desk("abandon", "peek", "--reason", "It looked bad.")
    trials = desk.plan()
    desk.ledger.respond("r", trials["1"], b"permit")
    desk.score()
    desk("import", "r", desk.lines("late.jsonl", [{"trial": trials["2"], "text": "deny"}]), code=2)
    desk("annotate", "r", "--trial", trials["1"], "--text", "Cites the note.")
    desk("redact", "r", "--trial", trials["1"], "--reason", "A name.", "--by", "legal")
    desk("retract", "r", "--reason", "Case 3 is mislabelled.")
    ran = desk("report", "r", "--output", "out")
    assert re.search(r"RETRACTED on [\d-]+: Case 3 is mislabelled", ran.out.partition("planned")[0])
    assert "1 later submission was rejected" in ran.out
    assert f"note on trial {trials['1']}: Cites the note." in ran.out
    assert re.search(f"the response of trial {trials['1']}, on .* by legal: A name.", ran.out)
    assert ["peek", "abandoned", "c", "4", "1", "0", "3", "1", "25.0%"] in rows(ran.out)
    assert "1 response is redacted" in ran.err
    assert list(desk.snapshot("out")) == ["report.json"]
    assert re.search("ABANDONED on .*: It looked bad", desk("report", "peek").out)


def test_another_protocols_report_has_the_same_head_and_context(desk):
    desk.suite(cases=[{"id": n, "input": n} for n in range(3)])
    desk.write("suite/suite.json", '{"name": "a", "version": "1", "protocol": "answers"}')
    trials = desk.plan(suite="suite")
    desk.ledger.respond("r", trials["0"], b"An answer.")
    desk.ledger.respond("r", trials["1"], b" ")
    out = desk("score", "r", "--seal").out
    assert "3 trials planned: 1 valid, 1 invalid, 1 missing" in out
    assert re.search(r"invalid +empty +1 .*\nmissing +not_started +1 ", out)
    assert "No other run shares a case" in out
    assert "Production authorisation: not assessed" in out


def test_a_wide_run_still_fits_a_few_screens(desk):
    labels = [f"label-{n}" for n in range(200)]
    cases = [
        {"id": n, "input": n, "reference": labels[n % 200], "group": n, "tags": [f"t{n}"]}
        for n in range(400)
    ]
    desk.plan("--retrospective", suite=desk.suite(cases=cases, labels=labels))
    sent = [Submission(b"label-7" if n % 2 else b"?", case=str(n)) for n in range(400)]
    desk.ledger.respond_many("r", sent, receipts=False)
    out = desk("score", "r", "--seal").out
    assert "Disagreements (the first 10 of 198)" in out
    assert re.search(r"invalid +unknown_label +200 ", out)
    assert len(out.split("\n")) < 130


@pytest.mark.parametrize("terminal", [False, True])
def test_hostile_text_is_shown_and_never_obeyed(desk, monkeypatch, terminal):
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setattr("_pytest.capture.CaptureIO.isatty", lambda _: True, raising=False)
    labels = ["permit", HOSTILE + "!"]
    case = {"id": HOSTILE, "input": HOSTILE, "reference": labels[1], "group": HOSTILE}
    cases = [{**case, "tags": [HOSTILE], "split": HOSTILE}]
    suite = desk.suite(cases=cases, labels=labels, version=HOSTILE)
    named = ["--candidate", HOSTILE, "--note", HOSTILE, "--split", HOSTILE, "--model", HOSTILE]
    shown = [desk.cli("check", suite)]
    shown += [desk("plan", suite, "--run", run, *named) for run in ("r", "sibling")]
    trial = desk.ledger.trials("r")["trials"][0]["trial"]
    desk.ledger.respond("r", trial, b"permit", attachments=call(HOSTILE, HOSTILE))
    shown += [desk("score", "r", "--seal"), desk("annotate", "r", "--text", HOSTILE)]
    shown += [desk("retract", "r", "--reason", HOSTILE, "--by", HOSTILE)]
    shown += [desk("report", HOSTILE, code=1), desk("import", "r", HOSTILE, code=1)]
    for reading in (["report", "r"], ["report", "sibling"], ["runs"], ["trials", "r"], ["log"]):
        shown += [desk(*reading), desk(*reading, "--json")]
    text = "".join(ran.out + ran.err for ran in shown)
    styles = r"\x1b\[[\d;]*m"
    assert bool(re.search(styles, text)) == terminal
    assert re.sub(styles + "|\n", "", text).isprintable()
    assert "<U+001B>[2J<U+009B>1m<U+000D><U+000A><U+202E><U+007F>[bold red]:smile:" in text
    assert desk("report", "r", "--json").json["trials"][0]["case"] == HOSTILE
