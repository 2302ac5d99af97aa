import pytest

from evidence_ledger.api.reflect.app import blueprints, capture
from evidence_ledger.api.reflect.app.models import Catalogue
from evidence_ledger.api.reflect.app.recorder import Recorder
from tests.api.collect.vendors import serving
from tests.api.reflect.app.visiting import Visitor, obedient


@pytest.fixture
def vendor():
    with serving() as server:
        server.usual = obedient
        yield server


@pytest.fixture
def visit(ledger):
    """Starts the app in this process, and follows its link."""

    def start(*names, asked=capture.PROBES[:2], timeout=120, **catalogue):
        models = Catalogue(**catalogue).models(names or ["scripted"])
        app = blueprints.build(Recorder(ledger, timeout), models, asked, "here")
        return Visitor(app, ledger)

    return start
