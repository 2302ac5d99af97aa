"""Adopting the logs of other harnesses."""
