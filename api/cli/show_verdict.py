from typing import Any

from ..render import verification
from .output import show as _show


def show_verdict(found: Any) -> None:  # SHIM
    _show(verification.of(found))
