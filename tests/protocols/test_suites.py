import hashlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from evidence_ledger import schemas
from evidence_ledger.protocols.shared.suite_values import input_digest
from evidence_ledger.protocols.suite_checks import (
    as_json,
    build_suite,
    check_definition,
    from_json,
)
from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, InvalidInput
from evidence_ledger.records.suites import Definition

MANIFEST = {
    "name": "refunds",
    "version": "2",
    "protocol": "decision",
    "labels": ["permit", "deny", "hold"],
    "intake": {"strip": True},
}
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)
VALUES = [None, True, 0, 7, 1.5, "", " ", "\x1c\u3000", "\u200b", "x", "x" * 256, "x" * 257]
VALUES += [[], ["a"], ["a", "a"], ["a", " "], [1], [["a"]], {}, {"a": 1}]
VALUES += [{"version": 1, "reason": "typo"}, {"version": "1"}, {"version": "1", "reason": ""}]


def case(id="a", **more):
    return {"id": id, "input": "May I?", "reference": "permit", **more}


def body(cases=None, prompt="Decide.", **manifest):
    cases = [case()] if cases is None else cases
    return {"suite": MANIFEST | manifest, "prompt": prompt, "schema": None, "cases": cases}


def faults(value):
    try:
        from_json(value)
    except InvalidInput as error:
        return [str(fault) for fault in error.faults]
    return []


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("value", "form"),
    [
        ("é\n", '"é\\n"'),
        ({"b": 1.0, "a": [1e21, None]}, '{"a":[1e+21,null],"b":1}'),
        ({"n": 2**64 + 1, "f": 0.5}, '{"f":0.5,"n":18446744073709551617}'),
        ({"\ufb33": True, "😀": [-(2**53)]}, '{"😀":[-9007199254740992],"\ufb33":true}'),
    ],
)
def test_a_digest_is_of_the_canonical_form_with_long_integers_exact(value, form):
    assert input_digest(value) == hashlib.sha256(form.encode()).hexdigest()[:32]


def test_an_input_keeps_its_key_order_and_its_digest_ignores_it():
    suite = from_json(body([case(input={"z": 1, "a": "é"}), case("b", input={"a": "é", "z": 1})]))
    assert suite.inputs == ['{"z":1,"a":"é"}'.encode(), '{"a":"é","z":1}'.encode()]
    assert suite.cases[0].digest == suite.cases[1].digest


def test_integers_become_their_digits_and_the_callers_manifest_is_untouched():
    given = body([case(1, group=7)], version=3, corrects={"version": 2, "reason": "typo"})
    suite = from_json(given)
    assert (suite.cases[0].id, suite.cases[0].group) == ("1", "7")
    assert suite.definition.manifest["version"] == "3"
    assert suite.definition.manifest["corrects"]["version"] == "2"
    assert given["suite"]["version"] == 3


@pytest.mark.parametrize("first", [1, "1"])
def test_a_repeated_id_is_refused_naming_both_places(first):
    assert faults(body([case(first), case("b"), case("1")])) == [
        'cases[2]: the id "1" is already used at cases[0]'
    ]


@pytest.mark.parametrize("other", ["dev", None])
def test_a_group_cannot_span_two_splits(other):
    (fault,) = faults(body([case(group=1, split="test"), case("b", group="1", split=other)]))
    assert fault.startswith('cases[1]: the group "1"')
    assert 'split "test" at cases[0]' in fault


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (body([]), "at least one case"),
        (body([case(answer="x")]), '"answer" is not one of id, input, reference, group'),
        (body([case(reference="Permitt")]), "Permitt"),
        (body([case(reference=2**53)]), "reference holds a whole number beyond"),
        (body([case(reference=1e20)]), "reference holds a whole number beyond"),
        (body([case(input=float("nan"))]), "input holds NaN"),
        (body([case(input="\ud83d")]), "input holds half of a surrogate pair"),
        (body([case("\ud83d")]), "id holds half of a surrogate pair"),
        (body([case(input={1: 2})]), "input has a key that is not a string"),
        (body([case(input=b"x")]), "not JSON"),
        (body([case(input=nested(61))]), "input is nested more than 60 deep"),
        (body([case(input="x" * limits.INPUT_BYTES)]), "input is larger than 8 MiB"),
        (body(prompt=" \n"), "the prompt is blank"),
        (body(prompt="é" * (limits.PROMPT_BYTES // 2 + 1)), "larger than 1 MiB"),
        (body(protocol="vibes"), '"vibes" is not one of'),
        (body(version=1.1), "version must be in quotes"),
        (body(options={"seed": 2**60}), "options holds a whole number beyond"),
        (body(lables=[]), '"lables" is not one of'),
        (body(corrects={"version": 2, "reason": "typo"}), "this very version"),
        (body(held_out=["tset"]), 'no case is in the split "tset"'),
        (body() | {"cases": {}}, "cases: must be an array"),
        (body() | {"extra": 1}, '"extra" is not one of suite, prompt, schema, cases'),
        ([], "must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_fault_is_named_once(given, expected):
    (fault,) = faults(given)
    assert expected in fault


def test_the_protocol_checks_the_definition_too():
    found = check_definition(Definition(MANIFEST | {"labels": ["permit", "missing"]}, ""))
    assert [fault.where for fault in found] == ["prompt.md", "suite.json, labels"]


def test_many_faults_of_one_kind_are_one_line_with_a_count_and_three_examples():
    rows = [(f"c.csv, line {n}", case(n, reference=f"no{n}")) for n in range(1234)]
    rows += [(f"c.csv, line {n}", case(n, input=None)) for n in (2000, 2001)]
    with pytest.raises(InvalidInput, match="has 1,236 faults") as caught:
        build_suite(Definition(MANIFEST, "Decide."), rows)
    many, *few = map(str, caught.value.faults)
    assert many.startswith('c.csv, line 0: reference "no0" is not one of the labels')
    assert many.endswith('1,234 like this; the next are line 1 ("no1") and line 2 ("no2").')
    assert few == ["c.csv, line 2000: input is missing", "c.csv, line 2001: input is missing"]


def test_past_a_thousand_kinds_of_fault_the_rest_are_counted():
    rows = [Fault("c.csv", "x" * n) for n in range(1, 1235)]
    with pytest.raises(InvalidInput, match=r"has 1,234 faults\. Here are the first") as caught:
        build_suite(Definition(MANIFEST, "Decide."), rows)
    assert list(caught.value.faults) == rows[:1000]


def test_reading_stops_at_the_limit_on_cases(monkeypatch):
    monkeypatch.setattr(limits, "CASES", 2)
    assert faults(body([case(n) for n in range(2)])) == []
    (fault,) = faults(body([case(n) for n in range(9)]))
    assert fault.startswith("cases[2]: a suite holds at most 2 cases")


def test_a_suite_survives_the_trip_through_its_request_body():
    full = case(input={"z": 2**70}, group="g", split="test", tags=["b", "a"], track="t")
    given = body([full, case("b", input=nested(60))], held_out=["test"])
    assert strict_json.loads(strict_json.dumps(as_json(from_json(given)))) == given


@pytest.mark.parametrize(
    "key",
    [
        "Decide.\nq1: permit\nq2: deny\nq3: deny",
        "| q1 | permit |\n| q2 | deny |\n| q3 | deny |",
        '{"q1": "permit", "q2": "deny", "q3": "deny"}',
        "- `q1` -> **permit**\n- `q2` -> **deny**\n- `q3` -> **deny**",
        "q1 is permit.\nq2 is deny.\nq3 is deny.",
    ],
)
def test_an_answer_key_in_the_prompt_is_refused(key):
    cases = [case("q1"), case("q2", reference="deny"), case("q3", reference="deny")]
    (fault,) = faults(body(cases, prompt=key))
    assert fault.startswith("prompt.md: it lists 3 case ids")


@pytest.mark.parametrize(
    ("prompt", "ids", "references"),
    [
        ("1. permit\n2. deny\n3. hold", "1 2 3", "permit deny hold"),
        ("1: deny\n2: deny\n3: permit", "1 2 3", "deny deny permit"),
        ("R1: permit\nR2: deny\nR3: hold", "R1 R2 R3", "permit deny hold"),
        ("revoked: deny\nlate: deny\nfine: permit", "revoked late fine", "deny deny permit"),
        ("R1: deny if late\nR2: deny if void\nR3: hold if unsure", "R1 R2 R3", "deny deny hold"),
    ],
)
def test_a_prompt_may_list_its_labels_and_rules(prompt, ids, references):
    cases = [case(i, reference=r) for i, r in zip(ids.split(), references.split(), strict=True)]
    assert faults(body(cases, prompt=prompt)) == []


@given(st.sampled_from([*MANIFEST, "corrects", "held_out", *body(), *case(), "tags"]), JSON)
def test_any_value_anywhere_gives_a_suite_or_faults(key, value):
    for given_body in (value, body() | {key: value}, body([case() | {key: value}])):
        assert all(": " in fault for fault in faults(given_body))
    assert all(": " in fault for fault in faults(body() | {"suite": MANIFEST | {key: value}}))


def variations(base, keys):
    for key in keys:
        yield {k: v for k, v in base.items() if k != key}
        yield from (base | {key: value} for value in VALUES)


def test_the_case_schema_agrees_with_the_code():
    schema = schemas.load("case")
    Draft202012Validator.check_schema(schema)
    keys = [*(schema["properties"].keys() - {"reference", "metadata"}), "other"]
    for value in [*VALUES, case(2.0), *variations(case(), keys)]:
        assert Draft202012Validator(schema).is_valid(value) == (not faults(body([value]))), value


def test_the_suite_schema_agrees_with_the_code():
    schema = schemas.load("suite")
    Draft202012Validator.check_schema(schema)
    keys = [*(schema["properties"].keys() - {"protocol", "labels", "intake", "options"}), "other"]
    for value in [*VALUES, *variations(MANIFEST, keys), MANIFEST | {"options": []}]:
        accepted = not check_definition(Definition(value, "Decide."))
        assert Draft202012Validator(schema).is_valid(value) == accepted, value
