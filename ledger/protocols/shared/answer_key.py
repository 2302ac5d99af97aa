"""Finding an answer key that was pasted into a prompt."""

import re
from collections.abc import Iterable

from ...records.suites import Case

_LETTER = r"""[^\s"'`,:;|=>{}\[\]*→]"""
_GAP = r"""[ \t"'`,:|=>*→-]++"""
_PAIR = re.compile(
    rf"(?<!{_LETTER})(?=({_LETTER}++){_GAP}(?:(?i:reference|answer|label|is){_GAP})?"
    rf"""({_LETTER}++)[ \t\r"'`*]*+(?:$|[,;|}}\]]))""",
    re.MULTILINE,
)
_ENOUGH_IDS = 3
_ENOUGH_NUMBERS = 10


def listed_cases(prompt: str, cases: Iterable[Case]) -> list[str]:
    """The ids that the prompt pairs with their references, if chance cannot explain that.

    Prompts number their labels and name their rules. So an id counts only if it has a digit,
    bare numbers need a longer run, and a list that gives each label once is no key.
    """
    said: dict[str, set[str]] = {}
    for first, second in _PAIR.findall(prompt):
        if any(map(str.isdigit, first)):
            said.setdefault(first.rstrip(".)"), set()).add(second.rstrip("."))
    if len(said) < _ENOUGH_IDS:
        return []
    named = [case for case in cases if case.id in said and isinstance(case.reference, str)]
    labels = {case.reference for case in named}
    told = [case for case in named if said[case.id] & labels]
    right = [case for case in told if said[case.id] & labels == {case.reference}]
    enough = _ENOUGH_NUMBERS if any(case.id.isdigit() for case in right) else _ENOUGH_IDS
    repeats = len({case.reference for case in right}) < len(right)
    is_key = len(right) >= enough and repeats and len(right) == len(told)
    return [case.id for case in right] if is_key else []
