"""Where a ledger is kept: one contract, and a folder for each back end."""
