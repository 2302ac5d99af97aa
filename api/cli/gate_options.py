from .comparing import FLAGS as FLAGS  # SHIM
from .comparing import Limits as Limits  # SHIM
from .comparing import gate_options as gate_options  # SHIM
