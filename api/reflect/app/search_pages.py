"""The Reflect-Search pages."""

import logging
import threading
from collections.abc import Sequence

from flask import Blueprint, Response, request

from evidence_ledger.protocols.discipline.audits import NOTICE
from evidence_ledger.records.errors import InvalidInput, LedgerError, Refused
from evidence_ledger.records.views import RunView

from ...client.connection import every
from ...web.summary import REPORTED
from . import search
from .capture import require_of
from .models import Model
from .recorder import Recorder, Sitting
from .shell import download, page, see

_SHOWN = 50


class SearchPages(Blueprint):
    """Results are read from the ledger, so those of `reflect search` are here too."""

    def __init__(self, recorder: Recorder, models: Sequence[Model]) -> None:
        super().__init__("search", __name__, url_prefix="/search")
        self._recorder = recorder
        self._ledger = recorder.ledger
        self._models = models
        self._sittings: list[Sitting] = []
        self._starting = threading.Lock()
        self.get("")(self._show)
        self.post("")(self._start)
        self.get("/results.csv")(self._export)
        self.get("/runs/<run>")(self._show_run)

    def _show(self) -> Response:
        running, runs = self._running(), self._runs()
        rows = [
            (
                run,
                self._ledger.report(run["run"], trials=False) if run["state"] in REPORTED else None,
            )
            for run in reversed(runs[-_SHOWN:])
        ]
        return page(
            "app_search.html",
            models=self._models,
            rows=rows,
            total=len(runs),
            running=running,
            asks=search.ASKS,
            notice=NOTICE,
        )

    def _start(self) -> Response:
        ticked = request.form.getlist("model")
        chosen = [model for place, model in enumerate(self._models) if str(place) in ticked]
        if not chosen:
            raise InvalidInput("invalid_field", "Choose at least one model. Nothing was asked.")
        with self._starting:
            if self._running():
                raise Refused("search_running", "A search is running. Wait for it to end.")
            self._sittings = search.plan(self._recorder, chosen)
        for sitting in self._sittings:
            threading.Thread(target=_collect, args=(sitting,), daemon=True).start()
        return see("/search")

    def _export(self) -> Response:
        names = [run["run"] for run in self._runs() if run["state"] in REPORTED]
        reports = [self._ledger.report(name, trials=False) for name in names]
        return download(search.csv(self._ledger, reports), "reflect-search.csv", "text/csv")

    def _show_run(self, run: str) -> Response:
        view = require_of(self._ledger, run, search.SUITE)
        report = self._ledger.report(run, trials=False)
        failures = [each for s in self._sittings if s.run == run for each in s.failures]
        return page(
            "app_search_run.html",
            run=view,
            report=report,
            asks=search.ASKS,
            texts=search.responses(self._ledger, run),
            failures=list(dict.fromkeys(failures)),
        )

    def _running(self) -> list[str]:
        return [each.run for each in self._sittings if self._recorder.is_collecting(each.run)]

    def _runs(self) -> list[RunView]:
        return list(every("runs", self._ledger.runs, protocol="discipline", suite=search.SUITE))


def _collect(sitting: Sitting) -> None:
    try:
        search.collect(sitting)
    except LedgerError as error:
        logging.getLogger(__name__).warning("Run %s stopped: %s", sitting.run, error.message)
