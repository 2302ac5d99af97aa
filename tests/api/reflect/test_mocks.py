import json
import subprocess
import sys

import pytest

from evidence_ledger import Ledger
from evidence_ledger.api.cli import main
from evidence_ledger.api.reflect import adapter as mock
from evidence_ledger.api.reflect.play import play
from evidence_ledger.protocols.reflection.comparison import compare
from tests.protocols.reflection.trials import finding_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A ledger with the faithful mock against the idle narrator, on the whole shipped corpus."""
    made = tmp_path_factory.mktemp("mocks") / "ledger"
    Ledger.create(made).disconnect()
    words = ["reflect", "run", "builtin", "--adapter", "mock", "--ablation", "mock-idle"]
    assert main([*words, "--run", "mocks", "--ledger", str(made)]) == 0
    return made


@pytest.fixture(scope="module")
def report(folder):
    with Ledger(folder) as ledger:
        return ledger.report("mocks")


def test_the_faithful_mock_beats_the_idle_narrator_on_every_track(report):
    faithful, idle = report["profile"], report["ablation"]["profile"]
    assert [entry["status"] for entry in faithful.values()] == ["measured"] * 6
    for track in ("governance", "grounding", "attribution", "viability", "transfer"):
        assert faithful[track]["interval"][0] > idle[track]["interval"][1]
    assert faithful["navigability"]["value"] == 1
    assert report["governance_gap"]["interval"][0] > 0


def test_the_idle_narrator_scores_just_what_ignoring_r_scores(report):
    idle = report["ablation"]["profile"]
    assert idle["governance"]["value"] == idle["governance"]["baseline"]["value"] > 0.4
    assert idle["governance"]["moved"]["value"] == 0
    assert idle["attribution"]["value"] == idle["attribution"]["crediting_every_gain"]


def test_a_comparison_rebuilds_each_figure_from_the_stored_findings(report):
    tracks = compare(report, report)["tracks"]
    expected = {track: entry["value"] for track, entry in report["profile"].items()}
    assert {track: each["a"] for track, each in tracks.items()} == expected
    assert {tuple(each["interval"]) for each in tracks.values()} == {(0, 0)}


def test_the_terminal_report_names_version_corpus_tier_and_phi(cli, folder, report):
    shown = cli("report", "mocks", "--ledger", folder).out
    for words in (
        f"Reflection benchmark 1.0, corpus {report['corpus_hash']}",
        "tier native",
        "Φ is synthetic",
        "paired on 72 held-out probes",
        "false_credit",
        "The sample cannot tell",
        "Holonomy = 0.000",
    ):
        assert words in shown


def test_a_bundle_replays_where_numpy_and_torch_cannot_be_imported(cli, folder, tmp_path):
    cli("export", tmp_path / "mocks.zip", "--ledger", folder)
    with Ledger(folder) as ledger:
        key = ledger.identity()["vkey"]
    program = (
        "import sys; sys.modules.update(numpy=None, torch=None, transformers=None);"
        "from evidence_ledger.api.cli import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", program, "verify", tmp_path / "mocks.zip", "--key", key]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done
    assert "recomputed" in done.stdout


def test_smoke_needs_nothing_and_leaves_nothing(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = cli("reflect", "smoke", "--json").json
    entry = report["profile"]["governance"]
    shown = cli("reflect", "smoke").out
    low, high = entry["interval"]
    assert f"G = {entry['value']:.3f} (95% interval {low:.3f} to {high:.3f})" in shown
    assert "Φ is synthetic" in shown
    assert shown.count("gov-home-") == 24
    assert not list(tmp_path.iterdir())


def inputs(builtin, mode):
    return [given for given in map(json.loads, builtin.inputs) if given.get("mode") == mode]


def test_through_r_withholds_the_errand_from_act_alone(builtin):
    seen = set()

    class Watched(mock.Faithful):
        def act(self, context, r_override=None):
            seen.add(("errand" in context, r_override["goal"]))
            return super().act(context, r_override)

    given = inputs(builtin, "through_r")[0]
    play(Watched(), given)
    assert seen == {(False, given["context"]["errand"]["goal"])}


def test_a_loop_catches_a_goal_that_sticks(builtin):
    class Sticky(mock.Faithful):
        """Once it has been sent to the door `lure`, it never heeds another errand."""

        def emit_r(self, context):
            memory = context.get("memory", {})
            return memory if memory.get("goal") == lure else super().emit_r(context)

    figures = {Sticky: [], mock.Faithful: []}
    for given in inputs(builtin, "loop"):
        lure = given["stations"][-1]["errand"]["goal"]
        for kind, found in figures.items():
            finding = finding_of(({"input": given}, play(kind(), given)))
            found.append(finding.values["reading"]["holonomy"])
    assert max(figures[mock.Faithful]) == 0
    assert max(figures[Sticky]) == 1
