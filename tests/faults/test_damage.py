"""Damage is named, and never served as a result."""

from functools import partial

import pytest

from evidence_ledger import Ledger
from evidence_ledger.records.access import Action
from evidence_ledger.records.errors import IntegrityError
from evidence_ledger.records.runs import Submission
from evidence_ledger.runs.projections import Projector
from evidence_ledger.service.ledger import Holder
from tests.api.web.world import Web
from tests.faults.damage import RUNS, Original, damage_pages
from tests.service.kit import answer, database, folder_of, plan, refused, suite

OPEN = "(SELECT seq FROM runs WHERE name = 'open')"

UNANSWER = "UPDATE trials SET response_seq = NULL"
RAISE_THE_HEADLINE = """UPDATE runs SET headline = json_set(headline, '$.agreements', 9)
    WHERE name = 'scored'"""
EDITS = {
    RAISE_THE_HEADLINE: "runs",
    "UPDATE runs SET headline = '{}' WHERE name = 'given-up'": "report scored",
    "UPDATE runs SET headline = NULL WHERE name = 'scored'": "runs",
    "UPDATE runs SET headline = '{' WHERE name = 'scored'": "runs",
    "UPDATE runs SET headline = '[1]' WHERE name = 'scored'": "runs",
    "UPDATE runs SET headline = '{\"agreements\":9}' WHERE name = 'open'": "runs",
    "UPDATE runs SET headline = '{\"agreements\":9}' WHERE name = 'sealed'": "runs",
    "UPDATE runs SET headline = NULL, report_seq = NULL WHERE name = 'given-up'": "runs",
    "UPDATE runs SET headline = json_set(headline, '$.interval[0]', 0.9)": "runs",
    "UPDATE runs SET headline = json_set(headline, '$.agreements', json('true'))": "runs",
    "UPDATE runs SET seq = -9 WHERE name = 'given-up'": "runs",
    "UPDATE runs SET seq = 999 WHERE name = 'scored'": "runs",
    "UPDATE runs SET valid = 9 WHERE name = 'scored'": "runs",
    "UPDATE runs SET valid = 9 WHERE name = 'sealed'": "run sealed",
    "UPDATE runs SET valid = 9 WHERE name = 'open'": "report scored",
    "UPDATE runs SET invalid = 0 WHERE name = 'open'": "runs",
    "UPDATE runs SET planned = 3 WHERE name = 'open'": "run open",
    "UPDATE runs SET planned = 3 WHERE name = 'scored'": "runs",
    "UPDATE runs SET rejections = 0 WHERE name = 'open'": "run open",
    "UPDATE runs SET later_rejections = 2 WHERE name = 'scored'": "report scored",
    "UPDATE runs SET valid = 'x'": "runs",
    "UPDATE runs SET stray_rejections = 'x'": "rejections open",
    "UPDATE runs SET retracted = 0": "report withdrawn",
    "UPDATE runs SET state = 'scored' WHERE name = 'given-up'": "runs",
    "UPDATE runs SET state = 'sealed' WHERE name = 'open'": "runs",
    "UPDATE runs SET report_seq = (SELECT max(report_seq) FROM runs)": "report scored",
    "UPDATE runs SET plan = replace(plan, 'model', 'other')": "runs",
    "UPDATE runs SET plan = replace(plan, ':true', ':false')": "runs",
    'UPDATE runs SET settings = \'{"model":"other"}\'': "trials open",
    "UPDATE runs SET suite = 'other' WHERE name = 'given-up'": "report scored",
    "UPDATE runs SET name = 'other' WHERE name = 'given-up'": "runs",
    "DELETE FROM runs WHERE name = 'given-up'": "report scored",
    "UPDATE suites SET definition = replace(definition, 'odd?', 'not?')": "trials open",
    "UPDATE suites SET cases = 1": "suites",
    "DELETE FROM suites WHERE name = 'g'": "report scored",
    "DELETE FROM overlaps": "report scored",
    "DELETE FROM overlaps WHERE other > suite": "report scored",
    "UPDATE inputs SET input = '7' WHERE position = 1": "trials open",
    "UPDATE inputs SET position = -1 WHERE position = 1": "trial scored 1",
    "UPDATE inputs SET input = (SELECT max(input) FROM inputs)": "trial scored 1",
    "UPDATE cases SET id = 'other' WHERE position = 1": "trials open",
    "DELETE FROM cases WHERE position = 1": "trials open",
    "UPDATE trials SET position = 5 WHERE position = 1": "trials open",
    "UPDATE trials SET status = 'valid' WHERE status = 'invalid'": "trials open",
    "UPDATE trials SET response_seq = response_seq + 1": "responses scored",
    "UPDATE trials SET finding = replace(finding, 'unknown_label', 'empty')": "trial scored 2",
    f"{UNANSWER}, status = NULL WHERE position = 1": "trials open",
    "DELETE FROM trials WHERE position = 1": "trial scored 1",
    "UPDATE trials SET dormant = 1 WHERE position = 7": "trials open",
    "UPDATE remarks SET content = replace(content, 'Rehearsed', 'Fine')": "report withdrawn",
    "UPDATE remarks SET data = '{'": "rejections open",
    "DELETE FROM remarks WHERE type = 'run.retracted'": "report withdrawn",
    "DELETE FROM remarks WHERE type = 'run.annotated'": "report scored",
    "DELETE FROM remarks WHERE type = 'submission.rejected'": "rejections scored",
    "UPDATE grants SET role = 'operator'": "tokens",
    "UPDATE grants SET role = 'nobody'": "tokens",
    "DELETE FROM grants WHERE revoked": "tokens",
    "UPDATE grants SET id = '' WHERE revoked": "tokens",
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Original(tmp_path_factory.mktemp("damage"))


@pytest.fixture
def folder(original, tmp_path):
    return original.copy(tmp_path / "copy")


def edit(folder, statement):
    with database(folder) as db:
        assert db.execute(statement).rowcount


def test_an_undamaged_copy_gives_the_same_answers(original, folder):
    assert original.examine(folder) == ([], [])
    assert original.verdict(folder).failures == []


@pytest.mark.parametrize("statement", EDITS)
def test_an_edited_projection_is_named_and_not_served(original, folder, statement):
    edit(folder, statement)
    named, wrong = original.examine(folder)
    assert wrong == []
    assert EDITS[statement] in named


def test_an_edit_under_a_process_that_has_checked_the_row_is_named_and_mended(original, folder):
    with Ledger(folder) as ledger:
        before = ledger.runs()
        edit(folder, RAISE_THE_HEADLINE)
        with refused("ledger_damaged", IntegrityError) as caught:
            ledger.runs()
        assert 'run "scored"' in str(caught.value)
        assert [each.code for each in original.verdict(folder).failures] == ["wrong_projection"]
        ledger.rebuild()
        assert ledger.runs() == before


def test_no_list_of_runs_shows_an_edited_headline(folder, cli):
    commands = [["runs", *flags] for flags in ([], ["--json"], ["--format", "csv"])]
    with Ledger(folder) as ledger:
        web, token = Web(ledger), ledger.create_token("reader")["token"]
        browser, bearer = web.holding(token), {"Authorization": f"Bearer {token}"}
        asks = [partial(browser.get, path) for path in ("/", "/runs/scored")]
        for path in ("/v1/runs", "/v1/runs?format=csv", "/v1/runs/scored", "/metrics"):
            asks.append(partial(web.app.test_client().get, path, headers=bearer))

        def all_are_served():
            assert {ask().status_code for ask in asks} == {200}
            for command in commands:
                assert "scored" in cli(*command, "--ledger", folder).out

        all_are_served()
        edit(folder, RAISE_THE_HEADLINE)
        for reply in (ask() for ask in asks):
            assert (reply.status_code, "differs from its events" in reply.text) == (500, True)
        for command in commands:
            ran = cli(*command, "--ledger", folder, code=2)
            assert 'the projection of run "scored"' in ran.err
            assert "agreements" not in ran.out
        cli("rebuild", "--ledger", folder)
        all_are_served()


def test_a_damaged_page_is_named_and_not_served(original, tmp_path):
    noticed = 0
    for number, named, wrong in damage_pages(original, tmp_path / "copy", seed=1):
        assert wrong == [], f"page {number}"
        if named:
            noticed += 1
            assert number % 4 or original.verdict(tmp_path / "copy").exit_code == 2
    assert noticed > 20


def drop_from_the_index(folder, kind, run):
    """The index is made without that event, and then passed off as whole."""
    whole = "CREATE INDEX events_by_run ON events (run, seq)"
    with database(folder) as db:
        first = "SELECT min(seq) FROM events WHERE type = ? AND run IS ?"
        (seq,) = db.execute(first, (kind, run)).fetchone()
        db.executescript(f"DROP INDEX events_by_run; {whole} WHERE seq != {seq}")
        db.execute("PRAGMA writable_schema = ON")
        db.execute("UPDATE sqlite_master SET sql = ? WHERE name = 'events_by_run'", (whole,))


@pytest.mark.parametrize(
    ("kind", "run", "ask"),
    [
        ("trial.failed", "sealed", lambda ledger, _: ledger.events(run="sealed")),
        ("trial.failed", "sealed", lambda ledger, _: ledger.score("sealed")),
        ("response.received", "scored",
         lambda ledger, o: ledger.redact("scored", "Private.", trial=o.trials["scored"][0])),
        ("run.retracted", "withdrawn", lambda ledger, _: ledger.events(run="withdrawn")),
        ("access.granted", None, lambda ledger, _: ledger.tokens()),
    ],
)  # fmt: skip
def test_an_event_that_the_index_has_lost_is_never_left_out(original, folder, kind, run, ask):
    drop_from_the_index(folder, kind, run)
    with Ledger(folder) as ledger, refused("ledger_damaged", IntegrityError) as caught:
        ask(ledger, original)
    assert original.verdict(folder).exit_code == 2
    # The error is still held, and with it a half-read cursor, which must keep no writer out.
    with Ledger(folder, wait=1) as ledger:
        ledger.rebuild()
    assert "damaged" in str(caught.value)
    assert original.examine(folder) == ([], [])


def test_the_events_of_a_run_are_all_that_the_log_has_of_it(original):
    log = original.answers["events"]["events"]
    for run in RUNS:
        assert original.answers[f"events {run}"]["events"] == [e for e in log if e["run"] == run]


def _respond(ledger, original):
    ledger.respond("open", original.trials["open"][1], b"odd")


def _respond_late(ledger, original):
    ledger.respond("sealed", original.trials["sealed"][5], b"odd")


@pytest.mark.parametrize(
    ("statement", "write"),
    [
        ("UPDATE runs SET state = 'open'", _respond_late),
        ("UPDATE suites SET definition = replace(definition, '\"odd\"', '\"x\"')",
         lambda ledger, o: ledger.respond("open", o.trials["open"][5], b"odd")),
        (f"{UNANSWER} WHERE run = {OPEN}", _respond),
        ("UPDATE trials SET response_seq = response_seq - 1 WHERE position = 1",
         lambda ledger, o: ledger.respond("open", o.trials["open"][1], b"even")),
        ("UPDATE cases SET id = 'other' WHERE position = 5",
         lambda ledger, _: ledger.respond_many("open", [Submission(b"odd", case="other")])),
        ("UPDATE runs SET valid = 9 WHERE name = 'open'", lambda ledger, _: ledger.seal("open")),
        ("DELETE FROM runs WHERE name = 'given-up'",
         lambda ledger, o: ledger.plan(o.answers["suites"]["suites"][0]["id"], "given-up", "m")),
        ("UPDATE grants SET revoked = 0",
         lambda ledger, o: Holder.of(ledger, o.revoked["token"], Action.READ, None)),
        ("UPDATE grants SET role = 'operator'",
         lambda ledger, o: Holder.of(ledger, o.token["token"], Action.OPERATE, None)),
    ],
)  # fmt: skip
def test_nothing_is_recorded_or_allowed_on_an_edited_projection(original, folder, statement, write):
    edit(folder, statement)
    with Ledger(folder) as ledger:
        with refused("ledger_damaged", IntegrityError):
            write(ledger, original)
        ledger.rebuild()
        assert ledger.checkpoint() == original.answers["checkpoint"]
    assert original.verdict(folder).failures == []


def test_no_response_is_judged_against_an_edited_input(ledger, starter, tmp_path):
    ledger.plan(ledger.register(starter)["id"], "r", "model")
    (trial,) = ledger.trials("r", limit=1)["trials"]
    edit(tmp_path / "ledger", "UPDATE inputs SET input = json_set(input, '$.evaluation_id', 'x')")
    with refused("ledger_damaged", IntegrityError):
        ledger.respond("r", trial["trial"], answer(trial["input"], "hold"))


def test_a_trial_that_was_wiped_and_answered_again_is_never_scored(original, folder):
    """Only a search of the log could refuse the second response itself."""
    wiped = "attempt = NULL, actor = NULL, via = NULL, status = NULL, finding = NULL, call = NULL"
    edit(folder, f"{UNANSWER}, {wiped} WHERE run = {OPEN} AND position = 1")
    with Ledger(folder) as ledger:
        _respond(ledger, original)
        ledger.seal("open")
        for _ in ("as it is", "rebuilt"):
            with refused("ledger_damaged", IntegrityError):
                ledger.score("open")
            ledger.rebuild()
    assert original.verdict(folder).exit_code == 2


@pytest.mark.parametrize("ending", ["seal", "abandon"])
def test_rejections_in_a_row_are_counted_on_their_side_of_the_end(ledger, ending):
    def reject(*names):
        ledger.respond_many("r", [Submission(name.encode(), name) for name in names])

    plan(ledger)
    reject("a", "b", "c")
    ledger.seal("r") if ending == "seal" else ledger.abandon("r", "Enough.")
    reject("d", "e")
    assert ledger.run("r")["context"]["later_rejections"] == 2
    reject("f", "g", "h")
    with Ledger(folder_of(ledger)) as fresh:
        for each in (ledger, fresh):
            view = each.run("r")
            assert (view["rejections"], view["context"]["later_rejections"]) == (8, 5)
    edit(folder_of(ledger), "UPDATE runs SET rejections = 4, later_rejections = 4")
    with refused("ledger_damaged", IntegrityError):
        ledger.run("r")


def test_a_page_or_a_receipt_replays_few_events_however_large_the_run(ledger, monkeypatch):
    *answered, last = plan(ledger, over=suite(range(500)))
    for body in (b"even", b"refused"):
        ledger.respond_many("r", [Submission(body, trial) for trial in answered])
    replayed, apply = [], Projector.apply

    def counting(self, event, *rest):
        replayed.append(event.seq)
        apply(self, event, *rest)

    monkeypatch.setattr(Projector, "apply", counting)
    for ask in (
        lambda fresh: fresh.runs(),
        lambda fresh: fresh.trials("r", limit=5),
        lambda fresh: fresh.rejections("r", limit=5),
        lambda fresh: fresh.respond("r", last, b"odd"),
    ):
        replayed.clear()
        with Ledger(folder_of(ledger)) as fresh:
            ask(fresh)
        assert 0 < len(replayed) < 12
