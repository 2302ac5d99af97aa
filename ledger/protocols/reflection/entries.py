from .tracks import *  # noqa: F403  # SHIM
