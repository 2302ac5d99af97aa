from .study import *  # noqa: F403  # SHIM
