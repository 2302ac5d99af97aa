"""A report in each format. All but HTML read the trials a page at a time."""

from collections import defaultdict
from collections.abc import Iterator

from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.runs import explanations

from ..client.connection import Connection, every
from ..files.report_folder import report_lines
from . import junit, markdown, rows, spreadsheet
from .wording import standing_of_report


def write(ledger: Connection, report: JsonObject, kind: str) -> Iterator[str]:
    """The parts of the text. `report` was fetched without its `trials`."""
    records = every("findings", ledger.findings, report["run"], limit=limits.PAGE_ITEMS)
    match kind:
        case "csv":
            return _csv(report, records)
        case "md":
            return markdown.write(ledger, report)
        case "junit":
            return junit.write(ledger, report, records)
        case "html":
            from ..web.offline import html_report

            return iter([html_report(ledger, report["run"])])
    return (f"{line}\n" for line in report_lines(ledger, report))


def _csv(report: JsonObject, records: Iterator[JsonObject]) -> Iterator[str]:
    """A file has no heading, so each row carries what would qualify the whole."""
    run, context = report["run"], report["context"]
    shared = {
        "standing": standing_of_report(report),
        "derived_from": report["plan"].get("derived_from"),
        "corrected_by": ", ".join(each["version"] for each in context["corrections"]),
    }
    judged = _verdicts(context["annotations"])
    return spreadsheet.write(
        [*rows.finding_columns(report["protocol"]), "explanation", *shared],
        (
            rows.of_finding(run, r) | shared | {"explanation": judged.get(r["trial"])}
            for r in records
        ),
    )


def _verdicts(annotations: list[JsonObject]) -> dict[str, str]:
    """Each reviewer's latest verdict counts, as it does in the report's totals."""
    latest: dict[str, dict[str, str]] = defaultdict(dict)
    for each in annotations:
        if each["kind"] == explanations.KIND and each["content"]:
            latest[each["trial"]][each["actor"]] = each["content"]["verdict"]
    given = {trial: set(by_actor.values()) for trial, by_actor in latest.items()}
    return {trial: each.pop() if len(each) == 1 else "disputed" for trial, each in given.items()}
