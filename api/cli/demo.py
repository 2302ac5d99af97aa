"""`demo`: the narration. What it tells of is in `demo_scenario`."""

import tempfile
import textwrap
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evidence_ledger.records.errors import LedgerError

from ..files.new_folder import new_folder
from .options import Place, json_option
from .output import note, say, say_json
from .wording import advise, command

if TYPE_CHECKING:
    from .demo_scenario import Audit, Story

_WIDTH = 96


@click.command()
@click.option(
    "--keep",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Leave the suite, the ledger and the bundle in this new folder.",
)
@click.option("--serve", is_flag=True, help="Open the web interface on sample runs instead.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="With --serve. [default: a free one]"
)
@click.option("--no-browser", is_flag=True, help="With --serve: only print the sign-in link.")
@json_option
def demo(keep: Path | None, serve: bool, port: int | None, no_browser: bool, as_json: bool) -> int:
    """Take a run from plan to audit, through a real server on this machine.

    The responses are scripted: no model is called, and nothing leaves the machine. It works in a
    temporary folder, and touches no ledger of yours.
    """
    from evidence_ledger.service.ledger import Ledger

    from . import demo_scenario as scenario
    from .demo_server import serving, unwinding_on_termination
    from .show_report import show

    if not serve and (port is not None or no_browser):
        raise click.UsageError("--port and --no-browser go with --serve.")
    with unwinding_on_termination(), ExitStack() as stack:
        if keep:
            folder = stack.enter_context(new_folder(keep))
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ledger-demo-")))
        if serve:
            from .demo_site import exhibit

            exhibit(folder, port or 0, browser=not no_browser, as_json=as_json)
            return 0
        if not as_json:
            say("One evaluation, from plan to audit", "bold")
            _tell("The server is real. The responses are scripted: no model is called.")
        token = scenario.prepare(folder)
        with serving(folder / scenario.LEDGER) as url:
            story = scenario.play(folder, url, token)
        audit = scenario.audit(folder, story.vkey)
        if as_json:
            verdict = audit.verdict.as_json()
            say_json({"vkey": story.vkey, "report": story.report, "verdict": verdict})
        else:
            _tell_run(story, url)
            with Ledger(folder / scenario.LEDGER) as ledger:
                show(ledger, story.report, breakdown=False)
            _tell_audit(audit, story.vkey)
            _advise(keep, story.vkey)
    return audit.verdict.exit_code if audit.tampered.failures else 2


def _tell_run(story: "Story", url: str) -> None:
    _step("1. Freeze the plan, before any response exists")
    _tell(
        "Each of the starter's cases asks whether a proposed operation matches its approval: "
        f"permit, deny or hold. The plan's {story.plan['planned_trials']} trials are now the "
        "denominator, whatever happens next. An auditor keeps a signed checkpoint of this moment."
    )
    _step(f"2. Collect, with a token that can only answer this run ({url})")
    _line(f"{len(story.valid)} well-formed responses", "valid, each with a signed receipt")
    for what, receipt in story.invalid:
        codes = ", ".join(problem["code"] for problem in receipt["problems"])
        _line(what, f"{receipt['status']} ({codes}): kept as it came")
    _line("the same response again", f"the same receipt (event {story.duplicate['seq']})")
    _line("a wrong answer is sent again, corrected", _refusal(story.overwrite) + ", and kept")
    _line(f"{story.retried} trial times out, and is retried", "both attempts are on the record")
    _line(f"{story.timed_out} trial times out, and is left", "missing (timeout)")
    _line(f"{story.unanswered} trials are never asked", "missing (not_started)")
    _step("3. Seal the run")
    _line("a late response, a right one", _refusal(story.late) + ", and kept")
    _step("4. Score it: every planned trial is accounted for")
    _line("the collector asks for the report", _refusal(story.peek))
    _line("the operator asks for it", "the report, as `score` prints it:")
    say()


def _tell_audit(audit: "Audit", vkey: str) -> None:
    from .show_verdict import show_verdict

    _step("5. Verify it offline")
    _tell("The server has stopped. The auditor has a bundle, that checkpoint, and the public key:")
    say(vkey)
    say()
    show_verdict(audit.verdict)
    _step("6. Try to cheat: in a copy of the bundle, turn a wrong permit into a deny")
    for failure in audit.tampered.failures[:1]:
        _tell(f"FAILED at event {failure.seq}, as it should: {failure.message}")
    if not audit.tampered.failures:
        say("The change was NOT detected. This is a bug.", "bold red")
    say()
    _tell(
        "So the number follows from a plan that came before its responses, with no trial left "
        "out. No ledger can show which model wrote a response, or that nobody rehearsed off it."
    )


def _advise(keep: Path | None, vkey: str) -> None:
    from .demo_scenario import BUNDLE, LEDGER, RUN

    note()
    if keep:
        advise("Read the whole report", Place(keep / LEDGER, None, None), "report", RUN)
        advise("Verify it yourself", None, "verify", keep / BUNDLE, "--key", vkey)
    place = Place(Path("my-ledger"), None, None)
    note("Next, a run of your own:")
    note("  " + command(None, "starter", "my-suite"))
    named = ["--run", "pilot-1", "--candidate", "my-model"]
    note("  " + command(place, "plan", "my-suite", *named, "--init"))


def _refusal(error: LedgerError) -> str:
    return f"refused ({error.status} {error.code})"


def _step(title: str) -> None:
    say()
    say(title, "bold cyan")


def _tell(text: str) -> None:
    for line in textwrap.wrap(text, _WIDTH):
        say(line)


def _line(what: str, outcome: str) -> None:
    say(f"  {what:40} -> {outcome}")
