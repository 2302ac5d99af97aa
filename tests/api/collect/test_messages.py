"""Templates, conversations and images, as each provider and batch file carries them."""

import json

import pytest

from evidence_ledger import read_suite
from evidence_ledger.api.collect import Provider, Reply, provider
from evidence_ledger.api.collect.questions import first_request
from evidence_ledger.protocols.suite_checks import from_json

PNG = {"type": "image", "media_type": "image/png", "base64": "iVBORw0KGgo="}
SEEN_BY = {
    "openai": {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}},
    "anthropic": {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="},
    },
}
PROTOCOLS = {
    "task": ({"metrics": [{"name": "accuracy", "kind": "exact"}]}, {"reference": "yes"}),
    "decision": ({"labels": ["yes", "no"]}, {"reference": "yes"}),
    "answers": ({}, {}),
}


def said(role, content):
    return {"role": role, "content": content}


def text(words):
    return {"type": "text", "text": words}


TALK = [said("user", "Two and two?"), said("assistant", "Four."), said("user", "Sure?")]
PICTURE = {"messages": [said("user", [text("What is it?"), PNG])]}


def body(inputs, prompt, protocol="task"):
    manifest, more = PROTOCOLS[protocol]
    return {
        "suite": {"name": "s", "version": "1", "protocol": protocol, **manifest},
        "prompt": prompt,
        "cases": [{"id": f"c{n}", "input": each, **more} for n, each in enumerate(inputs)],
    }


def planned(bench, *arguments, **terms):
    suite = from_json(body(*arguments))
    bench.ledger.plan(bench.ledger.register(suite)["id"], "r", "c", **terms)
    return suite


def folder_of(bench, inputs, prompt="Be brief.", **manifest):
    whole, folder = body(inputs, prompt), bench.root / "suite"
    folder.mkdir()
    (folder / "suite.json").write_text(json.dumps(whole["suite"] | manifest))
    (folder / "prompt.md").write_text(prompt)
    (folder / "cases.jsonl").write_text("".join(json.dumps(c) + "\n" for c in whole["cases"]))
    return folder


def plan(bench, folder, *flags, code=0):
    names = ["--run", "r", "--candidate", "c", "--ledger", bench.folder]
    return bench.cli("plan", folder, *names, *flags, code=code)


@pytest.mark.parametrize("name", SEEN_BY)
def test_a_template_is_filled_once_and_sent_as_the_user_s_message(bench, vendor, name):
    planned(bench, [{"q": "Is {{ input.q }} text?"}], "Q: {{ input.q }}\nA:\n")
    bench.ask(vendor, provider=name)
    (seen,) = vendor.seen
    assert seen.body["messages"] == [said("user", "Q: Is {{ input.q }} text?\nA:")]
    assert "system" not in seen.body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_conversation_is_sent_as_its_turns_under_every_protocol(bench, vendor, protocol):
    planned(bench, [{"messages": TALK}], "Be brief.", protocol)
    bench.ask(vendor)
    assert vendor.seen[0].body["messages"] == [said("system", "Be brief."), *TALK]


def test_anthropic_gets_the_prompt_and_a_conversation_s_own_as_one_system_text(bench, vendor):
    planned(bench, [{"messages": [said("system", "Be kind."), *TALK]}], "Be brief.")
    bench.ask(vendor, provider="anthropic")
    sent = vendor.seen[0].body
    assert (sent["system"], sent["messages"]) == ("Be brief.\n\nBe kind.", TALK)


@pytest.mark.parametrize("name", SEEN_BY)
def test_images_go_in_the_vendor_s_form_and_check_and_batch_give_the_same_body(bench, vendor, name):
    suite = planned(bench, [{"a": PNG, "b": PNG}], "Alike?{{ input.a }}\n{{ input.b }}")
    file = bench.root / "batch"
    bench.cli("batch", "r", file, *bench.flags(vendor, name), "--ledger", bench.folder)
    bench.ask(vendor, provider=name)
    sent = vendor.seen[0].body
    assert sent["messages"] == [said("user", [text("Alike?"), SEEN_BY[name], SEEN_BY[name]])]
    row = json.loads(file.read_text())
    assert (row["body"] if name == "openai" else row["requests"][0]["params"]) == sent
    settings = {"provider": name, "model": "m", "base_url": vendor.url}
    assert first_request(suite, settings) == json.loads(bench.stored()[0]["request"])


def test_the_prompt_can_join_the_first_message_of_the_user(bench, vendor):
    planned(bench, [PICTURE], "Be brief.\n", "decision")
    bench.ask(vendor, "--setting", "prompt_role=user")
    parts = [text("Be brief.\n\n"), text("What is it?"), SEEN_BY["openai"]]
    assert vendor.seen[0].body["messages"] == [said("user", parts)]


@pytest.mark.parametrize(
    "given", [[text("hi")], {"messages": TALK, "id": 1}, {"type": "image", "size": 1}, 1.0]
)
def test_any_other_input_of_a_decision_is_still_compact_json(bench, vendor, given):
    planned(bench, [given], "Use {{ input }} as text.", "decision")
    bench.ask(vendor)
    shown = said("user", json.dumps(given, separators=(",", ":")))
    assert vendor.seen[0].body["messages"] == [said("system", "Use {{ input }} as text."), shown]


def test_plan_says_when_messages_will_be_sent_as_json(bench):
    ran = plan(bench, folder_of(bench, ["plain", {"messages": TALK, "id": 1}]))
    assert '1 input has messages, but will be sent as JSON text, as in case "c1"' in ran.err


@pytest.mark.parametrize(
    ("flags", "given", "why"),
    [
        (["--provider", "transformers"], PICTURE, "takes no images"),
        (["--command", "cat"], PICTURE, "stdin=messages"),
        (["--command", "cat"], {"messages": TALK}, "stdin=messages"),
        (["--provider", "openai"], {"messages": [said("assistant", [PNG])]}, "of the user's"),
        (["--provider", "anthropic"], {"messages": [*TALK, said("system", "x")]}, "only before"),
    ],
)
def test_what_a_provider_cannot_carry_is_refused_before_anything_is_stored(
    bench, flags, given, why
):
    folder = folder_of(bench, ["plain"] * 40 + [given] * 5)
    refused = plan(bench, folder, *flags, "--model", "m", code=1).err
    assert '5 cases ("c40", "c41", "c42", …): ' in refused
    assert why in refused
    words = [folder, *flags, "--model", "m", "--ledger", bench.folder]
    assert why in bench.cli("run", *words, code=1).err
    assert bench.ledger.suites()["suites"] == []
    plan(bench, folder)
    assert why in bench.collect("r", *flags, "--model", "m", code=1).err
    assert bench.events("trial.started") == []
    if flags[1] in SEEN_BY:
        words = ["r", bench.root / "batch", *flags, "--model", "m", "--ledger", bench.folder]
        assert why in bench.cli("batch", *words, code=1).err
        assert not (bench.root / "batch").exists()


def test_a_command_that_asks_for_messages_reads_them_as_json(bench):
    planned(bench, [PICTURE], "Be brief.")
    bench.collect("r", "--command", "cat", "--setting", "stdin=messages")
    read = json.loads(bench.stored()[0]["response"])
    assert read == {"messages": [said("system", "Be brief."), *PICTURE["messages"]]}


class Last(Provider):
    def request(self, question):
        return {"text": question.messages[-1]["content"]}

    def send(self, request, timeout):
        return Reply(request["text"].encode())


def test_a_plug_in_gets_a_conversation_only_once_it_says_that_it_takes_one(bench, monkeypatch):
    monkeypatch.setitem(provider._BUILT_IN, "last", "command:Last")
    monkeypatch.setattr("evidence_ledger.api.collect.command.Last", Last, raising=False)
    planned(bench, [{"messages": [*TALK[:2], said("user", [text("Su"), text("re?")])]}], "Hi.")
    assert "takes_conversations" in bench.collect("r", "--provider", "last", code=1).err
    monkeypatch.setattr(Last, "takes_conversations", True)
    bench.collect("r", "--provider", "last")
    assert bench.stored()[0]["response"] == b"Sure?"


def test_a_constant_answers_a_task_in_the_form_that_its_intake_takes(bench):
    folder = folder_of(bench, ["a", PICTURE], intake={"pattern": "(?m)^A: ([a-z]+)$"})
    assert "cannot write" in plan(bench, folder, "--provider", "constant:42", code=1).err
    plan(bench, folder, "--provider", "constant:yes")
    (run,) = bench.collect("r", "--score", "--json").json["runs"]
    assert [each["response"] for each in bench.stored()] == [b"A: yes"] * 2
    assert run["report"]["metrics"]["accuracy"]["value"] == 1


def test_without_a_provider_the_first_request_is_its_messages(bench):
    suite = read_suite(folder_of(bench, ["Why?", "How?"], "Q: {{ input }}\n"))
    assert first_request(suite, {}) == {"messages": [said("user", "Q: Why?")]}


def test_a_command_for_a_decision_suite_still_reads_a_conversation_as_json_and_is_told_so(bench):
    labelled = {"protocol": "decision", "labels": ["yes", "no"]}
    folder = folder_of(bench, [{"messages": TALK}])
    (folder / "suite.json").write_text(json.dumps({"name": "s", "version": "1", **labelled}))
    assert "will be sent as JSON text" in plan(bench, folder, "--command", "cat").err
    bench.collect("r", "--command", "cat")
    assert json.loads(bench.stored()[0]["response"]) == {"messages": TALK}
