"""A clock that steps back. Order comes from `seq`, and each event is judged at its own time."""

import pytest

from evidence_ledger import Ledger
from evidence_ledger.records.access import Action
from evidence_ledger.service.ledger import Holder
from evidence_ledger.service.transaction import Environment
from tests.faults.kit import body_for
from tests.service.kit import Clock, events, finish, refused, state_of

HOUR = 3600


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def ledger(scene, clock):
    with Ledger(scene.folder, _environment=Environment(now=lambda: clock.moment)) as opened:
        yield opened
    scene.verify()


def holder(ledger, secret):
    return Holder.of(ledger, secret, Action.RESPOND, "r")


def test_events_keep_their_order_and_the_time_that_the_clock_gave(scene, ledger, clock):
    for step in (0, -1, -HOUR, -40 * 365 * 24 * HOUR, HOUR):
        clock.advance(step)
        scene.respond(ledger)
    times = [event["time"] for event in events(ledger, "response.received")]
    assert times[:2] == ["2031-05-06T07:08:09.000Z", "2031-05-06T07:08:08.000Z"]
    assert times[3].startswith("1991-")
    seqs = [receipt["seq"] for receipt in scene.receipts]
    assert seqs == list(range(seqs[0], seqs[0] + 5))
    assert finish(ledger)["status_counts"]["valid"] == 5


def test_a_claim_lasts_longer_but_its_holder_can_still_resume_or_answer(scene, ledger, clock):
    trial, other = scene.unanswered.pop(), holder(ledger, scene.token)
    ledger.start_attempt("r", trial)
    clock.advance(-HOUR)
    clock.advance(601)
    assert state_of(ledger, trial) == "claimed"
    with refused("trial_claimed"):
        other.start_attempt("r", trial)
    assert ledger.start_attempt("r", trial, resume=True)["attempt"] == 2
    scene.respond(ledger, trial)


def test_a_claim_that_was_taken_over_does_not_come_back(scene, ledger, clock):
    trial, other = scene.unanswered.pop(), holder(ledger, scene.token)
    ledger.start_attempt("r", trial)
    clock.advance(601)
    other.start_attempt("r", trial)
    clock.advance(-601)
    with refused("trial_claimed"):
        ledger.start_attempt("r", trial, resume=True)
    scene.respond(other, trial)
    assert finish(ledger)["retries"]["failures"] == {"interrupted": 1}


def test_expiry_follows_the_clock_but_a_revocation_is_for_good(scene, ledger, clock):
    token = ledger.create_token("collector", expires_in=60)
    collector, trial = holder(ledger, token["token"]), scene.unanswered.pop()
    clock.advance(60)
    with refused("token_expired"):
        collector.respond("r", trial, body_for(trial))
    clock.advance(-HOUR)
    scene.respond(collector, trial)
    ledger.revoke_token(token["id"])
    clock.advance(-HOUR)
    with refused("token_revoked"):
        scene.respond(collector)
