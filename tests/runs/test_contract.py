"""What the kernel does for a protocol that asks for more than `decision` does."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import TypedDict

import pytest
from jsonschema import Draft202012Validator

from evidence_ledger.audit.verify import verify_bundle
from evidence_ledger.protocols import published, registry
from evidence_ledger.protocols.contract import Protocol, Slot
from evidence_ledger.protocols.decision.protocol import PROTOCOL as DECISION
from evidence_ledger.records.reports import Report
from evidence_ledger.runs import scorecard
from tests.golden.generate import SETS
from tests.service.kit import finish, plan, refused, suite


class Entry(TypedDict):
    value: float
    n: int


class Record(TypedDict):
    weight: float


class Figures(TypedDict):
    profile: dict[str, Entry]


class SecondChance(type(DECISION)):
    name = "second_chance"
    headline_keys = ("profile",)
    record_type, report_type = Record, Figures
    statements = ("claim",)
    manifest_keys = ("chances",)

    def slots(self, cases, repetitions):
        return (Slot(case, 1, reserve) for case in cases for reserve in (False, True))

    def record(self, outcome):
        return {"weight": 1.0}

    def report(self, definition, outcomes):
        reserves = sum(outcome.reserve for outcome in outcomes)
        causes = [outcome.cause for outcome in outcomes]
        return {"profile": {"reserves": {"value": float(reserves), "n": reserves}}, "why": causes}


@pytest.fixture
def ledger(monkeypatch, request):
    module = SimpleNamespace(PROTOCOL=SecondChance(), __spec__=None)
    monkeypatch.setitem(sys.modules, "second_chance", module)
    monkeypatch.setitem(registry.MODULES, ("second_chance", 1), "second_chance")
    return request.getfixturevalue("ledger")


def planned(ledger, run="r"):
    trials = plan(ledger, run, suite(range(3), protocol="second_chance"))
    with ledger._store.read() as snapshot:
        state = snapshot.state
        return trials, [state.trial(state.run(run), trial).reserve for trial in trials]


def test_a_reserve_opens_only_when_its_trial_is_invalid(ledger):
    trials, reserves = planned(ledger)
    assert ledger.run("r")["planned_trials"] == len(trials) == 3
    ledger.respond("r", trials[0], b"even")
    ledger.fail_attempt("r", trials[1], "too_large")
    for reserve in reserves:
        with refused("reserve_not_open"):
            ledger.respond("r", reserve, b"odd")
        with refused("reserve_not_open"):
            ledger.start_attempt("r", reserve)
    ledger.respond("r", trials[2], b"")
    assert [t["trial"] for t in ledger.trials("r", state="open")["trials"]] == [reserves[2]]
    ledger.respond("r", reserves[2], b"")
    assert ledger.trials("r", state="open")["trials"] == []
    report = finish(ledger)
    assert report["planned_trials"] == 4
    assert report["status_counts"] == {"valid": 1, "invalid": 2, "missing": 1}
    assert [record.get("reserve_for") for record in report["trials"]] == [None] * 3 + [trials[2]]
    assert report["why"] == [None, "too_large", None, None]


def test_a_protocol_names_its_own_headline_and_ratios(ledger):
    ledger.respond("r", planned(ledger)[0][0], b"")
    report = finish(ledger)
    planned(ledger, "later")
    (sibling,) = ledger.run("later")["context"]["siblings"]
    for headline in (ledger.run("r")["headline"], sibling["headline"]):
        assert repr(headline) == "{'profile': {'reserves': {'n': 1, 'value': 1.0}}}"
    assert sibling["agreements"] is None
    records = report["trials"][0], ledger.findings("r")["findings"][0]
    assert [repr(record["weight"]) for record in records] == ["1.0", "1.0"]


def test_only_the_first_statement_on_the_open_run_joins_its_report(ledger):
    for run in ("r", "late", "given-up"):
        trials, _ = planned(ledger, run)
        ledger.annotate(run, "claim", {"n": 0}, trial=trials[0])
        ledger.annotate(run, "note", {"n": 0})
    ledger.seal("late")
    for run in ("r", "late", "given-up"):
        ledger.annotate(run, "claim", {"n": 1})
        ledger.annotate(run, "claim", {"n": 2})
    ledger.abandon("given-up", "Enough.")
    reports = finish(ledger), ledger.score("late"), ledger.report("given-up")
    assert [report["claim"] for report in reports] == [{"n": 1}, None, {"n": 1}]


def test_a_protocol_may_take_a_key_of_the_manifest_that_others_refuse(ledger):
    ledger.register(suite(range(3), protocol="second_chance", chances=2))
    assert "chances" in published.schema("suite")["properties"]
    with refused("invalid_suite"):
        suite(range(3), chances=2)


def test_the_published_report_schema_takes_in_a_new_protocol(ledger):
    planned(ledger)
    report, validator = finish(ledger), Draft202012Validator(published.schema("report"))
    assert validator.is_valid(report)
    assert not validator.is_valid(report | {"profile": []})


class LaterScorecard(scorecard.Scorecard):
    """A later version of the shared keys: more in a report and a record, and a limit of its own."""

    def totals(self):
        return super().totals() | {"tokens": 7}

    def records(self):
        return (record | {"latency": 3} for record in super().records())

    @staticmethod
    def gate_faults(gate, protocol, definition):
        return ()

    @staticmethod
    def gate_checks(gate, report):
        value = report["tokens"]
        return [
            {"limit": k, "bound": v, "value": value, "met": value <= v} for k, v in gate.items()
        ]


class LaterDecision(type(DECISION)):
    version, shared_keys = 99, 99


def test_a_later_scorer_has_other_shared_keys_and_old_runs_keep_their_bytes(
    ledger, monkeypatch, tmp_path
):
    cases = suite(range(3))
    plan(ledger, "scored-before", cases)
    finish(ledger, "scored-before")
    plan(ledger, "planned-before", cases)
    with refused("invalid_plan"):
        plan(ledger, "too-early", cases, gate={"max_tokens": 5})

    module = SimpleNamespace(PROTOCOL=LaterDecision(), __spec__=None)
    monkeypatch.setitem(sys.modules, "later_decision", module)
    monkeypatch.setitem(registry.MODULES, ("decision", 99), "later_decision")
    monkeypatch.setitem(scorecard.VERSIONS, 99, LaterScorecard)
    plan(ledger, "after", cases, gate={"max_tokens": 5})
    old, new = finish(ledger, "planned-before"), finish(ledger, "after")

    assert (old["scorer"], "tokens" in old, "latency" in old["trials"][0]) == (1, False, False)
    assert (new["scorer"], new["tokens"], new["trials"][0]["latency"]) == (99, 7, 3)
    assert (new["gate"]["met"], ledger.gate("after")["met"]) == (False, False)
    with (tmp_path / "bundle.zip").open("w+b") as file:
        ledger.export(file)
    for bundle in (tmp_path / "bundle.zip", *SETS.glob("*/whole.zip")):
        verdict = verify_bundle(bundle)
        assert verdict.failures == []
        assert {run.report for run in verdict.runs} - {"none"} == {"confirmed"}


def test_a_protocol_that_states_nothing_takes_any_text_and_reports_only_the_shared_keys(
    ledger, monkeypatch
):
    class Bare(Protocol):
        name, version, shared_keys = "bare", 1, 1

    monkeypatch.setitem(sys.modules, "bare", SimpleNamespace(PROTOCOL=Bare(), __spec__=None))
    monkeypatch.setitem(registry.MODULES, ("bare", 1), "bare")
    trials = plan(ledger, "r", suite(range(3), protocol="bare"), repetitions=2)
    for trial, body in zip(trials, (b"Anything.", b" ", b"\xff"), strict=False):
        ledger.respond("r", trial, body)
    report = finish(ledger)
    assert report["status_counts"] == {"valid": 1, "invalid": 2, "missing": 3}
    assert report["problem_counts"] == {"empty": 1, "not_utf8": 1}
    assert report.keys() == {*Report.__required_keys__, "context", "trials"}
    with refused("no_agreement"):
        ledger.compare("r", "r")


def test_the_kernel_names_no_protocol_outside_its_folder_and_the_registry():
    root = Path(__file__).parents[2]
    files = [*(root / "schemas").glob("*.*"), *(root / "ledger").rglob("*.py")]
    names = "|".join(registry.names())
    naming = re.compile(
        rf'protocol\S* (==|!=|in|not in) [(\[{{]*"({names})"|"({names})" in \('
        rf"|\.({names})\.\w+ import|defs/({names})"
    )
    own = {*registry.names(), "registry.py"}
    outside = [path for path in files if own.isdisjoint(path.relative_to(root).parts)]
    assert naming.search('if plan.protocol == "review":')
    assert [path.name for path in outside if naming.search(path.read_text("utf-8"))] == []
