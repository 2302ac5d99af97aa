from .shares import *  # noqa: F403  # SHIM
