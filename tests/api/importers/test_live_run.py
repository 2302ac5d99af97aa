import fcntl

import pytest

from evidence_ledger import Ledger
from evidence_ledger.api.importers.graded_runs import LiveRun, suite_of
from evidence_ledger.api.importers.harness_log import Design, PlannedCase, Sample
from evidence_ledger.records.errors import Unavailable


@pytest.fixture
def live(ledger, folder):
    suite = suite_of(Design("harness", "task", "m", [PlannedCase("a"), PlannedCase("b")]))
    ledger.plan(ledger.register(suite)["id"], "run", "m", max_attempts=1)
    with Ledger(folder, wait=0.05) as impatient:
        yield LiveRun(impatient, "run")


def right(case, text="an answer"):
    return Sample(case, 1, text, {"match": "C"})


def test_a_response_that_could_not_be_written_is_kept_and_holds_up_all_else(live, ledger, folder):
    live.start_attempt("a", 1)
    with (folder / "lock").open("rb") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for step in (
            lambda: live.end_sample(right("a"), b"{}"),
            lambda: live.start_attempt("b", 1),
            lambda: live.conclude({}),
        ):
            with pytest.raises(Unavailable):
                step()
    report = live.conclude({})
    assert (report["agreements"], report["absent"]) == (1, [{"case": "b", "repetition": 1}])


def test_a_sample_outside_the_plan_and_a_second_response_are_kept_as_rejections(live):
    for sample in (right("a"), right("a", "another"), right("added later")):
        live.start_attempt(sample.case, 1)
        live.end_sample(sample, b"{}")
    report = live.conclude({})
    assert (report["agreements"], report["rejections"], live.outside_the_plan) == (1, 2, 1)


def test_an_attempt_that_never_ends_is_recorded_as_interrupted(live):
    live.start_attempt("a", 1)
    assert live.conclude({})["retries"]["failures"] == {"interrupted": 1}
