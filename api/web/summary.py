REPORTED = ("scored", "closed", "abandoned")  # SHIM
