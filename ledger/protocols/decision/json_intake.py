from .intake import *  # noqa: F403  # SHIM
