from .exports import write as write  # SHIM
