"""Tokens, latency and cost: in the context, in `verify` and in SQL, which all say the same."""

import json
from random import Random

import numpy
import pytest

from evidence_ledger import Ledger, Submission
from evidence_ledger.audit.verify import verify_bundle
from evidence_ledger.records import usage
from evidence_ledger.records.errors import IntegrityError
from evidence_ledger.service.auditing import verify_ledger
from evidence_ledger.service.mirroring import mirror
from tests.protocols.task.tasks import EXACT, JUDGE, graded, questions, scored, task
from tests.service.kit import (
    assert_sound,
    database,
    finish,
    folder_of,
    holder,
    plan,
    refused,
    suite,
)

UNREPORTED = {"reported": 0, "total": None, "median": None, "p95": None}
PRICES = {"input": 2.5, "output": 10}


def call(read, written, latency=None):
    return {"tokens": {"input": read, "output": written}, "latency_ms": latency}


CALLS = [call(100, 10, 200), call(300, 30, 400), call(800, None, 3000), None]


def answered(ledger, calls=CALLS, run="r"):
    """A response for each call, which is JSON, bytes or absent, and one missing trial."""
    trials = plan(ledger, run, suite(range(len(calls) + 1), name=run))
    encoded = (each if isinstance(each, bytes) else json.dumps(each).encode() for each in calls)
    attached = ({} if each == b"null" else {"call": each} for each in encoded)
    both = zip(trials, attached, strict=False)
    ledger.respond_many(run, [Submission(b"even", t, attachments=a) for t, a in both])
    return trials


def used(ledger, run="r"):
    return ledger.report(run, trials=False)["context"]["usage"]


def verified(ledger, tmp_path, name="r", **options):
    with (tmp_path / "bundle.zip").open("wb") as file:
        ledger.export(file, **options)
    verdict = verify_bundle(tmp_path / "bundle.zip", key=ledger.identity()["vkey"])
    assert verdict.failures == []
    return next(each for each in verdict.as_json()["runs"] if each["run"] == name)["context"][
        "usage"
    ]


def select(ledger, query):
    with database(folder_of(ledger)) as db:
        return db.execute(query).fetchall()


@pytest.mark.parametrize("count", [1, 2, 3, 20, 21, 300])
def test_totals_and_percentiles_are_numpys(ledger, tmp_path, count):
    dice = Random(count)
    rows = [[dice.randrange(most) for most in (5000, 4, 90_000)] for _ in range(count)]
    answered(ledger, [call(*row) for row in rows])
    found = finish(ledger)["context"]["usage"]
    names = "input_tokens", "output_tokens", "latency_ms"
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        median, p95 = numpy.percentile(values, [50, 95])
        expected = {"reported": count, "total": sum(values), "median": median, "p95": p95}
        assert found[name] == pytest.approx(expected)
    assert json.dumps(verified(ledger, tmp_path)) == json.dumps(found)
    assert_sound(ledger)


def test_each_figure_says_how_many_responses_reported_it(ledger):
    answered(ledger)
    found = finish(ledger)["context"]["usage"]
    assert (found["responses"], found["cached_tokens"], found["cost"]) == (4, UNREPORTED, None)
    assert select(
        ledger, "SELECT figure, responses, reported, total, median FROM report_usage"
    ) == [
        ("input_tokens", 4, 3, 1200, 300),
        ("output_tokens", 4, 2, 40, 20),
        ("cached_tokens", 4, 0, None, None),
        ("reasoning_tokens", 4, 0, None, None),
        ("latency_ms", 4, 3, 3600, 400),
    ]
    columns = (
        "input_tokens, output_tokens, responses_with_tokens, median_latency_ms, p95_latency_ms"
    )
    assert select(ledger, f"SELECT {columns} FROM report_runs") == [(1200, 40, 2, 400, 2740)]
    query = "SELECT input_tokens, output_tokens, latency_ms FROM report_trials ORDER BY case_id"
    unknown = [(None, None, None)] * 2
    assert select(ledger, query) == [(100, 10, 200), (300, 30, 400), (800, None, 3000), *unknown]


@pytest.mark.parametrize(
    "given",
    [
        {"tokens": {"input": 70, "output": 9, "cached": 50, "reasoning": 4}},
        {
            "tokens": {"input": 1, "output": 1},
            "usage": {
                "prompt_tokens": 70,
                "completion_tokens": 9,
                "prompt_tokens_details": {"cached_tokens": 50},
                "completion_tokens_details": {"reasoning_tokens": 4},
            },
        },
        {
            "usage": {
                "input_tokens": 70.0,
                "output_tokens": 9,
                "input_tokens_details": {"cached_tokens": 50},
                "output_tokens_details": {"reasoning_tokens": 4},
            }
        },
    ],
)
def test_tokens_are_read_under_our_names_and_openais(given):
    assert usage.spent(given | {"latency_ms": 11.7}) == (70, 9, 50, 4, 12)


def test_anthropics_input_includes_what_its_cache_read_and_wrote():
    cache = {"cache_read_input_tokens": 50, "cache_creation_input_tokens": 15}
    given = {"input_tokens": 5, "output_tokens": 9} | cache
    assert usage.spent({"usage": given}) == (70, 9, 50, None, None)


def test_several_calls_give_only_the_counts_that_all_of_them_reported():
    assert usage.tokens_of_all([call(1, 2), call(10, None)]) == {"input": 11}
    assert usage.tokens_of_all([call(1, 2), {}]) == {}


def test_odd_values_are_left_out(ledger, tmp_path):
    odd = [-1, -0.4, 10**8 + 1, 10**400, 1e300, "12", True, [3], {"n": 3}]
    calls = [call(each, each, each) for each in odd] + [call(0.5, 0.5)]
    calls += [{"tokens": each, "usage": each} for each in odd]
    calls += [{"usage": {"prompt_tokens": each, "prompt_tokens_details": each}} for each in odd]
    calls += [b"", b"\xff", b"[1]", b'{"latency_ms": NaN}', b'{"latency_ms": 1e999}', b"[" * 9999]
    answered(ledger, [*calls, call(7, 0, 0)])
    found = finish(ledger)["context"]["usage"]
    assert found["input_tokens"] == {"reported": 1, "total": 7, "median": 7, "p95": 7}
    assert found["latency_ms"] == {"reported": 1, "total": 0, "median": 0, "p95": 0}
    assert verified(ledger, tmp_path) == found
    assert_sound(ledger)


def test_a_run_has_no_usage_until_its_report_and_only_readers_see_it(ledger):
    answered(ledger)
    ledger.annotate("r", usage.PRICES, PRICES)
    assert ledger.run("r")["context"]["usage"] is None
    assert select(ledger, "SELECT input_tokens, cost FROM report_runs") == [(None, None)]
    ledger.abandon("r", "Too dear.")
    assert holder(ledger, "reader").run("r")["context"]["usage"]["input_tokens"]["total"] == 1200
    for role in ("collector", "reviewer"):
        assert "usage" not in json.dumps(holder(ledger, role).run("r"))


def test_a_redacted_call_leaves_the_figures_everywhere_alike(ledger, tmp_path):
    trials, key = answered(ledger), ledger.identity()["vkey"]
    finish(ledger)
    mirror(tmp_path / "mirror", key, ledger.export)
    ledger.redact("r", "Private.", trial=trials[0], role="response")
    assert used(ledger)["input_tokens"]["total"] == 1200
    ledger.redact("r", "Private.", trial=trials[2])
    found = used(ledger)
    assert found["input_tokens"] == {"reported": 2, "total": 400, "median": 200, "p95": 290}
    assert verified(ledger, tmp_path) == found
    assert_sound(ledger, exit_code=3)
    # A mirror still holds the redacted bytes.
    mirror(tmp_path / "mirror", key, ledger.export)
    with Ledger(tmp_path / "mirror") as copy:
        assert used(copy) == verified(copy, tmp_path) == found
    assert verify_ledger(tmp_path / "mirror", key=key).failures == []


def test_a_bundle_that_withholds_the_calls_reports_none(ledger, tmp_path):
    answered(ledger)
    finish(ledger)
    found = verified(ledger, tmp_path, blobs=False)
    assert (found["responses"], found["input_tokens"]) == (4, UNREPORTED)


def test_a_rescored_run_spent_nothing_anew(ledger, tmp_path):
    answered(ledger)
    finish(ledger)
    found = ledger.rescore("r", "again", intake={"strip": True})["context"]["usage"]
    assert (found["derived_from"], found["input_tokens"]) == ("r", UNREPORTED)
    assert verified(ledger, tmp_path, "again") == found
    for view in ("report_runs", "report_trials"):
        assert select(ledger, f"SELECT sum(input_tokens) FROM {view}") == [(1200,)]


def test_a_judges_usage_and_prices_stand_apart(ledger, tmp_path):
    scored(ledger, task(["a", "b"], JUDGE), ["a", "b"])
    grading = ledger.grade("r", "quality")["run"]
    attachments = {"call": json.dumps(call(1000, 50, 9)).encode()}
    for each in questions(ledger, grading).values():
        ledger.respond(grading, each["trial"], b"Score: 5", attachments=attachments)
    assert used(ledger)["graders"] == {}
    finish(ledger, grading)
    ledger.annotate(grading, usage.PRICES, PRICES)
    found = used(ledger)
    judge = found["graders"]["quality"]
    assert (found["input_tokens"], found["cost"]) == (UNREPORTED, None)
    assert (judge["run"], judge["input_tokens"]["total"], judge["cost"]) == (grading, 2000, 0.006)
    assert verified(ledger, tmp_path, run="r") == found


def test_the_latest_prices_give_the_cost(ledger, tmp_path):
    answered(ledger)
    ledger.annotate("r", usage.PRICES, {"input": 1, "output": 1})
    finish(ledger)
    ledger.annotate("r", usage.PRICES, PRICES)
    ledger.annotate("r", "note", {"input": 9, "output": 9})
    assert (used(ledger)["prices"], used(ledger)["cost"]) == (PRICES, 0.0034)
    assert verified(ledger, tmp_path) == used(ledger)
    query = "SELECT input_price, output_price, cost FROM report_runs"
    assert select(ledger, query) == [(2.5, 10, 0.0034)]


@pytest.mark.parametrize("price", [None, -1, "2", True, 2e9])
def test_prices_that_cannot_be_are_refused(ledger, price):
    answered(ledger)
    with refused("invalid_field"):
        ledger.annotate("r", usage.PRICES, PRICES | {"output": price})
    assert ledger.run("r")["context"]["annotations"] == []


def test_a_reviewer_sets_no_prices(ledger):
    answered(ledger)
    with refused("wrong_role"):
        holder(ledger, "reviewer").annotate("r", usage.PRICES, PRICES)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE usage SET totals = replace(totals, '1200', '12')",
        "UPDATE usage SET totals = '{'",
        "UPDATE usage SET (totals, digest) = (SELECT totals, digest FROM usage WHERE run < 'r')",
        "DELETE FROM usage",
    ],
)
def test_edited_totals_are_named_and_not_served(ledger, statement):
    for run, calls in (("r", CALLS), ("other", [call(1, 1)])):
        answered(ledger, calls, run)
        finish(ledger, run)
    before = used(ledger)
    select(ledger, statement)
    with refused("ledger_damaged", IntegrityError):
        used(ledger)
    assert [each.code for each in verify_ledger(folder_of(ledger)).failures] == ["wrong_projection"]
    ledger.rebuild()
    assert used(ledger) == before


@pytest.mark.parametrize("statement", ["UPDATE calls SET input_tokens = 1", "DELETE FROM calls"])
def test_edited_calls_never_reach_the_totals(ledger, statement):
    trials = answered(ledger)
    ledger.seal("r")
    select(ledger, statement)
    with refused("ledger_damaged", IntegrityError):
        ledger.score("r")
    ledger.rebuild()
    ledger.score("r")
    select(ledger, statement)
    with refused("ledger_damaged", IntegrityError):
        ledger.redact("r", "Private.", trial=trials[0])
    assert used(ledger)["input_tokens"]["total"] == 1200


def test_sql_shows_a_tasks_metrics_and_scores_as_its_report_does(ledger):
    def check(report):
        for name, m in report["metrics"].items():
            where = f"WHERE run = 'r' AND metric = '{name}'"
            columns = "value, interval_low, interval_high, over_valid, ungraded, checked"
            interval = m["interval"] or (None, None)
            expected = m["value"], *interval, m["over_valid"], m["ungraded"], m["checked"]
            assert select(ledger, f"SELECT {columns} FROM report_metrics {where}") == [expected]
            assert select(ledger, f"SELECT avg(value) FROM report_scores {where}") == [
                (m["value"],)
            ]
            scores = [((t["scores"] or {}).get(name),) for t in report["trials"]]
            query = f"SELECT score FROM report_scores {where} ORDER BY case_id"
            assert select(ledger, query) == scores
        query = "SELECT metric, value, interval_low FROM report_runs WHERE run = 'r'"
        low = report["interval"] and report["interval"][0]
        assert select(ledger, query) == [("quality", report["value"], low)]
        query = "SELECT score, agrees FROM report_trials WHERE run = 'r' ORDER BY case_id"
        trials = [((t["scores"] or {}).get("quality"), t["agrees"]) for t in report["trials"]]
        assert select(ledger, query) == trials

    check(scored(ledger, task(list("abcde"), JUDGE, EXACT), ["a", "x", "c", " ", None]))
    check(graded(ledger, ["Score: 5", "Score: 2", "Fine."]))
    assert select(ledger, "SELECT metric, is_headline, graded_by, value FROM report_metrics") == [
        ("accuracy", 0, None, 0.4),
        ("quality", 1, "r.quality", 2),
    ]
    assert select(ledger, "SELECT run FROM report_runs WHERE grades = 'r'") == [("r.quality",)]
    assert_sound(ledger)


def test_sql_shows_nothing_of_an_open_tasks_results(ledger):
    (trial,) = plan(ledger, "r", task(["a"]))
    ledger.respond("r", trial, b"a")
    assert select(ledger, "SELECT metric, value FROM report_runs") == [(None, None)]
    assert select(ledger, "SELECT score, agrees FROM report_trials") == [(None, None)]
    for view in ("report_metrics", "report_scores"):
        assert select(ledger, f"SELECT * FROM {view}") == []
