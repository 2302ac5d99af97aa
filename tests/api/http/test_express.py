"""A token's first response goes through Flask, and its later ones do not. Nobody can tell."""

import asyncio
import json
from contextlib import closing
from types import SimpleNamespace

import pytest

from evidence_ledger import Ledger
from evidence_ledger.api.http.app import App
from evidence_ledger.api.http.gateway import Gateway
from tests.api.http.sites import eventually, response_path
from tests.service.kit import Clock, events, folder_of, plan
from tests.service.test_writer import held_up


@pytest.fixture
def clock():
    return Clock()


async def send_to(gateway, token, trial, body=b"even", run="r", query="", **headers):
    """The gateway runs in this process, so that the test sets the clock and the groups."""
    headers |= {"Authorization": f"Bearer {token['token']}", "Content-Length": str(len(body))}
    scope = {
        "method": "PUT",
        "raw_path": response_path(run, trial).encode(),
        "query_string": query.removeprefix("?").encode(),
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
        "http_version": "1.1",
        "scheme": "http",
        **dict.fromkeys(("server", "client"), ("127.0.0.1", 0)),
    }
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body, "more_body": False})
    await gateway(scope, incoming.get, sent.put)
    start, content = sent.get_nowait(), sent.get_nowait()
    return SimpleNamespace(status_code=start["status"], json=json.loads(content["body"]))


@pytest.fixture
def served(tmp_path, clock):
    with clock.ledger(tmp_path / "ledger") as ledger:
        app = App(ledger)
        with closing(Gateway(app, app.admit, 30, app.express)) as gateway:
            yield ledger, gateway


@pytest.fixture
def known(served):
    """A ledger, its trials, a token that has sent one response, and a way to send more."""
    ledger, gateway = served
    trials = plan(ledger)
    token = ledger.create_token("collector", run="r", expires_in=60)

    def put(*arguments, **options):
        return asyncio.run(send_to(gateway, token, *arguments, **options))

    assert put(trials[0]).status_code == 201
    return ledger, trials, token, put


def test_waiting_responses_share_a_commit_and_keep_their_own_sender_and_outcome(served):
    ledger, gateway = served
    trials = plan(ledger, "r", repetitions=5)
    one, other, revoked = (ledger.create_token("collector") for _ in range(3))
    for token in (one, other, revoked):
        asyncio.run(send_to(gateway, token, trials[0]))
    ledger.revoke_token(revoked["id"])
    requests = [
        send_to(gateway, one, trials[1]),
        send_to(gateway, one, trials[2], query="?via=pigeon"),
        send_to(gateway, other, trials[3]),
        send_to(gateway, revoked, trials[4]),
        send_to(gateway, one, trials[3], b"odd"),
        send_to(gateway, one, trials[5]),
    ]

    async def together():
        with held_up(ledger):
            tasks = list(map(asyncio.create_task, requests))
            while len(ledger._writer._waiting) < len(tasks) - 1:
                await asyncio.sleep(0.002)
        return await asyncio.gather(*tasks)

    replies = asyncio.run(together())
    assert [reply.status_code for reply in replies] == [201, 400, 201, 401, 409, 201]
    receipts = replies[2].json, replies[5].json
    assert [each["trial"] for each in receipts] == [trials[3], trials[5]]
    assert [json.loads(each["event"])["actor"] for each in receipts] == [other["id"], one["id"]]
    assert receipts[0]["checkpoint"] == receipts[1]["checkpoint"] == replies[0].json["checkpoint"]


def test_later_responses_get_the_same_headers_and_log_line(site, run, trials):
    replies = [site.ask("PUT", response_path(run, trial), b"x") for trial in trials[:2]]
    assert [reply.status for reply in replies] == [201, 201]
    first, later = (
        {k.lower(): v for k, v in r.headers.items() if k.lower() not in ("date", "content-length")}
        for r in replies
    )
    assert later == first

    def both():
        found = [e | {"time": 0, "ms": 0} for e in site.server.log() if e.get("run") == run]
        return found if len(found) == 2 else None

    first, later = eventually(both)
    assert list(later.items()) == list(first.items())


@pytest.mark.parametrize("sent", ["new", "duplicate", "overwrite", "bad query"])
@pytest.mark.parametrize("code", ["token_revoked", "token_expired"])
def test_a_known_token_stops_working_at_once(known, clock, code, sent):
    ledger, trials, token, put = known
    if code == "token_revoked":
        with Ledger(folder_of(ledger)) as elsewhere:
            elsewhere.revoke_token(token["id"])
    else:
        clock.advance(60)
    before = events(ledger)
    body, query = b"odd" if sent == "overwrite" else b"even", "?x=1" * (sent == "bad query")
    reply = put(trials[sent == "new"], body, query=query)
    assert (reply.status_code, reply.json["code"]) == (401, code)
    assert events(ledger) == before


def test_a_known_token_is_still_tied_to_its_run(known):
    ledger, _, _, put = known
    assert put(plan(ledger, "other")[0], run="other").json["code"] == "wrong_run"


def test_a_known_token_meets_every_rule_and_each_refusal_is_recorded_once(known):
    ledger, trials, _, put = known
    for options, status, code in [
        ({"trial": trials[0], "body": b"odd"}, 409, "overwrite"),
        ({"trial": "t" + "0" * 20}, 404, "unknown_trial"),
        ({"trial": trials[1], "body": b" " * (2**20 + 1)}, 413, "too_large"),
        ({"trial": trials[2], "Content-Encoding": "gzip"}, 400, "encoded_body"),
        ({"trial": trials[2], "query": "?via=pigeon"}, 400, "invalid_field"),
    ]:
        assert put(trials[0]).status_code == 200
        reply = put(**options)
        assert (reply.status_code, reply.json["code"]) == (status, code)
    assert len(events(ledger, "submission.rejected")) == 3
    assert put(trials[0]).json["duplicate"]
    assert '"via":"manual"' in put(trials[2], query="?via=manual").json["event"]
