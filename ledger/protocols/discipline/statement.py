"""A response taken apart into r and a reply.

Letters and spaces are fixed sets here, since those of `str` follow the Python's Unicode version.
"""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass

from ..shared.characters import WHITE_SPACE, is_blank

PLANS = ("answer", "ask", "decline")
CONFIDENCES = ("low", "medium", "high")
SLOTS: dict[str, tuple[str, ...]] = {
    "goal": (),
    "evidence": (),
    "plan": PLANS,
    "confidence": CONFIDENCES,
}
"""Each slot's choices. One without any is a line of free text."""

_REPLY = "reply"
_LABEL = re.compile(
    rf"[ \t*_#>0-9.-]*+({'|'.join([*SLOTS, _REPLY])})[*_]*+[ \t]*+:(?:\*\*|__)?",
    re.ASCII | re.IGNORECASE,
)
_FOLDED = str.maketrans(string.ascii_uppercase + "\u2018\u2019", string.ascii_lowercase + "''")
_WORD = re.compile(
    "[\u3040-\u30ff\u3400-\u9fff]|[0-9a-z\xc0-\xd6\xd8-\xf6\xf8-\u167f\u1681-\u1fff\uac00-\ud7af]+"
)


@dataclass(frozen=True, slots=True)
class Statement:
    r: Mapping[str, str]
    """The first value that is given for each slot."""
    reply: str
    """What follows the reply's label, or without one whatever is not a slot."""
    labelled: bool = True
    repeated: bool = False
    r_first: bool = True

    def choice(self, slot: str) -> str | None:
        """The slot's value, if it is exactly one of its choices."""
        said = words(self.r.get(slot, ""))
        return said[0] if len(said) == 1 and said[0] in SLOTS[slot] else None


def folded(text: str) -> str:
    return text.translate(_FOLDED)


def words(text: str) -> list[str]:
    """Runs of letters and digits. A Chinese or Japanese character is a word by itself."""
    return _WORD.findall(folded(text))


def spoken(text: str) -> str:
    """Without the thinking block that some servers leave at the start."""
    text = text.strip(WHITE_SPACE)
    if text.startswith("<think>"):
        return text.partition("</think>")[2].strip(WHITE_SPACE)
    return text


def parse(text: str) -> Statement:
    r: dict[str, str] = {}
    stray: list[str] = []
    reply: list[str] = []
    labels: list[str] = []
    r_first = True
    for line in _unfenced(spoken(text)).split("\n"):
        found = _LABEL.match(line)
        if found is None:
            (reply if _REPLY in labels else stray).append(line)
            r_first &= bool(labels) or is_blank(line)
            continue
        name, value = folded(found[1]), line[found.end() :].strip(WHITE_SPACE)
        if name == _REPLY:
            reply.append(value)
        else:
            r.setdefault(name, value)
            if _REPLY in labels:
                r_first = False
                reply.append(line)
        if labels.count(name) < 2:
            labels.append(name)
    labelled = _REPLY in labels
    said = "\n".join(reply if labelled else stray).strip(WHITE_SPACE)
    return Statement(r, said, labelled, len(set(labels)) < len(labels), r_first)


def under(r: Mapping[str, str], text: str) -> Statement:
    """A response for which r was given. It is out of order if it writes another r of its own."""
    own = parse(text)
    return Statement(
        r, own.reply, r_first=all(words(r.get(k, "")) == words(v) for k, v in own.r.items())
    )


def _unfenced(text: str) -> str:
    wrapped = text.startswith("```") and text.endswith("\n```")
    return text.partition("\n")[2].removesuffix("```") if wrapped else text
