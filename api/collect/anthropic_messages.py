"""The `anthropic` provider: the Messages API."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from evidence_ledger.records.strict_json import Json, JsonObject

from . import replies
from .endpoint import Endpoint
from .provider import Access, Provider, Question, Reply, versions
from .settings import generation, model_of

_HOST = "api.anthropic.com"
_HEADERS = {"anthropic-version": "2023-06-01"}
# The API has no default of its own. A run may be resumed under this one, so it never changes.
_MAX_TOKENS = 4096


class AnthropicMessages(Provider):
    def __init__(self, settings: Mapping[str, Json], access: Access | None = None) -> None:
        super().__init__(settings, access)
        base_url = self.access.base_url or f"https://{_HOST}"
        parts = urlsplit(base_url)
        # Anthropic's own clients take the address without /v1, and OpenAI's with it.
        path = "/messages" if parts.path.rstrip("/").endswith("/v1") else "/v1/messages"
        self._model = model_of(settings)
        self._endpoint = Endpoint(base_url, path, "ANTHROPIC_API_KEY", "x-api-key")
        self._at_anthropic = parts.hostname == _HOST

    def request(self, question: Question) -> JsonObject:
        *prompt, user = question.messages
        body: JsonObject = {"model": self._model, "max_tokens": _MAX_TOKENS}
        if prompt:
            body["system"] = prompt[0]["content"]
        body |= {"messages": [user]} | generation(self.settings)
        return {"method": "POST", "url": self._endpoint.url, "headers": _HEADERS, "body": body}

    def send(self, request: JsonObject, timeout: float) -> Reply:
        return self._endpoint.post(request, timeout, replies.anthropic)

    def prepare(self) -> None:
        self._endpoint.prepare(needs_key=self._at_anthropic)

    def close(self) -> None:
        self._endpoint.close()

    def client(self) -> str:
        return versions("evidence-ledger", "requests")
