"""The ledger's side of a toy protocol, in which a short response scores its length."""

from evidence_ledger.protocols.contract import Judge, Protocol
from evidence_ledger.records.findings import Finding, Problem


class Ruler(Judge):
    def find(self, body, case_input, attachments):
        problems = (Problem("rambling"),) if len(body) > 10 else ()
        return Finding(problems, {"letters": len(body)})


class Toy(Protocol):
    name, version, shared_keys = "toy", 1, 1
    finding_fields = ("letters",)
    headline_keys = ("longest",)
    problem_descriptions = {"rambling": "The response has more than ten letters."}  # noqa: RUF012

    def judge(self, definition):
        return Ruler()

    def report(self, definition, outcomes):
        lengths = [each.finding.values["letters"] for each in outcomes if each.status == "valid"]
        return {"longest": max(lengths, default=0)}


PROTOCOL = Toy()
