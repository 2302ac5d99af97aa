"""Publishing a run or a study: its bundle, and the statement that the ledger makes of it."""

import hashlib
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Sequence
from typing import BinaryIO, cast

from ..audit import bundle
from ..chain import envelopes
from ..chain.checkpoints import Checkpoint
from ..chain.notes import Note, Signer
from ..protocols import registry
from ..protocols.contract import Keys
from ..records import limits, strict_json
from ..records.errors import NotFound, TooLarge, Unavailable, quoted
from ..records.events import RUN_NAME, Event
from ..records.publications import (
    BUNDLE,
    STATEMENT_BYTES,
    STATEMENT_SUFFIX,
    Private,
    Publication,
    StatedFigure,
    StatedRun,
)
from ..records.runs import Run
from ..records.studies import Study
from ..records.views import RunView
from ..runs import corrections, gradings, lifecycle
from ..runs.families import Families
from ..store.contract import Log
from . import exporting, reporting, showing, studying, withholding
from .stored_evidence import families_of
from .transaction import Snapshot


def require_signed(log: Log, note: str, signer: Signer) -> None:
    """Require that no rotation, and no write that crashed, has come since `signer` was had."""
    if Checkpoint.unverified(note).size != log.size() or not signer.key.signed(Note.parse(note)):
        raise _changed()


def _require_unchanged(snapshot: Snapshot, stated: Publication, signer: Signer) -> None:
    """Require that nothing which the statement says rests on events beyond its checkpoint."""
    note, table = stated["checkpoint"], stated["table"]
    siblings = (each for run in stated["runs"] for each in run["context"]["siblings"])
    names = {each["run"] for each in (*table["outside"], *siblings)}
    names |= {each["run"] for each in stated["runs"]}
    latest = [next(snapshot.log.backwards(name)).seq for name in names]
    latest += [table["frozen"]["seq"]] if table["frozen"] else []
    if max(latest) >= Checkpoint.unverified(note).size or not signer.key.signed(Note.parse(note)):
        raise _changed()


def _require_readable(statement_bytes: int) -> None:
    if statement_bytes > STATEMENT_BYTES:
        raise TooLarge(
            "too_large",
            f"The statement would have more than {STATEMENT_BYTES // limits.MIB} MiB, which verify "
            "does not read: it lists every sibling of every run. Publish single runs, or export "
            "a bundle.",
        )


def _changed() -> Unavailable:
    return Unavailable("busy", "The ledger changed just as it was being read. Try again.")


def publish(
    snapshot: Snapshot,
    note: str,
    file: BinaryIO,
    name: str,
    withheld: Sequence[Private],
    signer: Signer,
) -> None:
    """Write a zip of the bundle and its statement. The bundle ends at the checkpoint `note`."""
    study = next((each for each in snapshot.studies() if each.name == name), None)
    cells = list(map(snapshot.run, study.runs)) if study else [_concluded(snapshot, name)]
    runs = cells if withheld else _with_foundations(snapshot, cells)
    publication = _publication(snapshot, note, name, study, runs, withheld)
    _require_unchanged(snapshot, publication, signer)
    log, chosen = snapshot.log, _chooser(snapshot, study, runs, withheld)

    with tempfile.TemporaryFile() as made, zipfile.ZipFile(file, "w") as archive:
        exporting.write_bundle(made, log, note, 0, lambda entry: chosen(entry.event()))
        made.seek(0)
        digest = hashlib.file_digest(made, "sha256").hexdigest()
        statement = envelopes.Statement(BUNDLE, digest, publication)
        _require_readable(len(envelope := envelopes.signed(statement, signer)))
        archive.writestr(BUNDLE + STATEMENT_SUFFIX, envelope)
        made.seek(0)
        with archive.open(BUNDLE, "w", force_zip64=True) as member:
            shutil.copyfileobj(made, member)


def _concluded(snapshot: Snapshot, name: str) -> Run:
    run = snapshot.state.run(name) if RUN_NAME.fullmatch(name) else None
    if run is None:
        listing = "List them: evidence-ledger runs, or evidence-ledger study list"
        raise NotFound("unknown_run", f"There is no run or study {quoted(name)}. {listing}")
    lifecycle.require(run, "be published", *lifecycle.CONCLUDED)
    return run


def _with_foundations(snapshot: Snapshot, cells: Sequence[Run]) -> list[Run]:
    """These runs, and all that their figures come from: graders, graded runs and sources."""
    found, waiting = {}, list(cells)
    while waiting:
        if (run := waiting.pop()).name not in found:
            found[run.name] = run
            graded = gradings.source(snapshot.suite_of(run))
            sources = run.plan.derived_from, graded and graded["run"]
            waiting += map(snapshot.run, filter(None, sources))
            waiting += gradings.of(snapshot.state, run).values()
    return sorted(found.values(), key=lambda run: run.plan.seq)


def _chooser(
    snapshot: Snapshot, study: Study | None, runs: Sequence[Run], withheld: Sequence[Private]
) -> Callable[[Event], Iterable[str]]:
    """What gives the ids of those blobs of an event that are published."""
    whole: set[str | int] = {study.frozen["seq"]} if study else set()
    roles: dict[int, Sequence[str]] = {}
    for run in runs:
        suite = snapshot.suite_of(run)
        if withheld:
            roles[suite.seq] = withholding.of_suite(suite, withheld)
            roles[run.plan.seq] = withholding.of_plan(run, suite, withheld)
            continue
        whole |= {run.name, suite.seq}
        if run.plan.derived_from:
            # Replay follows the corrections from a rescore's suite back to its source's.
            source, earlier = snapshot.run(run.plan.derived_from), suite
            steps = corrections.corrected(snapshot.state, suite)
            while earlier.id != source.plan.suite:
                whole.add((earlier := next(steps)).seq)

    def chosen(event: Event) -> Iterable[str]:
        if (event.run or event.seq) in whole:
            return bundle.blob_order(event)
        kept = roles.get(event.seq, ())
        return [each for role in sorted(event.blobs) if role in kept for each in event.blobs[role]]

    return chosen


def _publication(
    snapshot: Snapshot,
    note: str,
    name: str,
    study: Study | None,
    runs: Sequence[Run],
    withheld: Sequence[Private],
) -> Publication:
    table = studying.report(snapshot, study) if study else studying.table(snapshot, [name])
    families, stated, size = families_of(snapshot), [], 0
    for run in runs:
        stated.append(_stated(snapshot, run, families))
        # Each lists all of its siblings, so together they could fill the memory.
        _require_readable(size := size + len(strict_json.dumps(stated[-1])))
    metrics = {figure["metric"] for run in stated for figure in run["figures"]}
    sieve = withholding.Sieve({run.name for run in runs}, metrics, bool(withheld))
    return {
        "name": name,
        "checkpoint": note,
        "withheld": [each.value for each in withheld],
        "table": sieve.table(table),
        "runs": [cast(StatedRun, sieve.run(run)) for run in stated],
    }


def _stated(snapshot: Snapshot, run: Run, families: Families) -> StatedRun:
    view: RunView = showing.of_run(snapshot, run, with_headline=True)
    report: Keys = (
        {} if run.report_seq is None else reporting.report(snapshot, run, False, families)
    )
    view["context"] = report.get("context") or reporting.context_of(snapshot, run, families)
    return {**view, "figures": _figures(run, report), "gate_met": report.get("gate", {}).get("met")}


def _figures(run: Run, report: Keys) -> list[StatedFigure]:
    """Each metric of a report, the headline first."""
    metrics = report.get("metrics", {})
    found: dict[str, StatedFigure] = {}
    headline = registry.nearest(run.plan.protocol, run.plan.scorer).figure(report)
    if headline and (name := headline.metric):
        scale = metrics.get(name, report.get("figures", {})).get("scale", [0, 1])
        value, interval = headline.value, headline.interval
        found[name] = {"metric": name, "value": value, "interval": interval, "scale": scale}
    for name in report.get("metric_names", metrics):
        value, interval, scale = (metrics[name][key] for key in ("value", "interval", "scale"))
        found[name] = {"metric": name, "value": value, "interval": interval, "scale": scale}
    return list(found.values())
