"""Sizing an import's atomic batches. Each holds up other writers while it is recorded."""

from collections.abc import Iterator
from time import monotonic

from evidence_ledger.records import limits
from evidence_ledger.records.interface import Connection

from .response_check import Item, chunked

FEWEST_ROWS = 100
_MOST_BYTES = 4 * limits.MIB
_LONGEST_SECONDS = 0.15
_CROWDED_SECONDS = 10


def batches(ledger: Connection, rows: Iterator[Item]) -> Iterator[list[Item]]:
    """Large batches are quicker, so they grow while they stay brief and nobody else writes."""
    from evidence_ledger.chain.checkpoints import Checkpoint  # It loads cryptography.

    size, events, crowded_until = FEWEST_ROWS, None, 0.0
    while batch := next(chunked(rows, size, _MOST_BYTES), None):
        began = monotonic()
        yield batch
        if len(batch) < FEWEST_ROWS:
            continue
        now = monotonic()
        before, events = events, Checkpoint.unverified(ledger.checkpoint()).size
        if before and events > before + len(batch):
            size, crowded_until = FEWEST_ROWS, now + _CROWDED_SECONDS
        elif before and now > crowded_until:
            fitting = len(batch) * _LONGEST_SECONDS / max(now - began, 0.001)
            size = max(FEWEST_ROWS, min(int(fitting), 2 * size, limits.BATCH_LINES))
