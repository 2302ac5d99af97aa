"""The reasons for which a response is invalid. Codes are stored, so none ever changes meaning."""

from collections.abc import Iterable
from itertools import groupby, islice

from .findings import Problem

PER_CODE = 8

DESCRIPTIONS = {
    "absent_field": "A required field is absent.",
    "blank_text": "A field that must hold text is blank.",
    "byte_order_mark": "The response starts with a byte order mark.",
    "code_fence": "The response has a Markdown code fence where JSON alone is expected.",
    "conflicting_matches": "The pattern found answers that disagree.",
    "empty": "The response is empty, or only white space.",
    "extra_field": "An object has a field that the schema does not allow.",
    "lone_surrogate": "A string holds half of a surrogate pair.",
    "negative_probability": "A probability is below zero.",
    "no_answer": "The answer's field is blank, or is not text or a number.",
    "no_match": "The pattern found no answer.",
    "non_finite_number": "A number is NaN, infinite or too large to represent.",
    "not_a_distribution": "The value is not an object that maps actions to numbers.",
    "not_a_number": "The harness's score is not a single number or a known grade.",
    "not_an_object": "The response is JSON, but not an object.",
    "not_json": "The response is not JSON.",
    "not_utf8": "The response is not UTF-8.",
    "number_too_long": "A number has too many characters.",
    "off_scale": "The score is outside 0 to 1, and the plan names no pass mark.",
    "repeated_key": "An object has the same key twice.",
    "schema_violation": "A value is not of the type or form that the suite asks for.",
    "think_block": "The response has a thinking block where JSON alone is expected.",
    "too_complex": "Judging the response would take more work than intake allows.",
    "too_deep": "Arrays and objects are nested too deeply.",
    "trailing_content": "Something follows the JSON value.",
    "unknown_action": "An action is not one that the world offers.",
    "unknown_label": "The answer is not one of the labels.",
    "unresolved_reference": "The response cites a record that the input lacks.",
    "unscored": "The harness gave this sample no score.",
    "wrong_action": "The recorded action is not a likeliest one in its distribution.",
    "wrong_echo": "The echoed field differs from the input's.",
    "wrong_length": "The episode stops before its end, or goes on after it.",
    "wrong_total": "The probabilities do not add up to 1.",
}


def pointer(*steps: str | int) -> str:
    """The RFC 6901 pointer to a field."""
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)


def settled(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    """Problems as a finding stores them: sorted, without repeats, and a few of each code."""
    ordered = sorted(set(problems), key=lambda problem: (problem.code, problem.field))
    kinds = groupby(ordered, key=lambda problem: problem.code)
    return tuple(problem for _, kind in kinds for problem in islice(kind, PER_CODE))
