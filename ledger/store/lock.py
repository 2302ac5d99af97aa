"""The `lock` file, which lets one process write at a time.

SQLite's own locking is not enough: up to 3.51.2 it can corrupt a WAL database when one connection
checkpoints while another writes. Every commit, and so every checkpoint, happens under this lock.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..records.errors import Unavailable

_FIRST_PAUSE = 0.0002
_LONGEST_PAUSE = 0.005


def busy(seconds: float) -> Unavailable:
    return Unavailable(
        "ledger_busy",
        f"Another process has held the ledger for {seconds:g} s. Nothing was recorded; try again.",
    )


@contextmanager
def locked(path: Path, wait: float) -> Iterator[None]:
    # Each holder opens the file anew, so threads exclude each other as processes do.
    descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        deadline = time.monotonic() + wait
        pause = _FIRST_PAUSE
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise busy(wait) from None
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        yield
    finally:
        os.close(descriptor)
