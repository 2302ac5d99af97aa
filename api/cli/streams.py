from .output import say_all as say_all  # SHIM
from .output import say_document as say_document  # SHIM
from .output import say_json_lines as say_json_lines  # SHIM
from .output import say_under as say_under  # SHIM
