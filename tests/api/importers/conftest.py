import pytest


@pytest.fixture
def folder(ledger, tmp_path):
    return tmp_path / "ledger"


@pytest.fixture
def adopt(cli, folder):
    """Adopts a log, and returns the report."""

    def run(log, *options, run="run"):
        return cli("adopt", log, "--run", run, "--ledger", folder, "--json", *options).json

    return run


@pytest.fixture
def refusal(cli, ledger, folder):
    """Requires that a log is refused with nothing recorded, and returns the message."""

    def run(log, *options, run="refused", code=1):
        before = ledger.checkpoint()
        ran = cli("adopt", log, "--run", run, "--ledger", folder, *options, code=code)
        assert (ran.out, ledger.checkpoint()) == ("", before)
        return ran.err

    return run
