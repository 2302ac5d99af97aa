"""Unruly programs. Each is bounded in time, forks and bytes, even if no cap were to hold it."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import venv
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from evidence_ledger.api.collect import Failure
from evidence_ledger.api.collect.graders import programs, sandbox
from tests.api.collect.waiting import PATIENCE, until

pytestmark = pytest.mark.usefixtures("bubblewrap")
ALLOW = "--allow-programs"
either_way = pytest.mark.parametrize(
    "flags", [(ALLOW,), (ALLOW, "--no-sandbox")], ids=["sandbox", "none"]
)
SPIN = "import time\nwhile time.process_time() < {}: pass"


@pytest.fixture
def stray():
    """Code that leaves a process in a session of its own, and a way to find that process."""
    words = ["sleep", f"200.{random.SystemRandom().randrange(10**12)}"]

    def find():
        return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == words]

    find.code = f"import subprocess\nsubprocess.Popen({words}, start_new_session=True)\n"
    yield find
    for process in find():
        process.kill()


@either_way
def test_only_a_program_that_runs_to_its_end_passes(desk, flags):
    ways_out = [
        "import sys; sys.exit(0)",
        "raise SystemExit",
        "import os; os._exit(0)",
        "import atexit, os; atexit.register(os._exit, 0)",
        "import os, sys; sys.excepthook = lambda *_: os._exit(0)",
        "import os; os.execvp('true', ['true'])",
        "import os\nif os.fork(): os.wait(); os._exit(0)",
        "import os\nfor n in range(1, 20):\n try: os.write(n, b'1')\n except OSError: pass\n"
        "os._exit(0)",
    ]
    desk.programs("assert __name__ == '__main__'", *(f"{way}\nassert 1 == 2" for way in ways_out))
    desk.grade(*flags)
    assert desk.scores == [1] + [0] * len(ways_out)
    assert desk.endings[:4] == ["finished", "left_early", "left_early", "left_early"]


def test_the_outcome_says_why_a_program_failed(desk):
    desk.programs("print('so far')\nassert 1 == 2, 'one is not two'", "def f(:")
    desk.grade(ALLOW)
    failed, unparsed = desk.outcomes
    assert (desk.scores, failed["stdout"], failed["exit_status"]) == ([0, 0], "so far\n", 1)
    assert failed["stderr"].endswith("AssertionError: one is not two\n")
    assert "warden" not in failed["stderr"]
    assert "SyntaxError" in unparsed["stderr"]


@either_way
def test_a_program_that_loops_or_sleeps_is_ended(desk, flags):
    stops = "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)"
    deaf = "import os, time\nos.closerange(0, 99); time.sleep(20)"
    desk.programs(SPIN.format(20), "import time; time.sleep(20)", stops, deaf, timeout=0.3)
    desk.grade(*flags)
    assert (desk.scores, desk.endings) == ([0] * 4, ["time"] * 4)


@either_way
def test_memory_disk_and_output_are_capped(desk, flags):
    shared = "import mmap, time\nm = mmap.mmap(-1, 1300 << 20)\n"
    desk.programs(
        "x = bytearray(1500 << 20)",
        shared + "for n in range(0, len(m), 4096): m[n] = 1\ntime.sleep(20)",
        "with open('f', 'wb') as f:\n for _ in range(100): f.write(bytes(1 << 20))",
        "for _ in range(1000): print('x' * 100_000)",
    )
    desk.grade(*flags)
    assert (desk.scores, desk.endings) == ([0] * 4, ["failed", "memory", "failed", "output"])
    assert "MemoryError" in desk.outcomes[0]["stderr"]
    assert len(desk.outcomes[3]["stdout"]) <= 8000


def test_no_folder_takes_more_than_the_cap(desk):
    fill = "for n in range(100): open(f'{}/fill-{{n}}', 'wb', 0).write(bytes(1 << 20))"
    desk.programs(fill.format("."), fill.format("/dev/shm"))
    desk.grade(ALLOW)
    assert all("No space left" in outcome["stderr"] for outcome in desk.outcomes)


def test_nothing_else_can_be_written(desk):
    folders = ["/", "/dev", "/usr/lib", str(Path(os.__file__).parent)]
    desk.programs(f"import os\nassert not any(os.access(each, os.W_OK) for each in {folders})")
    desk.grade(ALLOW)
    assert desk.scores == [1]


FORKS = """import os, time
for made in range(100):
    print(made, flush=True)
    if not os.fork():
        time.sleep(20); os._exit(0)
time.sleep(5)"""


def test_the_kernel_refuses_a_fork_past_the_cap_even_to_root(desk):
    desk.programs(FORKS)
    desk.grade(ALLOW)
    (outcome,) = desk.outcomes
    assert "BlockingIOError" in outcome["stderr"]
    assert 55 < int(outcome["stdout"].split()[-1]) < 64


def test_without_a_sandbox_too_many_processes_end_the_program(desk):
    desk.programs(FORKS)
    desk.grade(ALLOW, "--no-sandbox")
    assert desk.endings == ["processes"]


def test_ordinary_programs_have_threads_processes_files_and_installed_packages(desk):
    desk.programs(
        "import multiprocessing\ndef f(n): return -n\n"
        "with multiprocessing.Pool(2) as pool: assert pool.map(f, [1]) == [-1]",
        "import threading, time; threading.Thread(target=time.sleep, args=[99]).start()",
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import ssl'], check=True)",
        "import pathlib; file = pathlib.Path('é'); assert not file.exists(); file.touch()",
        "import pathlib; file = pathlib.Path('é'); assert not file.exists(); file.touch()",
        "import click, sys; assert sys.stdin.read() == ''",
    )
    desk.grade(ALLOW)
    assert desk.scores == [1] * 6, desk.outcomes


def test_only_the_sandbox_keeps_a_program_from_the_network_and_the_key(desk):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        desk.programs(
            f"import socket; socket.create_connection({listener.getsockname()}, 5)",
            f"open({str(desk.bench.folder / 'signing.key')!r}).close()",
            f"open({__file__!r}).close()",
            f"open('/proc/{os.getpid()}/cmdline').close()",
        )
        desk.ledger.rescore("r", "bare", intake={"strip": True})
        desk.grade(ALLOW)
        assert desk.scores == [0] * 4
        assert all("FileNotFoundError" in each["stderr"] for each in desk.outcomes[1:])
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        words = ("grade", "bare", ALLOW, "--no-sandbox", "--json", "--ledger", desk.bench.folder)
        bare = desk.bench.cli(*words).json["metrics"]["m"]
    assert (bare["value"], bare["grading"]["settings"]["sandbox"]) == (1, "none")
    assert desk.figures["grading"]["settings"]["sandbox"] == "bubblewrap"


@either_way
def test_a_program_gets_none_of_the_environment(desk, flags, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    desk.programs("import os; print(os.environ)")
    desk.grade(*flags)
    assert "HOME" in desk.outcomes[0]["stdout"]
    assert "made-up" not in desk.outcomes[0]["stdout"]


def test_a_ledger_in_the_folder_of_the_virtual_environment_is_hidden(desk, tmp_path):
    venv.create(tmp_path, symlinks=True)
    desk.programs(f"import os, sys; print(sys.prefix, *sorted(os.listdir({str(tmp_path)!r})))")
    words = ["-m", "evidence_ledger.api.cli", "grade", "r", ALLOW, "--ledger", "ledger"]
    (packages,) = tmp_path.glob("lib/*/site-packages")
    sites = [each for each in sys.path if each.endswith("site-packages")]
    (packages / "ours.pth").write_text(
        "".join(f"import site; site.addsitedir({s!r})\n" for s in sites)
    )
    subprocess.run([tmp_path / "bin" / "python", *words], cwd=tmp_path, check=True)
    prefix, *seen = desk.outcomes[0]["stdout"].split()
    assert prefix == str(tmp_path)
    assert set(seen) <= {"bin", "lib", "lib64", "pyvenv.cfg"}


def test_a_program_cannot_end_or_speak_for_its_warden(desk):
    desk.programs(
        "import os, signal\nfor each in (signal.SIGINT, signal.SIGSTOP, signal.SIGKILL):\n"
        " os.kill(os.getppid(), each) if os.getppid() == 1 else 1 / 0",
        "import os; open(f'/proc/{os.getppid()}/fd/1', 'w')",
    )
    desk.grade(ALLOW)
    assert (desk.scores, desk.attempts) == ([1, 0], [1, 1])
    assert "PermissionError" in desk.outcomes[1]["stderr"]


@either_way
def test_no_process_outlives_its_trial(desk, flags, stray):
    desk.programs(stray.code, stray.code + "import time; time.sleep(20)", timeout=1)
    desk.grade(*flags)
    assert (desk.endings, stray()) == (["finished", "time"], [])


@either_way
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_no_process_outlives_the_command_and_no_trial_is_failed_by_it(desk, flags, stray, number):
    desk.programs(stray.code + "import time; time.sleep(200)", timeout=200)
    command = desk.bench.spawn("r", *flags, "--ledger", desk.bench.folder, command="grade")
    until(stray, every=0.1)
    command.send_signal(number)
    if number == signal.SIGINT:
        until(lambda: "press Ctrl-C again" in command.log.read_text())
        command.send_signal(number)
        assert (command.wait(PATIENCE), stray()) == (130, [])
    until(lambda: not stray(), every=0.1)
    assert (desk.runs["r.m"], desk.bench.events("response.received", "r.m")) == ("open", [])


def test_waiting_for_a_core_is_not_counted_as_time(desk, monkeypatch):
    monkeypatch.setattr(programs, "cores", lambda: 8)
    one_core = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    desk.programs(*[one_core + SPIN.format(0.4)] * 8, timeout=1)
    desk.grade(ALLOW)
    assert desk.scores == [1] * 8
    assert max(outcome["seconds"] for outcome in desk.outcomes) > 1


def test_a_program_that_never_got_its_time_is_a_failed_attempt_and_not_a_wrong_answer():
    with closing(programs.Grader("python", "", 30, programs.Programs(True))) as grader:
        call = grader.call_for({"input": {"program": SPIN.format(20)}})
        with pytest.raises(Failure, match="too busy"):
            call(0.2)


def test_every_core_has_a_program(desk, stray):
    count = len(os.sched_getaffinity(0))
    desk.programs(*[stray.code + "import time; time.sleep(200)"] * count, timeout=200)
    desk.bench.spawn("r", ALLOW, "--ledger", desk.bench.folder, command="grade")
    assert until(lambda: len(stray()) == count, every=0.1)


@pytest.fixture
def failing_bubblewrap(tmp_path, monkeypatch):
    """Makes every sandbox after so many fail to start."""

    def fail_after(count):
        starts, walls = iter(range(count)), sandbox._walls
        broken = [shutil.which("bwrap"), "--ro-bind", str(tmp_path / "absent"), "/"]
        monkeypatch.setattr(
            sandbox, "_walls", lambda: broken if next(starts, None) is None else walls()
        )
        return lambda: monkeypatch.setattr(sandbox, "_walls", walls)

    return fail_after


def test_a_sandbox_that_cannot_start_is_refused_before_anything_is_planned(
    desk, failing_bubblewrap
):
    desk.programs("pass")
    failing_bubblewrap(0)
    said = desk.grade(ALLOW, code=1).err
    assert "The sandbox did not start: bwrap:" in said
    assert list(desk.runs) == ["r"]


def test_a_sandbox_that_fails_midway_is_a_failed_attempt(desk, failing_bubblewrap):
    desk.programs(*["pass"] * 6)
    mend = failing_bubblewrap(3)
    desk.grade(ALLOW, code=3)
    assert set(desk.bench.causes("r.m")) == {"provider_error"}
    assert (desk.runs["r.m"], max(desk.attempts)) == ("open", 1)
    assert 'began with sandbox "bubblewrap"' in desk.grade(ALLOW, "--no-sandbox", code=2).err
    mend()
    desk.grade(ALLOW)
    assert desk.scores == [1] * 6


def test_without_bubblewrap_both_flags_are_needed(desk, monkeypatch, tmp_path):
    desk.programs("pass")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install bubblewrap" in desk.grade(ALLOW, code=1).err
    assert "add --allow-programs" in desk.grade("--no-sandbox", code=1).err
    assert list(desk.runs) == ["r"]
    desk.grade(ALLOW, "--no-sandbox")
    assert desk.scores == [1]
