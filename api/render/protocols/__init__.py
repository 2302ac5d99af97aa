"""How each protocol is shown. A protocol has a module here with a `VIEW`, and a line below."""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any, Generic, TypeVar

from evidence_ledger.protocols.contract import Keys

from ..blocks import Block, Text
from ..wording import clipped, problem_codes

# Modules are named, not imported, so that a command loads only the view that it needs.
MODULES = {
    "answers": ".answers",
    "decision": ".decision",
    "discipline": ".discipline",
    "graded": ".graded",
    "reflection": ".reflection",
    "review": ".review",
}

Findings = Callable[..., Sequence[Keys]]
"""Gives the first records of the run being shown, with the filters of `Ledger.findings`."""


Report = TypeVar("Report", bound=Keys)


class View(Generic[Report]):
    """What a protocol adds to reports, lists and exports. The defaults suit an unknown one."""

    columns: tuple[str, ...] = ()
    """The keys of a trial's record that CSV adds to those of every protocol."""
    listed: tuple[str, ...] = ()
    """The keys that lists of trials show."""
    label_filters: tuple[str, ...] = ()
    """The keys by which a page filters trials on one of the suite's labels."""
    comparable = False
    """Whether two runs can be compared. If so, the view gives `difference` and `differences`."""

    def answer(self, report: Report) -> Iterable[Block]:
        """The result in a line or two, which a report leads with."""
        yield Text(f"The figures of the protocol {clipped(report['protocol'])} are in its JSON.")

    def sections(self, report: Report, findings: Findings) -> Iterable[Block]:
        """The protocol's figures in full."""
        return ()

    def breakdown(self, report: Report) -> Iterable[Block]:
        """The figures by part of the suite, which a short report leaves out."""
        return ()

    def headline(self, figures: Keys, planned: int) -> str:
        """A run's `headline` in a few words, for lists of runs and for `verify`."""
        return ""

    def failure(self, record: Keys) -> tuple[str, str] | None:
        """The type and message with which a valid trial fails in JUnit, if it does."""
        return None

    def failures(self, report: Report) -> int:
        """How many trials have a `failure`."""
        return 0

    def difference(self, pair: Keys) -> Iterable[Block]:
        """One run minus another, in full."""
        return ()

    def differences(self, pairs: Sequence[Keys]) -> Iterable[Block]:
        """Several comparisons together."""
        return (block for pair in pairs for block in self.difference(pair))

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
