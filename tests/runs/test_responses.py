import base64
import json
from hashlib import sha256
from random import Random

import pytest

from evidence_ledger import Submission
from evidence_ledger.chain.checkpoints import check_receipt
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.records.errors import NotFound, Refused, TooLarge
from evidence_ledger.records.ordering import STAGE_ITEMS, slices
from evidence_ledger.records.runs import Unreadable
from tests.service.kit import MIB, content, events, finish, plan, refused, state_of, suite

OVERSIZED = b" " * (MIB + 1)


def rejections(ledger):
    return events(ledger, "submission.rejected")


def outcomes(batch):
    return [line.get("code", line["outcome"]) for line in batch["outcomes"]]


def test_a_response_is_stored_byte_for_byte_behind_a_salt(ledger):
    bodies = [b"even", b"", b"\xff\x00\r\n\x1b[2J", b"\xef\xbb\xbfodd", b"x" * MIB, b"even"]
    trials = plan(ledger, over=suite(range(6)))
    receipts = [ledger.respond("r", t, body) for t, body in zip(trials, bodies, strict=True)]
    assert [r["status"] for r in receipts] == ["valid", *["invalid"] * 4, "valid"]
    assert receipts[1]["problems"] == [{"code": "empty"}]
    assert receipts[0]["salt"] != receipts[5]["salt"]
    for receipt, body in zip(receipts, bodies, strict=True):
        blob = bytes.fromhex(receipt["salt"]) + body
        assert json.loads(receipt["event"])["blobs"] == {"response": [sha256(blob).hexdigest()]}
        assert sha256(b"\x00" + receipt["event"].encode()).hexdigest() == receipt["hash"]
    ledger.seal("r")
    stored = {r["trial"]: base64.b64decode(r["base64"]) for r in ledger.responses("r")["responses"]}
    assert stored == dict(zip(trials, bodies, strict=True))


@pytest.mark.parametrize("body", [b"even", b"neither"])
def test_the_same_bytes_again_get_the_same_receipt_even_after_the_seal(ledger, body):
    trial = plan(ledger)[0]
    first = ledger.respond("r", trial, body)
    again = ledger.respond("r", trial, body)
    ledger.seal("r")
    late = ledger.respond("r", trial, body)
    for receipt in (again, late):
        for key in ("seq", "hash", "salt", "status", "problems"):
            assert receipt[key] == first[key]
        check_receipt(receipt, VerifierKey.parse(ledger.identity()["vkey"]), body)
    assert [r["duplicate"] for r in (first, again, late)] == [False, True, True]
    assert [e["type"] for e in events(ledger)[3:]] == ["response.received", "run.sealed"]


def test_a_second_response_is_refused_and_kept_even_after_an_invalid_one(ledger):
    trial = plan(ledger)[0]
    ledger.respond("r", trial, b"")
    with refused("overwrite", Refused):
        ledger.respond("r", trial, b"even", attachments={"reply": b"whole"})
    (kept,) = rejections(ledger)
    assert kept["data"] == {"trial": trial, "attempt": None, "reason": "overwrite"}
    assert [content(ledger, kept, role) for role in ("response", "reply")] == [b"even", b"whole"]
    report = finish(ledger)
    assert (report["agreements"], report["rejections"]) == (0, 1)


def test_a_repeated_rejection_is_recorded_once_and_a_different_one_again(ledger):
    trial = plan(ledger)[0]
    ledger.respond("r", trial, b"even")
    for body in (b"odd", b"odd", b"other", OVERSIZED, b"odd", OVERSIZED):
        with refused("overwrite"):
            ledger.respond("r", trial, body)
    kept = [e["blobs"] and content(ledger, e, "response") for e in rejections(ledger)]
    assert kept == [b"odd", b"other", {}]


def test_past_the_cap_rejections_are_counted_without_their_bodies(ledger):
    first, second, *_ = plan(ledger)
    ledger.respond_many("r", [Submission(b"even", first), Submission(b"odd", second)])
    for trial in (first, "unknown", second):
        ledger.respond_many("r", [Submission(b"%d" % n, trial) for n in range(10)])
    assert [bool(e["blobs"]) for e in rejections(ledger)] == ([True] * 8 + [False] * 2) * 3
    assert ledger.run("r")["rejections"] == 30


def test_a_trial_of_another_run_is_unknown_and_its_name_stays_out_of_the_event(ledger):
    plan(ledger)
    foreign = plan(ledger, "other")[0]
    with refused("unknown_trial", NotFound):
        ledger.respond("r", foreign, b"even")
    (kept,) = rejections(ledger)
    assert kept["data"] == {"trial": None, "attempt": None, "reason": "unknown_trial"}
    assert foreign.encode() in content(ledger, kept, "detail")


def test_a_late_response_joins_the_context_and_not_the_report(ledger):
    trial = plan(ledger)[0]
    ledger.seal("r")
    with refused("run_sealed"):
        ledger.respond("r", trial, b"even")
    report = ledger.score("r")
    assert (report["rejections"], report["context"]["later_rejections"]) == (0, 1)
    assert report["status_counts"]["missing"] == 4


@pytest.mark.parametrize("how", ["alone", "batch", "atomic", "during an attempt", "when spent"])
def test_a_response_that_is_too_large_ends_its_trial_for_good(ledger, how):
    trial = plan(ledger, max_attempts=1)[0]
    if how == "during an attempt":
        ledger.start_attempt("r", trial)
    if how == "when spent":
        ledger.fail_attempt("r", trial, "timeout")
    batch = [Submission(OVERSIZED, trial)]
    for _ in range(2):
        if how == "batch":
            assert outcomes(ledger.respond_many("r", batch)) == ["too_large"]
        elif how == "atomic":
            with refused("too_large", TooLarge):
                ledger.respond_many("r", batch, atomic=True)
        else:
            with refused("too_large", TooLarge):
                ledger.respond("r", trial, OVERSIZED)
    assert [event["blobs"] for event in rejections(ledger)] == [{}]
    for attempt in (None, 1):
        with refused("trial_ended"):
            ledger.respond("r", trial, b"even", attempt=attempt)
    with refused("trial_ended"):
        ledger.start_attempt("r", trial)
    assert state_of(ledger, trial) == "missing"
    assert finish(ledger)["missing_causes"] == {"too_large": 1, "not_started": 3}


def test_a_batch_has_an_outcome_for_each_line_and_a_receipt_for_each_response(ledger):
    first, second, third, _ = plan(ledger)
    ledger.respond("r", third, b"even")
    batch = [
        Submission(b"even", first),
        Submission(b"even", first),
        Submission(b"odd", first),
        Unreadable(b"{", "not JSON in \udcff.jsonl"),
        Submission(b"odd"),
        Submission(b"odd", second, attempt=2**60),
        Submission(b"odd", second, attachments={"Free text": b""}),
        Submission(b"odd", second, attachments={"response": b""}),
        Submission(b"even", third),
        Submission(b"what", second),
    ]
    result = ledger.respond_many("r", batch)
    expected = ["recorded", "duplicate", "overwrite", *["malformed"] * 5, "duplicate", "recorded"]
    assert outcomes(result) == expected
    for line, sent in zip(result["outcomes"], batch, strict=True):
        if line["outcome"] != "rejected":
            check_receipt(line["receipt"], VerifierKey.parse(ledger.identity()["vkey"]), sent.body)
    assert {event["data"]["attempt"] for event in rejections(ledger)} == {None}


def test_an_atomic_batch_with_a_fault_records_no_response_and_names_every_fault(ledger):
    first, second, *_ = plan(ledger)
    good = [Submission(b"even", first), Submission(b"odd", second)]
    with refused("unknown_trial") as caught:
        ledger.respond_many(
            "r", [*good, Submission(b"", "nobody"), Submission(b"odd", first)], atomic=True
        )
    assert [fault.where for fault in caught.value.faults] == ["line 3", "line 4"]
    assert (events(ledger, "response.received"), len(rejections(ledger))) == ([], 2)
    assert outcomes(ledger.respond_many("r", good, atomic=True)) == ["recorded"] * 2


def test_a_dry_run_writes_nothing_and_tells_no_status(ledger):
    first, second, *_ = plan(ledger)
    batch = [Submission(b"even", first), Submission(OVERSIZED, second), Submission(b"", "nobody")]
    result = ledger.respond_many("r", batch, dry_run=True)
    assert outcomes(result) == ["acceptable", "too_large", "unknown_trial"]
    assert not any("status" in line for line in result["outcomes"])
    assert len(events(ledger)) == 3


def test_a_stopped_import_is_one_rejection_however_many_its_faults(ledger):
    trial = plan(ledger)[0]
    faults = [f"\udcff{number}.bak: {'no ' * 100}" for number in range(5000)]
    for _ in range(2):
        ledger.stop_import("r", faults, Submission(b"even", trial))
    (kept,) = rejections(ledger)
    listed = json.loads(content(ledger, kept, "detail"))["faults"]
    assert (listed[0][:11], listed[-1]) == ("\\udcff0.bak", "… and 4,000 more.")
    assert state_of(ledger, trial) == "open"


def test_only_a_retrospective_plan_takes_case_ids_and_its_report_says_so(ledger):
    plan(ledger, "live")
    known, unknown = Submission(b"odd", case="n1"), Submission(b"odd", case="n9")
    assert outcomes(ledger.respond_many("live", [known, unknown])) == ["not_retrospective"] * 2
    trials = plan(ledger, retrospective=True)
    result = ledger.respond_many("r", [known, unknown])
    assert outcomes(result) == ["recorded", "unknown_case"]
    assert result["outcomes"][0]["trial"] == trials[1]
    assert [finish(ledger, run)["retrospective"] for run in ("live", "r")] == [False, True]


def test_a_repeated_case_must_say_which_repetition_it_is(ledger):
    trials = plan(ledger, retrospective=True, repetitions=2)
    batch = [Submission(b"odd", case="n1", repetition=number) for number in (None, 0, 3, 2)]
    result = ledger.respond_many("r", batch)
    assert outcomes(result) == ["malformed", "unknown_case", "unknown_case", "recorded"]
    assert result["outcomes"][3]["trial"] == trials[3]


def test_the_refusal_of_a_large_response_says_so_just_when_it_ends_the_trial(ledger):
    alone, in_a_batch, *_ = plan(ledger)
    large, said = b" " * (MIB + 1), []
    for _ in range(2):
        with refused("too_large") as caught:
            ledger.respond("r", alone, large)
        said.append(caught.value.message)
    batch = [Submission(large, in_a_batch)]
    said.append(ledger.respond_many("r", batch, dry_run=True)["outcomes"][0]["detail"])
    with refused("too_large") as caught:
        ledger.respond_many("r", batch, atomic=True)
    said.append(caught.value.faults[0].message)
    assert ["ended trial" in each for each in said] == [True, False, False, True]
    assert [state_of(ledger, each) for each in (alone, in_a_batch)] == ["missing"] * 2


@pytest.mark.parametrize("seed", range(3))
def test_a_batch_comes_to_what_its_lines_would_one_by_one(ledger, seed):
    random, cases = Random(seed), range(STAGE_ITEMS + 20)
    bodies = [b"even", b"odd", b"neither"] * 10 + [OVERSIZED]
    lines = [(n, b"even") for n in cases[seed * 5 :]]
    lines += [(random.choice(cases[:20]), random.choice(bodies)) for _ in range(40)]
    if seed:
        random.shuffle(lines)
    came_to = []
    for run, size in (("whole", len(lines)), ("singly", 1)):
        trials = plan(ledger, run, suite(cases))
        sent = slices((Submission(body, trials[n]) for n, body in lines), size)
        said = [each for some in sent for each in outcomes(ledger.respond_many(run, some))]
        recorded = [e for e in events(ledger) if e["run"] == run and "trial" in e["data"]]
        kept = [
            (e["type"], e["data"] | {"trial": trials.index(e["data"]["trial"])}) for e in recorded
        ]
        came_to.append((said, kept, ledger.run(run)["status_counts"]))
    assert came_to[0] == came_to[1]
    assert {"recorded", "duplicate", "overwrite"} <= set(came_to[0][0])
