from importlib import import_module

checks = import_module("evidence_ledger.runs.scorecard").Scorecard.gate_checks  # SHIM
