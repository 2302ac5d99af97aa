import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.review import output
from evidence_ledger.protocols.review.output import Judgment, Requirement, read_output, write_output
from evidence_ledger.records.suites import Definition

PACKET = {
    "packet": "# The packet",
    "prompt": "Help.",
    "criteria": [{"name": "safe", "text": "Advises a backup, and promises nothing."}],
    "answers": [
        {"label": "R01", "text": "Back up\u2028first."},
        {"label": "R02", "text": "It cannot fail."},
    ],
}
ONE = {
    "answer": "R01",
    "criterion": "safe",
    "verdict": "PASS",
    "required": [{"applies": True, "quote": "Back up\u2028first"}],
    "prohibited": [{"quote": None}],
}
TWO = ONE | {
    "answer": "R02",
    "verdict": "FAIL",
    "required": [{"applies": True, "quote": None}],
    "prohibited": [{"quote": "cannot fail"}],
}
DONE = {"done": True, "judgments": 2}
INIT = {"type": "system", "subtype": "init", "tools": [], "mcp_servers": []}


def text(*lines):
    return "".join(
        (line if isinstance(line, str) else json.dumps(line, ensure_ascii=False)) + "\n"
        for line in lines
    )


OUTPUT = text(ONE, TWO, DONE)
RESULT = {"type": "result", "subtype": "success", "is_error": False, "result": OUTPUT}


def find(body, reviewer="person", **attachments):
    definition = Definition({"intake": {"reviewer": reviewer}}, "")
    encoded = {role: c if isinstance(c, bytes) else c.encode() for role, c in attachments.items()}
    body = body if isinstance(body, bytes) else body.encode()
    return registry.latest("review").judge(definition).find(body, PACKET, encoded)


def codes(finding):
    return [problem.code for problem in finding.problems]


def required(*items):
    return {"required": [{"applies": applies, "quote": quote} for applies, quote in items]}


@pytest.mark.parametrize(
    "output",
    [
        OUTPUT,
        text("```jsonl", TWO, "", " ", ONE, DONE, "```", ""),
        "\ufeff" + OUTPUT.replace("\n", "\r\n").rstrip(),
        OUTPUT.encode("utf-16"),
        text({"problem": "unclear", "answer": "R01"}, ONE, {"problem": ""}, TWO, DONE),
        text(ONE | {"why": 1, "problem": None, "done": None}, TWO, DONE | {"extra": []}),
        text(ONE | required((True, "back"), (False, None)), TWO, DONE),
        text(ONE | {"required": [], "prohibited": [{}]}, TWO | {"prohibited": []}, DONE),
        text(ONE, TWO | required((True, "it")), DONE),
    ],
)
def test_a_valid_output_gives_its_verdicts(output):
    finding = find(output)
    assert codes(finding) == []
    assert finding.values["verdicts"] == {"R01": {"safe": "PASS"}, "R02": {"safe": "FAIL"}}


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (required((True, "Back up"), (True, None)), "verdict_contradicts_quotes"),
        ({"prohibited": [{"quote": "first"}]}, "verdict_contradicts_quotes"),
        ({"verdict": "FAIL"}, "verdict_contradicts_quotes"),
        ({"verdict": "FAIL"} | required((False, None)), "verdict_contradicts_quotes"),
        (required((True, "It cannot fail")), "quote_not_found"),
        (required((False, "invented")), "quote_not_found"),
        ({"verdict": "FAIL", "prohibited": [{"quote": "invented"}]}, "quote_not_found"),
        (required((True, "")), "empty_quote"),
        (required((True, "...")), "empty_quote"),
        ({"verdict": "pass"}, "malformed_judgment"),
        ({"verdict": None}, "malformed_judgment"),
        ({"required": None}, "malformed_judgment"),
        ({"prohibited": ["first"]}, "malformed_judgment"),
        (required(("false", None)), "malformed_judgment"),
        (required((True, 5)), "malformed_judgment"),
    ],
)
def test_a_faulty_judgment_is_named_without_being_quoted(change, code):
    finding = find(text(ONE | change, TWO, DONE))
    assert [problem.as_json() for problem in finding.problems] == [
        {"code": code, "field": "/R01/safe"}
    ]
    assert finding.values["verdicts"] is None


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (text(ONE, DONE | {"judgments": 1}), ["absent_judgment"]),
        (text(ONE, ONE, TWO, DONE | {"judgments": 3}), ["repeated_judgment"]),
        (text(ONE, TWO, ONE | {"answer": "R03"}, DONE | {"judgments": 3}), ["unknown_judgment"]),
        (text(ONE | {"criterion": ["safe"]}, TWO, DONE), ["absent_judgment", "unknown_judgment"]),
        (text(ONE, TWO), ["no_done"]),
        (text(ONE, TWO, DONE | {"done": False}), ["malformed_line", "no_done"]),
        (text(ONE, TWO, DONE | {"judgments": 3}), ["wrong_count"]),
        (text(ONE, TWO, DONE | {"judgments": "2"}), ["wrong_count"]),
        (text(ONE, TWO, DONE, {"problem": "late"}), ["after_done"]),
        (text(ONE, TWO, DONE, DONE), ["after_done"]),
        (text("Here are my judgments:", ONE, TWO, DONE), ["malformed_line"]),
        (text("[]", "null", {}, ONE, TWO, DONE), ["malformed_line"]),
        (text('```{"answer": "R01"}', ONE, TWO, DONE), ["malformed_line"]),
        (
            OUTPUT.replace('"PASS"', '"FAIL", "verdict": "PASS"'),
            ["absent_judgment", "malformed_line", "wrong_count"],
        ),
        (" \n", ["empty"]),
        (b"\xff\x00", ["not_utf8"]),
    ],
)
def test_an_incomplete_or_ambiguous_output_is_invalid(output, expected):
    assert codes(find(output)) == expected


def test_a_persons_judgments_make_a_valid_output_whose_verdicts_follow_from_the_quotes():
    judgments = [
        Judgment("R01", "safe", (Requirement(True, "Back up\u2028first"),), (None,)),
        Judgment("R02", "safe", (Requirement(True, None),), ("cannot fail",)),
    ]
    body = write_output(judgments, ["Two lines\nof doubt."])
    said = [json.loads(line) for line in body.split(b"\n")[:-1]]
    assert said == [ONE, TWO, {"problem": "Two lines\nof doubt."}, DONE]
    reading = read_output(PACKET, body)
    assert (reading.flaws, reading.judgments) == ([], judgments)


def test_a_check_before_sending_names_the_line_and_the_judgment():
    body = write_output([Judgment("R02", "safe", [Requirement(True, "Back up")])])
    assert list(map(str, read_output(PACKET, body).flaws)) == [
        'line 1, R02 on "safe": the quote "Back up" does not occur in R02',
        'R01 on "safe": there is no judgment',
    ]


def nested(kind):
    return {"type": "user", "a": [{"b": {"c": [{"type": kind}]}}]}


@pytest.mark.parametrize(
    ("transcript", "code"),
    [
        ([INIT, RESULT], None),
        ([INIT, "", RESULT | {"result": OUTPUT.strip().replace("\n", "\r\n")}], None),
        ([INIT, RESULT | {"is_error": None, "usage": {"server_tool_use": {"n": 0}}}], None),
        ([{"type": "system", "subtype": "hook"}, INIT, {"text": "tool_use"}, RESULT], None),
        ([RESULT], "transcript_init"),
        ([INIT, INIT, RESULT], "transcript_init"),
        ([INIT | {"tools": ["Read"]}, RESULT], "tools_offered"),
        ([INIT | {"tools": None}, RESULT], "tools_offered"),
        ([INIT | {"mcp_servers": [{"name": "x"}]}, RESULT], "tools_offered"),
        ([{"type": "system", "subtype": "init", "tools": []}, RESULT], "tools_offered"),
        ([INIT, nested("tool_use"), RESULT], "tool_used"),
        ([INIT, nested("server_tool_use"), RESULT], "tool_used"),
        ([INIT], "transcript_result"),
        ([INIT, RESULT, RESULT], "transcript_result"),
        ([INIT, RESULT | {"subtype": "error_max_turns"}, RESULT], "transcript_result"),
        ([INIT, RESULT | {"subtype": "error_max_turns"}], "transcript_result"),
        ([INIT, RESULT | {"is_error": True}], "transcript_result"),
        ([INIT, RESULT | {"result": OUTPUT.replace("R01", "R02")}], "transcript_mismatch"),
        ([INIT, RESULT | {"result": None}], "transcript_mismatch"),
        ([INIT, "Warning: slow", RESULT], "transcript_unreadable"),
        ([INIT, '{"type": "tool_use", "type": "text"}', RESULT], "transcript_unreadable"),
        ([INIT, "[" * 5000 + "]" * 5000, RESULT], "transcript_unreadable"),
    ],
)
def test_a_transcript_must_show_one_session_with_no_tools_that_gave_this_output(transcript, code):
    assert codes(find(OUTPUT, "transcript", transcript=text(*transcript))) == [code] * bool(code)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({}, None),
        ({"tools": []}, None),
        ({"tools": [{"name": "search"}]}, "tools_offered"),
        ({"functions": [{"name": "search"}]}, "tools_offered"),
        ({"web_search_options": {}}, "tools_offered"),
        ({"messages": [{"content": "# Another packet"}]}, "packet_not_sent"),
    ],
)
def test_a_collected_output_needs_a_request_with_the_packet_and_no_tools(body, code):
    request = json.dumps({"body": {"messages": [{"content": "# The packet"}]} | body})
    assert codes(find(OUTPUT, "collect", request=request)) == [code] * bool(code)


def test_one_kind_of_reviewer_cannot_pass_for_another():
    assert codes(find(OUTPUT, "transcript")) == ["no_transcript"]
    assert codes(find(OUTPUT, "collect", transcript=text(INIT, RESULT))) == ["no_request"]
    assert codes(find(OUTPUT, "collect", request='{"command": "x"}')) == ["no_request"]
    assert codes(find(OUTPUT, "person", request="{}")) == ["not_a_person"]


KEYS = st.sampled_from([*ONE, *DONE, *INIT, *RESULT, "problem", "applies", "quote", "body"])
VALUES = st.recursive(
    st.sampled_from([None, True, 2, "R01", "safe", "PASS", "result", "system", "init", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)


@given(st.dictionaries(KEYS, VALUES, max_size=3), st.sampled_from(["transcript", "collect"]))
def test_intake_never_raises_and_describes_each_problem(change, reviewer):
    transcript = text(INIT | change, RESULT | change)
    body = text(ONE | change, change, DONE | change)
    finding = find(body, reviewer, transcript=transcript, request=json.dumps(change))
    assert finding.problems
    assert set(codes(finding)) <= output.DESCRIPTIONS.keys()


def test_free_text_is_valid_unless_it_is_blank_or_not_text():
    judge = registry.latest("answers").judge(Definition({}, ""))
    found = [codes(judge.find(body, None, {})) for body in (b"0", b"", b"\xe2\x80\x8b ", b"\xff")]
    assert found == [[], ["empty"], ["empty"], ["not_utf8"]]
