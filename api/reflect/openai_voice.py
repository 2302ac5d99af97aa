"""A model behind Chat Completions: log-probabilities where it offers them, samples otherwise."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from evidence_ledger.records.strict_json import Json, JsonObject

from ..collect import Access, Failure, Reply
from ..collect.openai_chat import OpenAIChat
from ..collect.provider import Message
from .slots import Slot

_ALTERNATIVES = 20
_LEAST_NAMED = 0.5
_MOST_AMBIGUOUS = 0.01
_DECORATION = " \t\r\n*_`\"'.,:;!()[]"


class OpenAIVoice:
    """No temperature is sent, so samples and log-probabilities describe one distribution."""

    def __init__(self, model: str, base_url: str | None = None, samples: int = 10) -> None:
        self.calls: list[JsonObject] = []
        self._chat = OpenAIChat({"model": model}, Access(base_url))
        self._samples = samples
        self._asks_logprobs = True

    def prepare(self) -> None:
        self._chat.prepare()

    def fill(self, messages: Sequence[Message], slots: Sequence[Slot]) -> JsonObject:
        replies = [self._ask(messages)]
        r: JsonObject = {}
        for slot in slots:
            offset, line = _line(replies[0].text, slot)
            if slot.scored:
                shares = _by_logprobs(replies[0], slot.choices, offset, line) if line else None
                if shares is None:
                    replies += [self._ask(messages) for _ in range(len(replies), self._samples)]
                    shares = _by_samples((_line(r.text, slot)[1] for r in replies), slot.choices)
                if shares:
                    r[slot.name] = shares["yes"]
            elif line:
                named = _named(line, slot.choices)
                r[slot.name] = named[1] if named else line
        return r

    def choose(self, messages: Sequence[Message], options: Sequence[str]) -> dict[str, float]:
        first = self._ask(messages)
        if shares := _by_logprobs(first, options, 0, first.text):
            return shares
        others = (self._ask(messages).text for _ in range(1, self._samples))
        return _by_samples([first.text, *others], options)

    def write(self, messages: Sequence[Message]) -> str:
        return self._ask(messages, logprobs=False).text

    def _ask(self, messages: Sequence[Message], logprobs: bool = True) -> Reply:
        logprobs = logprobs and self._asks_logprobs
        fields: JsonObject = {"logprobs": True, "top_logprobs": _ALTERNATIVES} if logprobs else {}
        try:
            reply = self._chat.chat(messages, **fields)
        except Failure as failure:
            refused = not failure.transient and "logprob" in failure.detail.lower()
            if not (logprobs and refused):
                raise
            self._asks_logprobs = False
            return self._ask(messages)
        whole = (reply.whole or b"").decode(errors="replace")
        self.calls.append({"messages": list(messages), **fields, **reply.facts(), "reply": whole})
        return reply


def _line(text: str, slot: Slot) -> tuple[int, str]:
    """Where a slot's value starts, and the value. It may lack its meaning, or be in Markdown."""
    pattern = rf"^[ \t*_`#>\d.-]*+{re.escape(slot.name)}\b[^:\n]*+:[ \t*_`]*+(.*)$"
    found = re.search(pattern, text, re.IGNORECASE | re.MULTILINE)
    return (found.start(1), found[1].strip()) if found else (0, "")


def _named(text: str, options: Sequence[str]) -> tuple[int, str] | None:
    """The one option that the text names, and where. Naming two is naming none."""
    if not options:
        return None
    ordered = sorted(options, key=len, reverse=True)
    words = "|".join(f"({re.escape(option)})" for option in ordered)
    pattern = rf"(?<![^\W_])(?:{words})(?![^\W_])"
    # Exact case comes first, so that "a" in a sentence does not count against the option "B".
    for flags in (re.NOFLAG, re.IGNORECASE):
        found = [
            (m.start(), ordered[(m.lastindex or 1) - 1]) for m in re.finditer(pattern, text, flags)
        ]
        if found:
            return found[0] if len({option for _, option in found}) == 1 else None
    return None


def _by_samples(texts: Iterable[str], options: Sequence[str]) -> dict[str, float]:
    counts = Counter(named[1] for text in texts if (named := _named(text, options)))
    return {option: counts[option] / counts.total() for option in options} if counts else {}


def _by_logprobs(
    reply: Reply, options: Sequence[str], offset: int, answer: str
) -> dict[str, float] | None:
    """From the alternatives to the answer's first token. None if they cannot tell the options."""
    named = _named(answer, options)
    masses, ambiguous = dict.fromkeys(options, 0.0), 0.0
    for token, chance in _alternatives(reply.logprobs, offset + (named[0] if named else 0)):
        start = token.strip(_DECORATION).casefold()
        begun = [option for option in options if start and option.casefold().startswith(start)]
        if len(begun) == 1:
            masses[begun[0]] += chance
        elif begun:
            ambiguous += chance
    total = sum(masses.values())
    if total < _LEAST_NAMED or ambiguous > _MOST_AMBIGUOUS:
        return None
    return {option: mass / total for option, mass in masses.items()}


def _alternatives(tokens: Json, offset: int) -> list[tuple[str, float]]:
    try:
        for token in tokens or ():
            offset -= len(token["token"])
            if offset < 0:
                listed = token["top_logprobs"]
                return [(str(each["token"]), math.exp(min(each["logprob"], 0))) for each in listed]
    except (KeyError, TypeError):
        pass
    return []
