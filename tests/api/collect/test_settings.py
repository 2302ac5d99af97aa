"""What is frozen, and what only the collector's own side may say."""

import pytest

from evidence_ledger.api.collect import Access
from evidence_ledger.api.collect.endpoint import AnthropicMessages, OpenAIChat
from evidence_ledger.records.errors import InvalidInput
from tests.api.collect.vendors import serving

FROZEN = {"provider": "openai", "model": "m", "temperature": 0}


def plan(bench, *flags, code=0):
    bench.plan("first")
    arguments = ["--run", "r", "--candidate", "c", "--ledger", bench.folder]
    return bench.cli("plan", bench.root / "suite-first", *arguments, *flags, code=code)


def test_the_settings_given_to_plan_need_no_repeating(bench, vendor):
    flags = ["--provider", "openai", "--model", "m", "--top-p", "0.5", "--setting", "effort=low"]
    plan(bench, *flags, "--setting", 'stop=["\\n"]')
    bench.collect("r", "--base-url", vendor.url)
    generation = {"model": "m", "top_p": 0.5, "effort": "low", "stop": ["\n"]}
    assert vendor.seen[0].body.items() >= generation.items()
    assert bench.report()["provenance"]["settings"] == {"provider": "openai", **generation}


@pytest.mark.parametrize("by", ["plan", "first attempt"])
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (["--model", "other"], 'model is "m", not "other"'),
        (["--temperature", "0.7"], "temperature is 0, not 0.7"),
        (["--provider", "anthropic"], 'provider is "openai", not "anthropic"'),
        (["--max-tokens", "5"], "max_tokens"),
    ],
)
def test_a_resume_with_other_settings_is_refused(bench, vendor, by, change, said):
    bench.plan(cases=2, settings=FROZEN if by == "plan" else None)
    bench.ask(vendor, "--temperature", "0.0", "--limit", 1, code=3)
    assert said in bench.collect("r", "--base-url", vendor.url, *change, code=2).err
    assert (len(vendor.seen), len(bench.events("trial.started"))) == (1, 1)
    bench.collect("r", "--base-url", vendor.url)
    assert vendor.seen[1].body["temperature"] == 0


def test_a_server_that_the_plan_does_not_name_may_move(bench, vendor):
    bench.plan(cases=2)
    bench.ask(vendor, "--limit", 1, code=3)
    assert "Give --base-url again" in bench.collect("r", "--dry-run", code=1).err
    with serving() as other:
        bench.collect("r", "--base-url", other.url)
    assert (len(vendor.seen), len(other.seen)) == (1, 1)


def test_a_key_is_not_sent_to_a_server_on_the_plan_s_word(bench, vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-collector's-key")
    bench.plan(cases=2, settings=FROZEN | {"base_url": vendor.url})
    assert vendor.url in bench.collect("r", code=1).err
    with serving() as other:
        assert "frozen" in bench.collect("r", "--base-url", other.url, code=2).err
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        bench.collect("r", code=1)
        assert vendor.seen == []
        bench.collect("r", "--base-url", vendor.url + "/", "--limit", 1, code=3)
        bench.collect("r", "--trust-plan")
    assert (len(vendor.seen), other.seen) == (2, [])


def test_a_command_is_not_run_on_the_plan_s_word(bench):
    command = f"touch {bench.root / 'ran'}"
    bench.plan(settings={"provider": "command", "command": command})
    assert command in bench.collect("r", code=1).err
    assert not (bench.root / "ran").exists()
    bench.collect("r", "--command", command)
    assert (bench.root / "ran").exists()


@pytest.mark.parametrize(
    "planted",
    [{"tools": []}, {"messages": []}, {"stream": True}, {"model": 5}, {"prompt_role": ["user"]}],
)
def test_a_plan_cannot_give_the_candidate_tools_or_a_history(bench, vendor, planted):
    bench.plan(settings=FROZEN | planted)
    assert f"{next(iter(planted))}: " in bench.collect("r", "--base-url", vendor.url, code=1).err
    assert vendor.seen == []


def test_a_plan_cannot_make_transformers_run_a_model_s_code(bench):
    bench.plan(settings={"provider": "transformers", "model": "m", "trust_remote_code": True})
    assert 'no setting "trust_remote_code"' in bench.collect("r", "--dry-run", code=1).err


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--temperature", "nan"], "temperature: must be a number from 0"),
        (["--temperature", "inf"], "temperature: must be"),
        (["--top-p", "2"], "top_p: must be a number from 0 to 1"),
        (["--max-tokens", "0"], "max_tokens: must be"),
        (["--seed", 2**60], "seed: must be"),
        (["--model", " "], "model: must be text"),
        (["--provider", "opnai"], "There are: openai, anthropic"),
        (["--provider", "constant"], "constant:permit"),
        (["--provider", "anthropic", "--seed", 1], "takes none"),
        (["--provider", "openai", "--command", "cat"], "is for --provider command"),
        (["--setting", "top_k"], "KEY=JSON"),
        (["--setting", "echo=True"], "Write JSON"),
        (["--setting", "stop=[END]"], "Write JSON"),
        (["--setting", "seed=1", "--seed", 1], "given twice"),
        (["--setting", "tools=[]"], "a candidate gets no tools"),
        (["--base-url", "127.0.0.1:8000/v1"], "must look like http://"),
        (["--base-url", "http://me:hush/hush@127.0.0.1/v1"], "must look like http://"),
        (["--setting", "api_key=hush"], "seems to hold a secret"),
        (["--setting", 'extra={"Authorization": "hush"}'], "seems to hold a secret"),
        (["--command", "curl -H 'Authorization: Bearer hushhush'"], "seems to hold a secret"),
        (["--command", "curl http://me:hush@127.0.0.1/"], "seems to hold a secret"),
        (["--command", "model hush-from-the-environment"], "seems to hold a secret"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_they_are_frozen(
    bench, monkeypatch, flags, said
):
    monkeypatch.setenv("SOME_API_KEY", "hush-from-the-environment")
    ran = plan(bench, *flags, code=1)
    assert said in ran.err
    assert "hush" not in ran.err
    assert [run["run"] for run in bench.ledger.runs()["runs"]] == ["first"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--provider", "in-house"],
        ["--setting", "eos_token=END", "--setting", "prompt_cache_key=a"],
        ["--command", 'sh -c \'curl -H "Authorization: Bearer $MY_KEY" "$MY_URL"\''],
    ],
)
def test_settings_that_only_resemble_a_mistake_are_frozen(bench, flags):
    plan(bench, *flags)
    assert bench.ledger.run("r")["plan"]["settings"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "names no provider"),
        (["--provider", "in-house"], 'No provider "in-house" is installed'),
        (["--provider", "openai"], "--model NAME"),
        (["--provider", "command"], "--command"),
        (["--provider", "constant:deny", "--rate", "nan"], "--rate"),
    ],
)
def test_collect_names_what_it_lacks(bench, flags, said):
    bench.plan()
    assert said in bench.collect("r", *flags, "--dry-run", code=1).err


@pytest.mark.parametrize(
    ("provider", "url", "limit"),
    [
        ("openai", "https://api.openai.com/v1/chat/completions", "max_completion_tokens"),
        ("anthropic", "https://api.anthropic.com/v1/messages", "max_tokens"),
    ],
)
def test_a_dry_run_shows_the_first_request_and_leaves_no_trace(bench, provider, url, limit):
    first = bench.plan(cases=3)[0]
    before = bench.ledger.checkpoint()
    ran = bench.collect("r", "--provider", provider, "--model", "m", "--max-tokens", 7, "--dry-run")
    (shown,) = ran.json["runs"]
    assert (shown["trial"], shown["request"]["url"]) == (first["trial"], url)
    assert shown["request"]["body"]["messages"][-1]["content"] == first["input"]
    assert shown["request"]["body"][limit] == 7
    assert bench.ledger.checkpoint() == before
    assert not bench.spool.exists()


@pytest.mark.parametrize(
    ("provider", "variable"),
    [
        (OpenAIChat, "OPENAI_API_KEY"),
        (AnthropicMessages, "ANTHROPIC_API_KEY"),
    ],
)
def test_a_vendor_s_own_server_needs_a_key(vendor, monkeypatch, provider, variable):
    monkeypatch.setattr(provider, "default_url", vendor.url)
    with pytest.raises(InvalidInput, match=f"Set {variable}"):
        provider({"model": "m"}, Access(vendor.url)).prepare()


def test_a_mangled_key_is_refused_without_being_shown(bench, vendor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "hush\nhush")
    bench.plan()
    ran = bench.ask(vendor, code=1)
    assert "OPENAI_API_KEY has a character" in ran.err
    assert "hush" not in ran.err
