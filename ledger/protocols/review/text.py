from .output import *  # noqa: F403  # SHIM
