"""One HTTP call to a model's server: bounded in time and size, with its failure classified."""

import json
import math
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from email.utils import parsedate_to_datetime
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import requests
import urllib3

from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import JsonObject

from . import replies, secrecy
from .provider import Failure, Reply, versions

REPLY_BYTES = 64 * limits.MIB
_DETAIL_BYTES = 64_000
_PROBE_SECONDS = 10
_CONNECTIONS = 256


class _Answer(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class Endpoint:
    """`url` is fit to be recorded. The key, password and query are added only when sending."""

    def __init__(
        self, base_url: str, path: str, key_variable: str, key_header: str, key_prefix: str = ""
    ) -> None:
        self.url = secrecy.public_url(base_url).removesuffix(path) + path
        self._given = urlsplit(base_url)
        self._key_variable = key_variable
        self._key = os.environ.get(key_variable, "").strip()
        self._key_header = {key_header: key_prefix + self._key} if self._key else {}
        self._secrets = [self._key, *secrecy.url_secrets(base_url)]
        self._session = requests.Session()
        self._session.mount(self.url, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS))

    def prepare(self, needs_key: bool) -> None:
        """Find out what can be known without spending an attempt."""
        if needs_key and not self._key:
            raise InvalidInput(
                "no_key",
                f"Set {self._key_variable} to call {self.url}, "
                "or name another server with --base-url URL.",
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise InvalidInput("no_key", f"{self._key_variable} has a character that no key has.")
        if requests.utils.select_proxy(self.url, requests.utils.get_environ_proxies(self.url)):
            return
        port = self._given.port or (443 if self._given.scheme == "https" else 80)
        try:
            socket.create_connection((self._given.hostname, port), _PROBE_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise self._unreached(error) from None

    def post(self, request: JsonObject, timeout: float, reader: replies.Reader) -> Reply:
        try:
            answer = _within(timeout, lambda: self._exchange(request, timeout))
            if not 200 <= answer.status < 300:
                raise self._refusal(answer)
            reply = replies.read(answer.content, reader)
        except TimeoutError:
            raise Failure(Cause.TIMEOUT, f"No whole reply within {timeout:.3g} s.") from None
        except Failure as failure:
            detail = failure.detail.encode(errors="backslashreplace")
            failure.detail = secrecy.scrubbed(detail, self._secrets).decode()
            failure.args = (failure.detail,)
            raise
        return replace(reply, whole=secrecy.scrubbed(answer.content, self._secrets))

    def close(self) -> None:
        self._session.close()

    def _exchange(self, request: JsonObject, timeout: float) -> _Answer:
        deadline, content, reply = time.monotonic() + timeout, bytearray(), None
        headers = {"Content-Type": "application/json", "User-Agent": versions("evidence-ledger")}
        try:
            reply = self._session.post(
                self.url,
                params=self._given.query,
                data=json.dumps(request["body"]).encode(),
                headers=headers | request.get("headers", {}),
                auth=self._authorize,
                timeout=timeout,
                stream=True,
                allow_redirects=False,
            )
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
        return _Answer(reply.status_code, reply.headers, bytes(content))

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, this also keeps requests from putting ~/.netrc in place of the key."""
        # A cookie would carry something over from one trial to the next.
        request.headers.pop("Cookie", None)
        request.headers.update(self._key_header)
        if self._given.username is not None:
            user, password = unquote(self._given.username), unquote(self._given.password or "")
            requests.auth.HTTPBasicAuth(user.encode(), password.encode())(request)
        return request

    def _unreached(self, error: BaseException) -> Failure:
        """Only the innermost error is quoted, since the outer ones quote the URL's query."""
        while inner := error.__cause__ or error.__context__:
            error = inner
        reason = getattr(error, "strerror", None) or type(error).__name__
        return Failure(Cause.PROVIDER_ERROR, f"No reply from {self.url}: {reason}.", transient=True)

    def _refusal(self, answer: _Answer) -> Failure:
        status, wait = answer.status, _retry_after(answer.headers)
        body = answer.content[:_DETAIL_BYTES].decode(errors="replace").strip()

        def detail(advice: str = "") -> str:
            return f"HTTP {status} from {self.url}{advice}: {body or 'no reason given'}"

        if status in (401, 402, 403):
            advice = f" ({'check' if self._key else 'set'} {self._key_variable})"
            return Failure(Cause.UNAUTHORIZED, detail(advice), fatal=True)
        if status == 429:
            spent = "insufficient_quota" in body
            return Failure(
                Cause.RATE_LIMITED, detail(), transient=True, retry_after=wait, fatal=spent
            )
        if status in (404, 405):
            advice = " (check the base URL and the model's name)"
            return Failure(Cause.PROVIDER_ERROR, detail(advice), fatal=True)
        if status < 400:
            advice = " (a redirect is not followed, since the key would go with it)"
            return Failure(Cause.PROVIDER_ERROR, detail(advice), fatal=True)
        cause = Cause.TIMEOUT if status in (408, 504) else Cause.PROVIDER_ERROR
        transient = status in (408, 409) or status >= 500
        return Failure(cause, detail(), transient=transient, retry_after=wait)


def _within(timeout: float, exchange: Callable[[], _Answer]) -> _Answer:
    """A socket's time-out is for each read, so a server that drips bytes would never meet it."""
    future: Future[_Answer] = Future()

    def work() -> None:
        try:
            future.set_result(exchange())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future.result(timeout)


def _retry_after(headers: Mapping[str, str]) -> float | None:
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
