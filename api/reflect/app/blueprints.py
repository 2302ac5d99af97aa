"""The app's three sets of pages: Reflect, Capture and Reflect-Search."""

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flask import Blueprint, Response, request

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.discipline.protocol import NOTICE
from evidence_ledger.protocols.discipline.rules import SLOTS
from evidence_ledger.records.characters import is_blank
from evidence_ledger.records.errors import InvalidInput, LedgerError, NotFound, Refused
from evidence_ledger.records.interface import Connection, every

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
    app.register_blueprint(_reflect_pages(recorder, models))
    app.register_blueprint(_capture_pages(recorder.ledger, probes))
    app.register_blueprint(_search_pages(recorder, models))
    return app


def _reflect_pages(recorder: Recorder, models: Sequence[Model]) -> Blueprint:
    """The conversation, in which each turn's r can be edited and run again."""
    pages = Blueprint("reflect", __name__)
    current = Conversation(recorder, models[0])

    @pages.get("/")
    def show() -> Response:
        return page("app_reflect.html", talk=current, models=models, slots=SLOTS, most=_CHARACTERS)

    @pages.post("/turns")
    def say() -> Response:
        ask = _text("ask")
        if is_blank(ask):
            raise InvalidInput("invalid_field", "Write a message first. Nothing was asked.")
        with _my_turn(current, models) as talk:
            talk.say(ask)
        return see(f"/#turn-{len(talk.turns)}")

    @pages.post("/turns/<int:number>")
    def run_again(number: int) -> Response:
        r = {slot: " ".join(_text(slot).split()) for slot in SLOTS}
        for slot, choices in SLOTS.items():
            if choices and r[slot] not in ("", *choices):
                raise InvalidInput("invalid_field", f"{slot}: choose {' or '.join(choices)}.")
        with _my_turn(current, models) as talk:
            if not 0 < number <= len(talk.turns):
                raise NotFound("unknown_turn", "This conversation has no such turn.")
            talk.run_again(talk.turns[number - 1], {s: text for s, text in r.items() if text})
        return see(f"/#turn-{number}")

    @pages.post("/new")
    def start_over() -> Response:
        nonlocal current
        current = Conversation(recorder, current.model, current.live)
        return see("/")

    return pages


@contextmanager
def _my_turn(talk: Conversation, models: Sequence[Model]) -> Iterator[Conversation]:
    """Hold the conversation, once the form is seen to be current, and take its choices."""
    with talk.busy:
        if request.form.get("position") != talk.position:
            message = "The conversation has moved on since this form was made."
            raise Refused("stale_form", f"{message} Nothing more was asked.")
        if not (chosen := _chosen(models, [request.form.get("model", "")])):
            raise InvalidInput("invalid_field", "model: choose one of those listed.")
        talk.model, talk.live = chosen[0], bool(request.form.get("live"))
        yield talk


def _chosen(models: Sequence[Model], places: Sequence[str]) -> list[Model]:
    """The models that a form names by their places in the list."""
    return [model for place, model in enumerate(models) if str(place) in places]


def _text(field: str) -> str:
    text = request.form.get(field, "").replace("\r\n", "\n")
    if len(text) > _CHARACTERS:
        raise InvalidInput("invalid_field", f"{field}: write at most {_CHARACTERS:,} characters.")
    return text


def _capture_pages(ledger: Connection, probes: Sequence[Probe]) -> Blueprint:
    """Paired counterfactuals, their export, and the attribution task. They outlive a restart."""
    pages = Blueprint("capture", __name__, url_prefix="/capture")

    @pages.get("")
    def show() -> Response:
        waiting = {
            kind: list(every("runs", ledger.runs, suite=suite, state="open"))
            for kind, suite in (("pairs", capture.SUITE), ("attribution", capture.TASK_SUITE))
        }
        corpus = human_corpus.gather(ledger)
        return page("app_capture.html", corpus=corpus, waiting=waiting, probes=probes)

    @pages.get("/corpus.zip")
    def export() -> Response:
        content = human_corpus.zipped(human_corpus.gather(ledger))
        return download(content, f"{human_corpus.NAME}.zip", "application/zip")

    @pages.post("/pairs")
    def begin_pairs() -> Response:
        if not request.form.get("consent"):
            message = "Tick the box to say that you are a person, and agree. Nothing was recorded."
            raise InvalidInput("invalid_field", message)
        return see(f"/capture/pairs/{capture.begin_pairs(ledger, probes)}")

    @pages.get("/pairs/<run>")
    def show_pair(run: str) -> Response:
        view = require_of(ledger, run, capture.SUITE)
        pairs = capture.pairs(ledger, run)
        left = [pair for pair in pairs if not pair.answered and view["state"] == "open"]
        done = sum(pair.answered for pair in pairs)
        return page(
            "app_pair.html", run=view, left=left, done=done, total=len(pairs), ask=capture.PROMPT
        )

    @pages.post("/pairs/<run>")
    def answer_pair(run: str) -> Response:
        require_of(ledger, run, capture.SUITE)
        capture.answer_pair(ledger, run, request.form)
        return see(f"/capture/pairs/{run}")

    @pages.post("/pairs/<run>/stop")
    def stop(run: str) -> Response:
        require_of(ledger, run, capture.SUITE)
        conclude(ledger, run)
        return see(f"/capture/pairs/{run}")

    @pages.post("/attribution")
    def begin_task() -> Response:
        return see(f"/capture/attribution/{capture.begin_task(ledger)}")

    @pages.get("/attribution/<run>")
    def show_task(run: str) -> Response:
        view = require_of(ledger, run, capture.TASK_SUITE)
        events = capture.stimuli(ledger, run)
        if view["state"] == "open":
            return page("app_task.html", run=view, events=events, ask=capture.TASK_PROMPT)
        report: Keys = ledger.report(run)
        records = {record["trial"]: record for record in report["trials"]}
        track = report["profile"]["attribution"]
        return page("app_task_result.html", run=view, events=events, records=records, track=track)

    @pages.post("/attribution/<run>")
    def answer_task(run: str) -> Response:
        require_of(ledger, run, capture.TASK_SUITE)
        capture.answer_task(ledger, run, request.form)
        return see(f"/capture/attribution/{run}")

    return pages


def _search_pages(recorder: Recorder, models: Sequence[Model]) -> Blueprint:
    """Starting a search, and the results of all searches in the ledger."""
    pages = Blueprint("search", __name__, url_prefix="/search")
    ledger, starting = recorder.ledger, threading.Lock()
    sittings: list[Sitting] = []

    def running() -> list[str]:
        return [each.run for each in sittings if recorder.is_collecting(each.run)]

    @pages.get("")
    def show() -> Response:
        unfinished, runs = running(), search.runs_in(ledger)
        rows = [
            (run, ledger.report(run["run"], trials=False) if "headline" in run else None)
            for run in reversed(runs[-_SHOWN:])
        ]
        return page(
            "app_search.html",
            models=models,
            rows=rows,
            total=len(runs),
            running=unfinished,
            asks=search.ASKS,
            notice=NOTICE,
        )

    @pages.post("")
    def start() -> Response:
        nonlocal sittings
        if not (chosen := _chosen(models, request.form.getlist("model"))):
            raise InvalidInput("invalid_field", "Choose at least one model. Nothing was asked.")
        with starting:
            if running():
                raise Refused("search_running", "A search is running. Wait for it to end.")
            sittings = search.plan(recorder, chosen)
        for sitting in sittings:
            threading.Thread(target=_collect, args=(sitting,), daemon=True).start()
        return see("/search")

    @pages.get("/results.csv")
    def export() -> Response:
        names = [run["run"] for run in search.runs_in(ledger) if "headline" in run]
        return download(search.csv(ledger, names), "reflect-search.csv", "text/csv")

    @pages.get("/runs/<run>")
    def show_run(run: str) -> Response:
        return page(
            "app_search_run.html",
            run=require_of(ledger, run, search.SUITE),
            report=ledger.report(run, trials=False),
            asks=search.ASKS,
            texts=search.responses(ledger, run),
            failures=[*dict.fromkeys(why for s in sittings if s.run == run for why in s.failures)],
        )

    return pages


def _collect(sitting: Sitting) -> None:
    try:
        search.collect(sitting)
    except LedgerError as error:
        logging.getLogger(__name__).warning("Run %s stopped: %s", sitting.run, error.message)
