from .projections import *  # noqa: F403  # SHIM
