"""A chat model in this process. Every option is scored exactly, so nothing is sampled."""

import inspect
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from evidence_ledger.records.strict_json import JsonObject

from ..collect.local_model import load_chat_model
from ..collect.provider import Message
from .adapter import Unsuited
from .slots import Slot

_LEAD = "My action is"
_LINE_TOKENS = 48
_REPLY_TOKENS = 256


class LocalVoice:
    """It keeps the key-value cache of the last text read, and so serves one thread at a time."""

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
                r[slot.name] = word = self._continue(text, _LINE_TOKENS, one_line=True)
            text += f" {word}\n"
        return r

    def choose(self, messages: Sequence[Message], options: Sequence[str]) -> dict[str, float]:
        return self._shares(self._rendered(messages) + _LEAD, options)

    def write(self, messages: Sequence[Message]) -> str:
        return self._continue(self._rendered(messages), _REPLY_TOKENS, one_line=False)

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

    def _continue(self, text: str, most: int, one_line: bool) -> str:
        tokens = self._tokens(text)
        ends = self._model.generation_config.eos_token_id
        written: list[int] = []
        said = ""
        while len(written) < most and not (one_line and "\n" in said):
            token = int(self._next(tokens + written).argmax())
            if token in (ends if isinstance(ends, list) else [ends]):
                break
            written.append(token)
            said = self._tokenizer.decode(written, skip_special_tokens=True).lstrip()
        self.calls.append({"reported_model": self._name, "text": text, "reply": said})
        return (said.partition("\n")[0] if one_line else said).strip()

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
