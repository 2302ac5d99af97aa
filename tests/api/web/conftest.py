from types import SimpleNamespace

import pytest

from evidence_ledger import Ledger
from tests.api.render import gallery
from tests.api.web import world as made
from tests.golden.scenarios import Stage


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Tests may add runs and tokens to it, and change none that are there."""
    folder = tmp_path_factory.mktemp("web") / "ledger"
    with Stage(folder) as stage:
        stage.record_all()
    with Ledger(folder) as ledger:
        trial = made.hostile_runs(ledger)
        packet = made.review_for_a_person(ledger, "by-hand")["trial"]
        gallery.tasks(ledger)
        web = made.Web(ledger)
        yield SimpleNamespace(folder=folder, ledger=ledger, web=web, trial=trial, packet=packet)


@pytest.fixture
def web(ledger):
    return made.Web(ledger)
