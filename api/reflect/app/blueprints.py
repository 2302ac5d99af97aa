"""The app's three sets of pages: Reflect, Capture and Reflect-Search."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flask import Blueprint, Response, request

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.discipline.protocol import NOTICE
from evidence_ledger.protocols.discipline.rules import SLOTS
from evidence_ledger.protocols.shared.characters import is_blank
from evidence_ledger.records.errors import InvalidInput, LedgerError, NotFound, Refused
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.views import RunView

from . import capture, human_corpus, search
from .capture import Probe
from .conversation import Conversation
from .models import Model
from .recorder import Recorder, Sitting, conclude, require_of
from .shell import Shell, download, page, see

_CHARACTERS = 20_000
_SHOWN = 50


def build(
    recorder: Recorder, models: Sequence[Model], probes: Sequence[Probe], where: str
) -> Shell:
    """The whole app. `where` names the ledger, at the foot of each page."""
    app = Shell(where)
    app.register_blueprint(ReflectPages(recorder, models))
    app.register_blueprint(CapturePages(recorder.ledger, probes))
    app.register_blueprint(SearchPages(recorder, models))
    return app


class ReflectPages(Blueprint):
    """The conversation, in which each turn's r can be edited and run again."""

    def __init__(self, recorder: Recorder, models: Sequence[Model]) -> None:
        super().__init__("reflect", __name__)
        self._models = models
        self._talk = Conversation(recorder, models[0])
        self.get("/")(self._show)
        self.post("/turns")(self._say)
        self.post("/turns/<int:number>")(self._run_again)
        self.post("/new")(self._start_over)

    def _show(self) -> Response:
        return page(
            "app_reflect.html", talk=self._talk, models=self._models, slots=SLOTS, most=_CHARACTERS
        )

    def _say(self) -> Response:
        ask = _text("ask")
        if is_blank(ask):
            raise InvalidInput("invalid_field", "Write a message first. Nothing was asked.")
        with self._my_turn() as talk:
            talk.say(ask)
        return see(f"/#turn-{len(talk.turns)}")

    def _run_again(self, number: int) -> Response:
        r = {slot: " ".join(_text(slot).split()) for slot in SLOTS}
        for slot, choices in SLOTS.items():
            if choices and r[slot] not in ("", *choices):
                raise InvalidInput("invalid_field", f"{slot}: choose {' or '.join(choices)}.")
        with self._my_turn() as talk:
            if not 0 < number <= len(talk.turns):
                raise NotFound("unknown_turn", "This conversation has no such turn.")
            talk.run_again(talk.turns[number - 1], {s: text for s, text in r.items() if text})
        return see(f"/#turn-{number}")

    def _start_over(self) -> Response:
        self._talk = Conversation(self._talk.recorder, self._talk.model, self._talk.live)
        return see("/")

    @contextmanager
    def _my_turn(self) -> Iterator[Conversation]:
        """Hold the conversation, once the form is seen to be current, and take its choices."""
        talk = self._talk
        with talk.busy:
            if request.form.get("position") != talk.position:
                message = "The conversation has moved on since this form was made."
                raise Refused("stale_form", f"{message} Nothing more was asked.")
            models = {str(place): model for place, model in enumerate(self._models)}
            if (chosen := request.form.get("model", "")) not in models:
                raise InvalidInput("invalid_field", "model: choose one of those listed.")
            talk.model, talk.live = models[chosen], bool(request.form.get("live"))
            yield talk


def _text(field: str) -> str:
    text = request.form.get(field, "").replace("\r\n", "\n")
    if len(text) > _CHARACTERS:
        raise InvalidInput("invalid_field", f"{field}: write at most {_CHARACTERS:,} characters.")
    return text


class CapturePages(Blueprint):
    """Paired counterfactuals, their export, and the attribution task. They outlive a restart."""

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
            for kind, suite in (("pairs", capture.SUITE), ("attribution", capture.TASK_SUITE))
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
        return see(f"/capture/pairs/{capture.begin_pairs(self._ledger, self._probes)}")

    def _show_pair(self, run: str) -> Response:
        view = require_of(self._ledger, run, capture.SUITE)
        pairs = capture.pairs(self._ledger, run)
        left = [pair for pair in pairs if not pair.answered and view["state"] == "open"]
        done = sum(pair.answered for pair in pairs)
        return page(
            "app_pair.html", run=view, left=left, done=done, total=len(pairs), ask=capture.PROMPT
        )

    def _answer_pair(self, run: str) -> Response:
        require_of(self._ledger, run, capture.SUITE)
        pairs = capture.pairs(self._ledger, run)
        pair = next((p for p in pairs if request.form.get("probe") in p.trials.values()), None)
        if pair is None:
            raise InvalidInput("invalid_field", "probe: this session has no such probe.")
        capture.answer_pair(self._ledger, run, pair, request.form)
        if all(each.answered for each in capture.pairs(self._ledger, run)):
            conclude(self._ledger, run)
        return see(f"/capture/pairs/{run}")

    def _stop(self, run: str) -> Response:
        require_of(self._ledger, run, capture.SUITE)
        conclude(self._ledger, run)
        return see(f"/capture/pairs/{run}")

    def _begin_task(self) -> Response:
        return see(f"/capture/attribution/{capture.begin_task(self._ledger)}")

    def _show_task(self, run: str) -> Response:
        view = require_of(self._ledger, run, capture.TASK_SUITE)
        events = capture.stimuli(self._ledger, run)
        if view["state"] == "open":
            return page("app_task.html", run=view, events=events, ask=capture.TASK_PROMPT)
        report: Keys = self._ledger.report(run)
        records = {record["trial"]: record for record in report["trials"]}
        track = report["profile"]["attribution"]
        return page("app_task_result.html", run=view, events=events, records=records, track=track)

    def _answer_task(self, run: str) -> Response:
        require_of(self._ledger, run, capture.TASK_SUITE)
        capture.answer_task(self._ledger, run, request.form)
        return see(f"/capture/attribution/{run}")


class SearchPages(Blueprint):
    """Starting a search, and the results of all searches in the ledger."""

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
                self._ledger.report(run["run"], trials=False) if "headline" in run else None,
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
        names = [run["run"] for run in self._runs() if "headline" in run]
        return download(search.csv(self._ledger, names), "reflect-search.csv", "text/csv")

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
