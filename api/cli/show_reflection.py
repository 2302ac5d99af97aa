from typing import Any

from ..render.protocols import reflection
from .output import show as _show


def show_smoke(found: Any) -> None:  # SHIM
    _show(reflection.smoke(found))
