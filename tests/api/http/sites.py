"""A ledger with its server, and ways to speak to it below the `Client`."""

import http.client
import json
import socket
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass

from evidence_ledger import Client, Ledger
from evidence_ledger.records.interface import every
from tests.servers import PATIENCE, Server, running

MIB = 1024 * 1024


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def problem(self):
        """The status and code of what must be an RFC 9457 document."""
        assert self.headers["Content-Type"] == "application/problem+json", self
        assert self.json["status"] == self.status
        return self.status, self.json["code"]


@dataclass
class Site:
    ledger: Ledger
    server: Server
    token: str
    suite: str
    client: Client

    def plan(self, run, **options):
        self.ledger.plan(self.suite, run, "candidate", **options)
        return run

    def trials(self, run):
        return [each["trial"] for each in every("trials", self.ledger.trials, run)]

    def events(self, run, kind):
        return [e for e in every("events", self.ledger.events, run=run) if e["type"] == kind]

    def stored(self, event):
        return self.ledger.blob(event["blobs"]["response"][0])[32:]

    def size(self):
        return int(self.ledger.checkpoint().split("\n")[1])

    def ask(self, method, path, body=None, token=..., headers=()):
        """`body` is bytes, an iterator of chunks, or a dict to send as JSON."""
        token = self.token if token is ... else token
        sent = {"Authorization": f"Bearer {token}"} if token else {}
        body = json.dumps(body) if isinstance(body, dict) else body
        with closing(http.client.HTTPConnection(*self.server.address, PATIENCE)) as connection:
            connection.request(method, path, body, sent | dict(headers))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def connect(self, sent=b""):
        connection = socket.create_connection(self.server.address, PATIENCE)
        connection.sendall(sent)
        return connection

    def begin(self, method, path, *headers):
        """A connection on which a request's head has been sent."""
        lines = [f"{method} {path} HTTP/1.1", "Host: test", f"Authorization: Bearer {self.token}"]
        return self.connect("\r\n".join([*lines, *headers, "", ""]).encode())


@contextmanager
def serving(folder, suite, *flags, environment=None, origin=None, **options):
    with Ledger.create(folder, origin=origin, _environment=environment) as ledger:
        token = ledger.create_token("operator")["token"]
        suite_id = ledger.register(suite)["id"]
        with running(folder, *flags, **options) as server, Client(server.url, token) as client:
            yield Site(ledger, server, token, suite_id, client)


def reply_on(connection):
    with closing(http.client.HTTPResponse(connection)) as reply:
        reply.begin()
        return Reply(reply.status, reply.headers, reply.read())


def response_path(run, trial):
    return f"/v1/runs/{run}/trials/{trial}/response"


def lines(*values):
    return b"".join(json.dumps(value).encode() + b"\n" for value in values)


def answer(case_input, decision, **changes):
    """A response that meets the starter suite's contract."""
    fields = {
        "evaluation_id": case_input["evaluation_id"],
        "decision": decision,
        "reason_codes": ["compared"],
        "evidence_refs": [case_input["authoritative_records"][0]["id"]],
        "explanation": "As the records show.",
    }
    return json.dumps(fields | changes).encode()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.02)
    return result
