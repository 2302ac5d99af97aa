from .spreadsheet import RUN_COLUMNS as RUN_COLUMNS  # SHIM
from .spreadsheet import TRIAL_COLUMNS as TRIAL_COLUMNS  # SHIM
from .spreadsheet import finding_columns as finding_columns  # SHIM
from .spreadsheet import of_finding as of_finding  # SHIM
from .spreadsheet import of_run as of_run  # SHIM
