from .protocol import *  # noqa: F403  # SHIM
