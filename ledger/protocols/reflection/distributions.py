from .cases import *  # noqa: F403  # SHIM
