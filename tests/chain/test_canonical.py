import json
from hashlib import sha256

import pytest
import rfc8785
from hypothesis import example, given
from hypothesis import strategies as st

from evidence_ledger.chain import blobs
from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols.shared import suite_values
from tests.service.kit import MIB

SAFE = 2**53 - 1
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-SAFE, SAFE)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(VALUES)
@example({"\U0001f600": 1, "\ufb33": 2})
@example({"b": 1, "B": 2, "": 3, "a\x00": 4, "a": 5, "\x7f": 6})
@example(["".join(map(chr, range(0x100))) + "\u2028\uffff"])
@example([1.0, -0.0, 1e21, 1e-7, 0.000001])
@example({"a": [1.0, -0.0, 0.001, 0.1 + 0.2, -2.5, 2.0**53 - 1, 2.0**51 + 0.5, 1e15], "b": (2.0,)})
def test_canonical_bytes_are_those_of_rfc_8785(value):
    assert canonical(value) == rfc8785.dumps(value)


@pytest.mark.parametrize(
    "value", [float("nan"), [float("inf")], SAFE + 1, "\ud83d", {"\ud83d": 1}, {1: 2}, b"x", {3}]
)
def test_what_has_no_canonical_form_is_refused(value):
    with pytest.raises(ValueError):  # noqa: PT011
        canonical(value)


@given(VALUES)
@example({"b": [1e16, 1e-5, 0.001, 1.0, -0.0], "a": "\x7f\x1f\u2028"})
@example({"b": [0.001, 1e15 + 0.5], "a": {"d": "".join(map(chr, range(0x100))), "c": True}})
def test_an_input_is_stored_as_json_writes_it_and_digested_in_canonical_form(value):
    stored = json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
    digest = sha256(rfc8785.dumps(value)).hexdigest()[:32]
    assert suite_values.stored_input(value) == (stored, digest)


@pytest.mark.parametrize(
    ("length", "sizes"), [(0, [0]), (MIB, [MIB]), (MIB + 1, [MIB, 1]), (2 * MIB, [MIB, MIB])]
)
def test_content_is_cut_into_full_blobs_and_a_rest(length, sizes):
    content = (b"0123456" * MIB)[:length]
    parts = blobs.split([content[:5], content[5:]])
    assert [len(part) for part in parts] == sizes
    assert b"".join(parts) == content


def test_lines_run_across_blobs_and_end_only_at_line_feeds():
    lines = [b"a" * (2 * MIB + 5), "x\u2028y\r".encode(), b"z"]
    parts = blobs.split(line + b"\n" for line in lines)
    held = {str(number): bytes(32) + part for number, part in enumerate(parts)}
    assert list(blobs.lines(held, list(held))) == lines
    assert blobs.whole(held, ["0", "absent"]) is None
