"""The web interface."""

from ..render import markup as rendering  # SHIM

__all__ = ["rendering"]  # SHIM
