from .metrics import *  # noqa: F403  # SHIM
