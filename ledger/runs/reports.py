from .scorecard import *  # noqa: F403  # SHIM
