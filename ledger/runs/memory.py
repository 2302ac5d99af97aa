from .state import *  # noqa: F403  # SHIM
