from ..render.wording import clipped as clipped  # SHIM
from ..render.wording import counted as counted  # SHIM
from ..render.wording import percent as percent  # SHIM
from ..render.wording import tally as tally  # SHIM
from .output import advise as advise  # SHIM
from .output import command as command  # SHIM
