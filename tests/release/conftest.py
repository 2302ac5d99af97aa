import fcntl
import json
import os
import shutil

import pytest

from tests.release.releases import RELEASES, install_release, installed_in


@pytest.fixture(scope="session", params=RELEASES)
def commit(request):
    return request.param


@pytest.fixture(scope="session")
def once(commit, tmp_path_factory):
    """`once(name, make)` gives a folder that `make` fills once, for all of a run's workers."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"release-{commit}"
    root.mkdir(exist_ok=True)

    def made(name, make):
        folder, done = root / name, root / f"{name}.done"
        with (root / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                make(folder)
                done.touch()
        return folder

    return made


@pytest.fixture(scope="session")
def result_of(once):
    """`result_of(name, work)` gives the JSON that `work(folder)` returned, and that folder."""

    def result(name, work):
        folder = once(name, lambda new: (new / "result.json").write_text(json.dumps(work(new))))
        return json.loads((folder / "result.json").read_text()), folder

    return result


@pytest.fixture(scope="session")
def release(commit, once):
    return installed_in(once("installed", lambda folder: install_release(commit, folder)))


@pytest.fixture(scope="session")
def golden(release, result_of):
    return result_of("golden", lambda folder: release.program("golden", release.source, cwd=folder))


@pytest.fixture(scope="session")
def written(golden):
    """The folder that the release filled by `programs/golden.py`. Copy it before changing it."""
    return golden[1]


@pytest.fixture(scope="session")
def reports(golden):
    """The release's own report of each run there."""
    return golden[0]
