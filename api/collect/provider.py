"""What a provider is given and gives back, and how one is found by its name."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import ClassVar

from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

Message = dict[str, Json]
"""`{role, content}`. The content is text or, if it holds an image, a list of parts."""
_SEARCHING = threading.Lock()
_GROUP = "evidence_ledger.providers"
CONSTANT = "constant"
_BUILT_IN = {
    "openai": "endpoint:OpenAIChat",
    "anthropic": "endpoint:AnthropicMessages",
    "command": "command:Command",
    "transformers": "local_model:LocalModel",
    CONSTANT: "constant:Constant",
}


@dataclass(frozen=True, slots=True)
class Question:
    """All of one trial that a candidate may see."""

    messages: list[Message]
    """The prompt, if it is no template, and then the user's message or the input's own turns."""
    input: Json = None
    """The input that the user's message was made from."""


@dataclass(frozen=True, slots=True)
class Access:
    """How to reach a provider from this machine. None of it is frozen, or comes from a plan."""

    base_url: str | None = field(default=None, repr=False)
    """As given, with any password or query."""
    variables: tuple[str, ...] = ()
    """The names of the environment variables that a command may see."""
    prefix: str = ""
    """What comes before the name of the variable that holds a vendor's key."""
    key_urls: tuple[str, ...] | None = None
    """The base URLs, beside its vendor's own, to which a key may go. With None, any."""


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer, however poor."""

    response: bytes
    """The final text."""
    whole: bytes | None = None
    """Everything that the provider sent."""
    reported_model: str | None = None
    response_id: str | None = None
    stop_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    logprobs: list[JsonObject] | None = None
    """If asked for: `{token, logprob, top_logprobs}` for each token of the final text."""
    cached_tokens: int | None = None
    """The part of `input_tokens` that was read from a cache."""
    reasoning_tokens: int | None = None
    """The part of `output_tokens` that was spent on reasoning."""

    @property
    def text(self) -> str:
        return self.response.decode(errors="replace")

    def facts(self) -> JsonObject:
        """This reply's part of a `call` attachment."""
        named = {
            "reported_model": self.reported_model,
            "response_id": self.response_id,
            "stop_reason": self.stop_reason,
        }
        # Half a surrogate pair would make the whole attachment unreadable to the report.
        facts: JsonObject = {
            name: None if text is None else str(text).encode(errors="replace").decode()
            for name, text in named.items()
        }
        tokens = {"input": self.input_tokens, "output": self.output_tokens}
        parts = {"cached": self.cached_tokens, "reasoning": self.reasoning_tokens}
        return facts | {"tokens": tokens | {k: n for k, n in parts.items() if n is not None}}


@dataclass(eq=False, repr=False)
class Failure(Exception):
    """A call that the model did not answer. `detail` is recorded, so it must hold no secret."""

    cause: str
    detail: str
    _: KW_ONLY
    transient: bool = False
    """Whether waiting may cure it."""
    retry_after: float | None = None
    fatal: bool = False
    """Whether no later call can succeed."""
    of_its_trial: bool = False
    """Whether it is known to lie with this input, and so says nothing of other trials."""

    def __post_init__(self) -> None:
        super().__init__(self.detail)


class Provider(ABC):
    """One way to ask a model. Making one must be cheap, and call nothing."""

    parallel: ClassVar[bool] = True
    """Whether several threads may be in `send` at once."""
    takes_conversations: ClassVar[bool] = False
    """Whether a question may have more than a prompt and one message of the user's."""
    takes_images: ClassVar[bool] = False
    """Whether a message's content may be a list of text and image parts."""

    def __init__(self, settings: Mapping[str, Json], access: Access | None = None) -> None:
        self.settings = dict(settings)
        self.access = access or Access()

    @classmethod
    def cannot_carry(cls, settings: Mapping[str, Json], question: Question) -> str | None:
        """Why a conversation or an image cannot be sent, if it cannot. Then no trial is begun."""
        if not cls.takes_images and any(map(has_image, question.messages)):
            return "it takes no images. Use a provider that does, such as openai or anthropic."
        if not cls.takes_conversations and not _is_one_turn(question.messages):
            return "it takes no conversations, since its class does not set takes_conversations."
        return None

    @abstractmethod
    def request(self, question: Question) -> JsonObject:
        """What will be sent, without secrets. It is recorded, and `--dry-run` shows it."""

    @abstractmethod
    def send(self, request: JsonObject, timeout: float) -> Reply:
        """Make one call, and end within `timeout` seconds. Raise `Failure`; never retry."""

    def prepare(self) -> None:  # noqa: B027
        """Get ready, without asking the model. Called first, and again after a failure."""

    def close(self) -> None:  # noqa: B027
        """End whatever is still running."""

    def client(self) -> str:
        """The software that makes the call, with its version."""
        return versions("evidence-ledger")


def has_image(message: Message) -> bool:
    content = message["content"]
    return not isinstance(content, str) and any(part["type"] == "image" for part in content)


def is_plain(messages: Sequence[Message]) -> bool:
    """Whether any provider can carry these: one text of the user's, after at most a prompt."""
    return _is_one_turn(messages) and not any(map(has_image, messages))


def _is_one_turn(messages: Sequence[Message]) -> bool:
    return [each["role"] for each in messages] in (
        ["user"],
        ["system", "user"],
        ["developer", "user"],
    )


def versions(*distributions: str) -> str:
    """Installed packages with their versions, as in `requests/2.32.0`."""
    # The first calls of a run come all at once, and each would search the installed packages.
    with _SEARCHING:
        return " ".join(map(_with_version, distributions))


@cache
def _with_version(distribution: str) -> str:
    from importlib.metadata import version

    return f"{distribution}/{version(distribution)}"


def provider_names() -> list[str]:
    from importlib.metadata import entry_points

    return list(dict.fromkeys([*_BUILT_IN, *sorted(entry_points(group=_GROUP).names)]))


def is_provider(name: str) -> bool:
    """Whether it is built in or installed. Looking through the installed packages is slow."""
    return name in _BUILT_IN or name in provider_names()


def unknown_provider(provider: str) -> InvalidInput:
    known = ", ".join(f"{name}:LABEL" if name == CONSTANT else name for name in provider_names())
    return InvalidInput(
        "unknown_provider", f"No provider {quoted(provider)} is installed. There are: {known}."
    )


def find_provider(settings: Mapping[str, Json]) -> type[Provider]:
    """The class that the settings name. No installed package can take a built-in name."""
    from importlib.metadata import EntryPoint, entry_points

    name = settings["provider"].partition(":")[0]
    if name in _BUILT_IN:
        point = EntryPoint(name, f"{__package__}.{_BUILT_IN[name]}", _GROUP)
    elif name in (installed := entry_points(group=_GROUP)).names:
        point = installed[name]
    else:
        raise unknown_provider(settings["provider"])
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
