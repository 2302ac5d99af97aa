"""No honest ledger fails, whatever is withheld or redacted."""

from contextlib import suppress
from random import Random

import pytest

from evidence_ledger import Ledger, Submission
from evidence_ledger.protocols import registry
from evidence_ledger.records.errors import Refused
from evidence_ledger.service.auditing import verify_ledger
from tests.audit.forger import Forgery, exported, unzipped, zipped
from tests.golden.scenarios import Stage


def test_every_protocol_is_recomputed(everything, check):
    verdict = check(everything.bundle, key=everything.vkey)
    assert (verdict.exit_code, verdict.failures) == (0, [])
    confirmed = {run.protocol for run in verdict.runs if run.report == "confirmed"}
    assert confirmed == set(registry.names())


def is_true_or_null(shown, truth):
    """A task's headline has null for a grade that could not be checked."""
    if isinstance(shown, dict):
        return all(is_true_or_null(shown[key], truth[key]) for key in shown)
    return shown in (None, truth)


def assert_incomplete(verdict, truth, what):
    assert (verdict.failures, verdict.exit_code) == ([], 3), what
    for run, whole in zip(verdict.runs, truth.runs, strict=True):
        assert run.status_counts["missing"] >= 0
        if run.protocol == "task":
            assert is_true_or_null(run.headline, whole.headline), what
        else:
            assert run.headline in (None, whole.headline), what
        if run.agreement_range:
            low, high = run.agreement_range
            assert low <= whole.headline["agreement_over_planned_trials"] <= high, what


def test_withholding_any_one_kind_of_blob_is_never_a_failure(everything, check):
    forgery, truth = everything.forgery(), check(everything.bundle, key=everything.vkey)
    for kind in sorted({(e.fields["type"], role) for e in forgery.entries for role in e.blobs}):
        for entry in forgery.entries:
            entry.withheld = {kind[1]} if entry.fields["type"] == kind[0] else set()
        assert_incomplete(check(forgery.bundle(), key=everything.vkey), truth, kind)


@pytest.mark.parametrize("share", [0.03, 0.1, 0.3, 0.7])
def test_withholding_any_subset_of_blobs_is_never_a_failure(share, everything, check):
    forgery, truth = everything.forgery(), check(everything.bundle, key=everything.vkey)
    for seed in range(20):
        random = Random(f"{share} {seed}")
        for entry in forgery.entries:
            entry.withheld = {role for role in sorted(entry.blobs) if random.random() < share}
        entry = random.choice([each for each in forgery.entries if each.blobs])
        entry.withheld.add(random.choice(sorted(entry.blobs)))
        assert_incomplete(check(forgery.bundle(), key=everything.vkey), truth, seed)


@pytest.mark.parametrize("seed", range(3))
def test_no_redactions_make_a_ledger_or_its_bundles_fail(seed, everything, check, tmp_path):
    random = Random(seed)
    folder = everything.copy(tmp_path / "ledger")
    entries = everything.forgery().entries
    targets = [(e.fields["run"], n, role) for n, e in enumerate(entries) for role in e.blobs]
    with Ledger(folder) as ledger:
        for run in ledger.runs(state="open")["runs"]:
            ledger.abandon(run["run"], "So that its inputs may go.")
        truth = check(exported(ledger), key=everything.vkey)
        for run in random.sample([run.run for run in truth.runs], 1 + 2 * seed):
            with suppress(Refused):
                ledger.redact(run, "Private.", inputs=True)
        for run, seq, role in random.sample(targets, 30):
            with suppress(Refused):
                ledger.redact(run or "answers", "Private.", event=seq, role=role)
        bundle = exported(ledger)
    assert_incomplete(verify_ledger(folder, key=everything.vkey), truth, "folder")
    forgery = Forgery(bundle, folder / "signing.key")
    for share in (0, 0.05, 0.1, 0.2, 0.5):
        for entry in forgery.entries:
            entry.withheld = {role for role in sorted(entry.blobs) if random.random() < share}
        assert_incomplete(check(forgery.bundle(), key=everything.vkey), truth, share)


@pytest.mark.parametrize("run", ["graded", "graded-observed", "graded-scaled"])
def test_a_rebuild_finds_what_was_live_in_every_redacted_score(run, everything, tmp_path):
    folder = everything.copy(tmp_path / "ledger")
    with Ledger(folder) as ledger:
        for each in ledger.responses(run)["responses"]:
            ledger.redact(run, "Private.", trial=each["trial"])
    assert verify_ledger(folder, key=everything.vkey).failures == []


def test_a_redaction_costs_only_its_own_finding(history, tmp_path, cli):
    folder, trial = history.copy(tmp_path / "ledger"), history.receipts[1]["trial"]
    with Ledger(folder) as ledger:
        ledger.redact("main", "A name.", by="privacy", trial=trial)
    verify = "verify", "--ledger", folder, "--key", history.vkey
    other, main = cli(*verify, "--json", code=3).json["runs"]
    assert (other["report"], other["unchecked"]) == ("confirmed", [])
    assert (main["report"], main["on_trust"], main["rejudged"]) == ("confirmed_in_part", [trial], 4)
    assert main["agreement_range"] == [0.333333, 0.5]
    shown = cli(*verify, code=3).out
    assert f"on trust (1): {trial}" in shown
    assert "by privacy: A name." in shown


def test_a_bundle_holds_all_blobs_one_runs_or_none(history, tmp_path, cli):
    folder = history.copy(tmp_path / "ledger")
    for flags, code, reports in [
        ([], 0, ["confirmed", "confirmed"]),
        (["--run", "main"], 3, ["not_checked", "confirmed"]),
        (["--no-blobs"], 3, ["not_checked", "not_checked"]),
    ]:
        file = tmp_path / f"{len(flags)}.zip"
        cli("export", file, "--ledger", folder, *flags)
        verdict = cli("verify", file, "--key", history.vkey, "--json", code=code).json
        assert [run["report"] for run in verdict["runs"]] == reports
        assert (
            unzipped(file.read_bytes())["events.jsonl"] == unzipped(history.bundle)["events.jsonl"]
        )
    assert "Nothing is overwritten" in cli("export", file, "--ledger", folder, code=1).err


def test_contents_of_many_blobs_replay_whole_or_with_one_part_withheld(tmp_path, check):
    """The inputs also pack so well that a deflated bundle would look like a bomb."""
    cases = [{"id": f"c{n}", "input": f"{n}" + " " * 2**20} for n in range(18)]
    with Stage(tmp_path / "ledger") as stage:
        trials = stage.plan(stage.register({"name": "s", "protocol": "answers"}, "?", cases), "r")
        attachments = {"reply": b"x" * 3 * 2**20}
        stage.ledger.respond_many(
            "r", [Submission(b"y" * 2**20, trials[0], attachments=attachments)]
        )
        stage.score("r")
        bundle = exported(stage.ledger)
    assert check(bundle, key=stage.vkey).exit_code == 0
    assert verify_ledger(stage.folder, key=stage.vkey).exit_code == 0
    members = unzipped(bundle)
    blobs = members["blobs.bin"]
    start = blobs.index((2**20 + 32).to_bytes(8))
    members["blobs.bin"] = blobs[:start] + blobs[start + 8 + 32 + 2**20 :]
    assert check(zipped(members), key=stage.vkey).exit_code == 3


def test_events_of_a_later_format_are_not_checked_and_not_a_failure(history, check):
    forgery = history.forgery()
    forgery.append("run.closed", "other", {}).fields |= {"v": 2, "new": [1]}
    verdict = check(forgery.signed_again())
    assert verdict.exit_code == 3
    assert "format 2" in verdict.unchecked[0]
    for entry in forgery.entries:
        entry.fields |= {"v": 2, "data": {}}
    bundle = forgery.signed_again()
    assert [check(bundle).exit_code, check(bundle, key=None).exit_code] == [3, 3]


def test_a_successor_is_said_to_be_one(history, tmp_path):
    with Ledger.create(tmp_path / "new", succeeds=history.copy(tmp_path / "old")) as ledger:
        verdict = verify_ledger(tmp_path / "new", key=ledger.identity()["vkey"])
    assert verdict.exit_code == 0
    assert history.vkey in verdict.notes[0]
