"""A model's server on loopback that speaks Chat Completions and Messages as they are published."""

import json
import threading
import time
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import urlsplit

from tests.api.collect.waiting import PATIENCE

_ids = count(1)


def completion(content="permit", finish_reason="stop", model="m1", id=None, **message):
    message = {"role": "assistant", "content": content, "refusal": None, **message}
    return {
        "id": id or f"chatcmpl-{next(_ids)}",
        "object": "chat.completion",
        "created": 1750000000,
        "model": model,
        "choices": [
            {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
        ],
        "usage": {"prompt_tokens": 11, "completion_tokens": 2, "total_tokens": 13},
    }


def message(content="permit", stop_reason="end_turn", model="m1", id=None):
    return {
        "id": id or f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [{"type": "text", "text": content}] if isinstance(content, str) else content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": 11, "output_tokens": 2},
    }


ANSWERS = {"openai": completion, "anthropic": message}


@dataclass
class Raw:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def error(status, text="no", kind="api_error", **headers):
    body = {"type": "error", "error": {"type": kind, "message": text}}
    return Raw(body, status, {name.replace("_", "-"): str(v) for name, v in headers.items()})


@dataclass
class Seen:
    path: str
    headers: dict
    body: dict
    time: float
    handler: BaseHTTPRequestHandler

    @property
    def text(self):
        return self.body["messages"][-1]["content"]


class Vendor(ThreadingHTTPServer):
    """Replies with each item of `script`, and then with `usual`. An item may be a function."""

    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.script = deque()
        self.usual = None
        self.seen = []
        self.released = threading.Event()

    def held(self, reply=None):
        """A reply that waits for `released`."""

        def wait(seen):
            self.released.wait(PATIENCE)
            return reply

        return wait

    def handle_error(self, request, client_address):
        """Tests hang up on it on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.path, headers, body, time.monotonic(), self)
        self.server.seen.append(seen)
        reply = _fault(seen) or self._scripted(seen)
        if self.close_connection:
            return
        reply = reply if isinstance(reply, Raw) else Raw(reply)
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for name, value in ({"Content-Length": len(content)} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def _scripted(self, seen):
        reply = self.server.usual
        with suppress(IndexError):
            reply = self.server.script.popleft()
        reply = reply(seen) if callable(reply) else reply
        return reply or (message() if "messages" in seen.path else completion())

    def log_message(self, *_):
        pass


def _fault(seen):
    path, body = urlsplit(seen.path).path, seen.body
    roles = {"system", "developer", "user", "assistant"}
    if path == "/v1/messages":
        roles = {"user", "assistant"}
        if "anthropic-version" not in seen.headers or "max_tokens" not in body:
            return error(400, "anthropic-version and max_tokens are required")
    elif path != "/v1/chat/completions":
        return error(404, "no such path", "not_found_error")
    if seen.headers.get("content-type") != "application/json" or not body.get("model"):
        return error(400, "a JSON body with a model is required")
    if not {each["role"] for each in body["messages"]} <= roles:
        return error(400, "unexpected role")
    return None


@contextmanager
def serving(port=0):
    with Vendor(port) as vendor:
        threading.Thread(target=vendor.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield vendor
        finally:
            vendor.released.set()
            vendor.shutdown()
