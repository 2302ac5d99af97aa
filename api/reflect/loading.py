"""From an adapter's name to the adapter."""

import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.util import find_spec

from evidence_ledger.protocols.reflection.cases import TIERS
from evidence_ledger.records.errors import InvalidInput, Unavailable, quoted
from evidence_ledger.records.strict_json import JsonObject

from ..collect import Failure
from . import mock, slots
from .adapter import Adapter
from .proxy import Proxy, Voice

MOCKS = {"mock": mock.Faithful, "mock-idle": mock.Idle}
REFERENCES = ("reference", "reference-ablation")
PROXIES = ("openai", "transformers")
NAMES = (*MOCKS, *REFERENCES, *PROXIES)


@dataclass(frozen=True, slots=True)
class Choice:
    """An adapter as the command line names it."""

    name: str
    model: str | None = None
    seed: int = 0
    samples: int = 10
    base_url: str | None = field(default=None, repr=False)

    def settings(self) -> JsonObject:
        """What decides its answers, and so is frozen. An address may hold a secret, and is not."""
        if self.name in REFERENCES:
            return {"adapter": self.name, "seed": self.seed}
        if self.name == "openai":
            return {"adapter": self.name, "model": self.model, "samples": self.samples}
        return {"adapter": self.name} | ({"model": self.model} if self.model else {})

    @property
    def label(self) -> str:
        detail = f"seed {self.seed}" if self.name in REFERENCES else self.model
        return f"{self.name} ({detail})" if detail else self.name


@dataclass(frozen=True, slots=True)
class Briefing:
    """What a shipped adapter is told of a suite. None of it depends on a reference."""

    prompt: str = ""
    actions: Sequence[str] = ()
    slots: Mapping[str, Sequence[str] | None] = field(default_factory=dict)


def load(choice: Choice, briefing: Briefing) -> Adapter:
    if choice.name in PROXIES:
        declared = slots.declared(briefing.slots)
        return Proxy(voice_of(choice), briefing.prompt, briefing.actions, declared)
    if choice.model:
        raise _unusable(choice.name, f"it takes no --model; only {' and '.join(PROXIES)} do")
    if choice.name in MOCKS:
        return MOCKS[choice.name](briefing.actions)
    if choice.name in REFERENCES:
        if find_spec("numpy") is None:
            message = "The reference model needs an extra: pip install '.[reference]'"
            raise InvalidInput("extra_needed", message)
        from .reference import Reference

        return Reference(choice.seed, governed=choice.name == "reference")
    return _own(choice.name)


def voice_of(choice: Choice) -> Voice:
    if not choice.model:
        raise _unusable(choice.name, "name its model with --model NAME")
    if choice.name == "transformers":
        from .local_voice import LocalVoice

        return LocalVoice(choice.model)
    from .openai_voice import OpenAIVoice

    voice = OpenAIVoice(choice.model, choice.base_url, choice.samples)
    try:
        voice.prepare()
    except Failure as failure:
        raise Unavailable("provider_unreachable", failure.detail) from None
    return voice


def described(error: BaseException) -> str:
    """An error in someone's adapter, with the line that raised it."""
    said = traceback.format_exception_only(error)[-1].strip()
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[:1] != "<"]
    if isinstance(error, SyntaxError) and error.filename:
        return f"{said} ({os.path.basename(error.filename)}, line {error.lineno})"
    ours = os.path.dirname(__file__)
    if not frames or frames[-1].filename.startswith(ours) or isinstance(error, ImportError):
        return said
    return f"{said} ({os.path.basename(frames[-1].filename)}, line {frames[-1].lineno})"


def _own(name: str) -> Adapter:
    module, _, factory = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *factory.split("."))):
        raise _unusable(name, f"choose one of {', '.join(NAMES)}, or give module:factory")
    if module.endswith(".py"):
        raise _unusable(name, f"leave out .py, as in {module.removesuffix('.py')}:{factory}")
    # A console script does not look in the current directory, as `python -m` does.
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    invalidate_caches()
    try:
        adapter: Adapter = reduce(getattr, factory.split("."), import_module(module))()  # type: ignore[operator]
        tier = getattr(adapter, "tier", None)
    except (Exception, SystemExit) as error:
        raise _unusable(name, described(error)) from None
    for method in ("emit_r", "act"):
        if not callable(getattr(adapter, method, None)):
            raise _unusable(name, f"what {factory}() returns has no method {method}")
    if tier not in TIERS:
        raise _unusable(name, f'its tier must be "native" or "proxy", not {quoted(tier)}')
    return adapter


def _unusable(name: str, reason: str) -> InvalidInput:
    return InvalidInput("invalid_adapter", f"Cannot use the adapter {quoted(name)}: {reason}.")
