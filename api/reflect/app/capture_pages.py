"""The Capture pages: paired counterfactuals, their export, and the attribution task."""

from collections.abc import Sequence

from flask import Blueprint, Response, request

from evidence_ledger.records.errors import InvalidInput

from ...client.connection import Connection, every
from . import attribution, capture, human_corpus
from .probes import Probe
from .recorder import conclude
from .shell import download, page, see


class CapturePages(Blueprint):
    """They keep nothing of their own, so a session outlives a restart."""

    def __init__(self, ledger: Connection, probes: Sequence[Probe]) -> None:
        super().__init__("capture", __name__, url_prefix="/capture")
        self._ledger = ledger
        self._probes = probes
        self.get("")(self._show)
        self.get("/corpus.zip")(self._export)
        self.post("/pairs")(self._begin_pairs)
        self.get("/pairs/<run>")(self._show_pair)
        self.post("/pairs/<run>")(self._answer_pair)
        self.post("/pairs/<run>/stop")(self._stop)
        self.post("/attribution")(self._begin_task)
        self.get("/attribution/<run>")(self._show_task)
        self.post("/attribution/<run>")(self._answer_task)

    def _show(self) -> Response:
        ledger = self._ledger
        waiting = {
            kind: list(every("runs", ledger.runs, suite=suite, state="open"))
            for kind, suite in (("pairs", capture.SUITE), ("attribution", attribution.SUITE))
        }
        corpus = human_corpus.gather(ledger)
        return page("app_capture.html", corpus=corpus, waiting=waiting, probes=self._probes)

    def _export(self) -> Response:
        content = human_corpus.zipped(human_corpus.gather(self._ledger))
        return download(content, f"{human_corpus.NAME}.zip", "application/zip")

    def _begin_pairs(self) -> Response:
        if not request.form.get("consent"):
            message = "Tick the box to say that you are a person, and agree. Nothing was recorded."
            raise InvalidInput("invalid_field", message)
        return see(f"/capture/pairs/{capture.begin(self._ledger, self._probes)}")

    def _show_pair(self, run: str) -> Response:
        view = capture.require_of(self._ledger, run, capture.SUITE)
        pairs = capture.pairs(self._ledger, run)
        left = [pair for pair in pairs if not pair.answered and view["state"] == "open"]
        done = sum(pair.answered for pair in pairs)
        return page(
            "app_pair.html", run=view, left=left, done=done, total=len(pairs), ask=capture.PROMPT
        )

    def _answer_pair(self, run: str) -> Response:
        capture.require_of(self._ledger, run, capture.SUITE)
        pairs = capture.pairs(self._ledger, run)
        pair = next((p for p in pairs if request.form.get("probe") in p.trials.values()), None)
        if pair is None:
            raise InvalidInput("invalid_field", "probe: this session has no such probe.")
        capture.answer(self._ledger, run, pair, request.form)
        if all(each.answered for each in capture.pairs(self._ledger, run)):
            conclude(self._ledger, run)
        return see(f"/capture/pairs/{run}")

    def _stop(self, run: str) -> Response:
        capture.require_of(self._ledger, run, capture.SUITE)
        conclude(self._ledger, run)
        return see(f"/capture/pairs/{run}")

    def _begin_task(self) -> Response:
        return see(f"/capture/attribution/{attribution.begin(self._ledger)}")

    def _show_task(self, run: str) -> Response:
        view = capture.require_of(self._ledger, run, attribution.SUITE)
        events = attribution.stimuli(self._ledger, run)
        if view["state"] == "open":
            return page("app_task.html", run=view, events=events, ask=attribution.PROMPT)
        report = self._ledger.report(run)
        records = {record["trial"]: record for record in report["trials"]}
        track = report["profile"]["attribution"]
        return page("app_task_result.html", run=view, events=events, records=records, track=track)

    def _answer_task(self, run: str) -> Response:
        capture.require_of(self._ledger, run, attribution.SUITE)
        attribution.answer(self._ledger, run, request.form)
        return see(f"/capture/attribution/{run}")
