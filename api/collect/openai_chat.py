"""The `openai` provider: Chat Completions, at OpenAI or at any compatible server."""

from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from evidence_ledger.records.strict_json import Json, JsonObject

from . import replies
from .endpoint import Endpoint
from .provider import Access, Message, Provider, Question, Reply, versions
from .settings import generation, model_of

_HOST = "api.openai.com"


class OpenAIChat(Provider):
    def __init__(self, settings: Mapping[str, Json], access: Access | None = None) -> None:
        super().__init__(settings, access)
        base_url = self.access.base_url or f"https://{_HOST}/v1"
        self._model = model_of(settings)
        self._endpoint = Endpoint(
            base_url, "/chat/completions", "OPENAI_API_KEY", "Authorization", "Bearer "
        )
        self._at_openai = urlsplit(base_url).hostname == _HOST

    def request(self, question: Question) -> JsonObject:
        body = {"model": self._model, "messages": question.messages} | generation(self.settings)
        # OpenAI's reasoning models take only the newer name; many other servers only the older.
        if self._at_openai and "max_tokens" in body:
            body.setdefault("max_completion_tokens", body.pop("max_tokens"))
        return {"method": "POST", "url": self._endpoint.url, "body": body}

    def send(self, request: JsonObject, timeout: float) -> Reply:
        return self._endpoint.post(request, timeout, replies.openai)

    def chat(self, messages: Sequence[Message], timeout: float = 120, **fields: Json) -> Reply:
        """One call outside any run. `fields` join the body, as in `logprobs=True`."""
        request = self.request(Question(list(messages)))
        request["body"] |= fields
        return self.send(request, timeout)

    def prepare(self) -> None:
        self._endpoint.prepare(needs_key=self._at_openai)

    def close(self) -> None:
        self._endpoint.close()

    def client(self) -> str:
        return versions("evidence-ledger", "requests")
