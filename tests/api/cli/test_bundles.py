"""Choosing a bundle's runs, verifying some of them, and reading a bundle as a ledger."""

import io
import os
import random
import re
from collections import deque
from types import SimpleNamespace

import pytest
import requests

from evidence_ledger import Client, Ledger, LedgerError
from evidence_ledger.audit import bundle as bundles
from evidence_ledger.chain import events
from evidence_ledger.records.interface import every
from tests.api.render import gallery
from tests.audit.forger import Forgery, exported
from tests.protocols.task.tasks import scored, task
from tests.servers import running


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    """A ledger with runs of every protocol, which no test changes but for a token."""
    folder = tmp_path_factory.mktemp("bundles") / "ledger"
    reported = gallery.fill(folder)
    with Ledger(folder) as ledger:
        token = ledger.create_token("auditor")["token"]
        key = ledger.identity()["vkey"]
        yield SimpleNamespace(folder=folder, ledger=ledger, key=key, runs=reported, token=token)


@pytest.fixture
def saved(kept, tmp_path):
    def save(content=None, **options):
        (path := tmp_path / "saved.zip").write_bytes(content or exported(kept.ledger, **options))
        return path

    return save


def confirmed(cli, path, key):
    runs = cli("verify", path, "--key", key, "--json", code=3).json["runs"]
    return {each["run"] for each in runs if each["report"] == "confirmed"}


# Exporting


def test_every_run_that_is_named_is_exported_and_no_other(cli, kept, saved, tmp_path):
    flags, wanted = ["--run", "hostile", "--run", "essays"], {"hostile", "essays", "essays.quality"}
    cli("export", tmp_path / "here.zip", *flags, "--ledger", kept.folder)
    assert confirmed(cli, tmp_path / "here.zip", kept.key) == wanted
    assert confirmed(cli, saved(run=["hostile", "essays"]), kept.key) == wanted
    with running(kept.folder) as server:
        cli("export", tmp_path / "far.zip", *flags, "--url", server.url, "--token", kept.token)
        with Client(server.url, kept.token) as client:
            assert confirmed(cli, saved(exported(client, run="sums")), kept.key) == {"sums"}
            for ledger in (client, kept.ledger):
                with pytest.raises(LedgerError, match="at least one name"):
                    ledger.export(io.BytesIO(), run=[])
    assert confirmed(cli, tmp_path / "far.zip", kept.key) == wanted


def test_an_unknown_run_among_several_leaves_no_bundle(cli, kept, tmp_path):
    flags = ["--run", "nope", "--run", "sums", "--ledger", kept.folder]
    assert '"nope"' in cli("export", tmp_path / "x.zip", *flags, code=1).err
    assert not (tmp_path / "x.zip").exists()


@pytest.mark.parametrize(
    "line",
    [
        "gate r --max-invalid 0 --max-invalid 9",
        "gate r --metric a --min-value 1 --metric b --min-value 1",
        "plan s --run r --candidate c --split dev --split test",
        "redact r --reason why --trial a --trial b",
        "annotate r --text one --text two",
        "log --run a --run b",
        "token create --role collector --run a --run b",
        "trials r --case 1 --case 2",
        "blind verify . --checkpoint a --checkpoint b",
    ],
)
def test_a_second_value_that_drops_the_first_is_warned_of(cli, line):
    assert "takes one value, and was given 2" in cli(*line.split(), code=None).err


def test_the_last_value_of_a_flag_counts(cli, kept):
    limits = "--max-invalid", 0, "--max-invalid", 7
    checks = cli("gate", "sums-2", *limits, "--ledger", kept.folder, "--json").json["checks"]
    assert [each["bound"] for each in checks if not each["frozen"]] == [7]


# Verifying


def test_verify_opens_with_each_runs_candidate_suite_and_figure(cli, kept, saved):
    lines = cli("verify", saved(), "--key", kept.key).out.split("\n\n")[0].split("\n")
    assert lines[0].startswith("Summary: verified (")
    assert any(x.startswith("  sums (model on task): accuracy 0.333; 1 invalid") for x in lines)
    assert any(x.startswith("  hostile") and "; retracted" in x for x in lines)


def test_a_verdict_on_one_run_covers_its_graders_and_notes_what_others_lack(cli, kept, saved):
    path = saved(run="essays")
    found = cli("verify", path, "--key", kept.key, "--run", "essays", "--json").json
    assert [each["run"] for each in found["runs"]] == ["essays", "essays.quality"]
    assert (found["runs"][0]["candidate"], found["runs"][0]["suite"]["name"]) == ("model", "essays")
    assert any("may be a sibling" in line for line in found["notes"])
    out = cli("verify", path, "--key", kept.key, "--run", "essays").out
    assert "may be a sibling" in out.split("\n\n")[0]
    assert "everything was checked" not in out
    cli("verify", path, "--run", "essays", code=3)
    cli("verify", path, "--key", kept.key, "--run", "essays", "--run", "sums", code=3)
    assert "The runs are" in cli("verify", path, "--key", kept.key, "--run", "nope", code=1).err


def test_a_rescored_run_is_not_verified_without_its_source(cli, kept, saved):
    flags = ["--key", kept.key, "--run", "task-rescored", "--json"]
    found = cli("verify", saved(run="task-rescored"), *flags, code=3).json
    assert [each["run"] for each in found["runs"]] == ["task-totals", "task-rescored"]
    cli("verify", saved(), *flags)


@pytest.fixture
def forged(kept, saved):
    """The key's holder has raised a figure of the run `hostile`."""
    forger = Forgery(exported(kept.ledger), kept.folder / "signing.key")
    forger.first("run.scored", "hostile").update("report", agreements=3)
    return saved(forger.signed_again())


@pytest.mark.parametrize("run", ["answers", "code"])
def test_a_forgery_in_another_run_fails_the_verdict_on_one(cli, kept, forged, run):
    out = cli("verify", forged, "--key", kept.key, "--run", run, code=2).out
    assert out.startswith("Summary: failed")


# Reading


def test_a_whole_bundle_gives_the_reports_of_its_ledger(kept, saved):
    with Ledger.from_bundle(saved(), key=kept.key) as read:
        assert read.unchecked == []
        for run in kept.runs:
            assert read.report(run) == kept.ledger.report(run)


def test_a_bundle_of_some_runs_gives_their_figures_and_lists_the_others(kept, saved):
    names = [each["run"] for each in every("runs", kept.ledger.runs)]
    for chosen in (kept.runs[::2], kept.runs[1::2]):
        with Ledger.from_bundle(saved(run=chosen), key=kept.key) as read:
            assert [each["run"] for each in every("runs", read.runs)] == names
            for run in chosen:
                ours, theirs = read.report(run), kept.ledger.report(run)
                assert "withholds" in ours.pop("context")["unchecked"][-1]
                del theirs["context"]
                assert ours == theirs


@pytest.mark.parametrize("kind", [None, "json", "csv", "md", "junit", "html"])
def test_every_format_says_what_was_not_checked(cli, kept, saved, kind):
    flags = ["--bundle", saved(run="sums"), "--key", kept.key]
    ran = cli("report", "sums", *flags, *(["--format", kind] if kind else []))
    assert "The bundle withholds" in ran.out
    assert "is incomplete" in ran.err


def test_a_withheld_run_is_a_sibling_but_has_no_report(cli, kept, saved):
    flags = ["--bundle", saved(run="sums"), "--key", kept.key]
    siblings = cli("report", "sums", *flags, "--json").json["context"]["siblings"]
    assert "sums-2" in [each["run"] for each in siblings]
    assert 'withholds run "sums-2"' in cli("report", "sums-2", *flags, code=1).err


def test_a_redacted_bundle_says_what_was_taken_on_trust(cli, ledger, saved):
    trial = scored(ledger, task("ab"), ["a", "private"])["trials"][1]["trial"]
    ledger.redact("r", "It names someone.", trial=trial)
    flags = ["--bundle", saved(exported(ledger)), "--key", ledger.identity()["vkey"]]
    out = cli("report", "r", *flags).out
    assert "taken on trust" in out
    assert "accuracy: 0.500" in out


def test_whichever_blobs_are_withheld_a_run_is_shown_as_unchecked_or_not_at_all(ledger, saved):
    gallery.tasks(ledger)
    note, key, seeded = ledger.checkpoint(), ledger.identity()["vkey"], random.Random(0)
    with bundles.Bundle(saved(exported(ledger))) as whole:
        lines = list(whole.events())
    ids = [each for line in lines for each in bundles.blob_order(events.decode(line))]
    outcomes = set()
    for _ in range(12):
        gone = seeded.sample(ids, 3)
        held = [ledger.blob(each) for each in ids if each not in gone]
        bundles.write(file := io.BytesIO(), note, lambda: lines, held.copy)
        with Ledger.from_bundle(saved(file.getvalue()), key=key) as read:
            deque(every("runs", read.runs))
            for run in ("sums", "essays", "essays.quality"):
                try:
                    outcomes.add(bool(read.report(run)["context"]["unchecked"]))
                except LedgerError as error:
                    outcomes.add(error.code)
    assert outcomes == {True, "withheld"}


@pytest.mark.parametrize("command", [["report", "sums"], ["serve", "--port", "0"]])
def test_a_bundle_that_fails_is_refused_whole(cli, kept, forged, ledger, command):
    for key, why in ((kept.key, "agreements"), (ledger.identity()["vkey"], "not of the key given")):
        ran = cli(*command, "--bundle", forged, "--key", key, code=2)
        assert not ran.out
        assert why in ran.err


def test_a_bundle_with_events_of_a_later_version_is_not_read(cli, kept, saved):
    forger = Forgery(exported(kept.ledger), kept.folder / "signing.key")
    forger.append("run.blessed", "sums", {})
    flags = ["--bundle", saved(forger.signed_again()), "--key", kept.key]
    assert "later version" in cli("report", "sums", *flags, code=3).err


def test_a_bundle_cannot_be_written(kept, saved):
    with Ledger.from_bundle(saved(), key=kept.key) as read:
        for write in (
            lambda: read.close("sums"),
            lambda: read.create_token("reader"),
            read.rebuild,
        ):
            with pytest.raises(LedgerError, match="can only be read"):
                write()


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ("--ledger ZIP", "--bundle"),
        ("--bundle ZIP", "needs --key"),
        ("--key k", "goes with --bundle"),
        ("--bundle ZIP --key k --ledger ledger", "Choose one"),
        ("--bundle . --key k", "--ledger ."),
    ],
)
def test_a_bundle_that_is_named_wrongly_gets_advice(cli, saved, flags, advice):
    words = [saved(blobs=False) if word == "ZIP" else word for word in flags.split()]
    assert advice in cli("report", "sums", *words, code=1).err
    assert advice in cli("serve", *words, code=1).err


def test_a_served_bundle_is_browsed_only_read_and_leaves_no_file(kept, saved, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    flags = ["--bundle", saved(run=["sums", "essays"]), "--key", kept.key]
    env = os.environ | {"TMPDIR": str(scratch)}
    with running(None, *flags, env=env) as server, requests.Session() as browser:
        assert requests.get(f"{server.url}/v1/runs", timeout=60).status_code == 401
        browser.get(server.announced["sign_in"], timeout=60)
        seen, waiting = {}, ["/", "/compare?run=sums&run=sums-2"]
        while waiting:
            if (path := waiting.pop()) not in seen and not path.startswith("/log?"):
                seen[path] = page = browser.get(server.url + path, timeout=60)
                waiting += re.findall(r'<a [^>]*href="(/[^"#&]*)"', page.text)
        assert {page.status_code for page in seen.values()} == {200, 404}
        assert "withholds run" in seen["/runs/sums-2"].text
        assert any("/runs/essays/trials/" in path for path in seen)
        for page in seen.values():
            if page.headers["Content-Type"].startswith("text/html"):
                assert "is incomplete" in page.text
        with Client(server.url, server.announced["token"]) as client:
            assert client.report("sums")["value"] == 0.333333
            with pytest.raises(LedgerError, match="role"):
                client.close("sums")
        server.process.kill()
    assert os.listdir(scratch) == []
