"""`grade`: putting a run's responses to its judges and programs."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import click

from evidence_ledger.records.errors import InvalidInput, Refused, quoted
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.reports import MetricFigures
from evidence_ledger.records.strict_json import JsonObject

from ..collect import run_settings
from ..collect.graders import programs as code
from ..collect.graders.programs import Programs
from ..collect.graders.programs import require_gradable as require_gradable
from ..collect.job import Job
from ..collect.pacing import Pace
from ..collect.provider import Access
from ..render import run_report
from ..render.wording import counted
from .collect import OnStop, conclude, env_option, pace_options, work
from .options import Place, ledger_options, option, option_group, wants_json
from .output import advise, note, say_json, show
from .reports import no_trials_option, present
from .settings import JUDGE, judge_options, private_url

if TYPE_CHECKING:
    from ..collect.asking import Wishes

_LOOPBACK = re.compile(r"https?://(127\.0\.0\.1|localhost|\[::1\])(:[0-9]+)?(/[\w/.-]*)?")


@option_group(
    "programs",
    option("--allow-programs", "Run the code that grades, which the suite or the model wrote."),
    option("--no-sandbox", "Run it without bubblewrap, with all your rights."),
)
def program_options(allow_programs: bool, no_sandbox: bool) -> Programs:
    return Programs(allow_programs, not no_sandbox)


@click.command()
@click.argument("run")
@option("--metric NAME", "Grade only this metric.")
@program_options
@judge_options
@env_option
@option("--trust-plan", "Use the judge's command or base URL that the plan names.")
@pace_options
@no_trials_option
@ledger_options
def grade(
    run: str,
    metric: str | None,
    programs: Programs,
    judge: JsonObject,
    env: tuple[str, ...],
    trust_plan: bool,
    pace: Pace,
    no_trials: bool,
    place: Place,
) -> int:
    """Grade the sealed run RUN by its judges and programs, and show its report.

    Each metric is graded in a run of its own, and no trial is graded twice. Run it again to
    resume. The --judge options may repeat or add to what the plan froze, but never change it.
    Programs use all cores; --concurrency and --rate are for judges.

    \b
    evidence-ledger grade pilot-1 --allow-programs

    Exit codes: 0 graded; 3 some trials are left; 130 interrupted.
    """
    from ..collect.asking import Wishes

    with place.open() as ledger:
        plan = ledger.run(run, context=False)["plan"]
        if grades := plan.get("grades"):
            message = f'Run "{run}" holds the grades of another: evidence-ledger grade '
            raise InvalidInput("wrong_protocol", message + grades["run"])
        trust_plan = trust_plan or _needs_no_confirming(place, plan.get("judge", {}))
        wishes = Wishes(judge, Access(private_url(JUDGE), env), trust_plan=trust_plan)
        if status := grade_run(ledger, run, programs, pace, wishes, metric):
            if wants_json():
                say_json(ledger.run(run))
            return status
        report = ledger.report(run, trials=False)
        if wants_json():
            present(ledger, report, no_trials)
        else:
            show(run_report.short(ledger, report))
            note()
            advise("For the whole report", place, "report", run)
            advise("Next, verify it", place, "verify", "--key", ledger.identity()["vkey"])
    return 0


def grade_run(
    ledger: Connection,
    run: str,
    programs: Programs,
    pace: Pace,
    wishes: Wishes | None = None,
    metric: str | None = None,
    on_stop: OnStop = None,
) -> int:
    """Score a sealed run if need be, and grade what it awaits. Return the exit code.

    `wishes` are for the judges. Without them, the plan is taken at its word.
    """
    from ..collect import judges
    from ..collect.asking import Wishes

    wishes = wishes or Wishes({}, Access(), trust_plan=True)
    if ledger.run(run, context=False)["state"] in ("open", "sealed"):
        _score(ledger, run)
    report = cast(dict[str, Any], ledger.report(run, trials=False))
    metrics = _chosen(run, report.get("metrics", {}), metric)
    _require_same_judge(ledger, metrics, wishes.settings)
    awaits = ledger.run(run, context=False).get("awaits_grading", [])
    kinds = {name: figures["kind"] for name, figures in metrics.items() if name in awaits}
    require_gradable(kinds.values(), programs)
    # Every job is made first, so that no judge is paid before a later one proves unusable.
    jobs = {name: _job(ledger, run, name, kind, programs, wishes) for name, kind in kinds.items()}
    pace = replace(pace, spares_last_attempt=True, limit=None)
    on_all_cores = replace(pace, concurrency=code.cores(), rate=None)
    for name, job in jobs.items():
        note(f"Grading {name}: {counted(job.view['planned_trials'], 'trial')}, in run {job.run}.")
        with judges.in_their_words():
            status = work([job], on_all_cores if kinds[name] in code.KINDS else pace, on_stop)
        if status:
            return status
        conclude(ledger, job.run)
        if ungraded := job.view["planned_trials"] - job.view["status_counts"]["valid"]:
            words = counted(ungraded, "trial has", "trials have")
            note(f"{words} no grade, and will count as the worst. They are trials of {job.run}.")
    return 0


def _needs_no_confirming(place: Place, frozen: JsonObject) -> bool:
    """Whether a frozen judge is the user's own choice: an address, in a folder that they named.

    A folder that was only found may have come with a stranger's checkout, so its word is taken
    for no address beyond this machine.
    """
    if place.folder is None or "command" in frozen:
        return False
    return not place.is_default or bool(_LOOPBACK.fullmatch(str(frozen.get("base_url"))))


def _score(ledger: Connection, run: str) -> None:
    try:
        ledger.score(run, trials=False)
    except Refused as refusal:
        if refusal.code != "run_scored":
            raise


def _chosen(
    run: str, metrics: dict[str, MetricFigures], name: str | None
) -> dict[str, MetricFigures]:
    if name is None:
        return metrics
    if name not in metrics:
        known = ", ".join(map(quoted, metrics)) or "none"
        message = f'Run "{run}" has no metric {quoted(name)}. It has {known}.'
        raise InvalidInput("unknown_metric", message)
    return {name: metrics[name]}


def _require_same_judge(
    ledger: Connection, metrics: dict[str, MetricFigures], given: JsonObject
) -> None:
    """Refuse another judge than the one that has graded, whose figures would pass for its own."""
    judged = [figures for figures in metrics.values() if figures["kind"] == "judge"]
    if given and not judged:
        raise InvalidInput(
            "invalid_settings", "No metric to grade has a judge, so leave out the --judge options."
        )
    for figures in judged if given else ():
        if grading := figures.get("grading"):
            run_settings.settled(ledger.run(grading["run"]), grading["settings"], given)


def _job(
    ledger: Connection, run: str, metric: str, kind: str, programs: Programs, wishes: Wishes
) -> Job:
    from ..collect import judges
    from ..collect.asking import jobs_for

    view = ledger.grade(run, metric)
    if kind in code.KINDS:
        return code.job_for(ledger, view, programs)
    with judges.in_their_words():
        return jobs_for(ledger, [view["run"]], wishes)[0]
