"""Free text with no reference, kept for a later review."""
