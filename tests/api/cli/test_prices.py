"""Usage and prices, as the commands take and print them."""

import re

import pytest

from evidence_ledger.api.render import terminal, usage
from tests.service.kit import finish, folder_of
from tests.service.test_usage import answered, call

PRICES = "--input-price", "2.5", "--output-price", "10"


@pytest.fixture
def place(ledger):
    return "--ledger", folder_of(ledger)


def test_a_report_says_that_a_total_is_a_part_and_its_prices_are_not_kept(ledger, place, cli):
    answered(ledger)
    finish(ledger)
    said = cli("report", "r", *PRICES, *place).out
    assert re.search(r"input tokens +1,200 +300 +750 +3 of 4", said)
    assert re.search(r"latency +3.60 s +400 ms +2.74 s +3 of 4", said)
    assert "Cost: at least 0.00340" in said
    assert "Cost" not in cli("report", "r", *place).out


def test_the_short_form_marks_a_part_and_what_was_rescored(ledger):
    def said(report):
        return [line.text for line in terminal.lines(usage.summary(report))]

    answered(ledger, [call(100, 10, 200), call(None, None, 400)])
    assert said(finish(ledger)) == [
        "Usage: 100 input and 10 output tokens (from 1 of 2 responses); "
        "median latency 300 ms, 95th percentile 390 ms"
    ]
    assert said(ledger.rescore("r", "again", intake={"strip": True})) == [
        "Usage: Nothing was spent anew: the responses are those of run r."
    ]


@pytest.mark.parametrize("kind", ["json", "md", "html", "junit"])
def test_every_whole_report_has_the_cost(ledger, place, cli, kind):
    answered(ledger, [call(4_000_000, 234_000)])
    finish(ledger)
    said = cli("report", "r", "--format", kind, *PRICES, *place).out.replace("\\", "")
    assert "12.34" in said
    assert "at least" not in said


def test_prices_are_kept_by_plan_and_replaced_by_annotate(ledger, place, cli, starter_folder):
    cli("plan", starter_folder, "--run", "r", "--candidate", "c", *PRICES, *place)
    assert finish(ledger)["context"]["usage"]["prices"] == {"input": 2.5, "output": 10}
    assert "the cost is unknown" in cli("report", "r", *place).out
    cli("annotate", "r", "--input-price", "0", "--output-price", "1", *place)
    assert ledger.report("r")["context"]["usage"]["prices"] == {"input": 0, "output": 1}


@pytest.mark.parametrize("output", [[], *(["--output-price", x] for x in ("-1", "nan", "inf"))])
def test_prices_that_cannot_be_store_nothing(ledger, place, cli, starter_folder, output):
    given = "--run", "r", "--candidate", "c", "--input-price", "1", *output
    assert "Give both" in cli("plan", starter_folder, *given, *place, code=1).err
    assert ledger.suites()["suites"] == []
