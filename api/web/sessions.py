from ..render.sessions import LINK_SECONDS as LINK_SECONDS  # SHIM
from ..render.sessions import Sessions as Sessions  # SHIM
