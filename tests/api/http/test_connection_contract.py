"""What every `Connection` promises. Each test runs on a folder, and through a real server."""

import io
import json
import zipfile
from base64 import b64decode
from hashlib import sha256
from itertools import count

import pytest

from evidence_ledger import Client, Ledger, Submission
from evidence_ledger.chain import merkle
from evidence_ledger.chain.checkpoints import Checkpoint
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.records import errors
from evidence_ledger.records.interface import every
from tests.protocols.task import tasks
from tests.servers import running
from tests.service.kit import content, plan, refused, suite
from tests.witnesses import Notary, cosign

_numbers = count()


@pytest.fixture(scope="module", params=["Ledger", "Client"])
def ledger(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract") / "ledger"
    with Ledger.create(folder, origin="contract") as local:
        if request.param == "Ledger":
            yield local
            return
        token = local.create_token("operator")["token"]
        with running(folder) as server, Client(server.url, token) as client:
            yield client


@pytest.fixture
def run():
    return f"run-{next(_numbers)}"


@pytest.fixture
def trials(ledger, run):
    """Of the numbers 0 to 3, whose references are even, odd, even and odd."""
    return plan(ledger, run, max_attempts=2)


def scored(ledger, run, answers):
    for trial, body in zip(plan(ledger, run), answers, strict=False):
        ledger.respond(run, trial, body)
    ledger.seal(run)
    return ledger.score(run)


def head(ledger):
    return Checkpoint.verified(ledger.checkpoint(), VerifierKey.parse(ledger.identity()["vkey"]))


def test_the_same_suite_again_has_the_same_id_and_is_listed_with_its_runs(ledger, run):
    first, again = (ledger.register(suite(name=run)) for _ in range(2))
    assert first == again
    assert (first["name"], first["cases"]) == (run, 4)
    ledger.plan(first["id"], run, "model")
    listed = {each["id"]: each["runs"] for each in every("suites", ledger.suites, limit=1)}
    assert listed[first["id"]] == [run]


def test_a_plan_is_frozen_with_its_attachments_and_its_name_is_never_reused(ledger, run):
    suite_id = ledger.register(suite())["id"]
    view = ledger.plan(suite_id, run, run, repetitions=3, attachments={"source": b"\xff\x00"})
    assert (view["state"], view["planned_trials"]) == ("open", 12)
    assert [each["run"] for each in ledger.runs(candidate=run)["runs"]] == [run]
    (frozen,) = ledger.events(run=run)["events"]
    assert content(ledger, frozen, "source") == b"\xff\x00"
    with refused("run_exists", errors.Refused):
        ledger.plan(suite_id, run, "other")


def test_pages_give_every_item_once(ledger, run, trials):
    paged = [each["trial"] for each in every("trials", ledger.trials, run, limit=3)]
    assert sorted(paged) == sorted(trials)
    assert ledger.trials(run, limit=4)["next"] is None


def test_a_turn_records_its_responses_and_claims_the_trials_that_are_free(ledger, run, trials):
    ledger.start_attempt(run, trials[1], worker="0" * 8)
    wanted = [*trials, "t" + "0" * 20]
    turn = ledger.respond_and_claim(run, [Submission(b"even", trials[0])], wanted, worker="1" * 8)
    assert [each["receipt"]["trial"] for each in turn["outcomes"]] == trials[:1]
    assert [(each["trial"], each["attempt"]) for each in turn["attempts"]] == [
        (trials[2], 1),
        (trials[3], 1),
    ]
    claimed = {each["trial"] for each in ledger.trials(run, state="claimed")["trials"]}
    assert claimed == set(trials[1:])


def test_a_turn_that_has_a_response_rejected_claims_nothing(ledger, run, trials):
    batch = [Submission(b"even", trials[0]), Submission(b"odd", trials[0])]
    turn = ledger.respond_and_claim(run, batch, trials[1:])
    assert [each["outcome"] for each in turn["outcomes"]] == ["recorded", "rejected"]
    assert (turn["attempts"], ledger.trials(run, state="claimed")["trials"]) == ([], [])


def test_attempts_are_counted_until_none_is_left(ledger, run, trials):
    for number in (1, 2):
        assert ledger.start_attempt(run, trials[0])["attempt"] == number
        assert ledger.fail_attempt(run, trials[0], "timeout")["attempts_left"] == 2 - number
    with refused("attempts_exhausted", errors.Refused):
        ledger.start_attempt(run, trials[0])


@pytest.mark.parametrize("attachments", [None, {"reply": b"{}"}])
def test_a_second_response_is_refused_and_kept(ledger, run, trials, attachments):
    first = ledger.respond(run, trials[0], b"even", attachments=attachments)
    again = ledger.respond(run, trials[0], b"even", attachments=attachments)
    assert (first["duplicate"], again["duplicate"], again["seq"]) == (False, True, first["seq"])
    with refused("overwrite", errors.Refused):
        ledger.respond(run, trials[0], b"odd", attachments=attachments)
    (rejection,) = ledger.rejections(run)["rejections"]
    (event,) = ledger.events(after=rejection["seq"] - 1, limit=1)["events"]
    assert content(ledger, event, "response") == b"odd"


def test_an_atomic_batch_records_all_of_its_responses_or_none(ledger, run, trials):
    batch = [Submission(b"even", trials[0]), Submission(b"odd", "t" + "0" * 20)]
    with refused("unknown_trial", errors.NotFound):
        ledger.respond_many(run, batch, atomic=True)
    assert ledger.run(run)["status_counts"]["valid"] == 0
    outcomes = ledger.respond_many(run, batch)["outcomes"]
    assert [each["outcome"] for each in outcomes] == ["recorded", "rejected"]


def test_a_stopped_import_is_one_rejection(ledger, run, trials):
    assert ledger.stop_import(run, ["a", "b"], Submission(b"x", trials[0]))["rejections"] == 1


def test_results_stay_hidden_while_a_run_is_open(ledger, run, trials):
    for ask in (ledger.report, ledger.findings, ledger.responses, ledger.close):
        with refused("run_open", errors.Refused):
            ask(run)


def test_a_report_accounts_for_every_planned_trial(ledger, run):
    report = scored(ledger, run, [b"even", b"even", b"\xff"])
    assert report == ledger.report(run)
    assert report["status_counts"] == {"valid": 2, "invalid": 1, "missing": 1}
    assert report["agreement_over_planned_trials"] == 0.25
    (wrong,) = ledger.findings(run, status="valid", agrees=False)["findings"]
    assert (wrong["case"], ledger.trial(run, wrong["trial"])["input"]) == ("n1", 1)
    bodies = [b64decode(each["base64"]) for each in ledger.responses(run)["responses"]]
    assert sorted(bodies) == [b"even", b"even", b"\xff"]


def test_runs_are_compared_and_gated(ledger, run):
    scored(ledger, run, [b"even", b"odd", b"even", b"odd"])
    scored(ledger, f"{run}b", [b"even"] * 4)
    assert ledger.compare(run, f"{run}b")["difference"] == 0.5
    met = [ledger.gate(name, {"min_agreement": 0.75})["met"] for name in (run, f"{run}b")]
    assert met == [True, False]


def test_a_rescore_is_a_new_run_and_the_old_report_stands(ledger, run):
    scored(ledger, run, [b"It is even."])
    anew = ledger.rescore(run, f"{run}b", intake={"pattern": "is (\\w+)"})
    assert (anew["agreements"], ledger.report(run)["agreements"]) == (1, 0)
    assert ledger.run(run)["context"]["derived_runs"] == [f"{run}b"]


def test_a_run_without_its_context_is_otherwise_the_same(ledger, run):
    scored(ledger, run, [b"even"])
    whole = ledger.run(run)
    assert whole.pop("context")["state"] == "scored"
    assert ledger.run(run, context=False) == whole


def test_later_remarks_join_the_context(ledger, run):
    scored(ledger, run, [b"even"])
    ledger.annotate(run, "note", {"text": "Seen."})
    assert ledger.close(run)["state"] == "closed"
    context = ledger.retract(run, "Mistaken.", by="someone")["context"]
    assert [each["content"] for each in context["annotations"]] == [{"text": "Seen."}]
    assert context["retraction"]["reason"] == "Mistaken."


def test_an_abandoned_run_takes_no_response(ledger, run, trials):
    assert ledger.abandon(run, "Enough.")["state"] == "abandoned"
    with refused("run_abandoned", errors.Refused):
        ledger.respond(run, trials[0], b"even")


def test_a_redaction_erases_the_response_and_keeps_the_figures(ledger, run):
    trial = scored(ledger, run, [b"even"])["trials"][0]["trial"]
    assert len(ledger.redact(run, "Private.", trial=trial)["events"]) == 1
    assert ledger.trial(run, trial)["response"]["base64"] is None
    assert ledger.report(run)["agreements"] == 1


def test_proofs_lead_to_the_signed_roots(ledger, run, trials):
    old = head(ledger)
    seq = ledger.respond(run, trials[0], b"even")["seq"]
    new = head(ledger)
    assert (new.origin, new.size) == ("contract", old.size + 1)
    path = [bytes.fromhex(each) for each in ledger.consistency_proof(old.size, new.size)["proof"]]
    assert merkle.extends(new.root, new.size, old.root, old.size, path)
    included = ledger.inclusion_proof(seq, new.size)
    node = bytes.fromhex(included["hash"])
    # Every neighbour of the last leaf is on its left.
    for left in included["proof"]:
        node = sha256(b"\x01" + bytes.fromhex(left) + node).digest()
    assert node == new.root


def test_a_bundle_holds_every_event_and_a_rebuild_changes_nothing(ledger, run, trials):
    before = ledger.run(run)
    assert ledger.rebuild()["events"] == head(ledger).size
    assert ledger.run(run) == before
    ledger.export(file := io.BytesIO())
    lines = zipfile.ZipFile(file).read("events.jsonl").splitlines()
    assert [json.loads(line)["seq"] for line in lines] == list(range(head(ledger).size))


def test_cosignatures_are_checked_and_kept_once_and_proofs_and_bundles_carry_them(ledger, run):
    scored(ledger, run, [b"even"])
    notary, note = Notary("notary"), ledger.checkpoint()
    assert ledger.cosigned()["cosigned"] == ledger.proof(run)["cosignatures"] == []
    with refused("bad_cosignature", errors.InvalidInput):
        ledger.keep_cosignatures(note + notary.line(note, stated=1), [notary.vkey])
    kept = cosign(ledger, notary)
    assert kept["checkpoint"] == note + notary.line(note)
    assert ledger.cosigned()["cosigned"] == [cosign(ledger, notary)] == [kept]
    assert ledger.proof(run)["proof"].endswith("\n\n" + kept["checkpoint"])
    ledger.export(file := io.BytesIO(), cosigned=kept["seq"])
    assert zipfile.ZipFile(file).read("checkpoint").decode() == kept["checkpoint"]
    with refused("unknown_event", errors.NotFound):
        ledger.export(io.BytesIO(), cosigned=0)


def test_a_tokens_secret_is_shown_once_and_its_revocation_is_listed(ledger):
    made = ledger.create_token("reader")
    assert made["token"].startswith("elt_")
    ledger.revoke_token(made["id"])
    (listed,) = (each for each in every("tokens", ledger.tokens) if each["id"] == made["id"])
    assert (listed["revoked"], "token" in listed) == (True, False)


def test_unknown_names_and_wrong_types_are_refused_alike(ledger):
    with refused("unknown_run", errors.NotFound):
        ledger.run("absent")
    with refused("unknown_blob", errors.NotFound):
        ledger.blob("0" * 64)
    with refused("invalid_field", errors.InvalidInput):
        ledger.runs(limit="1")
    with pytest.raises(TypeError):
        ledger.seal()


def test_a_task_is_graded_once_and_compared_on_any_metric(ledger, run):
    suite_ = tasks.task(["a", "b"], tasks.EXACT, tasks.JUDGE, name=run)
    tasks.scored(ledger, suite_, ["a", "x"], run, judge={"model": "other"})
    tasks.scored(ledger, suite_, [None, None], f"{run}b")
    assert ledger.grade(run, "quality") == ledger.grade(run, "quality")
    quality = tasks.graded(ledger, ["Score: 5", "Score: 2"], run)["metrics"]["quality"]
    assert (quality["value"], quality["grading"]["settings"]["model"]) == (3.5, "other")
    assert ledger.compare(run, f"{run}b", metric="quality")["difference"] == 2.5


def test_a_study_is_frozen_listed_and_reported(ledger, run):
    trial = plan(ledger, run)[0]
    design = {"cells": [{"candidate": "model", "suite": "parity", "run": run}], "claims": []}
    assert ledger.freeze_study(f"of-{run}", design)["cells"][0]["state"] == "open"
    with refused("study_exists", errors.Refused):
        ledger.freeze_study(f"of-{run}", design)
    ledger.respond(run, trial, b"even")
    ledger.seal(run)
    ledger.score(run)
    study, chosen = ledger.study(f"of-{run}"), ledger.table([run])
    assert (study["cells"][0]["value"], study["chosen_afterwards"]) == (0.25, False)
    assert (chosen["cells"], chosen["chosen_afterwards"]) == (study["cells"], True)
    assert [each["runs"] for each in every("studies", ledger.studies)] == [[run]]
    with refused("unknown_study", errors.NotFound):
        ledger.study("none")
