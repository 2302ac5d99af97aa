from .benchmark import collect as collect  # SHIM
