"""Starting the warden in bubblewrap, with a view of Python and the system's programs alone."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from evidence_ledger.records.runs import Cause

from ..provider import Failure
from . import warden

_START_SECONDS = 120
_NOBODY = 65534
# Not all of /usr: in containers, people's projects lie in /usr/src.
_SYSTEM = (
    *(f"{top}/{name}" for top in ("", "/usr") for name in ("bin", "sbin", "lib", "lib64")),
    *("/usr/libexec", "/usr/share", "/usr/local/bin", "/usr/local/lib"),
    *("/etc/alternatives", "/etc/ld.so.cache"),
)
_WARDEN = "/warden.py"


class Sandbox:
    """A running warden for one kind of metric. Unless `is_walled`, it runs as any process does."""

    def __init__(self, kind: str, is_walled: bool) -> None:
        self._scratch = TemporaryDirectory(prefix="evidence-ledger-", ignore_cleanup_errors=True)
        self._closing = threading.Lock()
        script = _WARDEN if is_walled else warden.__file__
        try:
            self._process = subprocess.Popen(
                [*(_walls() if is_walled else ()), sys.executable, "-P", script, kind],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=self._scratch.name,
                env=_environment("/tmp" if is_walled else self._scratch.name),
                start_new_session=True,
            )
        except OSError as error:
            self._scratch.cleanup()
            raise _broken("did not start", str(error)) from None

    def wait_until_ready(self) -> None:
        self._exchange(b"", b"ready\n", _START_SECONDS, "did not start")

    def run(self, order: warden.Order) -> warden.Outcome:
        line = json.dumps(order).encode() + b"\n"
        reply = self._exchange(line, b'{"ending"', order["patience"] + 5, "was lost")
        outcome: warden.Outcome = json.loads(reply)
        return outcome

    def close(self) -> None:
        """End the warden and all that it runs. Any thread may call this, and more than once."""
        assert self._process.stdin
        assert self._process.stdout
        with self._closing:
            with suppress(OSError):
                self._process.stdin.close()
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                self._kill()
            self._process.stdout.close()
            self._scratch.cleanup()

    def _kill(self) -> None:
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def _exchange(self, line: bytes, opening: bytes, seconds: float, otherwise: str) -> bytes:
        """Send a line, and return the reply that opens so. Any other lines are complaints."""
        assert self._process.stdin
        assert self._process.stdout
        (timer := threading.Timer(seconds, self._kill)).daemon = True
        timer.start()
        said = b""
        try:
            with suppress(OSError, ValueError):
                self._process.stdin.write(line)
                self._process.stdin.flush()
            for reply in self._process.stdout:
                if reply.startswith(opening) and reply.endswith(b"\n"):
                    return reply
                said = (said + reply)[-warden.KEPT_BYTES :]
        except ValueError:
            said = b"it was closed"
        finally:
            timer.cancel()
        self.close()
        why = said.decode(errors="replace").strip()
        raise _broken(otherwise, why or f"it ended with status {self._process.returncode}")


def is_installed() -> bool:
    return shutil.which("bwrap") is not None


def _broken(what: str, why: str) -> Failure:
    return Failure(Cause.PROVIDER_ERROR, f"The sandbox {what}: {why}", transient=True)


def _walls() -> list[str]:
    """The words that put a command in a sandbox."""
    bwrap, disk = shutil.which("bwrap") or "bwrap", str(warden.DISK_BYTES)
    view = _view()
    walls = [
        *(bwrap, "--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
        *("--as-pid-1", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"),
        *("--size", disk, "--tmpfs", "/dev/shm", "--size", disk, "--tmpfs", "/tmp", *view),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp"),
    ]
    if os.geteuid():
        return walls
    # The cap on processes does not bind root, so the sandbox is started by nobody. An outer one
    # gives that user a way to a Python that lies in a private folder, such as /root.
    return [
        *(bwrap, "--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"),
        *("--bind", "/proc", "/proc", "--dev", "/dev", "--dir", "/tmp"),
        *_view(Path(bwrap), Path(warden.__file__)),
        *("setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", *walls),
    ]


def _view(*more: Path) -> list[str]:
    """The read-only mounts. A prefix is never shown whole, since it may be the user's folder."""
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    python, real = Path(sys.executable), Path(sys.executable).resolve()
    names = (python, python.with_name("python"), python.with_name("python3"))
    links = {each for each in names if each != real and each.resolve() == real}
    wanted = {
        *map(Path, _SYSTEM),
        *(prefix / name for prefix in prefixes for name in ("lib", "lib64", "pyvenv.cfg")),
        *_libraries(),
        *(real, *links, *more),
    }
    shown = [each for each in wanted if each.exists() and wanted.isdisjoint(each.parents)]
    words = ["--ro-bind", warden.__file__, _WARDEN]
    for folder in sorted({parent for each in shown for parent in each.parents[:-1]}):
        words += ["--dir", str(folder)]
    for each in sorted(shown):
        # Python finds its standard library from where the link leads.
        words += ["--symlink", str(real)] if each in links else ["--ro-bind", str(each)]
        words.append(str(each))
    return words


def _libraries() -> list[Path]:
    """The folders of installed packages. The rest of `sys.path` may be the user's own files."""
    folders = (Path(each).absolute() for each in sys.path)
    return [each for each in folders if each.name in ("site-packages", "dist-packages")]


def _environment(home: str) -> dict[str, str]:
    elsewhere = (each for each in _libraries() if not each.is_relative_to(sys.prefix))
    return {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        "HOME": home,
        "TMPDIR": home,
        "LANG": "C.UTF-8",
        "PYTHONUTF8": "1",
        "PYTHONHASHSEED": "0",
        "PYTHONPATH": os.pathsep.join(map(str, elsewhere)),
        # A thread for each core would pass the cap on processes.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
