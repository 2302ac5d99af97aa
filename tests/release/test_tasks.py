"""A release that knows no task accuses no ledger that has them, and works beside them."""

import json
import shutil
from random import Random

import pytest

from evidence_ledger import Ledger
from tests.audit.forger import Forgery, exported
from tests.environments import environment, run
from tests.golden.scenarios import Stage, decision
from tests.golden.scenarios import task as scenario
from tests.release.releases import THIS

VERIFY_EACH = """
import json, pathlib, sys
from evidence_ledger.audit.verify import verify_bundle

verdicts = {p.stem: verify_bundle(p, key=sys.argv[1]) for p in pathlib.Path().glob("*.zip")}
print(json.dumps({name: [v.exit_code, str(v.failures)] for name, v in verdicts.items()}))
"""


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("tasks") / "ledger") as made:
        decision.record(made)
        scenario.record(made)
    return made


def bundles(ledger, key_file):
    """The whole, each run's own, and those that lack one kind of blob or some blobs at random."""
    yield "whole", (whole := exported(ledger))
    yield "no-blobs", exported(ledger, blobs=False)
    for each in ledger.runs()["runs"]:
        yield f"run-{each['run']}", exported(ledger, run=each["run"])
    forgery = Forgery(whole, key_file)
    for kind, role in {(e.fields["type"], role) for e in forgery.entries for role in e.blobs}:
        for entry in forgery.entries:
            entry.withheld = {role} if entry.fields["type"] == kind else set()
        yield f"without-{kind}-{role}", forgery.bundle()
    for seed in range(20):
        random = Random(seed)
        for entry in forgery.entries:
            entry.withheld = {role for role in sorted(entry.blobs) if random.random() < 0.1}
        yield f"random-{seed}", forgery.bundle()


def redact(ledger):
    ledger.abandon("task-regraded.runs", "So that its inputs may go.")
    for name in ("task-words", "task-rescored", "task-graded", "task-graded.quality"):
        ledger.redact(name, "Private.", trial=ledger.responses(name)["responses"][0]["trial"])
    for name in ("task-graded", "task-graded.errors", "task-regraded.runs", "decision-template"):
        ledger.redact(name, "Private.", inputs=True)


@pytest.mark.parametrize("is_redacted", [False, True])
def test_its_verify_exits_3_whatever_is_withheld(release, stage, is_redacted, tmp_path):
    folder = shutil.copytree(stage.folder, tmp_path / "ledger")
    with Ledger(folder) as ledger:
        if is_redacted:
            redact(ledger)
        written = dict(bundles(ledger, folder / "signing.key"))
    for name, bundle in written.items():
        (tmp_path / f"{name}.zip").write_bytes(bundle)
    printed = run(release.python, "-c", VERIFY_EACH, stage.vkey, cwd=tmp_path, env=environment())
    assert json.loads(printed) == {name: [3, "[]"] for name in written}
    done = release.cli("verify", "--ledger", folder, "--key", stage.vkey)
    assert done.returncode == 3, done.stdout + done.stderr


def test_its_verify_confirms_the_decisions_beside_tasks_and_those_with_templates(
    release, stage, tmp_path
):
    with Ledger(shutil.copytree(stage.folder, tmp_path / "ledger")) as ledger:
        (bundle := tmp_path / "bundle.zip").write_bytes(exported(ledger))
    words = "verify", bundle, "--key", stage.vkey
    assert "does not know version 1 of the protocol task" in release.cli(*words).stdout
    runs = json.loads(release.cli(*words, "--json").stdout)["runs"]
    confirmed = {each["run"] for each in runs if each["report"] == "confirmed"}
    decisions = {each["run"] for each in runs if each["protocol"] == "decision"}
    assert "decision-template" in confirmed
    assert confirmed == decisions - {"decision-open"}


def test_its_client_and_commands_list_and_report_beside_tasks(release, stage, tmp_path):
    folder = shutil.copytree(stage.folder, tmp_path / "ledger")
    with Ledger(folder) as ledger:
        token = ledger.create_token("operator")["token"]
    with THIS.serving("serve", "--quiet", "--ledger", folder) as server:
        then, now = (
            v.program("beside", server["url"], token, cwd=tmp_path) for v in (release, THIS)
        )
        for words in (
            ["runs"],
            ["report", "decision-collected"],
            ["report", "decision-template"],
        ):
            done = release.cli(*words, "--url", server["url"], "--token", token)
            assert done.returncode == 0, done.stdout + done.stderr
    assert then == now
    assert then["task-totals"]["report"]["value"] == 0.4
