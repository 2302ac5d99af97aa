"""A real `serve` process on loopback."""

import json
import os
import select
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

PATIENCE = 120


@dataclass
class Server:
    url: str
    process: subprocess.Popen
    _stderr: IO[bytes]
    announced: dict

    @property
    def address(self):
        host, _, port = self.url.removeprefix("http://").rpartition(":")
        return host, int(port)

    def log_text(self):
        return _written(self._stderr)

    def log(self):
        """The entries so far."""
        return [json.loads(line) for line in self.log_text().split("\n")[:-1]]


@contextmanager
def running(folder, *flags, python=sys.executable, **options):
    """Serves the ledger in `folder`, if any, on a free port. Other keywords go to Popen."""
    command = [python, "-m", "evidence_ledger.api.cli", "serve", "--json", "--port", "0"]
    command += [*(["--ledger", str(folder)] if folder else ()), *map(str, flags)]
    with (
        tempfile.TemporaryFile() as stderr,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, **options) as process,
    ):
        try:
            spoke = select.select([process.stdout], [], [], PATIENCE)[0]
            line = process.stdout.readline() if spoke else b""
            assert line, f"the server did not start: {_written(stderr)}"
            yield Server(json.loads(line)["url"], process, stderr, json.loads(line))
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()


def _written(file):
    """Read without moving the position, which the server shares."""
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0).decode()
