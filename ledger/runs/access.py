from .permissions import *  # noqa: F403  # SHIM
