import re

from click.testing import CliRunner

from tests.benchmarks import large
from tests.benchmarks.__main__ import PARTS, main
from tests.benchmarks.figures import Figure, Settings

MANY_COMMANDS = {"nightly": 15, "nightly-judged": 15, "judged": 4, "study": 5, "logs": 8}
"""These parts, and how many figures each gives."""


def test_the_benchmark_runs_and_gives_a_verdict_on_every_target():
    # These are `stalls` and `growth` again, in other settings.
    again = "served-stalls", "postgres-stalls", "commands"
    parts = [part for part in PARTS if part not in (*again, *MANY_COMMANDS)]
    arguments = [*parts, "--scale", "0.0002", "--rounds", "1"]
    ran = CliRunner().invoke(main, arguments, catch_exceptions=False)
    targets = re.findall(r"\| ([≥≤] [\d.]+) \| (?:met|missed) \|", ran.output)
    assert {
        "≥ 1",
        "≥ 1.2",
        "≥ 0.6",
        "≤ 0.5",
        "≤ 1",
        "≤ 1.15",
        "≤ 1.3",
        "≤ 1.5",
        "≤ 2",
        "≤ 20",
    } <= set(targets)


def test_every_command_of_the_parts_on_growth_succeeds(cli, monkeypatch, tmp_path):
    # A process for each would take ten times as long.
    monkeypatch.setattr(large, "cost", lambda *words: cli(*words) and large.Cost(1, 1))
    for part, figures in MANY_COMMANDS.items():
        (tmp_path / part).mkdir()
        assert len(list(PARTS[part](Settings(tmp_path / part, 0.0002, 1, None)))) == figures


def test_a_target_is_judged_by_the_median_round_and_not_the_best():
    rounds = [1, 5, 30], [10, 10, 10]
    assert str(Figure("A", "B", "/s", *rounds, at_least=0.6)) == (
        "| A | B | 5 /s | 10 /s | 0.50 (0.10 to 3.00) | ≥ 0.6 | missed |"
    )
    assert Figure("A", "B", "ms", *rounds, at_most=0.4).target == ("≤ 0.4", False)
    assert Figure("A", "B", "ms", *rounds, at_most=0.5).target == ("≤ 0.5", True)
