from ...render.wording import number

figure = number  # SHIM
