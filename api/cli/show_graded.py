from typing import Any

from ..render import terminal
from ..render.protocols.graded import VIEW
from ..render.protocols.graded import figures as figures  # SHIM


def show(report: Any) -> None:  # SHIM
    terminal.show(VIEW.sections(report, list))
