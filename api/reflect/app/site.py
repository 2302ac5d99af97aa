"""The three pages as one app."""

from collections.abc import Sequence

from .capture_pages import CapturePages
from .models import Model
from .probes import Probe
from .recorder import Recorder
from .reflect_pages import ReflectPages
from .search_pages import SearchPages
from .shell import Shell


def build(
    recorder: Recorder, models: Sequence[Model], probes: Sequence[Probe], where: str
) -> Shell:
    app = Shell(where)
    app.register_blueprint(ReflectPages(recorder, models))
    app.register_blueprint(CapturePages(recorder.ledger, probes))
    app.register_blueprint(SearchPages(recorder, models))
    return app
