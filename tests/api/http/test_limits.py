"""Past a limit the refusal is quick, needs little memory, and holds nobody else up."""

import itertools
import random
import resource
import select
import sys
from contextlib import ExitStack, suppress

import psutil
import pytest

from evidence_ledger import Client
from evidence_ledger.api.http.server_limits import Rates
from evidence_ledger.records import errors
from tests.api.http.sites import MIB, eventually, lines, reply_on, response_path, serving
from tests.needs import lacking


def test_the_largest_response_is_recorded_and_one_byte_more_ends_its_trial(site, run, trials):
    assert site.ask("PUT", response_path(run, trials[0]), b"x" * MIB).status == 201
    path = response_path(run, trials[1])
    assert site.ask("PUT", path, b"x" * (MIB + 1)).problem == (413, "too_large")
    assert site.ask("PUT", path, b"shorter").problem == (409, "trial_ended")
    site.ledger.seal(run)
    assert site.ledger.score(run)["missing_causes"] == {"not_started": 58, "too_large": 1}


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("/v1/suites", 512 * MIB),
        ("/v1/runs", 512 * MIB),
        ("/v1/runs/r/responses", 64 * MIB),
        ("/v1/runs/r/trials/t/failures", 4 * MIB),
        ("/v1/runs/r/annotations", MIB),
    ],
)
def test_a_body_declared_too_large_is_refused_before_any_of_it_is_sent(site, path, limit):
    with site.begin("POST", path, f"Content-Length: {limit + 1}") as connection:
        reply = reply_on(connection)
    assert reply.problem == (413, "too_large")
    assert f"{limit // MIB} MiB" in reply.json["detail"]


def test_a_large_body_is_not_waited_for_without_a_token(site):
    head = b"POST /v1/suites HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\n"
    with site.connect(head) as connection:
        assert reply_on(connection).problem == (401, "no_token")


def test_a_batch_of_too_many_lines_records_nothing(site, run, trials):
    size = site.size()
    for body in (lines({"trial": trials[0], "text": ""}) * 10_001, b"\n" * MIB):
        assert site.ask("POST", f"/v1/runs/{run}/responses", body).problem == (413, "too_large")
    assert site.size() == size


def test_bodies_larger_than_the_servers_memory_get_their_refusal(tmp_path, starter):
    if sys.platform != "linux":
        lacking("capping another process's memory needs Linux")

    def flood():
        return itertools.repeat(b"x" * MIB, 130)

    with serving(tmp_path / "ledger", starter, "--idle-timeout", 3600) as site:
        trials = site.trials(site.plan("r"))
        site.client.respond("r", trials[0], b"so that all is loaded")
        process = psutil.Process(site.server.process.pid)
        cap = process.memory_info().data + 120 * MIB
        process.rlimit(resource.RLIMIT_DATA, (cap, cap))
        declared = {"Content-Length": 130 * MIB}
        for method, path, headers in [
            ("PUT", response_path("r", trials[1]), declared),
            ("PUT", response_path("r", trials[2]), {}),
            ("POST", "/v1/runs/r/responses", {}),
            ("POST", "/v1/runs/r/seal", {}),
        ]:
            assert site.ask(method, path, flood(), headers=headers).problem == (413, "too_large")
        assert site.ask("POST", "/v1/suites", flood(), token=None).problem == (401, "no_token")
        tiny_values = b"[" + b"[]," * (3 * MIB) + b"[]]"
        (outcome,) = site.ask("POST", "/v1/runs/r/responses", tiny_values).json["outcomes"]
        assert outcome["code"] == "malformed"
        assert [e["data"]["cause"] for e in site.events("r", "trial.failed")] == ["too_large"] * 2
        assert site.client.respond("r", trials[3], b"still serving")["duplicate"] is False


def test_oversized_headers_are_refused(site):
    with site.connect(b"GET /healthz HTTP/1.1\r\nX-Long: ".ljust(64 * 1024, b"x")) as connection:
        assert reply_on(connection).status == 431


def test_slow_clients_hold_no_one_else_up(tmp_path, starter):
    """There are more of each kind than the server has threads, and none is ever timed out."""
    with (
        serving(tmp_path / "ledger", starter, "--idle-timeout", 3600) as site,
        ExitStack() as slow,
    ):
        first, second, *_ = site.trials(site.plan("r"))
        for _ in range(80):
            slow.enter_context(site.connect())
            slow.enter_context(site.connect(b"GET /healthz HTTP/1.1\r\nHost: te"))
            for length in (10, 500_000):
                head = site.begin("PUT", response_path("r", first), f"Content-Length: {length}")
                slow.enter_context(head).sendall(b"a")
        assert site.client.respond("r", second, b"prompt")["duplicate"] is False
        slow.close()
        assert [event["data"]["trial"] for event in site.events("r", "response.received")] == [
            second
        ]


@pytest.fixture(scope="module")
def strict(tmp_path_factory, starter):
    folder = tmp_path_factory.mktemp("strict") / "ledger"
    with serving(folder, starter, "--idle-timeout", 2, "--rate-limit", 1) as made:
        made.plan("r")
        yield made


def test_silent_and_dribbling_connections_are_dropped(strict):
    path = response_path("r", strict.trials("r")[0])
    with (
        strict.connect() as silent,
        strict.connect(b"GET /healthz HTTP/1.1\r\nHo") as unfinished,
        strict.connect(b"GET /healthz HTTP/1.1\r\nHost: test\r\n\r\n") as idle,
        strict.begin("PUT", path, "Content-Length: 5000") as dribbling,
    ):
        with suppress(ConnectionError):
            while not select.select([dribbling], [], [], 0.3)[0]:
                dribbling.sendall(b"a")
        assert reply_on(dribbling).problem == (408, "too_slow")
        for connection in (silent, unfinished, idle):
            while connection.recv(4096):
                pass
    assert strict.events("r", "response.received") == []


def test_a_client_that_stops_reading_is_dropped(strict):
    if sys.platform != "linux":
        lacking("TCP_USER_TIMEOUT needs Linux")
    for number, trial in enumerate(strict.trials(strict.plan("large"))[:16]):
        strict.ledger.respond("large", trial, random.Random(number).randbytes(MIB))
    token = strict.ledger.create_token("auditor")["token"]
    head = f"GET /v1/bundle HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {token}\r\n\r\n"
    process = psutil.Process(strict.server.process.pid)
    with strict.connect(head.encode()) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
        mine = connection.getsockname()
        eventually(lambda: mine not in [each.raddr for each in process.net_connections()])
        eventually(lambda: not any("deleted" in f.path for f in process.open_files() if f.fd > 2))


def test_a_token_over_its_rate_is_told_to_wait_and_others_are_not(strict):
    hasty, other = (strict.ledger.create_token("reader")["token"] for _ in range(2))
    replies = (strict.ask("GET", "/v1/ledger", token=hasty) for _ in range(100))
    refused = next(reply for reply in replies if reply.status != 200)
    assert refused.problem == (429, "rate_limited")
    assert refused.headers["Retry-After"] == "1"
    assert strict.ask("GET", "/v1/ledger", token=other).status == 200
    with Client(strict.server.url, hasty) as patient:
        assert patient.identity() == strict.ledger.identity()


def test_a_token_earns_requests_at_its_rate_and_saves_up_one_second():
    now = 0.0
    rates = Rates(10, lambda: now)

    def allowed():
        count = 0
        with suppress(errors.Unavailable):
            while count < 100:
                rates.spend("token")
                count += 1
        return count

    assert allowed() == 10
    now = 0.5
    assert allowed() == 5
    now = 60.0
    assert allowed() == 10
