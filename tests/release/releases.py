"""The releases that this code keeps its promises to, each installed from git history."""

import json
import select
import subprocess
import sys
import tarfile
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.environments import CHECKOUT, environment, install, run
from tests.needs import lacking, program

RELEASES = ["6f1e220"]
"""Commits, oldest first. Add each new release."""

PROGRAMS = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Version:
    """An installed version of the project: a release, or this code."""

    python: Path
    source: Path
    """Its checkout, with its own docs and tests."""

    @property
    def command(self):
        return self.python.with_name("evidence-ledger")

    def cli(self, *arguments, **options):
        """Run a command, whatever its exit code."""
        command = [self.command, *map(str, arguments)]
        options |= {"capture_output": True, "text": True, "timeout": 600, "env": environment()}
        return subprocess.run(command, **options)

    def program(self, name, *arguments, cwd):
        """Run one of `programs` with this version, and return the JSON that it prints."""
        command = [self.python, PROGRAMS / f"{name}.py", *map(str, arguments)]
        return json.loads(run(*command, cwd=cwd, env=environment()))

    @contextmanager
    def serving(self, *arguments):
        """Start a command that serves on a free loopback port, and yield its first line."""
        command = [self.command, *map(str, arguments), "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as process:
            try:
                assert select.select([process.stdout], [], [], 120)[0], "the server is silent"
                yield json.loads(process.stdout.readline())
            finally:
                process.kill()


THIS = Version(Path(sys.executable), CHECKOUT)


def installed_in(folder):
    return Version(folder / "venv/bin/python", folder / "source")


def install_release(commit, folder):
    """Install a commit in an environment of its own, under a new or empty folder."""
    folder.mkdir(exist_ok=True)
    release, archive = installed_in(folder), folder / "source.tar"
    asked = [program("git"), "-C", CHECKOUT, "archive", "--output", archive, commit]
    if subprocess.run(asked, capture_output=True, env=environment()).returncode:
        lacking(f"this clone's history lacks the release {commit}: git fetch --unshallow")
    with tarfile.open(archive) as tar:
        tar.extractall(release.source, filter="data")
    project = tomllib.loads((release.source / "pyproject.toml").read_text())["project"]
    install(release.source, project["dependencies"], folder / "venv")
    return release
