"""A protocol is a folder and a line in a registry on each side, and nothing else names it."""

import ast
import csv
from pathlib import Path

import pytest

from evidence_ledger.api import render
from evidence_ledger.api.render import protocols as views
from evidence_ledger.protocols import registry
from tests.api.web.world import Read, Web, crawl, register, scored, words

SAID = (
    "Length is no virtue.",
    "Longest answer: 7 letters",
    "Lengths by case",
    "The response has more than ten letters.",
)


@pytest.fixture
def toy(monkeypatch, ledger, cli, tmp_path):
    """Runs a command on a ledger that has a scored toy run."""
    monkeypatch.setitem(registry.MODULES, ("toy", 1), "tests.api.render.toy.protocol")
    monkeypatch.setitem(views.MODULES, "toy", "tests.api.render.toy.view")
    cases = [{"id": name, "input": name} for name in "abcd"]
    suite = register(ledger, {"name": "words", "protocol": "toy"}, cases)
    scored(ledger, suite, "r", {"a": b"ant", "b": b"buffalo", "c": b"caterpillars"})
    return lambda *words: cli(*words, "--ledger", tmp_path / "ledger").out


@pytest.mark.parametrize("kind", [None, "md", "html", "junit"])
def test_a_new_protocol_appears_in_every_format(toy, kind):
    text = toy("report", "r", *(["--format", kind] if kind else []))
    text = Read(text).text if kind == "html" else text
    for said in ("4 trials planned: 2 valid, 1 invalid, 1 missing", *SAID):
        assert said in text


def test_a_new_protocol_has_its_columns_in_lists_of_trials(toy):
    rows = csv.DictReader(toy("report", "r", "--format", "csv").splitlines())
    assert [row["letters"] for row in rows] == ["3", "7", "12", ""]
    assert "letters 7" in toy("trials", "r")


def test_a_new_protocol_appears_in_the_web_pages(toy, ledger):
    client = Web(ledger).following()
    assert "up to 7 letters" in words(client, "/?protocol=toy")
    assert [said for said in SAID if said not in words(client, "/runs/r")] == []
    assert 'class="point"' in client.get("/runs/r").text
    assert "b valid 7" in words(client, "/runs/r/trials")
    assert {reply.status_code for reply in crawl(client, "/").values()} == {200}


def test_a_new_protocol_is_recomputed_by_verify(toy, ledger, cli, tmp_path):
    toy("export", tmp_path / "toy.zip")
    out = cli("verify", tmp_path / "toy.zip", "--key", ledger.identity()["vkey"]).out
    assert "Run r (scored, toy, retrospective)" in out
    assert "Report recomputed, byte for byte: up to 7 letters." in out


def test_a_protocol_without_a_view_still_has_its_counts_and_context(toy, monkeypatch):
    monkeypatch.delitem(views.MODULES, "toy")
    out = toy("report", "r")
    assert "2 valid, 1 invalid, 1 missing\nThe figures of the protocol toy are in its JSON." in out


def test_the_two_registries_have_the_same_protocols():
    assert sorted(views.MODULES) == registry.names()


def test_no_writer_or_page_names_a_protocol():
    """Three are left out, since they are also keys: of a gate's cell, a packet and a metric."""
    names = set(registry.names()) - {"decision", "answers", "grading"}
    api = Path(render.__file__).parents[1]
    for path in [*api.glob("render/*.py"), *api.glob("web/*.py")]:
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        assert not names & {n.value for n in nodes if isinstance(n, ast.Constant)}, path
    for path in [*api.glob("render/templates/*"), *api.glob("web/templates/*")]:
        text = path.read_text("utf-8")
        assert [name for name in registry.names() if f'"{name}"' in text] == [], path
