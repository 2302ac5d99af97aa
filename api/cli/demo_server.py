"""The demo's server: `serve` in a child process, which never outlives its parent."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from evidence_ledger.records.errors import Fault, Unavailable

_PATIENCE_SECONDS = 120


@contextmanager
def serving(ledger: Path) -> Iterator[str]:
    """Serve a ledger on a free loopback port, and give its URL."""
    command = [sys.executable, "-P", "-m", __name__, "serve", f"--ledger={ledger}"]
    command += ["--host=127.0.0.1", "--port=0", "--json", "--quiet"]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log) as child,
    ):
        try:
            assert child.stdout
            spoke = select.select([child.stdout], [], [], _PATIENCE_SECONDS)[0]
            if not (line := child.stdout.readline() if spoke else b""):
                log.seek(0)
                said = log.read().decode(errors="replace").splitlines()[-5:]
                faults = [Fault("serve", each) for each in said]
                raise Unavailable("no_server", "The demo's server did not start.", faults)
            yield json.loads(line)["url"]
        finally:
            child.terminate()
            try:
                child.wait(_PATIENCE_SECONDS)
            finally:
                child.kill()


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """SIGTERM then clears up as Ctrl-C does. Only the main thread can arrange that."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _stop_with_parent() -> None:
    """The parent holds the other end of stdin, which closes even when it is killed."""
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from . import main

    threading.Thread(target=_stop_with_parent, daemon=True).start()
    raise SystemExit(main())
