"""`collect`."""

import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from evidence_ledger.records.errors import (
    Forbidden,
    InvalidInput,
    LedgerError,
    Refused,
    Unavailable,
)
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection, every
from ..collect.collector import Collector
from ..collect.jobs import Job, Wishes, jobs_for
from ..collect.pacing import Pace
from ..collect.provider import Access
from ..collect.spool import default_root
from ..collect.suitability import REVIEW
from .collect_progress import Meter
from .options import Command, Place, json_option, place_options
from .output import note, say, say_json
from .settings import private_url, settings_options
from .wording import advise, counted

_REFUSED, _UNFINISHED, _INTERRUPTED = 2, 3, 130
_PATH = click.Path(path_type=Path)
_DEFAULT = Pace()


def _finite(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter("it must be a finite number.")
    return value


def _number(flag: str, metavar: str, kind: Any, about: str) -> Callable[[Command], Command]:
    default = getattr(_DEFAULT, flag[2:].replace("-", "_"))
    return click.option(
        flag,
        type=kind,
        metavar=metavar,
        default=default,
        show_default=True,
        callback=_finite,
        help=about,
    )


_POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@click.argument("runs", metavar="RUN...", nargs=-1, required=True)
@settings_options
@click.option("--env", multiple=True, metavar="NAME", help="Let the command see this variable.")
@click.option("--trust-plan", is_flag=True, help="Use the command or base URL that a plan names.")
@_number("--concurrency", "N", click.IntRange(1, 256), "Calls at once.")
@_number("--rate", "N", _POSITIVE, "The most calls in a minute.")
@_number("--timeout", "SECONDS", _POSITIVE, "For one call. By default, what the plan allows.")
@_number("--wait", "SECONDS", click.FloatRange(0), "For a ledger that is away, or a rate limit.")
@_number("--max-failures", "N", click.IntRange(0), "Stop after this many in a row. 0: never.")
@_number("--limit", "N", click.IntRange(1), "Stop after this many calls.")
@click.option(
    "--spool",
    type=_PATH,
    metavar="DIR",
    envvar="EVIDENCE_LEDGER_SPOOL",
    help="Where responses wait for their receipts. [env: EVIDENCE_LEDGER_SPOOL]",
)
@click.option("--receipts", type=_PATH, metavar="FILE", help="Add the receipts to this file.")
@click.option("--dry-run", is_flag=True, help="Show the first request; send and record nothing.")
@click.option("--score", is_flag=True, help="Seal and score, if every trial has ended.")
@place_options
@json_option
def collect(
    runs: tuple[str, ...],
    settings: JsonObject,
    env: tuple[str, ...],
    trust_plan: bool,
    spool: Path | None,
    receipts: Path | None,
    dry_run: bool,
    score: bool,
    place: Place,
    as_json: bool,
    **numbers: Any,
) -> int:
    """Ask a model for the responses of each RUN. Several runs take turns.

    Run it again to resume. The provider, model and generation settings are frozen by the plan, or
    else by the first attempt. Keys come from OPENAI_API_KEY and ANTHROPIC_API_KEY.

    \b
    evidence-ledger collect pilot-1 --provider openai --model MODEL --base-url URL --score
    evidence-ledger collect control --provider constant:hold

    Exit codes: 0 every trial has ended; 3 some are left; 130 interrupted.
    """
    pace, access = Pace(**numbers), Access(private_url(), env)
    wishes = Wishes(settings, access, spool or default_root(), receipts, trust_plan, pace.timeout)
    with place.open() as ledger:
        jobs = jobs_for(ledger, runs, wishes)
        if dry_run:
            _show_first_request(ledger, jobs)
            return 0
        for job in jobs if score else ():
            _require_scorable(job)
        collector = _run(ledger, jobs, pace, score)
        summaries = [_summary(job) for job in jobs]
        for job in () if as_json else jobs:
            _show(job)
        code = _explain(collector)
        if score and code == 0:
            for job, summary in zip(jobs, summaries, strict=True):
                summary["report"] = _score(ledger, job, as_json)
                summary["state"] = summary["report"]["context"]["state"]
        if as_json:
            stopped = "interrupted" if code == _INTERRUPTED else collector.stopped
            say_json({"runs": summaries, "stopped": stopped if code else None})
        elif code == 0:
            _advise(jobs, place, ledger.identity()["vkey"] if score else None)
    return code


def _require_scorable(job: Job) -> None:
    if not job.operator:
        raise Forbidden("forbidden", "--score needs an operator's token. Collect without it.")
    if job.view["protocol"] == REVIEW:
        raise InvalidInput(
            "wrong_protocol",
            f'Run "{job.run}" is a review, whose evidence is checked before it is sealed. Collect '
            "without --score, and then run blind finish or blind review.",
        )


def _run(ledger: Connection, jobs: Sequence[Job], pace: Pace, score: bool) -> Collector:
    meter = Meter(jobs)
    with Collector(ledger, jobs, pace, note, meter.tick) as collector:
        collector.recover()
        for job in jobs:
            state = job.view["state"]
            # With --score, a command that was cut off after its seal can be run again.
            if state != "open" and not (score and state in ("sealed", "scored")):
                message = f'Run "{job.run}" is {state}, and takes no more responses.'
                raise Refused(f"run_{state}", message)
            if job.synthetic:
                note(f"{job.run}: {job.settings['provider']} is a synthetic control, not a model.")
        collector.prepare()
        with _interruptible(collector), meter:
            collector.collect()
    return collector


@contextmanager
def _interruptible(collector: Collector) -> Iterator[None]:
    """A third signal gets its usual meaning back, in case the ledger hangs."""

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def interrupt(*_: object) -> None:
        collector.interruptions += 1
        if collector.interruptions > 1:
            restore()

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    usual = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        restore()


def _show_first_request(ledger: Connection, jobs: Sequence[Job]) -> None:
    shown = []
    for job in jobs:
        first = None
        for trial in every("trials", ledger.trials, job.run, state="open", limit=50):
            if first is None or not trial["attempts"]:
                first = trial
            if not trial["attempts"]:
                break
        shown.append(
            {
                "run": job.run,
                "settings": job.settings,
                "trial": first and first["trial"],
                "request": job.request(first) if first else None,
            }
        )
    say_json({"runs": shown})
    note("This was a dry run: nothing was sent or recorded.")


def _summary(job: Job) -> JsonObject:
    counts = job.view["status_counts"]
    return {
        "run": job.run,
        "state": job.view["state"],
        "settings": job.settings,
        "synthetic_control": job.synthetic,
        "finished": job.finished,
        "planned_trials": job.view["planned_trials"],
        "status_counts": counts,
        "left": job.left,
        "recorded": job.recorded,
        "failed_attempts": job.failures,
        "receipts": str(job.spool.receipts),
        "kept": list(map(str, job.kept)),
    }


def _show(job: Job) -> None:
    counts, planned = job.view["status_counts"], job.view["planned_trials"]
    control = " (a synthetic control)" if job.synthetic else ""
    ended = "all" if job.finished else f"{planned - job.left:,} of"
    say(
        f"Run {job.run}{control}: {ended} {counted(planned, 'trial')} ended, with "
        f"{counts['valid']:,} valid, {counts['invalid']:,} invalid and {job.missing:,} missing.",
        "bold",
    )
    if job.recorded:
        note(f"Saved {counted(job.recorded, 'receipt')} in {job.spool.receipts}")


def _explain(collector: Collector) -> int:
    """Say what is left to do, and return the exit code."""
    jobs, error = collector.jobs, collector.error
    unfinished = not all(job.finished for job in jobs)
    if collector.stopped and (unfinished or error):
        note(f"Stopped: {collector.stopped}.")
    if collector.undelivered:
        waiting = counted(collector.undelivered, "response waits", "responses wait")
        note(f"{waiting} in the spool, and will be delivered first on the next try.")
    if refused := sum(job.refused for job in jobs):
        note(f"The ledger refused {counted(refused, 'response')}, kept on disk as said above.")
    if unfinished and not isinstance(error, Refused):
        left = counted(sum(job.left for job in jobs), "trial is", "trials are")
        note(f"Unfinished: {left} left. Run the command again to resume.")
    if collector.interruptions:
        return _INTERRUPTED
    if error and not isinstance(error, Unavailable):
        return error.exit_code if isinstance(error, LedgerError) else 1
    if refused:
        return _REFUSED
    return _UNFINISHED if unfinished else 0


def _score(ledger: Connection, job: Job, as_json: bool) -> JsonObject:
    """Another collector with --score may get there first."""
    from .show_report import show

    for step in (ledger.seal, lambda run: ledger.score(run, trials=False)):
        try:
            step(job.run)
        except Refused as refusal:
            if refusal.code not in ("run_sealed", "run_scored"):
                raise
    report = ledger.report(job.run, trials=False)
    if not as_json:
        say()
        show(ledger, report)
    return report


def _advise(jobs: Sequence[Job], place: Place, vkey: str | None) -> None:
    if vkey:
        note()
        advise("Next, verify it", place, "verify", "--key", vkey)
    for job in () if vkey else jobs:
        if job.operator and job.view["protocol"] == REVIEW:
            advise("Next, for a review that was built", place, "blind", "finish", job.run)
            advise("For one that was exported", place, "blind", "review", "RESULTS", "REVIEW")
        elif job.operator:
            advise("Next, seal and score it", place, "score", job.run, "--seal")
