"""Following the events, as a stream or by long polling."""

import http.client
import json
from contextlib import ExitStack, closing

from evidence_ledger.api.http import server_limits
from tests.api.http.sites import eventually, reply_on, serving
from tests.servers import PATIENCE


def stream(site, stack, query, token=None):
    """A stream whose first line has arrived."""
    connection = stack.enter_context(
        closing(http.client.HTTPConnection(*site.server.address, PATIENCE))
    )
    headers = {"Authorization": f"Bearer {token or site.token}", "Accept": "text/event-stream"}
    connection.request("GET", f"/v1/events?{query}", headers=headers)
    reply = connection.getresponse()
    assert reply.readline() == b"retry: 1000\n"
    return reply


def messages(lines):
    fields = {}
    for line in lines:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        fields[name] = value
        if line == b"\n" and "data" in fields:
            event = json.loads(fields.pop("data"))
            assert fields["id"] == str(event["seq"])
            yield event


def test_a_stream_resumes_after_the_last_event_id_with_no_gap_or_repeat(site, run):
    for _ in range(6):
        site.ledger.annotate(run, "note", {})
    events = site.ledger.events(run=run)["events"]
    path = f"/v1/events?run={run}&format=sse&wait=0&limit=2&after=0"
    for seen in (None, 2):
        headers = {"Last-Event-ID": str(events[seen]["seq"])} if seen else {}
        lines = site.ask("GET", path, headers=headers).body.splitlines(keepends=True)
        assert list(messages(lines)) == events[seen + 1 if seen else 0 :]
    assert site.ask("GET", path, headers={"Last-Event-ID": "x"}).problem == (400, "invalid_field")


def test_a_stream_brings_what_another_process_writes_until_its_token_is_revoked(site, run):
    token = site.ledger.create_token("auditor")
    with ExitStack() as stack:
        received = messages(stream(site, stack, f"run={run}", token["token"]))
        assert next(received)["type"] == "plan.frozen"
        (written,) = site.ledger.annotate(run, "note", {})["events"]
        assert next(received) == written
        site.ledger.revoke_token(token["id"])
        site.ledger.annotate(run, "note", {})
        assert list(received) == []


def test_a_long_poll_waits_for_the_next_event_or_ends_empty(site, run):
    path = f"/v1/events?run={run}&after={site.size() - 1}"
    assert site.ask("GET", f"{path}&wait=1").json == {"events": [], "next": None}
    with site.begin("GET", f"{path}&wait=30") as connection:
        site.ask("GET", "/healthz")
        written = site.ledger.annotate(run, "note", {})["events"]
        assert reply_on(connection).json["events"] == written


def test_followers_neither_starve_the_server_nor_hold_up_its_stop(tmp_path, starter):
    with serving(tmp_path / "ledger", starter) as site, ExitStack() as stack:
        poll = f"/v1/events?after={site.size() + 10}&wait=1"
        with ExitStack() as leaving:
            for _ in range(server_limits.FOLLOWERS):
                stream(site, leaving, "")
            assert site.ask("GET", poll).problem == (429, "too_many_followers")
        eventually(lambda: site.ask("GET", poll).status == 200)
        streams = [stream(site, stack, "") for _ in range(server_limits.THREADS + 8)]
        assert len(list(messages(streams[-1]))) == site.size()
        site.client.plan(site.suite, "meanwhile", "c")
        site.server.process.terminate()
        # Left alone, a stream would send a comment every two seconds for half a minute.
        assert streams[0].read().count(b"\n:\n") < 12
        assert site.server.process.wait(PATIENCE) == 0
