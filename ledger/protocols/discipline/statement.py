from .rules import *  # noqa: F403  # SHIM
