"""A report as JUnit XML: a test for each planned trial, of which none is ever skipped."""

from collections.abc import Iterable, Iterator
from html import escape

from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection
from . import figures, gates, rows
from .blocks import Line
from .outline import CAUSES
from .wording import inert, problems_in_words, standing_of_report


def write(ledger: Connection, report: JsonObject, records: Iterable[JsonObject]) -> Iterator[str]:
    run, counts = report["run"], report["status_counts"]
    totals = _attributes(
        tests=report["planned_trials"],
        failures=_failures(report),
        errors=counts["invalid"] + counts["missing"],
    )
    withdrawn = report["context"]["retraction"] or report["context"]["abandonment"]
    name = f"{run} ({standing_of_report(report)})" if withdrawn else run
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f'<testsuites name="evidence-ledger" {totals}>\n'
    yield f'  <testsuite {_attributes(name=name)} {totals} skipped="0">\n    <properties>\n'
    for key, value in _properties(report).items():
        if value is not None:
            yield f"      <property {_attributes(name=key, value=value)}/>\n"
    yield "    </properties>\n"
    repeated = report["plan"]["repetitions"] > 1
    for record in records:
        case = record["case"] + (f" #{record['repetition']}" if repeated else "")
        case += " (reserve)" if "reserve_for" in record else ""
        head = _attributes(classname=report["suite"]["name"], name=case)
        result = _result(record)
        yield f"    <testcase {head}{f'>{result}</testcase>' if result else '/>'}\n"
    yield "    <system-out>"
    for block in figures.whole(ledger, report):
        table = [[block.text]] if isinstance(block, Line) else [block.header, *block.rows]
        yield from (" | ".join(map(_text, row)) + "\n" for row in table)
    yield "</system-out>\n  </testsuite>\n</testsuites>\n"


def _failures(report: JsonObject) -> int:
    if "agreements" in report:
        return int(report["status_counts"]["valid"] - report["agreements"])
    return sum(ask["status"] == "valid" and bool(ask["broken"]) for ask in report.get("asks", ()))


def _properties(report: JsonObject) -> JsonObject:
    return {
        **{key: report[key] for key in ("run", "candidate", "protocol", "planned_trials")},
        "standing": standing_of_report(report),
        "suite": report["suite"]["name"],
        "suite_version": report["suite"]["version"],
        "plan_hash": report["plan"]["hash"],
        "derived_from": report["plan"].get("derived_from"),
        **report["status_counts"],
        "agreements": report.get("agreements"),
        "agreement_over_planned_trials": report.get("agreement_over_planned_trials"),
        "gate": gates.outcome(report) if "gate" in report else None,
        "siblings": len(report["context"]["siblings"]),
        "production_authorization": report["production_authorization"],
    }


def _result(record: JsonObject) -> str:
    status, detail = record["status"], f"Trial {record['trial']}."
    if status == "invalid":
        tag, kind, message = "error", status, f"invalid: {rows.problem_codes(record)}"
        detail += f" Problems: {problems_in_words(record)}."
    elif status == "missing":
        tag, kind, message = "error", status, f"missing: {record['cause']}"
        detail += f" {CAUSES.get(record['cause'], '')}"
    elif broken := record.get("broken"):
        tag, kind, message = "failure", "rule", f"broken: {', '.join(broken)}"
    elif record.get("agrees", True):
        return ""
    elif "decision" in record:
        tag, kind = "failure", "disagreement"
        message = f"decision {record['decision']}, reference {record['reference']}"
    else:
        tag, kind, message = "failure", "disagreement", f"score {record.get('score')}"
    return f"<{tag} {_attributes(type=kind, message=message)}>{_text(detail)}</{tag}>"


def _attributes(**values: object) -> str:
    return " ".join(f'{name}="{escape(inert(value))}"' for name, value in values.items())


def _text(value: object) -> str:
    """Every character that XML forbids is one that `inert` spells out."""
    return escape(inert(value), quote=False)
