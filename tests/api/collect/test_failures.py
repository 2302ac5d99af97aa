"""Failed calls: what is recorded, what is retried, and when the collector stops."""

import json
import subprocess
import sys
from email.utils import formatdate

import pytest

from evidence_ledger import Ledger
from evidence_ledger.api.cli.options import Place
from evidence_ledger.api.collect import Access, Failure, Question, endpoint, pacing
from evidence_ledger.api.collect.pacing import Health, Pace
from tests.api.collect.vendors import Raw, completion, error, serving
from tests.api.collect.waiting import reserved_port

both = pytest.mark.parametrize("provider", ["openai", "anthropic"])


def test_a_rate_limit_is_waited_out_for_as_long_as_the_provider_says(bench, vendor):
    vendor.script.extend([error(429, retry_after=1), error(429, retry_after=3)])
    bench.plan(max_attempts=1)
    bench.ask(vendor)
    first, second, third = (seen.time for seen in vendor.seen)
    assert second - first >= 1
    assert third - second >= 3
    assert bench.causes() == ["rate_limited", "rate_limited"]
    assert bench.report()["status_counts"] == {"valid": 1, "invalid": 0, "missing": 0}


def test_the_pauses_are_the_provider_s_own_and_no_longer(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE", 0.5)
    health = Health()
    for now, asked, resumes in [(10, 1, 11), (11, 3, 14)]:
        limited = Failure("rate_limited", "", retry_after=asked)
        assert health.suffer(limited, Pace(), began=now, now=now, again=False) is None
        assert health.paused_until == resumes


def test_back_off_doubles_up_to_half_a_minute(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE", 0.5)
    for times, longest in [(1, 0.5), (2, 1), (5, 8), (10_000, 30)]:
        assert 0.75 * longest <= pacing.back_off(times) <= longest


def test_calls_that_fail_together_count_once():
    health, failure = Health(), Failure("provider_error", "", transient=True)
    stops = [health.suffer(failure, Pace(), began=1, now=2 + n, again=False) for n in range(50)]
    assert (set(stops), health.failures) == ({None}, 1)


def test_a_trial_that_was_turned_away_keeps_its_place(bench, vendor):
    vendor.script.extend([None, error(429, retry_after_ms=5)])
    one, two, three = (trial["input"] for trial in bench.plan(cases=3))
    bench.ask(vendor, provider="anthropic")
    assert [seen.text for seen in vendor.seen] == [one, two, two, three]


@both
@pytest.mark.parametrize(
    ("reply", "cause", "said"),
    [
        (error(429, retry_after=86400), "rate_limited", "a pause of 86400 s"),
        (error(429, retry_after=formatdate(2**32, usegmt=True)), "rate_limited", "see --wait"),
        (error(429, kind="insufficient_quota"), "rate_limited", "insufficient_quota"),
        (error(401, "invalid key"), "unauthorized", "_API_KEY"),
        (error(403), "unauthorized", "HTTP 403"),
    ],
)
def test_a_hopeless_refusal_stops_at_once_and_spends_no_attempt(
    bench, vendor, provider, reply, cause, said
):
    vendor.script.append(reply)
    bench.plan(cases=3, max_attempts=1)
    ran = bench.ask(vendor, "--score", provider=provider, code=3)
    assert said in ran.err.partition("Stopped: ")[2]
    assert "3 trials are left" in ran.err
    assert (len(vendor.seen), bench.causes()) == (1, [cause])
    assert bench.ledger.run("r")["state"] == "open"
    bench.ask(vendor, provider=provider)
    assert bench.report()["status_counts"]["valid"] == 3


def test_endless_rate_limits_stop_the_collector(bench, vendor):
    vendor.usual = error(429, retry_after="soon")
    bench.plan(max_attempts=1)
    assert "see --wait" in bench.ask(vendor, "--wait", 0.05, code=3).err
    assert bench.trials()[0]["state"] == "open"


def test_a_trial_that_always_fails_ends_as_missing(bench, vendor):
    bench.plan(cases=["fine", "too long"])
    vendor.usual = lambda seen: error(400, "context length") if seen.text == "too long" else None
    ran = bench.ask(vendor)
    assert "1 valid, 0 invalid and 1 missing" in ran.out
    assert ["context length" in detail for detail in bench.details()] == [True] * 3
    report = bench.report()
    assert report["missing_causes"] == {"provider_error": 1}
    assert (report["agreements"], report["planned_trials"]) == (1, 2)


def test_an_outage_stops_the_collector_before_any_trial_is_lost(bench, vendor):
    vendor.usual = error(503)
    bench.plan(cases=30)
    for _ in range(3):
        assert "8 calls in a row failed" in bench.ask(vendor, code=3).err
    assert sorted(trial["attempts"] for trial in bench.trials()) == [0] * 6 + [1] * 24
    vendor.usual = None
    bench.ask(vendor)
    assert bench.report()["status_counts"]["valid"] == 30


def test_without_a_limit_on_failures_every_attempt_is_used(bench, vendor):
    vendor.usual = error(400)
    bench.plan(cases=10, max_attempts=2)
    bench.ask(vendor, "--max-failures", 0)
    assert (len(vendor.seen), bench.report()["missing_causes"]) == (20, {"provider_error": 10})


def test_a_server_that_is_not_there_costs_no_attempt_and_fixes_no_settings(bench):
    bench.plan()
    with reserved_port() as port:
        url = f"http://127.0.0.1:{port}/v1"
        ran = bench.collect("r", "--provider", "openai", "--model", "m", "--base-url", url, code=3)
    assert f"No reply from {url}/chat/completions: Connection refused" in ran.err
    assert (bench.events("trial.started"), bench.ledger.trials("r")["settings"]) == ([], {})


def test_a_server_that_goes_away_costs_one_attempt(bench):
    bench.plan(cases=5)
    with reserved_port() as port, serving(port) as vendor:

        def go_away(seen):
            vendor.shutdown()
            vendor.socket.close()
            seen.handler.close_connection = True

        vendor.script.extend([None, go_away])
        assert "Connection refused" in bench.ask(vendor, code=3).err
    assert [trial["attempts"] for trial in bench.trials()] == [1, 1, 0, 0, 0]


def test_a_wrong_path_stops_at_once_and_says_what_to_check(bench, vendor):
    bench.plan(cases=5)
    flags = ["--provider", "openai", "--model", "m", "--base-url", vendor.url.removesuffix("/v1")]
    assert "check the base URL" in bench.collect("r", *flags, code=3).err
    assert len(vendor.seen) == 1


def test_a_redirect_is_not_followed(bench, vendor):
    bench.plan()
    with serving() as other:
        vendor.script.append(Raw(b"", 307, {"Location": f"{other.url}/chat/completions"}))
        assert "a redirect is not followed" in bench.ask(vendor, code=3).err
    assert other.seen == []


def _dripping(seen):
    seen.handler.close_connection = True
    seen.handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 999999\r\n\r\n")
    while not seen.handler.server.released.wait(0.02):
        seen.handler.wfile.write(b" ")


@pytest.mark.parametrize("slow", ["silent", "dripping"])
def test_a_call_that_takes_too_long_is_a_timeout(bench, vendor, slow):
    vendor.usual = vendor.held() if slow == "silent" else _dripping
    bench.plan(max_attempts=1)
    bench.ask(vendor, "--timeout", 0.2)
    assert bench.report()["missing_causes"] == {"timeout": 1}


def test_a_call_ends_before_its_claim_does(bench, vendor):
    bench.plan(timeout_seconds=100)
    assert "80 s at most" in bench.ask(vendor, "--timeout", 81, code=1).err
    assert all(0 < pacing.call_seconds(claim) < claim for claim in (1, 10, 600, 86400))


def test_a_reply_that_breaks_off_is_a_capture_failure(bench, vendor):
    def break_off(seen):
        seen.handler.close_connection = True
        seen.handler.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"choi')

    vendor.script.append(break_off)
    bench.plan()
    bench.ask(vendor)
    assert (bench.causes(), bench.details()) == (
        ["capture_failure"],
        ['The reply broke off: {"choi'],
    )


def test_a_response_over_a_mebibyte_ends_its_trial_and_stays_on_disk(bench, vendor):
    text = "x" * (2**20 + 1)
    vendor.script.append(completion(text))
    bench.plan()
    (kept,) = bench.ask(vendor, "--json").json["runs"][0]["kept"]
    with open(kept) as file:
        assert json.load(file)["text"] == text
    assert (len(vendor.seen), bench.report()["missing_causes"]) == (1, {"too_large": 1})


def test_an_oversized_reply_does_not_cost_the_response(bench, vendor):
    vendor.script.append(completion("permit", reasoning_content="x" * 2**24))
    bench.plan()
    ran = bench.ask(vendor, "--json")
    assert bench.stored()[0].keys() == {"response", "request", "call"}
    assert "without its oversized reply" in ran.err
    assert len(ran.json["runs"][0]["kept"]) == 1


def test_a_reply_is_read_only_up_to_a_bound(bench, vendor, monkeypatch):
    monkeypatch.setattr(endpoint, "REPLY_BYTES", 1000)
    vendor.usual = completion("x" * 2000)
    bench.plan()
    bench.ask(vendor)
    assert bench.causes() == ["too_large"]


def test_a_provider_s_words_cannot_act_on_the_terminal(bench, vendor):
    vendor.script.append(Raw(b"\x1b[2Jgone", 500))
    bench.plan()
    assert "<U+001B>[2Jgone" in bench.ask(vendor).err


def test_a_ledger_that_is_held_for_two_seconds_is_waited_for(bench, vendor):
    holder = _Holder(bench.folder)
    vendor.script.append(lambda seen: holder.hold(seconds=2))
    bench.plan()
    bench.ask(vendor)
    holder.release()
    assert (len(vendor.seen), bench.report()["status_counts"]["valid"]) == (1, 1)


def test_a_ledger_that_is_held_past_the_limit_loses_nothing(bench, vendor, monkeypatch):
    monkeypatch.setattr(Place, "open", lambda place: Ledger(place.folder, wait=0.05))
    holder = _Holder(bench.folder)
    vendor.script.append(lambda seen: holder.hold(seconds=120) or completion("deny"))
    bench.plan()
    try:
        ran = bench.ask(vendor, "--wait", 0.1, code=3)
    finally:
        holder.release()
    assert "Another process has held the ledger" in ran.err
    assert "1 response waits in the spool" in ran.err
    bench.ask(vendor)
    assert (len(vendor.seen), bench.stored()[0]["response"]) == (1, b"deny")


class _Holder:
    """Another process, in the middle of a write to the database."""

    _SCRIPT = """
import select, sqlite3, sys
database = sqlite3.connect(sys.argv[1], isolation_level=None)
database.execute("BEGIN IMMEDIATE")
print("held", flush=True)
select.select([sys.stdin], [], [], float(sys.argv[2]))
"""

    def __init__(self, folder):
        self._database = folder / "ledger.db"

    def hold(self, seconds):
        command = [sys.executable, "-c", self._SCRIPT, self._database, str(seconds)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdout.readline() == b"held\n"

    def release(self):
        self._process.communicate()


def openai_error(status, message, **fields):
    return Raw({"error": {"message": message, "type": "invalid_request_error", **fields}}, status)


@pytest.mark.parametrize(
    "outage",
    [
        error(400, "Your credit balance is too low to access the Anthropic API."),
        error(503),
        error(529, "Overloaded"),
        Raw({"error": {"code": 502, "message": "The model is down."}}),
        completion("per", finish_reason="abort"),
    ],
)
def test_an_outage_with_few_trials_left_loses_none(bench, vendor, outage):
    vendor.script.extend([None, None])
    vendor.usual = outage
    bench.plan(cases=5)
    assert "3 trials are left" in bench.ask(vendor, code=3).err
    vendor.usual = None
    bench.ask(vendor)
    assert {each["response"] for each in bench.stored()} == {b"permit"}
    assert bench.report()["status_counts"]["valid"] == 5


def test_resuming_into_the_same_outage_costs_one_trial_and_not_all(bench, vendor):
    vendor.usual = error(503)
    bench.plan(cases=3)
    bench.ask(vendor, code=3)
    assert "may still be down" in bench.ask(vendor, code=3).err
    assert sorted(trial["state"] for trial in bench.trials()) == ["missing", "open", "open"]


def test_a_trial_that_breaks_a_server_which_answers_others_is_not_taken_for_an_outage(
    bench, vendor
):
    first = bench.plan(cases=3)[0]["input"]
    vendor.usual = lambda seen: error(500) if seen.text == first else None
    assert "2 valid, 0 invalid and 1 missing" in bench.ask(vendor).out


def test_a_rate_limit_within_a_successful_reply_spends_no_attempt(bench, vendor):
    within = {"error": {"code": 429, "message": "Slow down."}}
    vendor.script.extend([Raw(within), Raw({"choices": [within]})])
    bench.plan(max_attempts=1)
    bench.ask(vendor)
    assert (bench.causes(), len(bench.stored())) == (["rate_limited"] * 2, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        openai_error(403, "Your input was flagged.", code=403),
        openai_error(429, "Request too large for m on tokens per min.", code="rate_limit_exceeded"),
        openai_error(400, "Too long: max_tokens must be less.", code="context_length_exceeded"),
        error(413),
    ],
)
def test_trials_that_are_refused_for_their_own_inputs_end_and_stop_no_other(bench, vendor, refusal):
    hopeless = {trial["input"] for trial in bench.plan(cases=12)[:10]}
    vendor.usual = lambda seen: refusal if seen.text in hopeless else None
    assert "2 valid, 0 invalid and 10 missing" in bench.ask(vendor, "--max-tokens", 9).out


def test_a_resume_gets_past_first_trials_that_always_fail(bench, vendor):
    trials = bench.plan(cases=12)
    for trial in trials:
        bench.ledger.fail_attempt("r", trial["trial"], "provider_error")
    hopeless = {trial["input"] for trial in trials[:10]}
    vendor.usual = lambda seen: error(400) if seen.text in hopeless else None
    assert "2 valid, 0 invalid and 10 missing" in bench.ask(vendor).out


def test_a_server_that_wants_the_newer_name_for_the_token_limit_gets_it(bench, vendor):
    said = "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    refusal = openai_error(400, said, param="max_tokens", code="unsupported_parameter")
    vendor.usual = lambda seen: refusal if "max_tokens" in seen.body else None
    bench.plan(cases=4, max_attempts=1)
    assert "4 valid" in bench.ask(vendor, "--max-tokens", 9, "--concurrency", 2).out
    assert vendor.seen[-1].body["max_completion_tokens"] == 9


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("eu.api.openai.com", "max_completion_tokens"),
        ("mine.openai.azure.com", "max_completion_tokens"),
        ("myapi.openai.com.example.org", "max_tokens"),
    ],
)
def test_the_token_limit_has_the_name_that_the_host_takes(host, name):
    provider = endpoint.OpenAIChat({"model": "m", "max_tokens": 9}, Access(f"https://{host}/v1"))
    assert provider.request(Question([]))["body"] == {"model": "m", "messages": [], name: 9}


def test_every_call_goes_by_the_environments_proxy_even_after_closing(vendor, monkeypatch):
    monkeypatch.setenv("http_proxy", vendor.url.removesuffix("/v1"))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with reserved_port() as port:
        provider = endpoint.OpenAIChat({"model": "m"}, Access(url := f"http://127.0.0.1:{port}/v1"))
        for _ in range(2):
            replies = [provider.chat([{"role": "user", "content": text}]) for text in "ab"]
            provider.close()
            assert [reply.text for reply in replies] == ["permit"] * 2
    assert [seen.path for seen in vendor.seen] == [f"{url}/chat/completions"] * 4


def test_a_setting_that_is_refused_stops_at_once_and_says_to_plan_anew(bench, vendor):
    said = "Unsupported value: 'temperature' does not support 0 with this model."
    vendor.usual = openai_error(400, said, param="temperature", code="unsupported_value")
    bench.plan(cases=3, max_attempts=1)
    told = bench.ask(vendor, "--temperature", 0, code=3).err
    assert ("Plan a new run" in told, "to resume" in told, len(vendor.seen)) == (True, False, 1)
    assert {trial["state"] for trial in bench.trials()} == {"open"}


def test_an_azure_deployment_gets_its_key_in_its_own_header(bench, vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key")
    bench.plan(cases=2)
    for url, code in ((vendor.url, 3), (f"{vendor.url}?api-version=2024-10-21", 0)):
        flags = "--provider", "openai", "--model", "m", "--base-url", url
        bench.collect("r", *flags, "--limit", 1, code=code)
    assert [seen.headers.get("api-key") for seen in vendor.seen] == [None, "made-up-key"]


def test_openrouters_routing_is_sent_under_its_own_name(bench, vendor):
    bench.plan()
    bench.ask(vendor, "--setting", 'provider={"order": ["a"]}')
    assert vendor.seen[0].body["provider"] == {"order": ["a"]}


def test_a_model_that_searches_the_web_reviews_nothing(bench, vendor, review):
    review("collect")
    flags = "--provider", "openai", "--model", "a/b:online", "--base-url", vendor.url
    assert "searches the web" in bench.collect("r", *flags, code=1).err
    assert vendor.seen == []


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--temperature", 1.5], "from 0 to 1"),
        (["--setting", 'thinking={"type": "enabled", "budget_tokens": 5000}'], "below max_tokens"),
    ],
)
def test_settings_that_anthropic_always_refuses_are_not_frozen(bench, flags, said):
    bench.plan()
    terms = "--provider", "anthropic", "--model", "m", *flags
    named = "--run", "new", "--candidate", "c", "--ledger", bench.folder
    assert said in bench.cli("plan", bench.root / "suite-r", *named, *terms, code=1).err
    assert said in bench.collect("r", *terms, code=1).err
