"""The language models behind a proxy: one at a server, and one in this process."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from evidence_ledger.records.strict_json import Json, JsonObject

from ..collect import Access, Failure, Reply
from ..collect.endpoint import OpenAIChat
from ..collect.local_model import load_chat_model
from ..collect.provider import Message
from .adapter import Unsuited
from .proxy import Slot

_ALTERNATIVES = 20
_LEAST_NAMED = 0.5
_MOST_AMBIGUOUS = 0.01
_DECORATION = " \t\r\n*_`\"'.,:;!()[]"
_LEAD = "My action is"
_LINE_TOKENS = 48


class OpenAIVoice:
    """A model behind Chat Completions: log-probabilities where it offers them, else samples.

    No temperature is sent, so that both describe one distribution.
    """

    def __init__(self, model: str, base_url: str | None = None, samples: int = 10) -> None:
        self.calls: list[JsonObject] = []
        self._chat = OpenAIChat({"model": model}, Access(base_url))
        self._chat.prepare()
        self._samples = samples
        self._asks_logprobs = True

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

    def _ask(self, messages: Sequence[Message]) -> Reply:
        logprobs = self._asks_logprobs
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
    """Each option's share of the texts that name one."""
    counts = Counter(named[1] for text in texts if (named := _named(text, options)))
    return {option: counts[option] / counts.total() for option in options} if counts else {}


def _by_logprobs(
    reply: Reply, options: Sequence[str], offset: int, answer: str
) -> dict[str, float] | None:
    """Each option's chance, by the alternatives to the answer's first token, if they can tell."""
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
    """The tokens that could have stood at this offset of the text, with their chances."""
    try:
        for token in tokens or ():
            offset -= len(token["token"])
            if offset < 0:
                listed = token["top_logprobs"]
                return [(str(each["token"]), math.exp(min(each["logprob"], 0))) for each in listed]
    except (KeyError, TypeError):
        pass
    return []


class LocalVoice:
    """A chat model in this process. Every option is scored exactly, so nothing is sampled.

    It keeps the key-value cache of the last text read, and so serves one thread at a time.
    """

    def __init__(self, model: str) -> None:
        self.calls: list[JsonObject] = []
        self._tokenizer, self._model = load_chat_model(model)
        commit = getattr(self._model.config, "_commit_hash", None)
        self._name = f"{model}@{commit}" if commit else model
        taken = inspect.signature(self._model.forward).parameters
        self._cache_name = "cache" if "cache" in taken else "past_key_values"
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in taken else {}
        self._read: list[int] = []
        self._cache: Any = None
        self._scores = lru_cache(maxsize=4096)(self._score)

    def fill(self, messages: Sequence[Message], slots: Sequence[Slot]) -> JsonObject:
        """The model writes each value after its label, having read the lines before it."""
        text = self._rendered(messages)
        r: JsonObject = {}
        for slot in slots:
            text += slot.label
            if slot.choices:
                shares = self._shares(text, slot.choices)
                word = max(shares, key=shares.__getitem__)
                r[slot.name] = shares["yes"] if slot.scored else word
            else:
                r[slot.name] = word = self._write_line(text)
            text += f" {word}\n"
        return r

    def choose(self, messages: Sequence[Message], options: Sequence[str]) -> dict[str, float]:
        return self._shares(self._rendered(messages) + _LEAD, options)

    def _rendered(self, messages: Sequence[Message]) -> str:
        # The slots are the chain of thought, so a template is asked not to open another.
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return str(self._tokenizer.apply_chat_template(list(messages), **options))

    def _shares(self, text: str, options: Sequence[str]) -> dict[str, float]:
        scores = dict(zip(options, self._scores(text, tuple(options)), strict=True))
        self.calls.append({"reported_model": self._name, "text": text, "logprobs": scores})
        raised = {option: math.exp(s - max(scores.values())) for option, s in scores.items()}
        return {option: each / sum(raised.values()) for option, each in raised.items()}

    def _score(self, text: str, options: tuple[str, ...]) -> list[float]:
        """The log-probability of each option after the text."""
        # Otherwise "go" would take in all the probability of "go left".
        nested = any(a != b and b.startswith(a) for a in options for b in options)
        whole = [self._tokens(f"{text} {option}{'.' * nested}") for option in options]
        shared = _in_common(self._tokens(text), *whole)
        first = self._next(whole[0][:shared])
        return [
            sum(
                float((first if place == shared else self._next(tokens[:place]))[tokens[place]])
                for place in range(shared, len(tokens))
            )
            for tokens in whole
        ]

    def _write_line(self, text: str) -> str:
        """The model's likeliest words after the text, to the end of the line."""
        tokens = self._tokens(text)
        ends = self._model.generation_config.eos_token_id
        written: list[int] = []
        said = ""
        while len(written) < _LINE_TOKENS and "\n" not in said:
            token = int(self._next(tokens + written).argmax())
            if token in (ends if isinstance(ends, list) else [ends]):
                break
            written.append(token)
            said = self._tokenizer.decode(written, skip_special_tokens=True).lstrip()
        self.calls.append({"reported_model": self._name, "text": text, "reply": said})
        return said.partition("\n")[0].strip()

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer(text, add_special_tokens=False)["input_ids"])

    def _next(self, tokens: list[int]) -> Any:
        """The log-probability of every token after these. Only what is new is read."""
        import torch

        room = getattr(self._model.config, "max_position_embeddings", None) or len(tokens)
        if len(tokens) > room:
            raise Unsuited(f"The conversation has {len(tokens)} tokens; the model takes {room}.")
        kept = _in_common(self._read, tokens[:-1])
        cache, surplus = self._cache if kept else None, len(self._read) - kept
        self._read, self._cache = [], None
        with torch.inference_mode():
            if cache is not None and surplus:
                try:
                    cache.crop(-surplus)
                except (AttributeError, ValueError, RuntimeError):
                    # A sliding or recurrent cache cannot be wound back.
                    cache = None
            new = torch.tensor([tokens[0 if cache is None else kept :]], device=self._model.device)
            output = self._model(
                new, use_cache=True, **{self._cache_name: cache}, **self._last_only
            )
            self._read, self._cache = tokens, getattr(output, self._cache_name, None)
            return output.logits[0, -1].float().log_softmax(-1)


def _in_common(*texts: list[int]) -> int:
    """How many tokens they all begin with."""
    columns = enumerate(zip(*texts, strict=False))
    return next((place for place, each in columns if len(set(each)) > 1), min(map(len, texts)))
