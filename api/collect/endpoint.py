"""The providers that call a server, `openai` and `anthropic`, and the HTTP call they share."""

import json
import math
import os
import re
import socket
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, ClassVar
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from evidence_ledger.protocols.shared.prompts import Image
from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json, JsonObject

from ..client.threads import Threads
from . import refusals, secrecy, vendor_replies
from .one_route import OneRoute
from .provider import Access, Failure, Message, Provider, Question, Reply, has_image, versions
from .refusals import Refusal
from .run_settings import ANTHROPIC_MAX_TOKENS, generation, model_of

REPLY_BYTES = 64 * limits.MIB
_DETAIL_BYTES = 64_000
_PROBE_SECONDS = 10
_AZURE = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net", ".api.cognitive.microsoft.com")
_LIMITS = ("max_tokens", "max_completion_tokens")
_UNKNOWN_NAME = re.compile("(?i)unsupported.parameter|unrecognized|unknown.parameter")


class Endpoint(Provider):
    """A provider that makes one HTTP call, bounded in time and size, and classifies its failure.

    `url` is fit to be recorded. The key, password and query are added only when sending.
    """

    takes_conversations = takes_images = True
    default_url: ClassVar[str]
    """The vendor's own server."""
    key_variable: str
    """The environment variable that holds the key."""
    reader: ClassVar[vendor_replies.Reader]

    def __init__(self, settings: Mapping[str, Json], access: Access | None = None) -> None:
        super().__init__(settings, access)
        base_url = self.access.base_url or self.default_url
        self._model = model_of(settings)
        self.url = self._address(secrecy.public_url(base_url))
        self._given = urlsplit(base_url)
        self.key_variable = self.access.prefix + self.key_variable
        key = os.environ.get(self.key_variable, "").strip()
        self._may_have_key = self._is_trusted(base_url)
        self._key = key if self._may_have_key else ""
        self._key_advice = f"{'check' if key else 'set'} {self.key_variable}"
        if not self._may_have_key:
            self._key_advice = f"to send {self.key_variable} there, add --send-key-to "
            self._key_advice += secrecy.public_url(base_url)
        self._secrets = [key, *secrecy.url_secrets(base_url)]
        self._adapter = OneRoute()
        self._threads = Threads()

    @classmethod
    def cannot_carry(cls, settings: Mapping[str, Json], question: Question) -> str | None:
        if any(has_image(each) and each["role"] != "user" for each in question.messages):
            return "it takes an image only in a message of the user's. Move the image to one."
        return None

    @abstractmethod
    def _address(self, base_url: str) -> str:
        """Where calls go, at this server."""

    @abstractmethod
    def _key_headers(self, key: str) -> dict[str, str]:
        """The headers that carry the key."""

    def _is_trusted(self, base_url: str) -> bool:
        allowed, url = self.access.key_urls, secrecy.public_url(base_url)
        is_vendors = urlsplit(url)[:2] == urlsplit(self.default_url)[:2]
        return allowed is None or url in allowed or (is_vendors and "@" not in self._given.netloc)

    def prepare(self) -> None:
        """Check the key, and that the server takes connections."""
        is_at_vendor = self._given.hostname == urlsplit(self.default_url).hostname
        if is_at_vendor and self._may_have_key and not self._key:
            raise InvalidInput(
                "no_key",
                f"Set {self.key_variable} to call {self.url}, "
                "or name another server with --base-url URL.",
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise InvalidInput("no_key", f"{self.key_variable} has a character that no key has.")
        if requests.utils.select_proxy(self.url, requests.utils.get_environ_proxies(self.url)):
            return
        port = self._given.port or (443 if self._given.scheme == "https" else 80)
        try:
            socket.create_connection((self._given.hostname, port), _PROBE_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise self._unreached(error) from None

    def send(self, request: JsonObject, timeout: float) -> Reply:
        try:
            # A socket's limit is for each read, so another thread reads while this one waits.
            content = self._threads.submit(partial(self._exchange, request, timeout)).result(
                timeout
            )
            reply = vendor_replies.read(content, type(self).reader)
        except TimeoutError:
            raise Failure(Cause.TIMEOUT, f"No whole reply within {timeout:.3g} s.") from None
        except Failure as failure:
            detail = failure.detail.encode(errors="backslashreplace")
            failure.detail = secrecy.scrubbed(detail, self._secrets).decode()
            failure.args = (failure.detail,)
            raise
        whole = secrecy.scrubbed(content, self._secrets)
        return reply if whole == content else replace(reply, whole=whole)

    def close(self) -> None:
        self._threads.close()
        self._adapter.close()

    def client(self) -> str:
        return versions("evidence-ledger", "requests")

    def _exchange(self, request: JsonObject, timeout: float) -> bytes:
        """The body of a successful reply. Any other outcome is raised."""
        deadline, content, reply = time.monotonic() + timeout, bytearray(), None
        try:
            sent = self._blank.copy()
            sent.headers.update(request.get("headers", {}))
            sent.prepare_body(json.dumps(request["body"]).encode(), None)
            reply = self._adapter.send(sent, timeout=timeout, **self._environment)
            with reply:
                while chunk := reply.raw.read1(65536, decode_content=True):
                    content += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(content) > REPLY_BYTES:
                        detail = f"The reply is over {REPLY_BYTES // limits.MIB} MiB."
                        raise Failure(Cause.TOO_LARGE, detail)
        except (requests.Timeout, urllib3.exceptions.ReadTimeoutError):
            raise TimeoutError from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if reply is None:
                raise self._unreached(error) from None
            if reply.ok:
                detail = f"The reply broke off: {content[:_DETAIL_BYTES].decode(errors='replace')}"
                raise Failure(Cause.CAPTURE_FAILURE, detail, transient=True) from None
        body, status = content[:_DETAIL_BYTES].decode(errors="replace").strip(), reply.status_code
        if 200 <= status < 300:
            status = ('"error"' in body and refusals.status_within(body)) or 0
        if status:
            raise self._failure(
                Refusal(status, body, self.url, _retry_after(reply.headers)), request
            )
        return bytes(content)

    @cached_property
    def _blank(self) -> requests.PreparedRequest:
        """What all calls share. With no session, none has a cookie, a redirect or ~/.netrc."""
        headers = requests.utils.default_headers()
        headers.update(
            {"Content-Type": "application/json", "User-Agent": versions("evidence-ledger")}
        )
        request = requests.PreparedRequest()
        request.prepare("POST", self.url, headers, params=self._given.query, auth=self._authorize)
        return request

    @cached_property
    def _environment(self) -> Mapping[str, Any]:
        """The proxies and certificates that the environment names."""
        with requests.Session() as session:
            return session.merge_environment_settings(self._blank.url, {}, True, None, None)

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers.update(self._key_headers(self._key))
        if self._given.username is not None:
            user, password = unquote(self._given.username), unquote(self._given.password or "")
            requests.auth.HTTPBasicAuth(user.encode(), password.encode())(request)
        return request

    def _unreached(self, error: BaseException) -> Failure:
        """The failure to connect. It quotes the innermost error, as others quote the query."""
        while inner := error.__cause__ or error.__context__:
            error = inner
        reason = getattr(error, "strerror", None) or type(error).__name__
        return Failure(Cause.PROVIDER_ERROR, f"No reply from {self.url}: {reason}.", transient=True)

    def _failure(self, refusal: Refusal, request: JsonObject) -> Failure:
        settings = request["body"].keys() - {"model", "messages", "system"}
        return refusal.failure(self._key_advice, settings)


class OpenAIChat(Endpoint):
    """The `openai` provider: Chat Completions, at OpenAI or at any compatible server."""

    default_url = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"
    reader = vendor_replies.openai

    def __init__(self, settings: Mapping[str, Json], access: Access | None = None) -> None:
        super().__init__(settings, access)
        host, given = f".{self._given.hostname}", self._given
        is_deployment = "/openai/deployments/" in given.path or "api-version=" in given.query
        self._is_azure = is_deployment or host.endswith(_AZURE)
        # OpenAI's reasoning models take only the newer name; many other servers only the older.
        is_openais = host.endswith((".api.openai.com", ".openai.azure.com"))
        self._first_limit = self._limit = _LIMITS[is_openais]

    def request(self, question: Question) -> JsonObject:
        messages = [_with_images(each, _openai_image) for each in question.messages]
        body = {"model": self._model, "messages": messages} | generation(self.settings)
        if "max_tokens" in body:
            body.setdefault(self._limit, body.pop("max_tokens"))
        return {"method": "POST", "url": self.url, "body": body}

    def chat(self, messages: Sequence[Message], timeout: float = 120, **fields: Json) -> Reply:
        """Ask for one reply. `fields` join the request's body, as in `logprobs=True`."""
        request = self.request(Question(list(messages)))
        request["body"] |= fields
        return self.send(request, timeout)

    def _address(self, base_url: str) -> str:
        return base_url.removesuffix("/chat/completions") + "/chat/completions"

    def _key_headers(self, key: str) -> dict[str, str]:
        # Azure takes its own keys in a header of their own, and an Entra token, a JWT, as a bearer.
        is_azures = self._is_azure and not key.startswith("eyJ")
        return {"Authorization": f"Bearer {key}"} | ({"api-key": key} if is_azures else {})

    def _failure(self, refusal: Refusal, request: JsonObject) -> Failure:
        """A server that does not know the first name for the limit on tokens gets the other."""
        first = self._first_limit
        is_sent = first in request["body"] and self.settings.get("max_tokens") is not None
        if is_sent and refusal.names([first]) and _UNKNOWN_NAME.search(refusal.body):
            (self._limit,) = {*_LIMITS} - {first}
            detail = refusal.detail(f"{self._limit} is sent from now on")
            return Failure(Cause.UNAUTHORIZED, detail, transient=True)
        return super()._failure(refusal, request)


class AnthropicMessages(Endpoint):
    """The `anthropic` provider: the Messages API."""

    default_url = "https://api.anthropic.com"
    key_variable = "ANTHROPIC_API_KEY"
    reader = vendor_replies.anthropic

    @classmethod
    def cannot_carry(cls, settings: Mapping[str, Json], question: Question) -> str | None:
        turns = question.messages[len(_prompts(question)) :]
        if not turns or any(each["role"] == "system" for each in turns):
            return "it takes system messages only before the turns of a conversation."
        return super().cannot_carry(settings, question)

    def request(self, question: Question) -> JsonObject:
        prompt = _prompts(question)
        turns = [_with_images(each, _anthropic_image) for each in question.messages[len(prompt) :]]
        body: JsonObject = {"model": self._model, "max_tokens": ANTHROPIC_MAX_TOKENS}
        if prompt:
            body["system"] = "\n\n".join(each["content"] for each in prompt)
        body |= {"messages": turns} | generation(self.settings)
        headers = {"anthropic-version": "2023-06-01"}
        return {"method": "POST", "url": self.url, "headers": headers, "body": body}

    def _address(self, base_url: str) -> str:
        # Anthropic's own clients take the address without /v1, and OpenAI's with it.
        path = "/messages" if urlsplit(base_url).path.endswith("/v1") else "/v1/messages"
        return base_url.removesuffix(path) + path

    def _key_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}


def _prompts(question: Question) -> list[Message]:
    """The messages that come before the first turn."""
    return list(takewhile(lambda each: each["role"] in ("system", "developer"), question.messages))


def _with_images(message: Message, image: Callable[[Image], JsonObject]) -> Message:
    """A message with each image in a vendor's form. Blank text between them would be refused."""
    if isinstance(message["content"], str):
        return message
    parts = (p for p in message["content"] if p["type"] == "image" or p["text"].strip())
    return message | {"content": [image(p) if p["type"] == "image" else p for p in parts]}


def _openai_image(image: Image) -> JsonObject:
    url = f"data:{image['media_type']};base64,{image['base64']}"
    return {"type": "image_url", "image_url": {"url": url}}


def _anthropic_image(image: Image) -> JsonObject:
    source = {"type": "base64", "media_type": image["media_type"], "data": image["base64"]}
    return {"type": "image", "source": source}


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks its client to wait, if it says."""
    readings: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for reading in readings:
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(seconds := reading()):
                return max(0.0, seconds)
    return None
