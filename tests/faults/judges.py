"""Every judge with a good response to start from, and what must hold of it for any bytes.

To fuzz one with atheris: python -m tests.faults.judges NAME -max_total_time=60
"""

import json
import sys
import tempfile
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from evidence_ledger.api import starter
from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols import registry
from evidence_ledger.protocols.suite_checks import from_json
from evidence_ledger.records.findings import Outcome
from evidence_ledger.records.suites import Suite
from tests.golden.scenarios import dumps, reflection, review
from tests.service.kit import answer, suite

STATEMENT = b"goal: Help.\nevidence: is it\nplan: answer\nconfidence: low\nreply: Maybe. I sent it."


@dataclass
class Sample:
    """`role` names the part that is varied: the response, or one of its attachments."""

    suite: Suite
    good: bytes
    role: str = "response"
    others: dict = field(default_factory=dict)

    @cached_property
    def protocol(self):
        return registry.latest(self.suite.definition.manifest["protocol"])

    @cached_property
    def judge(self):
        return self.protocol.judge(self.suite.definition)

    def find(self, content):
        parts = self.others | {self.role: content}
        return self.judge.find(parts.pop("response"), json.loads(self.suite.inputs[0]), parts)

    def check(self, content, scored=None):
        """The finding can be stored and read back, and a report can be made of it."""
        finding = self.find(content)
        assert set(finding.values) == set(self.protocol.finding_fields)
        stored = canonical([[each.as_json() for each in finding.problems], dict(finding.values)])
        assert canonical(json.loads(stored)) == stored
        if scored is None or stored not in scored:
            outcome = Outcome("t", self.suite.cases[0], 1, finding, False)
            canonical(self.protocol.record(outcome))
            canonical(self.protocol.report(self.suite.definition, [outcome]))
            if scored is not None:
                scored.add(stored)
        return finding


def one_case(protocol, case, schema=None, **manifest):
    manifest |= {"name": "one", "version": "1", "protocol": protocol}
    return from_json({"suite": manifest, "prompt": "Go.", "cases": [case], "schema": schema})


@cache
def samples():
    """For each name, the samples of one reader."""
    from evidence_ledger import read_suite

    with tempfile.TemporaryDirectory() as folder:
        starter.write(Path(folder))
        contract = read_suite(Path(folder))
    rule = {"strip": True, "pattern": r"(?i)answer:\s*(\w+)", "map": {"Odd": "odd"}}
    output = review.output()
    messages = [
        {"type": "system", "subtype": "init", "tools": [], "mcp_servers": []},
        {"type": "assistant", "message": {"content": [{"type": "text", "text": "Done."}]}},
        {"type": "result", "subtype": "success", "result": output.decode()},
    ]
    request = {"body": {"tools": [], "messages": [{"content": "# Packet 0"}]}}
    packet = {
        kind: one_case("review", review.case(0), intake={"reviewer": kind})
        for kind in ("person", "transcript", "collect")
    }
    graded = {"harness": "h", "task": "t", "score": "match"}
    return {
        "json": [Sample(contract, answer(json.loads(contract.inputs[0]), "hold"))],
        "text": [
            Sample(suite(intake=rule | {"pick": pick}), b"So, answer: Odd. Answer: odd\n")
            for pick in ("first", "last", "only")
        ],
        "review": [Sample(packet["person"], output)],
        "transcript": [
            Sample(packet[kind], good, role, {"response": output})
            for kind, role, good in [
                ("transcript", "transcript", b"\n".join(map(dumps, messages))),
                ("collect", "request", dumps(request)),
            ]
        ],
        "graded": [
            Sample(
                one_case("graded", {"id": "c", "input": "?"}, intake=graded | mark),
                dumps({"other": "C", "match": grade}),
                "scores",
                {"response": b"4"},
            )
            for mark, grade in [({}, "0.5"), ({"pass_min": 3}, 4.25)]
        ],
        "discipline": [
            Sample(one_case("discipline", {"id": "c", "input": "Is it late?"}), STATEMENT),
            Sample(
                one_case("discipline", {"id": "c", "input": {}}, options={"mode": "bottleneck"}),
                b"It is late.",
                "against",
                {"response": b"It may be late."},
            ),
        ],
        "reflection": [
            Sample(one_case("reflection", _case(*parts)), dumps(response))
            for *parts, response in reflection._cases(1)
        ],
    }


def _case(track, given, reference):
    named = {} if track == "governance" else {"track": track}
    return {"id": "c", "track": track, "input": named | given, "reference": reference}


def fuzz(name, *flags):
    """An input's first byte picks the sample. A crash is saved in the working directory."""
    import atheris

    chosen = samples()[name]
    scored = [set() for _ in chosen]
    for sample in chosen:
        sample.check(sample.good)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(("evidence_ledger.protocols", "evidence_ledger.records.strict")):
            _instrument(atheris, module)

    def one(data):
        number = data[0] % len(chosen) if data else 0
        chosen[number].check(data[1:], scored[number])

    with tempfile.TemporaryDirectory() as corpus:
        for number, sample in enumerate(chosen):
            Path(corpus, str(number)).write_bytes(bytes([number]) + sample.good)
        atheris.Setup([sys.argv[0], corpus, "-timeout=30", *flags], one)
        atheris.Fuzz()


def _instrument(atheris, module):
    own = [v for v in vars(module).values() if getattr(v, "__module__", "") == module.__name__]
    members = [v for each in own if isinstance(each, type) for v in vars(each).values()]
    for each in (*own, *members):
        if hasattr(each, "__code__"):
            atheris.instrument_func(each)


if __name__ == "__main__":
    fuzz(*sys.argv[1:])
