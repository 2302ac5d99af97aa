from .new_files import new_folder as new_folder  # SHIM
