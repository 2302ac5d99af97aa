import pytest

from evidence_ledger.audit.verify import verify_bundle
from tests.audit import history as histories
from tests.audit import task_forgeries
from tests.audit.forger import exported
from tests.golden.scenarios import Stage


@pytest.fixture(scope="session")
def history(tmp_path_factory):
    """Copy its folder before opening it."""
    return histories.write(tmp_path_factory.mktemp("history") / "ledger")


@pytest.fixture(scope="session")
def rewritten(tmp_path_factory):
    """The same key's other histories."""
    base = tmp_path_factory.mktemp("rewritten")
    return {name: histories.write(base / name, name) for name in ("response", "rejection", "run")}


@pytest.fixture(scope="session")
def judged(tmp_path_factory):
    return task_forgeries.write(tmp_path_factory.mktemp("judged") / "ledger")


@pytest.fixture(scope="session")
def everything(tmp_path_factory):
    """A ledger with runs of every protocol, and nothing redacted."""
    with Stage(tmp_path_factory.mktemp("everything") / "ledger") as stage:
        stage.record_all()
        bundle, last = exported(stage.ledger), stage.ledger.checkpoint()
    return histories.History(stage.folder, stage.vkey, bundle, last, last, stage.receipts)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="bundle.zip"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def check(history, saved):
    """Verifies the bytes of a bundle, by default with the key of `history`."""
    return lambda bundle, **given: verify_bundle(saved(bundle), **{"key": history.vkey} | given)
