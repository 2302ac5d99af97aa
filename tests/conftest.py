import gc
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import settings

from tests.environments import WITHOUT_PANDAS
from tests.needs import lacking

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The workers already fill the cores, so a numerical library's further threads would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# As the command sets it, but from the start and not from the first test that runs one.
gc.set_threshold(20_000, 10, 100)

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"


# A worker takes neighbouring tests, so only one then loads torch. The last two are long, and at
# the end would leave the other cores idle.
_FIRST = (
    "test_real_model.py",
    "test_local_proxy.py",
    "test_a_model_in_this_process",
    "implementation_of_squad",
    "test_smoke.py",
    "test_packaging.py",
)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not any(name in item.nodeid for name in _FIRST))


@pytest.fixture(scope="session")
def shared():
    """Outside data, which is kept beside the checkout."""
    if not SHARED.is_dir():
        lacking("the outside data folder ../shared/data is absent")
    return SHARED


@pytest.fixture(scope="session")
def state_home(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="session", autouse=True)
def _processes_start_without_pandas():
    with mock.patch.dict(os.environ, WITHOUT_PANDAS):
        yield


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch, state_home):
    monkeypatch.setenv("XDG_STATE_HOME", str(state_home))
    for name in list(os.environ):
        if name.startswith(("EVIDENCE_LEDGER", "OPENAI_", "ANTHROPIC_", "JUDGE_")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def starter_folder(tmp_path_factory):
    """The starter suite. Copy it before changing it."""
    from evidence_ledger.api import starter

    folder = tmp_path_factory.mktemp("starter")
    starter.write(folder)
    return folder


@pytest.fixture(scope="session")
def starter(starter_folder):
    from evidence_ledger import read_suite

    return read_suite(starter_folder)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """What the migrations make. Applying them takes longer than most tests do."""
    from evidence_ledger.store.sqlite.database import DATABASE, SqliteStore

    SqliteStore(folder := tmp_path_factory.mktemp("empty")).create()
    return folder / DATABASE


@pytest.fixture
def ledger(tmp_path, empty_database):
    """A new ledger in tmp_path / "ledger"."""
    from evidence_ledger import Ledger
    from evidence_ledger.store.sqlite.database import SqliteStore

    with mock.patch.object(SqliteStore, "create", lambda s: shutil.copy(empty_database, s.folder)):
        made = Ledger.create(tmp_path / "ledger")
    with made:
        yield made


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and requires its exit code unless that is None."""
    from evidence_ledger.api.cli import main

    def run(*arguments, code=0):
        capsys.readouterr()
        ran = Ran(main([str(each) for each in arguments]), *capsys.readouterr())
        assert code in (None, ran.code), ran
        return ran

    return run


@pytest.fixture(scope="session")
def cli_process():
    """The same in a process of its own. Other keywords go to subprocess.run."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "evidence_ledger.api.cli", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        ran = Ran(done.returncode, done.stdout, done.stderr)
        assert code in (None, ran.code), ran
        return ran

    return run


@pytest.fixture
def work(monkeypatch):
    """Counts the events that are applied, and the steps that SQLite takes."""
    from evidence_ledger.runs.projections import Projector

    counts, apply, connect = Counter(), Projector.apply, sqlite3.connect

    def applying(*given):
        counts["events"] += 1
        return apply(*given)

    def connecting(*given, **named):
        connection = connect(*given, **named)
        connection.set_progress_handler(lambda: counts.update(["steps"]), 10)
        return connection

    monkeypatch.setattr(Projector, "apply", applying)
    monkeypatch.setattr(sqlite3, "connect", connecting)
    return counts
