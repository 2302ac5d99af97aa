"""How each protocol is shown. A protocol has a module here with a `VIEW`, and a line below."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from importlib import import_module
from typing import Any, Generic, TypeVar

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.shared import prompts
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import TrialDetail

from ..blocks import Block, Notice, Text
from ..wording import clipped, problem_codes

# Modules are named, not imported, so that a command loads only the view that it needs.
MODULES = {
    "answers": ".answers",
    "decision": ".decision",
    "discipline": ".discipline",
    "graded": ".graded",
    "grading": ".grading",
    "reflection": ".reflection",
    "review": ".review",
    "task": ".task",
}

Findings = Callable[..., Sequence[Keys]]
"""Gives the first records of the run being shown, with the filters of `Ledger.findings`."""


Report = TypeVar("Report", bound=Keys)


class View(Generic[Report]):
    """What a protocol adds to reports, lists and exports. The defaults suit an unknown one."""

    ledger: Connection
    run: str
    """With `ledger`, the run that is shown. Only a view from `view_of` has them."""

    columns: tuple[str, ...] = ()
    """The keys of a trial's `flat` record that CSV adds to those of every protocol."""
    listed: tuple[str, ...] = ()
    """The keys that lists of trials show."""
    label_filters: tuple[str, ...] = ()
    """The keys by which a page filters trials on one of the suite's labels."""
    comparable = False
    """Whether two runs can be compared. If so, the view gives `difference` and `differences`."""
    judged = "Explanations"
    """What a report calls the verdicts that people gave with `judge`."""

    def answer(self, report: Report) -> Iterable[Block]:
        """The result in a line or two, which a report leads with."""
        yield Text(f"The figures of the protocol {clipped(report['protocol'])} are in its JSON.")

    def summary(self, report: Report) -> Iterable[Block]:
        """The few figures that follow the answer in a short report, in place of `sections`."""
        return ()

    def examples(self, report: Report, findings: Findings) -> Iterable[Block]:
        """A few trials with which a short report ends."""
        return ()

    def cautions(self, metric: str) -> Iterable[Notice]:
        """What qualifies one of the run's metrics, for a comparison or a gate on it."""
        return ()

    def graded_in(self, report: Report) -> dict[str, str]:
        """For each metric whose grader has finished, the run that holds its replies."""
        return {}

    def agreements(self, report: Keys) -> int | None:
        """How many valid trials agree, if each of them either does or does not."""
        return report.get("agreements")

    def sections(self, report: Report, findings: Findings) -> Iterable[Block]:
        """The protocol's figures in full."""
        return ()

    def breakdown(self, report: Report) -> Iterable[Block]:
        """The figures by part of the suite, which the demo leaves out."""
        return ()

    def headline(self, figures: Keys, planned: int) -> str:
        """A run's `headline` in a few words, for lists of runs and for `verify`."""
        return ""

    def failure(self, record: Keys) -> tuple[str, str] | None:
        """The type and message with which a valid trial fails in JUnit, if it does."""
        return None

    def failures(self, report: Report, records: Iterable[Keys]) -> int:
        """How many trials have a `failure`. The records are read only if need be."""
        return 0

    def difference(self, pair: Keys) -> Iterable[Block]:
        """One run minus another, in full."""
        return ()

    def differences(self, pairs: Sequence[Keys]) -> Iterable[Block]:
        """Several comparisons together."""
        return (block for pair in pairs for block in self.difference(pair))

    def flat(self, record: Keys) -> JsonObject:
        """A trial's record with a key for each of `columns`."""
        return dict(record)

    def listing(self) -> Sequence[str]:
        """The titles of `cells`."""
        return self.listed

    def cells(self, record: Keys) -> Sequence[str]:
        """What a list of trials shows of one."""
        return ["" if record.get(key) is None else clipped(record[key]) for key in self.listed]

    def verdict(self, record: Keys) -> str:
        """A trial's status, or for a valid one whether it agrees, where its protocol says."""
        if record["status"] != "valid" or record.get("agrees") is None:
            return str(record["status"])
        return "agrees" if record["agrees"] else "disagrees"

    def trial(self, record: Keys) -> Iterable[Block]:
        """What one trial's page adds to its record."""
        return ()

    def quotations(self, trial: TrialDetail) -> Iterable[tuple[str, str]]:
        """More of others' text that bears on a trial, each with its title."""
        return ()

    def turns(self, trial: TrialDetail) -> list[prompts.Message]:
        """A trial's input as messages. Empty if it reads as well on its own, as text or JSON."""
        given, is_template = trial["input"], self.is_template()
        turns = prompts.conversation(trial["prompt"] if is_template else prompts.PLAIN, True, given)
        has_image = not isinstance(turns[0]["content"], str)
        return turns if is_template or has_image or prompts.is_conversation(given) else []

    def is_template(self) -> bool:
        return self.ledger.trials(self.run, limit=1).get("template", False)

    def outcome(self, record: Keys) -> str:
        """What a trial's record says beyond its status, in a line."""
        said = [record["cause"] or problem_codes(record)]
        if record["status"] == "valid" and "agrees" in record:
            said.append("agrees" if record["agrees"] else "disagrees")
        said += [f"{k} {clipped(record[k])}" for k in self.listed if record.get(k) is not None]
        return ", ".join(filter(None, said))


def view(protocol: str) -> View[Any]:
    if protocol not in MODULES:
        return View()
    found: View[Any] = import_module(MODULES[protocol], __package__).VIEW
    return found


def view_of(ledger: Connection, run: Keys) -> View[Any]:
    """The view of one run, which may ask the ledger for more. `run` may be its report."""
    own = copy(view(run["protocol"]))
    own.ledger, own.run = ledger, run["run"]
    return own
