"""The one or two adapters of a run: loading them by name, and what the plan freezes of them."""

import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from importlib import import_module, invalidate_caches
from importlib.util import find_spec

from evidence_ledger.protocols import suite_checks
from evidence_ledger.protocols.reflection.cases import ABLATION, ABLATION_SUFFIX, TIERS
from evidence_ledger.records.errors import InvalidInput, Unavailable, quoted
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Suite

from ..collect import Failure
from .adapter import Adapter, Faithful, Idle
from .proxy import Proxy, Voice, declared_slots

_MOCKS = {"mock": Faithful, "mock-idle": Idle}
REFERENCES = ("reference", "reference-ablation")
PROXIES = ("openai", "transformers")


@dataclass(frozen=True, slots=True)
class Choice:
    """An adapter as the command line names it."""

    name: str
    model: str | None = None
    seed: int = 0
    """What the reference pair is trained from."""
    samples: int = 10
    """How many replies `openai` draws where it has no log-probabilities."""
    base_url: str | None = field(default=None, repr=False)

    def settings(self) -> JsonObject:
        """What decides its answers, and so is frozen. The address is not: it may hold a secret."""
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
    """The slots of r, each with its choices, or None for free text."""


def load(choice: Choice, briefing: Briefing) -> Adapter:
    """The adapter that a choice names, ready to be asked."""
    if choice.name in PROXIES:
        slots = declared_slots(briefing.slots)
        return Proxy(_voice(choice), briefing.prompt, briefing.actions, slots)
    if choice.model:
        raise _unusable(choice.name, f"it takes no --model; only {' and '.join(PROXIES)} do")
    if choice.name in _MOCKS:
        return _MOCKS[choice.name](briefing.actions)
    if choice.name in REFERENCES:
        if find_spec("numpy") is None:
            message = "The reference model needs an extra: pip install '.[reference]'"
            raise InvalidInput("extra_needed", message)
        from .reference_model import Reference

        return Reference(choice.seed, governed=choice.name == "reference")
    return _own(choice.name)


def _voice(choice: Choice) -> Voice:
    from .voices import LocalVoice, OpenAIVoice

    if not choice.model:
        raise _unusable(choice.name, "name its model with --model NAME")
    if choice.name == "transformers":
        return LocalVoice(choice.model)
    try:
        return OpenAIVoice(choice.model, choice.base_url, choice.samples)
    except Failure as failure:
        raise Unavailable("provider_unreachable", failure.detail) from None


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
    """Import `module:factory`, call it, and check that it gave an adapter."""
    module, _, factory = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *factory.split("."))):
        names = ", ".join((*_MOCKS, *REFERENCES, *PROXIES))
        raise _unusable(name, f"choose one of {names}, or give module:factory")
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


@dataclass(frozen=True, slots=True)
class Arms:
    """A run's adapter and, if the run measures a gap, its ablation."""

    full: Adapter
    ablation: Adapter | None
    intake: JsonObject
    """The names and tiers, which the report repeats."""
    settings: JsonObject
    """What a collector must have the same when it goes on with the run."""

    @classmethod
    def load(cls, full: Choice, ablation: Choice | None, briefing: Briefing) -> "Arms":
        adapters = []
        intake: JsonObject = {}
        told = {"actions": list(briefing.actions), "slots": list(briefing.slots.items())}
        settings: JsonObject = {key: value for key, value in told.items() if value}
        for prefix, choice in (("", full), (f"{ABLATION}_", ablation)):
            if choice:
                adapters.append(load(choice, briefing))
                tier = {f"{prefix}tier": str(adapters[-1].tier)}
                intake |= {f"{prefix}adapter": choice.label} | tier
                settings |= {prefix + key: value for key, value in choice.settings().items()} | tier
        return cls(adapters[0], adapters[1] if ablation else None, intake, settings)


def in_two_arms(suite: Suite) -> Suite:
    """The suite with each case twice: as it is, and again for the ablation.

    The first arm's inputs are unchanged, so runs of the corpus itself are found as siblings.
    """
    body = suite_checks.as_json(suite)
    body["suite"] = body["suite"] | {"version": f"{suite.definition.version}+{ABLATION}"}
    body["cases"] += [
        case | {"id": case["id"] + ABLATION_SUFFIX, "input": case["input"] | {"arm": ABLATION}}
        for case in body["cases"]
    ]
    return suite_checks.from_json(body)
