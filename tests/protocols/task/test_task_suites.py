"""A faulty task suite is refused, with the place of each fault."""

import pytest

from evidence_ledger import LedgerError
from evidence_ledger.protocols.shared.prompts import conversation
from evidence_ledger.protocols.suite_checks import as_json, from_json
from tests.protocols.task.tasks import EXACT, JUDGE, task

PNG = {"type": "image", "media_type": "image/png", "base64": "AAAA"}
PYTHON = {"name": "p", "kind": "python", "program": "{{ answer }}\n{{ metadata.test }}"}
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


def without(key):
    return {name: value for name, value in JUDGE.items() if name != key}


@pytest.mark.parametrize(
    ("cases", "metrics", "more", "where", "said"),
    [
        (["a"], [EXACT | {"kind": "exakt"}], {}, "metrics[0].kind", '"exakt" is no kind'),
        (["a"], [EXACT | {"ignor": []}], {}, "metrics[0].ignor", "not one of name, kind, ignore"),
        (["a"], [EXACT | {"ignore": ["Case"]}], {}, "metrics[0].ignore", '"Case"'),
        (["a"], [EXACT, EXACT], {}, "metrics[1].name", "an earlier metric"),
        (["a"], [EXACT | {"kind": "f1", "pass_at": [1]}], {}, "pass_at", "0 or 1"),
        (["a"], [JUDGE | {"pass_at": [1]}], {}, "pass_at", "0 or 1"),
        (["a"], [without("scale")], {}, "metrics[0]", "one of scale and scores"),
        (["a"], [JUDGE | {"scale": [3, 3]}], {}, "metrics[0].scale", "[worst, best]"),
        (["a"], [JUDGE | {"base_url": "http://x"}], {}, "metrics[0].base_url", "not one of"),
        (["a"], [JUDGE | {"provider": "command:rm"}], {}, "provider", "no address or command"),
        (["a"], [JUDGE | {"prompt": "other.md"}], {}, "metrics[0].prompt", "not among"),
        (["a"], [JUDGE | {"intake": {"pattern": "x"}}], {}, "metrics[0].intake.pattern", "group"),
        (["a"], [JUDGE], {"files": {"judge.md": "{{ answer }}\n{{ ref }}"}}, "md, line 2", "ref"),
        (["a"], [JUDGE], {"files": {"judge.md": "{{ input }}"}}, "judge.md", "must show"),
        (["a"], [], {"prompt": "x\n{{ reference }}"}, "prompt.md, line 2", "not one of input"),
        (
            ["a"],
            [],
            {"prompt": "{{ input.q }}"},
            "cases[0]",
            "prompt.md, line 1, uses {{ input.q }}",
        ),
        ([None], [], {}, "cases[0]", "reference is missing"),
        ([None], [JUDGE], {}, "cases[0]", "{{ reference }}"),
        ([[["a"]]], [], {}, "cases[0]", "text or a number"),
        (["a"], [EXACT | {"kind": "number"}], {}, "cases[0]", "not a number"),
        (["("], [EXACT | {"kind": "pattern"}], {}, "cases[0]", "not an RE2 pattern"),
        ([None], [PYTHON], {}, "cases[0]", "{{ metadata.test }}"),
        ([{"input": {"messages": [{"role": "user"}]}, "reference": "a"}], [], {}, "[0]", "exactly"),
        ([{"input": CHAT, "reference": "a"}], [], {"prompt": "Q: {{ input }}"}, "[0]", "wrap"),
        ([{"input": [{"type": "image", "file": "/x"}], "reference": "a"}], [], {}, "[0]", "folder"),
        (["a"], [], {"protocol": "grading"}, "protocol", "not one of"),
    ],
)
def test_a_fault_is_named_with_its_place(cases, metrics, more, where, said):
    with pytest.raises(LedgerError) as raised:
        task(cases, *metrics, **more)
    assert [f for f in raised.value.faults if where in f.where and said in f.message], raised.value


def test_metadata_survives_a_request_and_storage_and_no_candidate_sees_it(ledger):
    suite = task([{"metadata": {"test": "assert hidden"}}], PYTHON)
    assert from_json(as_json(suite)) == suite
    ledger.plan(ledger.register(suite)["id"], "r", "model")
    page = ledger.trials("r")
    assert "hidden" not in str(page)
    ledger.respond("r", page["trials"][0]["trial"], b"x = 1")
    ledger.seal("r")
    ledger.score("r")
    (asked,) = ledger.trials(ledger.grade("r", "p")["run"])["trials"]
    assert asked["input"] == {"program": "x = 1\nassert hidden"}


def user(content):
    return {"role": "user", "content": content}


def text(said):
    return {"type": "text", "text": said}


@pytest.mark.parametrize(
    ("prompt", "is_template", "given", "expected"),
    [
        ("Q: {{input}}\n", True, "{{ input }}", [user("Q: {{ input }}")]),
        (
            "{{ input.a }}{{ input.b }}",
            True,
            {"a": "{{ input.b }}", "b": [1]},
            [user("{{ input.b }}[1]")],
        ),
        (
            "Be brief.",
            False,
            {"b": 1, "a": "é"},
            [{"role": "system", "content": "Be brief."}, user('{"b":1,"a":"é"}')],
        ),
        (
            "{{ input.a.b.1 }}{{ input.c.d }}",
            True,
            {"a": {"b": ["_", "x"]}, "c.d": 1},
            [user("x1")],
        ),
        ("{{ input }}", True, CHAT, CHAT["messages"]),
        ("See {{ input.a }}?", True, {"a": PNG}, [user([text("See "), PNG, text("?")])]),
        ("{{ input }}", True, {"a": PNG}, [user([text('{"a":"[image]"}'), PNG])]),
    ],
)
def test_a_template_is_filled_once_and_images_stay_images(prompt, is_template, given, expected):
    assert conversation(prompt, is_template, given) == expected
