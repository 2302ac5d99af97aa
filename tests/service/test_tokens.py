import pytest

from evidence_ledger.records.access import Action
from evidence_ledger.records.errors import Forbidden, Unauthenticated
from evidence_ledger.service.ledger import Holder
from tests.service.kit import Clock, assert_sound, events, folder_of, holder, plan, refused


def test_a_secret_is_nowhere_in_the_folder_and_outlives_a_rebuild(ledger):
    token = ledger.create_token("collector")
    assert not any(token["token"].encode() in p.read_bytes() for p in folder_of(ledger).iterdir())
    ledger.rebuild()
    theirs = Holder.of(ledger, token["token"], Action.RESPOND, "r")
    theirs.respond("r", plan(ledger)[0], b"even")
    assert events(ledger)[-1]["actor"] == token["id"]
    with refused("unknown_token", Unauthenticated):
        Holder.of(ledger, token["id"], Action.LOOK, None)


@pytest.mark.parametrize(
    ("role", "options", "code"),
    [
        ("reader", {}, "wrong_role"),
        ("auditor", {}, "wrong_role"),
        ("reviewer", {}, "wrong_role"),
        ("collector", {"run": "other"}, "wrong_run"),
    ],
)
def test_a_write_beyond_a_tokens_rights_leaves_not_even_a_rejection(ledger, role, options, code):
    trial, theirs = plan(ledger)[0], holder(ledger, role, **options)
    for named in (trial, "unknown"):
        with refused(code, Forbidden):
            theirs.respond("r", named, b"even")
    with refused("wrong_role", Forbidden):
        theirs.seal("r")
    assert events(ledger)[-1]["type"] == "access.granted"


def test_a_token_stops_writing_the_moment_it_expires_or_is_revoked(tmp_path):
    clock = Clock()
    with clock.ledger(tmp_path) as ledger:
        trials, revoked = plan(ledger), holder(ledger)
        ledger.revoke_token(ledger.tokens()["tokens"][0]["id"])
        expiring = holder(ledger, expires_in=60)
        clock.advance(59.999)
        expiring.respond("r", trials[0], b"even")
        clock.advance(0.001)
        for theirs, code in [(revoked, "token_revoked"), (expiring, "token_expired")]:
            with refused(code, Unauthenticated):
                theirs.respond("r", trials[1], b"odd")
        assert_sound(ledger)
