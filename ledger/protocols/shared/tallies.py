from .agreement import *  # noqa: F403  # SHIM
