"""The `transformers` provider: a chat model in this process."""

import json
import sys
import time
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json, JsonObject

from .provider import Access, Failure, Provider, Question, Reply, versions
from .run_settings import generation, model_of

# A run may be resumed under this default, so it never changes.
_MAX_TOKENS = 512
_SAMPLING = ("temperature", "top_p", "top_k", "min_p")
_PENALTIES = ("repetition_penalty", "no_repeat_ngram_size")
# Only these pass, since others, such as custom_generate, would let a plan run code here.
_KNOWN = ("max_tokens", "seed", *_SAMPLING, *_PENALTIES, "revision", "dtype", "device")


@lru_cache(maxsize=4)
def load_chat_model(
    name: str, revision: str | None = None, dtype: str | None = None, device: str | None = None
) -> tuple[Any, Any]:
    """The tokenizer and the model, from the hub or a folder. The model's own code is never run."""
    try:
        import torch
        import transformers
    except ImportError:
        raise InvalidInput(
            "extra_needed", "A local model needs an extra: pip install '.[transformers]'"
        ) from None
    if not sys.stderr.isatty():
        transformers.utils.logging.disable_progress_bar()
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    # Most processors emulate half precision, slowly.
    dtype = dtype or ("float32" if device == "cpu" else "auto")
    source = {"revision": revision, "trust_remote_code": False}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template; choose an instruction-tuned model")
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **source)
        return tokenizer, model.to(device).eval()
    except Exception as error:
        reason = " ".join(str(error).split())
        raise InvalidInput(
            "model_not_loaded", f"The model {quoted(name, 200)} cannot be loaded: {reason}"
        ) from None


class LocalModel(Provider):
    parallel = False
    takes_conversations = True

    def __init__(self, settings: Mapping[str, Json], access: Access | None = None) -> None:
        super().__init__(settings, access)
        self._name = model_of(settings)
        self._options = {"max_tokens": _MAX_TOKENS, "temperature": 0} | generation(settings)
        self._closed = False
        for name in self._options.keys() - _KNOWN:
            raise InvalidInput(
                "invalid_settings",
                f"The provider transformers has no setting {quoted(name)}. "
                f"It has: {', '.join(_KNOWN)}.",
            )

    def prepare(self) -> None:
        self._load()

    def request(self, question: Question) -> JsonObject:
        return {"body": {"model": self._name, "messages": question.messages} | self._options}

    def send(self, request: JsonObject, timeout: float) -> Reply:
        deadline = time.monotonic() + timeout
        tokenizer, model = self._load()
        identity = self._identity
        encoded = tokenizer.apply_chat_template(
            request["body"]["messages"],
            add_generation_prompt=True,
            return_dict=True,
            return_tensors="pt",
        ).to(model.device)
        read = encoded["input_ids"].shape[1]
        context = getattr(model.config, "max_position_embeddings", None) or sys.maxsize
        if read >= context:
            detail = f"The conversation has {read} tokens, and the model takes {context}."
            raise Failure(Cause.PROVIDER_ERROR, detail)
        most = min(self._options["max_tokens"], context - read)
        tokens = self._generate(model, encoded, most, deadline)[read:]
        ends = model.generation_config.eos_token_id
        ended = tokens[-1] in (ends if isinstance(ends, list) else [ends])
        if not ended and len(tokens) < most:
            raise Failure(Cause.TIMEOUT, f"Only {len(tokens)} tokens within {timeout:.3g} s.")
        whole = {
            "text": tokenizer.decode(tokens),
            "token_ids": tokens,
            "dtype": str(model.dtype),
            "device": str(model.device),
        }
        text = tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return Reply(
            text.encode(),
            json.dumps(whole).encode(),
            reported_model=identity,
            stop_reason="stop" if ended else "length",
            input_tokens=read,
            output_tokens=len(tokens),
        )

    def close(self) -> None:
        self._closed = True

    def client(self) -> str:
        return versions("evidence-ledger", "transformers", "torch")

    @cached_property
    def _identity(self) -> str:
        """The model's name with its commit, since a name on the hub can come to mean others."""
        from transformers.utils import cached_file

        if Path(self._name).is_dir():
            return self._name
        revision = self._options.get("revision")
        config = cached_file(self._name, "config.json", revision=revision, local_files_only=True)
        return f"{self._name}@{Path(config).parent.name}"

    def _load(self) -> tuple[Any, Any]:
        chosen = (self._options.get(name) for name in ("revision", "dtype", "device"))
        return load_chat_model(self._name, *(value and str(value) for value in chosen))

    def _generate(self, model: Any, encoded: Any, most: int, deadline: float) -> list[int]:
        import torch
        from transformers import StoppingCriteriaList

        def is_over(tokens: Any, *_: object, **__: object) -> Any:
            over = self._closed or time.monotonic() > deadline
            return torch.tensor([over], device=tokens.device)

        options = self._options
        samples = options["temperature"] > 0
        passed = (*_SAMPLING, *_PENALTIES) if samples else _PENALTIES
        if "seed" in options:
            torch.manual_seed(options["seed"])
        else:
            torch.seed()
        output = model.generate(
            **encoded,
            max_new_tokens=most,
            do_sample=samples,
            stopping_criteria=StoppingCriteriaList([is_over]),
            **{name: options[name] for name in passed if name in options},
        )
        tokens: list[int] = output[0].tolist()
        return tokens
