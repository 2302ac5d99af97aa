"""The answers protocol's part of a report in the terminal."""

from evidence_ledger.records.strict_json import JsonObject

from .output import say
from .wording import counted


def show(report: JsonObject) -> None:
    say(f"Free-text answers to {counted(report['cases'], 'case')}, with no reference and no score.")
    say("To compare two such runs on a rubric: evidence-ledger blind build --help")
