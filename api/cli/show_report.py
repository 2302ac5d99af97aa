from typing import Any

from ..render import run_report, terminal


def show(ledger: Any, report: Any, *, breakdown: bool = True) -> None:  # SHIM
    terminal.show(run_report.of(ledger, report, breakdown))
