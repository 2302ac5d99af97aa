import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_ledger.records import strict_json

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
REFUSED = [
    ('{"a":1,"a":1}', ["repeated_key"]),
    ('[{"x":{"a":1,"\\u0061":2}}]', ["repeated_key"]),
    *((text, ["non_finite_number"]) for text in ("NaN", "[Infinity]", "-Infinity", "-1e999")),
    ("1" * 1001, ["number_too_long"]),
    ("0." + "1" * 10_000, ["number_too_long"]),
    ("[" * 65 + "]" * 65, ["too_deep"]),
    ('{"a":' * 10_000, ["too_deep"]),
    *((text, ["lone_surrogate"]) for text in ('"\\ud83d"', '{"\\uDE00":1}', '"\ud83d"')),
    (b'"\xed\xa0\xbd"', ["not_utf8"]),
    ("{}".encode("utf-16"), ["not_utf8"]),
    *((text, ["trailing_content"]) for text in ("{} {}", "{}\0", "{}\xa0", "01")),
    *((text, ["not_json"]) for text in ("", "[1,]", "{'a':1}", '"a\nb"', "\ufeff{}", "\u0661")),
    ('{"a":NaN,"a":"\\ud83d"}', ["lone_surrogate", "non_finite_number", "repeated_key"]),
    ('[{"a":1,"a":2},', ["not_json"]),
    ('"' + '\\"[' * 300_000, ["not_json"]),
]


@pytest.mark.parametrize(("source", "codes"), REFUSED, ids=range(len(REFUSED)))
def test_what_two_parsers_could_read_differently_is_refused(source, codes):
    with pytest.raises(strict_json.JsonError) as refusal:
        strict_json.loads(source)
    assert list(refusal.value.flaws) == codes
    with pytest.raises(strict_json.JsonError):
        strict_json.loads_stored(
            source if type(source) is bytes else source.encode(errors="surrogatepass")
        )


@pytest.mark.parametrize(
    "source",
    [
        "[" * 64 + "]" * 64,
        "9" * 1000,
        '"\\ud83d\\ude00"',
        '"\\\\ud83d"',
        json.dumps(['\\"' + "[" * 100]),
        json.dumps([[]] * 100),
        ' \r\n\t"x\u2028y"\n',
    ],
    ids=range(7),
)
def test_json_at_the_edge_of_a_rule_is_read(source):
    assert strict_json.loads(source.encode()) == json.loads(source)


@given(VALUES)
def test_a_value_survives_a_round_trip(value):
    assert strict_json.loads(strict_json.dumps(value)) == value
    assert strict_json.loads(json.dumps(value, indent=1)) == value
    assert repr(strict_json.loads_stored(strict_json.dumps(value))) == repr(value)


def test_a_syntax_error_names_its_line():
    with pytest.raises(strict_json.JsonError) as refusal:
        strict_json.loads('{\n"a": 1,\n"b": oops\n}')
    assert refusal.value.line == 3
