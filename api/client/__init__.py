"""A ledger behind a URL, and choosing between that and a folder."""
