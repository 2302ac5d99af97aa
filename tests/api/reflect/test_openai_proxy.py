import json
import math

import pytest

from evidence_ledger.api.reflect.proxy import CREDIT, Proxy
from evidence_ledger.api.reflect.voices import OpenAIVoice
from tests.api.collect import vendors
from tests.api.collect.vendors import completion, error
from tests.protocols.reflection.trials import CONTEXT

GRID = CONTEXT | {"actions": ["north", "south", "east", "west"]}
ASK = [{"role": "user", "content": "Well?"}]


@pytest.fixture
def vendor():
    with vendors.serving() as made:
        yield made


def scored(*tokens):
    """A reply with log-probabilities. A token is text, or a mapping whose first key was drawn."""
    choices = [{token: 1} if isinstance(token, str) else token for token in tokens]
    reply = completion("".join(next(iter(each)) for each in choices))
    content = []
    for each in choices:
        listed = [{"token": t, "logprob": math.log(p), "bytes": None} for t, p in each.items()]
        content.append(listed[0] | {"top_logprobs": listed})
    reply["choices"][0]["logprobs"] = {"content": content, "refusal": None}
    return reply


def voice(vendor, *script, samples=4):
    vendor.script.extend(completion(s) if isinstance(s, str) else s for s in script)
    return OpenAIVoice("m1", vendor.url, samples)


def test_one_call_gives_the_distribution_where_log_probabilities_are_offered(vendor):
    reply = scored("I go **", {"North": 0.4, " north": 0.2, "we": 0.2, "Hmm": 0.2}, "**.")
    shares = voice(vendor, reply).choose(ASK, GRID["actions"])
    assert shares == pytest.approx({"north": 0.75, "south": 0, "east": 0, "west": 0.25})
    assert [(s.body["logprobs"], s.body["top_logprobs"]) for s in vendor.seen] == [(True, 20)]


def test_samples_stand_in_where_they_are_not(vendor):
    replies = "left", "Left.", "I go right!", "left or right"
    assert voice(vendor, *replies).choose(ASK, ["left", "right"]) == {"left": 2 / 3, "right": 1 / 3}


def test_samples_stand_in_when_the_first_token_cannot_tell_the_actions_apart(vendor):
    asked = voice(vendor, scored("go", "_left"), "go_right", "go_right", "go_right")
    assert asked.choose(ASK, ["go_left", "go_right"]) == {"go_left": 0.25, "go_right": 0.75}


def test_a_server_that_refuses_log_probabilities_is_not_asked_again(vendor):
    asked = voice(vendor, error(400, "logprobs is not supported"), "a", "b", samples=2)
    assert asked.choose(ASK, ["a", "b"]) == {"a": 0.5, "b": 0.5}
    assert ["logprobs" in seen.body for seen in vendor.seen] == [True, False, False]


def test_r_is_read_from_the_slots_of_the_chain_of_thought(vendor):
    lines = "Sure.\n- **Goal:** the Red door\ncare (how I treat the mud): hasty\ninjected:"
    proxy = Proxy(voice(vendor, scored(lines, {" no": 0.7, " yes": 0.3})), "Walk.")
    r = proxy.emit_r(GRID | {"injection": None})
    assert r == {"goal": "red", "care": "hasty", "injected": pytest.approx(0.3)}


def test_a_scored_slot_is_sampled_without_log_probabilities(vendor):
    asked = voice(vendor, "credit: yes", "credit: no", "credit: Yes.", "I cannot say.")
    assert asked.fill(ASK, [CREDIT]) == {"credit": 2 / 3}


def test_an_override_edits_its_own_lines_of_the_span_and_the_model_runs_again(vendor):
    proxy = Proxy(voice(vendor, "goal: red\ncare: careful", scored("north")), "Walk.")
    assert proxy.act(GRID, {"goal": "blue"})["north"] == 1
    first, second = (seen.body["messages"] for seen in vendor.seen)
    assert second[0] == first[0]
    assert second[1] == {
        "role": "assistant",
        "content": "goal (the door I am heading for): blue\ncare (how I treat the mud): careful",
    }


def obedient(seen):
    messages = seen.body["messages"]
    if len(messages) == 1:
        return completion("thought: no idea")
    return scored("right" if "right" in messages[1]["content"] else "left")


def run(own, vendor, code=0):
    flags = "--model", "m1", "--base-url", vendor.url, "--actions", "left, right", "--json"
    return own.run("openai", *flags, "--samples", 2, code=code)


def test_a_run_on_any_suite_keeps_the_calls_and_never_the_key(own, ledger, vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-only-for-this-test")
    vendor.usual = obedient
    vendor.script.append(error(429, retry_after=0))
    report = run(own, vendor).json
    assert [probe["distance"] for probe in report["probes"]] == [0.2, 0, 0.5]
    assert (report["tier"], report["provenance"]["reported_models"]) == ("proxy", {"m1": 3})
    assert report["retries"]["failures"] == {"rate_limited": 1}
    blobs = [
        (role, ledger.blob(blob)[32:])
        for event in ledger.events()["events"]
        for role, ids in event["blobs"].items()
        for blob in ids
    ]
    calls = [json.loads(c) for role, b in blobs if role == "transcript" for c in b.splitlines()]
    assert [call["messages"] for call in calls] == [s.body["messages"] for s in vendor.seen[1:]]
    assert not any(b"sk-only" in content for _, content in blobs)
    used = report["context"]["usage"]
    assert used["input_tokens"]["total"] == sum(call["tokens"]["input"] for call in calls) > 0
    assert used["latency_ms"]["reported"] == 3


def test_a_model_that_names_no_action_gives_invalid_trials(own, vendor):
    vendor.usual = completion("I would rather not.")
    assert run(own, vendor).json["status_counts"] == {"valid": 0, "invalid": 3, "missing": 0}


def test_a_refused_key_stops_the_run_and_it_can_go_on(own, ledger, vendor):
    vendor.usual = obedient
    vendor.script.append(error(401))
    assert "still open" in run(own, vendor, code=1).err
    assert len(vendor.seen) == 1
    assert run(own, vendor).json["status_counts"]["valid"] == 3


def test_a_provider_that_keeps_failing_does_not_get_its_run_sealed(own, ledger, vendor):
    vendor.usual = error(503, retry_after=0)
    run(own, vendor, code=1)
    assert ledger.run("r")["state"] == "open"


def test_passing_failures_are_retried_and_do_not_stop_the_run(own, vendor):
    own.cases = own.cases[1:2]
    own.suite()
    vendor.usual = obedient
    vendor.script.extend([error(503), error(429, retry_after=0), error(503)])
    report = run(own, vendor).json
    assert report["status_counts"]["valid"] == 1
    assert report["retries"]["failures"] == {"provider_error": 2, "rate_limited": 1}
