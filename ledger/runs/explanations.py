from .context import *  # noqa: F403  # SHIM
