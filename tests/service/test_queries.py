import base64

import pytest

from evidence_ledger import Ledger
from evidence_ledger.chain.checkpoints import check_receipt
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.records.interface import every
from tests.protocols.task.tasks import JUDGE, graded, task
from tests.service.kit import case, eventful, finish, folder_of, plan, refused, suite


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    with eventful(tmp_path_factory.mktemp("queries") / "ledger") as ledger:
        yield ledger


@pytest.mark.parametrize(
    ("filters", "keep"),
    [
        ({"status": "invalid"}, lambda r: r["status"] == "invalid"),
        ({"agrees": False}, lambda r: not r["agrees"]),
        (
            {"reference": "odd", "decision": "odd"},
            lambda r: r["reference"] == r["decision"] == "odd",
        ),
        ({"group": "g1"}, lambda r: r["case"] in ("n2", "n3")),
        ({"tag": "small"}, lambda r: r["case"] in ("n0", "n1", "n2")),
        ({"problem": "empty"}, lambda r: r["problems"] == [{"code": "empty"}]),
        ({"cause": "timeout"}, lambda r: r["cause"] == "timeout"),
        ({"case": "n1"}, lambda r: r["case"] == "n1"),
    ],
)
def test_filtered_pages_join_to_the_matching_records(full, filters, keep):
    expected = list(filter(keep, full.report("main")["trials"]))
    assert 0 < len(expected) < 16
    assert list(every("findings", full.findings, "main", limit=1, **filters)) == expected


def test_a_filter_matches_its_own_field_only(full):
    assert full.findings("main", tag="odd")["findings"] == []
    with refused("invalid_field"):
        full.findings("main", status="fine")


def test_runs_are_filtered(full):
    def names(**filters):
        return [run["run"] for run in every("runs", full.runs, limit=1, **filters)]

    assert names(state="abandoned") == ["given-up"]
    assert names(suite="parity", protocol="decision", candidate="model") == names()
    assert names(suite="other") == names(candidate="other") == []


def test_a_trial_shows_its_evidence_with_a_receipt_that_holds(full):
    record = full.findings("main", limit=1)["findings"][0]
    shown = full.trial("main", record["trial"])
    body = base64.b64decode(shown["response"]["base64"])
    assert (shown["record"], shown["input"], body) == (record, 0, b"It is even")
    assert [attempt["cause"] for attempt in shown["attempts"]] == ["rate_limited", None]
    assert [rejection["reason"] for rejection in shown["rejections"]] == ["overwrite"]
    assert shown["annotations"][0]["content"] == {"text": "Looks fine."}
    check_receipt(shown["response"]["receipt"], VerifierKey.parse(full.identity()["vkey"]), body)


def test_a_redacted_trial_shows_no_bytes_and_an_open_run_no_trial(full):
    trial = full.findings("withdrawn", status="valid")["findings"][0]["trial"]
    assert full.trial("withdrawn", trial)["response"]["base64"] is None
    with refused("run_open"):
        full.trial("unfinished", full.trials("unfinished")["trials"][0]["trial"])


def test_rejections_are_listed_in_order(full):
    reasons = [each["reason"] for each in every("rejections", full.rejections, "main", limit=2)]
    assert reasons == ["overwrite", "unknown_trial", "too_large", "import_stopped", "run_sealed"]


def scored(ledger, run, over, body, **options):
    for trial in plan(ledger, run, over, **options):
        ledger.respond(run, trial, body)
    finish(ledger, run)


def test_a_comparison_says_what_flipped_and_how_the_plans_differ(ledger):
    over = suite([0, 2, 4, 5])
    scored(ledger, "a", over, b"even", settings={"model": "m", "temperature": 0})
    scored(ledger, "b", over, b"odd", settings={"model": "m", "temperature": 1})
    result = ledger.compare("a", "b")
    assert (result["difference"], len(result["flipped"])) == (0.5, 4)
    assert result["plan_differences"] == [{"term": "settings.temperature", "a": 0, "b": 1}]


def test_runs_on_other_cases_are_not_compared_even_under_the_same_ids(ledger):
    scored(ledger, "a", suite([0, 1]), b"even")
    scored(ledger, "same-ids", suite([0, case(1, input=11)], version="2"), b"even")
    scored(ledger, "more", suite([0, 1, 2], version="3"), b"odd")
    for other in ("same-ids", "more"):
        with refused("different_cases"):
            ledger.compare("a", other)
    shared = ledger.compare("a", "more", shared_cases=True)
    assert (shared["cases"], shared["b"]["cases_left_out"]) == (2, 1)


def test_each_judged_or_unscored_sibling_adds_the_same_work_to_a_view(ledger, work):
    judged, steps = task(["a"], JUDGE), []
    for night in range(1, 19):
        scored(ledger, f"judged-{night}", judged, b"one")
        graded(ledger, ["Score: 5"], f"judged-{night}")
        ledger.respond(run := f"sealed-{night}", plan(ledger, run, judged)[0], b"two")
        ledger.seal(run)
        if night % 6 == 0:
            with Ledger(folder_of(ledger)) as reopened:
                work.clear()
                assert len(reopened.run("judged-1")["context"]["siblings"]) == 2 * night - 1
                steps.append(work["steps"])
    assert steps[2] - steps[1] == pytest.approx(steps[1] - steps[0], rel=0.02)
