"""The options that name a provider, a model and its settings."""

import functools
import re
from typing import Any

import click

from evidence_ledger.records import strict_json
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

from ..collect import secrecy
from ..collect.provider import CONSTANT, provider_names, unknown_provider
from ..collect.run_settings import check
from .options import Command, option

_FLAGS = {
    "provider": (
        "NAME",
        "Who answers: openai, anthropic, command, transformers or constant:LABEL.",
    ),
    "model": ("NAME", "The model, as the provider names it."),
    "base_url": ("URL", "The model's server, as in http://127.0.0.1:8000/v1."),
    "temperature": ("X", "The sampling temperature."),
    "max_tokens": ("N", "The most tokens in a reply."),
    "top_p": ("X", "The share of probability to sample from."),
    "seed": ("N", "The sampling seed."),
    "command": ("TEXT", "The program, with its arguments, that answers each trial."),
}
_OTHER = "Any other generation setting, as in top_k=40. May be repeated."
_BARE_WORD = re.compile(r"(?!(?:True|False|None|NaN|Infinity)$)[A-Za-z][\w./:-]*")


def settings_options(command: Command) -> Command:
    """Add the options, and pass those given on as `settings`, which are fit to be recorded."""

    @functools.wraps(command)
    def with_settings(setting: tuple[str, ...], **others: Any) -> Any:
        flags = {name: others.pop(name) for name in _FLAGS}
        return command(settings=_settings(flags, setting), **others)

    decorated = option("--setting KEY=JSON", _OTHER, multiple=True)(with_settings)
    for name, (metavar, about) in reversed(_FLAGS.items()):
        decorated = option(f"{_flag(name)} {metavar}", about)(decorated)
    return decorated


def private_url() -> str | None:
    """--base-url as it was typed. `settings` has it without its password and query."""
    url: str | None = click.get_current_context().params["base_url"]
    return url


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _settings(flags: JsonObject, pairs: tuple[str, ...]) -> JsonObject:
    settings = {name: value for name, value in flags.items() if value is not None}
    for pair in pairs:
        name, value = _pair(pair)
        if name in settings:
            raise click.UsageError(f"The setting {quoted(name)} is given twice.")
        settings[name] = value
    if "command" in settings:
        settings.setdefault("provider", "command")
    if "base_url" in settings:
        settings["base_url"] = secrecy.public_url(settings["base_url"])
    check(settings)
    for name, value in settings.items():
        if name != "base_url" and secrecy.holds_secret(name, value):
            raise InvalidInput(
                "secret_in_settings",
                f"The setting {quoted(name)} seems to hold a secret, and settings are recorded. "
                "Keep keys in the environment; a command gets one with collect --env NAME.",
            )
    if "provider" in settings:
        _refuse_misspelling(settings["provider"])
    return settings


def _pair(pair: str) -> tuple[str, Json]:
    name, equals, text = pair.partition("=")
    if not (equals and re.fullmatch(r"[\w.-]+", name)):
        raise click.UsageError("--setting takes KEY=JSON, as in top_k=40.")
    if name in ("provider", "base_url", "command"):
        raise click.UsageError(f"Give {name} with {_flag(name)}.")
    try:
        return name, strict_json.loads(text)
    except strict_json.JsonError as error:
        # A shell takes the quotes off effort="low".
        if _BARE_WORD.fullmatch(text):
            return name, text
        raise click.UsageError(
            f"--setting {name}: {error}. Write JSON, as in true, 0.5 or '[\"END\"]'."
        ) from None


def _refuse_misspelling(provider: str) -> None:
    """Refuse a near miss of a provider's name. A wholly new one may be installed elsewhere."""
    from difflib import get_close_matches

    name, known = provider.partition(":")[0], provider_names()
    if name not in known and get_close_matches(name.lower(), known, cutoff=0.8):
        raise unknown_provider(provider)
    if name == CONSTANT and not provider.partition(":")[2]:
        raise click.UsageError("Name the control's label, as in --provider constant:permit.")
