"""Finding a provider by its name."""

from importlib.metadata import EntryPoint, entry_points

from evidence_ledger.records.errors import InvalidInput, quoted

from .provider import Provider

GROUP = "evidence_ledger.providers"
CONSTANT = "constant"
_BUILT_IN = {
    "openai": "openai_chat:OpenAIChat",
    "anthropic": "anthropic_messages:AnthropicMessages",
    "command": "command:Command",
    "transformers": "local_model:LocalModel",
    CONSTANT: "constant:Constant",
}


def names() -> list[str]:
    return list(dict.fromkeys([*_BUILT_IN, *sorted(entry_points(group=GROUP).names)]))


def family(provider: str) -> str:
    """`constant` for `constant:permit`."""
    return provider.partition(":")[0]


def unknown(provider: str) -> InvalidInput:
    known = ", ".join(f"{name}:LABEL" if name == CONSTANT else name for name in names())
    return InvalidInput(
        "unknown_provider", f"No provider {quoted(provider)} is installed. There are: {known}."
    )


def find(provider: str) -> type[Provider]:
    """An installed package cannot take the name of a built-in provider."""
    name = family(provider)
    if name in _BUILT_IN:
        point = EntryPoint(name, f"{__package__}.{_BUILT_IN[name]}", GROUP)
    elif name in (installed := entry_points(group=GROUP)).names:
        point = installed[name]
    else:
        raise unknown(provider)
    try:
        found = point.load()
    except Exception as error:
        raise InvalidInput(
            "broken_provider", f"The provider {name} ({point.value}) cannot be loaded: {error!r}"
        ) from None
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise InvalidInput(
            "broken_provider", f"The provider {name} ({point.value}) is not a subclass of Provider."
        )
    return found
