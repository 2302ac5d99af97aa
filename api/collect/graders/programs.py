"""Answering a grading run's trials by running code: what must be allowed, and the answerer."""

import json
import os
import platform
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

from evidence_ledger.records.errors import InvalidInput, Refused
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.runs import Cause, Submission, Via
from evidence_ledger.records.views import RunView, TrialView

from ..job import Answerer, Job
from ..provider import Failure, versions
from ..spool import Spool
from . import sandbox, warden

KINDS = ("python", "program", "math")
_WITHOUT = "With --no-sandbox it runs with all your rights, and can read the ledger's key."


@dataclass(frozen=True, slots=True)
class Programs:
    """What the user lets graders do on this machine."""

    are_allowed: bool = False
    """Whether a suite's or a model's code may run."""
    in_sandbox: bool = True


def require_gradable(kinds: Iterable[str], programs: Programs) -> None:
    """Refuse if a metric of one of these kinds may not, or cannot, be graded here."""
    wanted = set(KINDS).intersection(kinds)
    if wanted - {"math"} and not programs.are_allowed:
        raise InvalidInput(
            "programs_not_allowed",
            "This suite is graded by running code, which the suite's author or the model wrote. "
            "To run it in a sandbox, add --allow-programs.",
        )
    if "math" in wanted and find_spec("math_verify") is None:
        raise InvalidInput("extra_needed", "A math metric needs an extra: pip install '.[math]'")
    if not (wanted and programs.in_sandbox):
        return
    if not sandbox.is_installed():
        raise InvalidInput(
            "no_sandbox",
            "Grading needs a sandbox. On Linux, install bubblewrap (apt install bubblewrap). "
            + _WITHOUT,
        )
    probe = Grader("python", "", 0, programs)
    try:
        probe.prepare()
    except Failure as failure:
        raise InvalidInput(
            "no_sandbox",
            f"{failure.detail.rstrip('.')}. Grading needs bubblewrap 0.8 or later, and user "
            f"namespaces. {_WITHOUT}",
        ) from None
    finally:
        probe.close()


def cores() -> int:
    """How many processors this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Grader(Answerer):
    """Runs a trial in a sandbox. The response is the grade, and the `outcome` is attached."""

    def __init__(self, kind: str, script: str, timeout: float, programs: Programs) -> None:
        self._kind, self._script, self._timeout = kind, script, timeout
        self._programs = programs
        self._live: set[sandbox.Sandbox] = set()
        self._idle: list[sandbox.Sandbox] = []
        self._is_closed = False

    def prepare(self) -> None:
        self._idle.append(self._take())

    def call_for(self, trial: TrialView) -> Callable[[float], Submission]:
        given = trial["input"]
        if self._kind == "python":
            return partial(self._grade, given["program"], "")
        return partial(self._grade, self._script, json.dumps(given))

    def close(self) -> None:
        self._is_closed = True
        for each in list(self._live):
            each.close()

    def _take(self) -> sandbox.Sandbox:
        try:
            return self._idle.pop()
        except IndexError:
            self._live.add(box := sandbox.Sandbox(self._kind, self._programs.in_sandbox))
        if self._is_closed:
            box.close()
        box.wait_until_ready()
        return box

    def _grade(self, source: str, stdin: str, seconds: float) -> Submission:
        box, patience = self._take(), min(seconds, 60 + 30 * self._timeout)
        outcome = box.run(
            {"source": source, "stdin": stdin, "timeout": self._timeout, "patience": patience}
        )
        # Loading math-verify takes a second, and each trial is a fresh fork of the warden anyway.
        if self._kind == "math":
            self._idle.append(box)
        else:
            box.close()
            self._live.discard(box)
        if outcome["ending"] == "starved":
            detail = f"The machine was too busy to give the program its {self._timeout:g} s."
            raise Failure(Cause.TIMEOUT, detail, transient=True)
        kept = json.dumps({**outcome, "python": platform.python_version()}, indent=1)
        return Submission(self._response(outcome), attachments={"outcome": kept.encode()})

    def _response(self, outcome: warden.Outcome) -> bytes:
        """The grade. An empty one leaves the trial ungraded."""
        has_finished, printed = outcome["ending"] == "finished", outcome["stdout"].encode()
        if self._kind == "python":
            return b"1" if has_finished else b"0"
        return printed if has_finished and len(printed) < warden.KEPT_BYTES else b""


def job_for(ledger: Connection, view: RunView, programs: Programs) -> Job:
    """The job of a grading run of code. Its first attempt freezes whether there is a sandbox."""
    page, planned = ledger.trials(view["run"], limit=1), view["plan"]["settings"]
    kind = planned["provider"]
    settings = planned | {"sandbox": "bubblewrap" if programs.in_sandbox else "none"}
    if kind == "math":
        settings["library"] = versions("math-verify")
    for name, frozen in page["settings"].items():
        if settings.get(name) != frozen:
            raise Refused(
                "settings_frozen",
                f'Run "{view["run"]}" began with {name} {json.dumps(frozen)}, and cannot go on '
                f"with {json.dumps(settings.get(name))}. Resume it as it began, or rescore the "
                "run that it grades.",
            )
    grader = Grader(kind, page["prompt"] if kind == "program" else "", planned["timeout"], programs)
    return Job(ledger, view, Spool(None, view), Via.COLLECT, answerer=grader, settings=settings)
