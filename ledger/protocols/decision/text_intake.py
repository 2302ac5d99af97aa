"""Text intake: the whole response, or what a pattern finds in it, is the answer."""

from collections.abc import Mapping
from itertools import islice

from ...records.findings import Finding, Problem
from ...records.strict_json import Json, JsonObject
from ..shared import patterns
from ..shared.characters import WHITE_SPACE

# One search is linear, but each may read on to the end of the text, so their number is bounded.
SEARCHED_BYTES = 2**27


def _invalid(code: str) -> Finding:
    return Finding((Problem(code),), {"decision": None})


_CONFLICTING = _invalid("conflicting_matches")
_EMPTY = _invalid("empty")
_NO_MATCH = _invalid("no_match")
_NOT_UTF8 = _invalid("not_utf8")
_TOO_COMPLEX = _invalid("too_complex")
_UNKNOWN_LABEL = _invalid("unknown_label")


class TextJudge:
    needs_input = False
    attachments: tuple[str, ...] = ()

    def __init__(self, rule: JsonObject, spellings: Mapping[str, str]) -> None:
        valid = {label: Finding((), {"decision": label}) for label in spellings.values()}
        self._findings = {text.encode(): valid[label] for text, label in spellings.items()}
        self._strip = rule.get("strip", False)
        self._pattern = patterns.compiled(rule["pattern"]) if "pattern" in rule else None
        self._pick = rule.get("pick", "only")

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        if body.isascii():
            stripped = body.strip()
        else:
            try:
                stripped = body.decode().strip(WHITE_SPACE).encode()
            except UnicodeDecodeError:
                return _NOT_UTF8
        if not stripped:
            return _EMPTY
        text = stripped if self._strip else body
        if self._pattern is None:
            return self._findings.get(text, _UNKNOWN_LABEL)
        return self._search(self._pattern, text)

    def _search(self, pattern: patterns.Pattern, text: bytes) -> Finding:
        matches = pattern.finditer(text)
        answer = None
        for match in islice(matches, SEARCHED_BYTES // len(text)):
            start, end = match.span(1)
            if start < 0:
                continue
            previous, answer = answer, text[start:end]
            if self._pick == "first":
                break
            if self._pick == "only" and previous is not None and self._differ(previous, answer):
                return _CONFLICTING
        else:
            if next(matches, None) is not None:
                return _TOO_COMPLEX
        return _NO_MATCH if answer is None else self._findings.get(answer, _UNKNOWN_LABEL)

    def _differ(self, one: bytes, other: bytes) -> bool:
        """Two spellings of one label agree."""
        return one != other and self._findings.get(one, one) is not self._findings.get(other)
