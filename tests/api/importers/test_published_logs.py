"""Real logs, against the counts that were taken from their rows and published beside them."""

import json
import sys

import pytest

from tests.api.importers.made_up import kept, named, responses, verify
from tests.needs import package

SAMPLES = "lm-eval/samples_math_perturbed_full_2026-01-21T03-44-18.458309.jsonl"
RESULTS = "lm-eval/results_2026-01-21T03-44-18.458309.json"
ERRORS = "inspect/generated_zstd_sample_errors.eval"

# Planned, scored, errored, absent, correct, and the harness's headline.
COUNTS = {
    "inspect/log_streaming.eval": (4, 4, 0, 0, 3, 0.75),
    "inspect/popularity_10.eval": (10, 0, 0, 0, 0, None),
    "inspect/popularity_cancelled.json": (3, 3, 0, 0, 2, 0.666667),
    ERRORS: (10, 7, 3, 0, 5, 0.75),
    "inspect/generated_zstd_status_error.eval": (10, 3, 2, 5, 2, None),
    SAMPLES: (5000, 10, 0, 4990, 0, 0.0),
    f"{RESULTS} --task math_perturbed_full": (5000, 10, 0, 4990, 0, 0.0),
    f"{RESULTS} --task math_rephrased_full": (5000, 0, 0, 5000, 0, 0.0004),
    "promptfoo/simple-cli_output.json": (8, 8, 0, 0, 8, 1.0),
    "promptfoo/generated_errors_repeat2.json": (8, 6, 2, 0, 4, 0.5),
}


@pytest.fixture
def formats(shared):
    package("zstandard")
    return shared / "formats"


def test_the_table_covers_every_log(formats):
    harnesses = ("inspect", "lm-eval", "promptfoo")
    files = {f"{h}/{path.name}" for h in harnesses for path in (formats / h).iterdir()}
    logs = {name for name in files if name.endswith((".eval", ".json", ".jsonl"))}
    assert logs == {command.split()[0] for command in COUNTS}


@pytest.mark.parametrize(("command", "counts"), COUNTS.items())
def test_a_log_gives_its_published_counts(adopt, formats, command, counts):
    name, *options = command.split()
    report = adopt(formats / name, *options)
    headline = report["harness_result"]["headline"]
    assert counts == (
        report["planned_trials"],
        report["status_counts"]["valid"],
        len(report["errored"]),
        len(report["absent"]),
        report["agreements"],
        headline and headline["value"],
    )
    planned, _, _, _, correct, _ = counts
    assert report["agreement_over_planned_trials"] == pytest.approx(correct / planned, abs=1e-6)
    assert sum(trial["agrees"] for trial in report["trials"]) == correct
    assert (report["retrospective"], report["graded_by"]) == (True, "harness")


def test_originals_are_kept_byte_for_byte_and_the_ledger_verifies(
    adopt, cli, ledger, folder, formats, tmp_path
):
    for number, name in enumerate(name for name in COUNTS if " " not in name):
        adopt(formats / name, run=f"run-{number}")
        assert kept(ledger, f"run-{number}") == (formats / name).read_bytes()
        if name == SAMPLES:
            assert kept(ledger, f"run-{number}", "results") == (formats / RESULTS).read_bytes()
    verify(cli, ledger, folder, tmp_path)


def test_the_report_shows_the_headline_beside_the_planned_figure(cli, folder, formats):
    shown = cli("adopt", formats / ERRORS, "--run", "sums", "--ledger", folder).out
    words = " ".join(shown.split())
    assert "The grades are the harness's own" in words
    assert "Errored (3): q3 #2, q4 #1, q4 #2" in words
    assert "headline 0.75 match/accuracy Agreement over planned trials 0.5 5 of 10" in words
    assert cli("report", "sums", "--ledger", folder).out == shown


def test_an_exception_a_cancellation_and_an_absence_are_told_apart(adopt, formats):
    report = adopt(formats / "inspect/generated_zstd_status_error.eval")
    assert report["errored"] == [
        {"case": "q4", "repetition": 1, "cause": "provider_error"},
        {"case": "q5", "repetition": 1, "cause": "interrupted"},
    ]
    assert named(report, "absent") == [(f"q{number}", 2) for number in range(1, 6)]
    assert report["harness_result"]["status"] == "error"


def test_answers_without_scores_are_kept_and_named(adopt, ledger, formats):
    report = adopt(formats / "inspect/popularity_10.eval")
    assert len(report["unscored"]) == 10
    assert report["agreement_over_valid_responses"] is None
    assert responses(ledger, report)["5"] == b"Yes"


def test_a_response_is_the_final_text_unaltered(adopt, ledger, formats):
    rows = map(json.loads, (formats / SAMPLES).read_bytes().splitlines())
    expected = {str(row["doc_id"]): row["filtered_resps"][0].encode() for row in rows}
    assert responses(ledger, adopt(formats / SAMPLES)) == expected


def test_zstandard_without_the_extra_names_it_and_deflate_needs_none(
    adopt, refusal, formats, monkeypatch
):
    monkeypatch.setitem(sys.modules, "zstandard", None)
    assert "pip install '.[zstd]'" in refusal(formats / ERRORS)
    assert adopt(formats / "inspect/log_streaming.eval")["agreements"] == 3


def test_inspect_is_not_needed_to_read_its_logs(cli_process, folder, formats, tmp_path):
    (tmp_path / "inspect_ai.py").write_text("raise ImportError")
    (tmp_path / "zipfile_zstd.py").write_text("raise ImportError")
    arguments = "adopt", formats / ERRORS, "--run", "sums", "--ledger", folder, "--json"
    assert cli_process(*arguments, cwd=tmp_path).json["agreements"] == 5


def test_deleting_promptfoo_rows_does_not_shrink_the_plan(adopt, formats, tmp_path):
    for number, (dropped, absent) in enumerate(
        [({7}, [("q4", 2)]), ({6, 7}, [("q4", 1), ("q4", 2)]), ({2, 3}, [("q2", 1), ("q2", 2)])]
    ):
        output = json.loads((formats / "promptfoo/generated_errors_repeat2.json").read_bytes())
        rows = output["results"]["results"]
        rows[:] = [row for row in rows if row["testIdx"] not in dropped]
        (tmp_path / "cut.json").write_text(json.dumps(output))
        report = adopt(tmp_path / "cut.json", run=f"run-{number}")
        assert (report["planned_trials"], named(report, "absent")) == (8, absent)
