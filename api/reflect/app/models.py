"""The models that the app may call. Only the command line can name an address or a key."""

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import JsonObject

from ...collect import replies, secrecy
from ...collect.endpoint import Endpoint
from ...collect.openai_chat import OpenAIChat
from ...collect.provider import Access, Failure, Provider, Reply
from . import scripted

KEY_VARIABLE = "OPENAI_API_KEY"

_OPENAI = "https://api.openai.com/v1"
# No shell can set this, and a refusal quotes it as "set a key with --key-variable".
_NO_KEY = "a key with --key-variable"
_AT_ADDRESS = re.compile(r"@(?=https?://)", re.IGNORECASE)
_ADDRESS_WITHOUT_SCHEME = re.compile(r"://|.@(?:[^/]*:\d+|localhost|[^/]*\.[^/]*/)")
_NAME_CHARACTERS = 150
_LOCAL_MODELS = threading.Lock()


@dataclass(frozen=True, slots=True)
class Model:
    label: str
    settings: JsonObject
    """What a plan freezes. It holds no secret."""
    provider: Provider = field(repr=False)

    @property
    def is_scripted(self) -> bool:
        return isinstance(self.provider, scripted.Scripted)

    def turn(self) -> AbstractContextManager[object]:
        """Held during a call, since a model in this process takes one at a time."""
        return nullcontext() if self.provider.parallel else _LOCAL_MODELS


@dataclass(frozen=True, slots=True)
class Catalogue:
    """How a name becomes a model."""

    adapter: str = "openai"
    base_url: str | None = field(default=None, repr=False)
    key_variables: Mapping[str, str] = field(default_factory=dict)
    """By host, or host and port."""
    temperature: float = 0

    def models(self, names: Sequence[str]) -> list[Model]:
        found = [self._model(name) for name in dict.fromkeys(names)]
        hosts = {host for model in found for host in _hosts(model.settings.get("base_url", ""))}
        for host in self.key_variables.keys() - hosts:
            raise _unusable(f"--key-variable names the host {quoted(host)}, which no model is on.")
        return found

    def _model(self, given: str) -> Model:
        name, *address = _AT_ADDRESS.split(given.strip(), maxsplit=1)
        # It is not quoted, since a mistyped address may hold a password.
        if _ADDRESS_WITHOUT_SCHEME.search(name):
            raise _unusable("Write a model's address in full, as in NAME@http://127.0.0.1:8000/v1")
        if not (0 < len(name) <= _NAME_CHARACTERS and name.isprintable()):
            raise _unusable(f"A model's name is 1 to {_NAME_CHARACTERS} printable characters.")
        settings: JsonObject = {"model": name, "temperature": self.temperature}
        if not address and name in scripted.NAMES:
            settings = {"provider": "scripted", "model": name}
            return Model(name, settings, scripted.Scripted(settings))
        if not address and self.adapter == "transformers":
            from ...collect.local_model import LocalModel

            local = LocalModel(settings)
            local.prepare()
            return Model(name, settings | {"provider": "transformers"}, local)
        url = address[0] if address else self.base_url or _OPENAI
        public = secrecy.public_url(url)
        chat = _Chat(settings, url, self._key_variable(public))
        # A server that is down is a result: its trials are recorded as missing.
        with suppress(Failure):
            chat.prepare()
        frozen = settings | {"provider": "openai", "base_url": public}
        return Model(f"{name}@{urlsplit(public).netloc}", frozen, chat)

    def _key_variable(self, url: str) -> str:
        """Models of several vendors stand side by side, and none may be sent another's key."""
        for host in _hosts(url):
            if host in self.key_variables:
                return self.key_variables[host]
        usual = {urlsplit(secrecy.public_url(u))[:2] for u in (_OPENAI, self.base_url) if u}
        return KEY_VARIABLE if urlsplit(url)[:2] in usual else _NO_KEY


class _Chat(OpenAIChat):
    def __init__(self, settings: JsonObject, base_url: str, key_variable: str) -> None:
        super().__init__(settings, Access(base_url))
        path = "/chat/completions"
        self._endpoint = Endpoint(base_url, path, key_variable, "Authorization", "Bearer ")

    def send(self, request: JsonObject, timeout: float) -> Reply:
        """Read again from the scrubbed reply, since the text goes onto a page."""
        return replies.read(super().send(request, timeout).whole or b"", replies.openai)


def _hosts(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.netloc, parts.hostname or ""


def _unusable(message: str) -> InvalidInput:
    return InvalidInput("invalid_settings", message)
