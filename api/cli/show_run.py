from typing import Any

from ..render import run_report
from .output import show as _show


def show_plan(found: Any) -> None:  # SHIM
    _show([run_report.plan_facts(found)])
