"""The store as a ledger folder: one SQLite database, a lock file and a checkpoint file."""
