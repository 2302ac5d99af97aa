from .arms import Choice as Choice  # SHIM
