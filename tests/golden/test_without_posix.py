"""An auditor on Windows can verify a bundle: here it runs with what Windows lacks removed."""

import subprocess
import sys

import pytest

from tests.environments import environment
from tests.golden.generate import SETS

LIKE_WINDOWS = """
import os, signal, socket, sys, time

for name in "crypt curses fcntl grp pty pwd readline resource syslog termios tty".split():
    sys.modules[name] = None
for module, names in {
    os: '''O_CLOEXEC O_DIRECTORY O_DSYNC O_NOFOLLOW O_NONBLOCK O_SYNC O_TMPFILE chown fchmod fchown
        fdatasync fork fstatvfs getegid geteuid getgid getpgid getuid killpg lockf mkfifo
        posix_fadvise posix_fallocate pread pwrite register_at_fork sched_getaffinity sendfile
        setsid statvfs sync sysconf uname''',
    signal: '''SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGUSR1 SIGUSR2 SIGWINCH alarm
        pthread_sigmask setitimer''',
    socket: "AF_UNIX",
    time: "clock_gettime tzset",
}.items():
    for name in names.split():
        vars(module).pop(name, None)

from evidence_ledger import Client, LedgerError, Submission
from evidence_ledger.api.cli import main
import evidence_ledger.api.files.timestamps
sys.exit(main())
"""


def like_windows(*arguments):
    """There, text is not UTF-8 unless a program says so."""
    strict = ["-P", "-X", "warn_default_encoding", "-W", "error::EncodingWarning"]
    command = [sys.executable, *strict, "-c", LIKE_WINDOWS, *arguments]
    legacy = environment(PYTHONIOENCODING="cp1252")
    return subprocess.run(command, capture_output=True, encoding="cp1252", env=legacy, timeout=300)


@pytest.mark.parametrize("golden", sorted(SETS.iterdir()), ids=lambda path: path.name)
@pytest.mark.parametrize(
    ("bundle", "flags", "code"), [("whole.zip", [], 0), ("redacted.zip", ["--json"], 3)]
)
def test_a_bundle_of_every_protocol_verifies(golden, bundle, flags, code):
    kept = ["--checkpoint", golden / "earlier.checkpoint", "--receipts", golden / "receipts.jsonl"]
    key = (golden / "vkey").read_text()
    done = like_windows("verify", golden / bundle, "--key", key, *kept, *flags)
    assert (done.returncode, done.stderr) == (code, "")


def test_a_damaged_bundle_fails(tmp_path):
    (tmp_path / "cut.zip").write_bytes((min(SETS.iterdir()) / "whole.zip").read_bytes()[:-100])
    done = like_windows("verify", tmp_path / "cut.zip")
    assert (done.returncode, done.stderr) == (2, "")


def test_a_ledger_folder_does_need_posix(tmp_path):
    done = like_windows("init", tmp_path / "ledger")
    assert done.returncode == 1
    assert "fcntl" in done.stderr
