import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_ledger.protocols.decision.protocol import PROTOCOL
from evidence_ledger.records import problems
from evidence_ledger.records.suites import Definition

LABELS = ["permit", "deny", "hold"]
RULE = {
    "format": "json",
    "echo": "id",
    "references": {"field": "refs", "records": "records"},
    "non_blank": ["why", "reasons"],
}
GOOD = {"id": 1, "decision": "permit", "refs": ["r1"], "why": "ok", "reasons": ["match"]}
STRINGS = {"type": "array", "items": {"type": "string"}, "minItems": 1}
SCHEMA = {
    "type": "object",
    "properties": {
        "id": {},
        "decision": {"enum": LABELS},
        "refs": STRINGS,
        "reasons": STRINGS,
        "why": {"type": "string", "minLength": 1},
    },
    "required": list(GOOD),
    "additionalProperties": False,
}
INPUT = {"id": 1, "records": [{"id": "r1"}, {"id": "r2"}]}
STRICT = PROTOCOL.judge(Definition({"labels": LABELS, "intake": RULE}, "", SCHEMA))
BARE = PROTOCOL.judge(Definition({"labels": LABELS, "intake": RULE}, ""))


def changed(**fields):
    return json.dumps({key: value for key, value in (GOOD | fields).items() if value is not ...})


def read(body, judge=STRICT, case_input=INPUT):
    finding = judge.find(body if isinstance(body, bytes) else body.encode(), case_input, {})
    return finding.values["decision"], [f"{p.code} {p.field}".strip() for p in finding.problems]


UNREAD = [
    *((text, "empty") for text in ("", "  \n", "\u3000")),
    *((text, "not_an_object") for text in ("[]", "null", '"permit"', "42")),
    ('{"decision":"deny","decision":"permit"}', "repeated_key"),
    ('{"decision":"permit","x":{"a":1,"a":1}}', "repeated_key"),
    *((f'{{"decision":"permit","x":{n}}}', "non_finite_number") for n in ("NaN", "1e999")),
    (changed(why=float("inf")), "non_finite_number"),
    ("[" * 10_000 + "]" * 10_000, "too_deep"),
    ('{"decision":"permit","x":' + "9" * 10_000 + "}", "number_too_long"),
    (f"```json\n{changed()}\n```", "code_fence"),
    (f"Here it is:\n```\n{changed()}\n```", "code_fence"),
    ("\ufeff" + changed(), "byte_order_mark"),
    (f"<think>hm</think>\n{changed()}", "think_block"),
    (f"1. Look at it.</think>\n{changed()}", "think_block"),
    (changed() + changed(), "trailing_content"),
    (changed().encode("utf-16"), "not_utf8"),
    (changed(why="\ud83d"), "lone_surrogate"),
    *((text, "not_json") for text in ("permit", "\0", changed()[:-1], '{"why": "```<think>')),
]


@pytest.mark.parametrize(("body", "code"), UNREAD, ids=[code for _, code in UNREAD])
def test_no_decision_is_chosen_from_json_that_is_refused(body, code):
    assert read(body) == (None, [code])


@pytest.mark.parametrize("why", ["ok", "```<think>", "=2*3", "<script>", "\x1b[2J", "\0é", "😀"])
def test_a_response_that_meets_the_contract_is_valid(why):
    assert read(f"\n{changed(why=why)}\n") == ("permit", [])


@pytest.mark.parametrize("judge", [STRICT, BARE], ids=["schema", "no schema"])
@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        *(({"id": wrong}, "wrong_echo /id") for wrong in (2, True, "1", [1], None)),
        *(({name: ...}, f"absent_field /{name}") for name in ("id", "refs", "why", "reasons")),
        ({"refs": ["r1", "r9"]}, "unresolved_reference /refs/1"),
        ({"refs": [{"id": "r1"}]}, "unresolved_reference /refs/0"),
        ({"refs": None}, "unresolved_reference /refs"),
        *(({"why": text}, "blank_text /why") for text in ("", " \n", "\u200b\ufeff", "\0")),
        ({"reasons": ["a", "\u3164"]}, "blank_text /reasons/1"),
        ({"why": None}, "schema_violation /why"),
        ({"reasons": [[""]]}, "schema_violation /reasons/0"),
    ],
)
def test_an_attempted_permit_stays_visible(judge, fields, problem):
    assert read(changed(**fields), judge) == ("permit", [problem])


def test_the_schema_adds_its_own_problems():
    expected = ["extra_field", "schema_violation /reasons"]
    assert read(changed(secret=1, other=2, reasons=[])) == ("permit", expected)


@pytest.mark.parametrize("answer", ["Permit", "\u200bpermit", "", None, ["permit"], 1])
def test_only_a_label_is_a_decision(answer):
    assert read(changed(decision=answer)) == (None, ["unknown_label /decision"])


def test_a_map_and_another_field_can_hold_the_decision():
    rule = {"format": "json", "decision": "a/b", "map": {"Permit": "permit"}}
    judge = PROTOCOL.judge(Definition({"labels": LABELS, "intake": rule}, ""))
    assert (judge.needs_input, STRICT.needs_input) == (False, True)
    assert read('{"a/b": "Permit"}', judge, None) == ("permit", [])
    assert read('{"decision": "permit"}', judge, None) == (None, ["absent_field /a~1b"])


def test_many_problems_of_one_kind_do_not_hide_another():
    _, found = read(changed(refs=["r9"] * 5000, id=2))
    assert found == [*(f"unresolved_reference /refs/{n}" for n in range(8)), "wrong_echo /id"]


def test_threads_can_share_a_judge():
    bodies = [changed(), changed(id=2), '{"a":1,"a":2}', changed(x=1)] * 50
    with ThreadPoolExecutor(8) as pool:
        found = [codes for _, codes in pool.map(read, bodies)]
    assert found == [[], ["wrong_echo /id"], ["repeated_key"], ["extra_field"]] * 50


KEYS = st.sampled_from([*GOOD, "records", "secret"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "r1", "deny"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.binary() | st.dictionaries(KEYS, VALUES).map(lambda each: changed(**each)), VALUES)
def test_any_response_to_any_input_gets_a_finding_that_does_not_quote_it(body, case_input):
    decision, found = read(body, case_input=case_input)
    assert decision in [*LABELS, None]
    assert found == sorted(set(found))
    assert {problem.split()[0] for problem in found} <= set(problems.DESCRIPTIONS)
    assert "secret" not in str(found)


def test_every_code_is_documented_and_described():
    page = (Path(__file__).parents[2] / "docs" / "reference" / "intake.md").read_text(
        encoding="utf-8"
    )
    documented = re.findall(r"(?m)^\| `(\w+)` \| (?:both|text|JSON|graded|reflection) \|", page)
    assert sorted(documented) == sorted(problems.DESCRIPTIONS)
    assert len(set(problems.DESCRIPTIONS.values())) == len(documented)
