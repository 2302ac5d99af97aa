"""A transport for many calls to one address."""

from typing import Any

import requests

_CONNECTIONS = 256


class OneRoute(requests.adapters.HTTPAdapter):
    """It finds the route of its first request only, and reads no cookie or charset of a reply."""

    def __init__(self) -> None:
        super().__init__(pool_maxsize=_CONNECTIONS)
        self._pool: Any = None
        self._target = ""

    def get_connection_with_tls_context(self, *request: Any, **route: Any) -> Any:
        pool = self._pool = self._pool or super().get_connection_with_tls_context(*request, **route)
        return pool

    def request_url(self, request: Any, proxies: Any) -> str:
        self._target = self._target or super().request_url(request, proxies)
        return self._target

    def build_response(self, req: Any, resp: Any) -> requests.Response:
        reply = requests.Response()
        reply.raw, reply.status_code, reply.headers = resp, resp.status, resp.headers
        return reply

    def close(self) -> None:
        super().close()
        self._pool = None
