"""What a run's page and its offline file both show. Its size does not grow with the trials."""

from collections import Counter
from dataclasses import dataclass

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.shared import problems
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import RunView

from ..cli import show_graded
from ..client.connection import Connection

REPORTED = ("scored", "closed", "abandoned")
MOST_ROWS = 25
EXAMINED = 1000

CAUSES = {
    "not_started": "No attempt was recorded.",
    "interrupted": "An attempt began, and never ended.",
    "timeout": "The attempt timed out.",
    "provider_error": "The provider gave an error.",
    "capture_failure": "The collector could not capture the response.",
    "too_large": "The response was larger than 1 MiB.",
}


@dataclass(frozen=True, slots=True)
class Reason:
    status: str
    code: str
    count: int
    meaning: str

    @property
    def query(self) -> dict[str, str]:
        return {"problem" if self.status == "invalid" else "cause": self.code}


def meanings(run: RunView) -> dict[str, str]:
    """Each problem's code, in words."""
    protocol = registry.find(run["protocol"], run["plan"]["scorer"])
    return problems.DESCRIPTIONS | getattr(protocol, "problem_descriptions", {})


def summary(ledger: Connection, run: RunView, *, reported: bool) -> JsonObject:
    """The values that the template `report.html` takes."""
    values: JsonObject = {"run": run, "report": None, "most": MOST_ROWS}
    values["vkey"] = ledger.identity()["vkey"]
    if not reported:
        return values
    report = ledger.report(run["run"], trials=False)
    invalid = []
    if report["status_counts"]["invalid"]:
        invalid = ledger.findings(run["run"], status="invalid", limit=EXAMINED)["findings"]
    codes = Counter(code for each in invalid for code in {p["code"] for p in each["problems"]})
    kinds = (("invalid", codes, meanings(run)), ("missing", report["missing_causes"], CAUSES))
    reasons = [
        Reason(status, code, count, words.get(code, ""))
        for status, counts, words in kinds
        for code, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    ]
    if run["plan"]["gate"]:
        values["gate"] = ledger.gate(run["run"])
    if run["protocol"] == "graded":
        values["graded_figures"] = list(show_graded.figures(report))
    return values | {"report": report, "reasons": reasons, "examined": len(invalid)}
