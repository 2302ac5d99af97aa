from .suite_checks import *  # noqa: F403  # SHIM
