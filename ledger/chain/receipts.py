from .checkpoints import *  # noqa: F403  # SHIM
