"""A script that runs programs under caps, as the first process of a sandbox.

It prints `ready`, and then a line of JSON, an `Outcome`, for each `Order` that it reads. When its
input ends, as when the command that started it dies, so does all that it started. It imports
nothing of this package, which the sandbox may not show.
"""

import ctypes
import json
import os
import re
import resource
import select
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn, TypedDict

MEMORY_BYTES = 2**30
DISK_BYTES = 64 * 2**20
OUTPUT_BYTES = 32 * 2**20
KEPT_BYTES = 8000
PROCESSES = 64
_OPEN_FILES = 256
_LOOK_SECONDS = 0.02
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_CHILD_SUBREAPER = 1, 4, 36
_FILE = "program.py"
_IS_SANDBOXED = os.getpid() == 1


class Order(TypedDict):
    source: str
    """The program's text. `math` has none."""
    stdin: str
    timeout: float
    """The seconds that it may compute or sleep. Waiting for a core is not counted."""
    patience: float
    """The seconds by the clock after which it is ended as `starved`, which is no verdict."""


class Outcome(TypedDict):
    ending: str
    """`finished`, `failed`, `left_early` or `starved`, or the cap that ended it: `time`,
    `memory`, `processes` or `output`."""
    exit_status: int
    """If negative, the signal that ended it."""
    seconds: float
    stdout: str
    """The last `KEPT_BYTES` of it, as of `stderr`."""
    stderr: str


def main(kind: str) -> None:
    # The first process of a sandbox gets only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # No program may reach this process's memory or pipes, or be lost sight of as an orphan.
    _prctl(_PR_SET_DUMPABLE, 0)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    # A library that cannot be read must fail the sandbox, and not each program that imports it.
    for folder in filter(os.path.isdir, sys.path):
        os.listdir(folder)
    if kind == "math":
        # What the library loads on first use is then shared by every fork.
        _is_equal(r"2\sqrt{2} + x", [r"\frac{1}{2}", "The answer is 5."])
    print("ready", flush=True)
    for line in sys.stdin:
        print(json.dumps(_run(kind, json.loads(line))), flush=True)


def _run(kind: str, order: Order) -> Outcome:
    for name, text in ((_FILE, order["source"]), ("stdin", order["stdin"])):
        with open(name, "wb") as file:
            file.write(text.encode())
    (stdout, stderr, proof), writers = zip(os.pipe(), os.pipe(), os.pipe(), strict=True)
    token, began = os.urandom(16), time.monotonic()
    if not (child := os.fork()):
        _become(kind, order, writers, token)
    for each in writers:
        os.close(each)
    output = _Output(stdout, stderr, proof)
    try:
        cap, status = _watch(child, order, output)
    finally:
        _end_all(child)
    while output.read(0):
        pass
    is_proved = kind != "python" or output.kept[proof] == token
    for each in output.kept:
        os.close(each)
    return {
        "ending": cap or ("failed" if status else "finished" if is_proved else "left_early"),
        "exit_status": status,
        "seconds": round(time.monotonic() - began, 3),
        "stdout": output.kept[stdout].decode(errors="replace"),
        "stderr": output.kept[stderr].decode(errors="replace"),
    }


class _Output:
    """The end of what came through each of a program's pipes."""

    def __init__(self, *pipes: int) -> None:
        self.kept = dict.fromkeys(pipes, b"")
        self.size = 0
        self._open = list(pipes)

    def read(self, seconds: float) -> bool:
        """Take what comes within these seconds, and return whether anything did."""
        ready = select.select(self._open, [], [], seconds if self._open else seconds / 20)[0]
        for pipe in ready:
            chunk = os.read(pipe, 65536)
            self.kept[pipe] = (self.kept[pipe] + chunk)[-KEPT_BYTES:]
            self.size += len(chunk)
            if not chunk:
                self._open.remove(pipe)
        return bool(ready) and self.size <= OUTPUT_BYTES


def _watch(child: int, order: Order, output: _Output) -> tuple[str | None, int]:
    """Wait until the program ends or passes a cap. Return that cap, and the exit status."""
    began = looked = time.monotonic()
    asleep = 0.0
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        output.read(_LOOK_SECONDS)
        if output.size > OUTPUT_BYTES:
            return "output", -signal.SIGKILL
        if (now := time.monotonic()) < looked + _LOOK_SECONDS:
            continue
        if select.select([sys.stdin], [], [], 0)[0]:
            sys.exit()
        threads, memory, computed, is_running = _usage()
        asleep, looked = asleep + (0 if is_running else now - looked), now
        passed = {
            "processes": threads > PROCESSES,
            "memory": memory > MEMORY_BYTES,
            "time": min(now - began, computed + asleep) > order["timeout"],
            "starved": now - began > order["patience"],
        }
        if cap := next(filter(passed.get, passed), None):
            return cap, -signal.SIGKILL
    return None, os.waitstatus_to_exitcode(ended[1])


def _descendants(pid: int) -> Iterator[tuple[int, int]]:
    """Every thread below a process, as (process, thread). Without /proc there are none."""
    parents = [pid]
    for parent in parents:
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{parent}/task"):
                if parent != pid:
                    yield parent, int(thread)
                with open(f"/proc/{parent}/task/{thread}/children") as file:
                    parents += map(int, file.read().split())


def _usage() -> tuple[int, int, float, bool]:
    """The program's threads, its resident bytes, its processor seconds, and whether it runs."""
    threads, is_running, ticks = 0, False, {}
    pages: dict[int, int] = {}
    for process, thread in _descendants(os.getpid()):
        with suppress(OSError, IndexError):
            own, whole = _stat(f"{process}/task/{thread}"), _stat(process)
            threads, is_running = threads + 1, is_running or own[0] in (b"R", b"D")
            pages[process] = max(pages.get(process, 0), int(own[21]))
            ticks[process] = sum(map(int, whole[11:15]))
    memory = sum(pages.values()) * resource.getpagesize()
    return threads, memory, sum(ticks.values()) / os.sysconf("SC_CLK_TCK"), is_running


def _stat(name: object) -> list[bytes]:
    """The fields of proc_pid_stat(5), from the third."""
    with open(f"/proc/{name}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()


def _end_all(child: int) -> None:
    """Kill and reap the program and all that it started, whatever session they have moved to."""
    with suppress(ChildProcessError):
        while True:
            strays = {process for process, _ in _descendants(os.getpid())}
            for target in [-1] if _IS_SANDBOXED else [-child, *strays]:
                with suppress(OSError):
                    os.kill(target, signal.SIGKILL)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(0.001)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _become(kind: str, order: Order, pipes: tuple[int, ...], token: bytes) -> NoReturn:
    """Turn this forked process into the program. It never returns to the warden's loop."""
    status, (stdout, stderr, proof), pid = 1, pipes, os.getpid()
    try:
        os.setsid()
        for number, pipe in enumerate((os.open("stdin", os.O_RDONLY), stdout, stderr)):
            os.dup2(pipe, number)
        _confine()
        if kind == "python":
            _execute(order["source"])
            if os.getpid() == pid:
                os.write(proof, token)
        elif kind == "math":
            print(int(_is_equal(**json.loads(order["stdin"]))))
        else:
            os.chmod(_FILE, 0o700)
            words = [f"./{_FILE}"] if order["source"].startswith("#!") else [sys.executable, _FILE]
            os.execv(words[0], words)
        status = 0
    except SystemExit as leaving:
        status = int(bool(leaving.code))
        print(f"The program called exit({leaving.code!r}) before its end.", file=sys.stderr)
    except BaseException as error:
        while (frames := error.__traceback__) and frames.tb_frame.f_globals is globals():
            error.__traceback__ = frames.tb_next
        sys.__excepthook__(type(error), error, error.__traceback__)
    finally:
        with suppress(BaseException):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _confine() -> None:
    """Set the caps that the kernel holds. The warden's looks add up what these count singly."""
    caps = {
        resource.RLIMIT_DATA: MEMORY_BYTES,
        resource.RLIMIT_FSIZE: DISK_BYTES,
        resource.RLIMIT_NOFILE: _OPEN_FILES,
        resource.RLIMIT_CORE: 0,
    }
    # Outside a sandbox this cap would count all of the user's processes.
    if _IS_SANDBOXED:
        caps[resource.RLIMIT_NPROC] = PROCESSES
    for name, most in caps.items():
        # It is refused where the cap is already lower.
        with suppress(ValueError):
            resource.setrlimit(name, (most, most))
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    _prctl(_PR_SET_DUMPABLE, 1)
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _execute(source: str) -> None:
    """Run Python text as the main module."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__, sys.argv = os.path.abspath(_FILE), [_FILE]
    sys.path.insert(0, os.getcwd())
    exec(compile(source, _FILE, "exec"), vars(module))


def _is_equal(answer: str, references: list[str]) -> bool:
    """Whether math-verify finds the answer equal to a reference."""
    import logging

    from math_verify import parse, verify

    # Its own time-outs go by the clock, so are left off. It would warn of that.
    logging.disable()

    def read(text: str) -> Any:
        return parse(f"${text.strip()}$" if _is_bare(text) else text, parsing_timeout=None)

    right = [parsed for each in references for parsed in read(each)]
    if not right:
        raise ValueError("math-verify finds no expression in the reference")
    return bool(verify(right, read(answer), timeout_seconds=None))


def _is_bare(text: str) -> bool:
    """Whether a text is a formula alone. Undelimited, math-verify would read only a part of it."""
    if re.search(r"\$|\\boxed|(?<!\\)\\[(\[]", text):
        return False
    outside_commands = re.sub(r"\\[A-Za-z]+(\{[^{}]*\})?", "", text.strip())
    has_words = re.search(r"[A-Za-z]{3}|\bis\b", outside_commands)
    return not (has_words and len(outside_commands.split()) > 1)


if __name__ == "__main__":
    main(sys.argv[1])
