from .benchmark import briefing_for as briefing_for  # SHIM
from .benchmark import plan as plan  # SHIM
