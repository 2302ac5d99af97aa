"""One call of Inspect's `eval`, recorded as it happens: a run for each task."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

from evidence_ledger.records.errors import InvalidInput, LedgerError, Refused, quoted
from evidence_ledger.records.events import RUN_NAME

from ..cli.output import inert
from ..client.connection import Connection, connect
from . import recording
from .live_task import LiveTask
from .logs import Choices

_RUN = "EVIDENCE_LEDGER_RUN"
_LONGEST_NAME = 64


class Evaluation:
    """Its steps take the data of Inspect's hooks, from any thread, and never raise."""

    def __init__(
        self, environment: Mapping[str, str], task_names: Sequence[str], own_runs: set[str]
    ) -> None:
        """`own_runs` were made by this process, as when Inspect retries an evaluation."""
        self._name = environment[_RUN]
        self._task_names = list(task_names)
        self._own_runs = own_runs
        self._choices = Choices(
            environment.get("EVIDENCE_LEDGER_SCORE") or None,
            _mark(environment, "EVIDENCE_LEDGER_PASS_MIN"),
            _mark(environment, "EVIDENCE_LEDGER_PASS_MAX"),
        )
        self._tasks: dict[str, LiveTask] = {}
        self._stops: list[str] = []
        self._lock = threading.Lock()
        self._ledger = _connect(environment)
        try:
            self._require_ready()
        except BaseException:
            self._ledger.disconnect()
            raise

    def start_task(self, data: Any, dataset: Any) -> str | None:
        """Freeze the plan. Returns why the task must not run, if it must not."""
        with self._lock:
            try:
                name = self._free_name(data.spec.task, data.spec.model)
                task = LiveTask(self._ledger, name, data.spec, data.plan, dataset, self._choices)
            except Exception as error:
                reason = f"{quoted(data.spec.task)} was not evaluated. {in_words(error)}"
                self._stops.append(reason)
                return reason
            self._tasks[data.eval_id] = task
            self._own_runs.add(name)
        return None

    def start_attempt(self, data: Any) -> str | None:
        """Returns why the model must not be asked, if it must not."""
        trouble = self._write(data, lambda task: task.start_attempt(data.summary))
        if trouble is None:
            return None
        reason = f"a task was stopped, since it could not be recorded. {trouble}"
        self._stops.append(reason)
        return reason

    def end_attempt(self, data: Any) -> None:
        # The last attempt ends with its sample.
        if data.will_retry:
            self._write(data, lambda task: task.retry(data.summary, data.error))

    def end_sample(self, data: Any) -> None:
        self._write(data, lambda task: task.end_sample(data.sample))

    def end_task(self, data: Any) -> None:
        self._write(data, lambda task: task.end(data.log))

    def finish(self) -> tuple[str, str]:
        """Try once more whatever is unfinished. Returns what was recorded, and what was not."""
        recorded: list[str] = []
        troubles = [f"evidence-ledger: {reason}" for reason in dict.fromkeys(self._stops)]
        for task in self._tasks.values():
            if task.report is None:
                self._attempt(task, LiveTask.conclude)
            (recorded if task.report else troubles).extend(task.outcome())
        self._ledger.disconnect()
        return "\n".join(map(inert, recorded)), "\n".join(map(inert, troubles))

    def _require_ready(self) -> None:
        if not RUN_NAME.fullmatch(self._name):
            raise InvalidInput(
                "invalid_plan",
                f"{_RUN}: {quoted(self._name)} must be 1 to 64 letters, digits, dots, dashes or "
                "underscores, starting with a letter or digit.",
            )
        # Only an operator may list tokens, as only an operator may plan.
        self._ledger.tokens(limit=1)
        if self._name not in self._own_runs and recording.find_run(self._ledger, self._name):
            raise Refused(
                "run_exists", f'Run "{self._name}" exists. Set {_RUN} to a name that is new.'
            )

    def _free_name(self, task: str, model: str) -> str:
        """With several tasks a run is named for its task, and if need be for its model."""
        words = [task] if len(self._task_names) > 1 else []
        words += [model] if self._task_names.count(task) > 1 else []
        slugs = (re.sub(r"[^A-Za-z0-9._-]+", "-", word.rpartition("/")[2]) for word in words)
        stem = "-".join([self._name, *slugs])
        suffixes = chain([""], (f"-{number}" for number in count(2)))
        names = (stem[: _LONGEST_NAME - len(suffix)] + suffix for suffix in suffixes)
        return next(name for name in names if recording.find_run(self._ledger, name) is None)

    def _write(self, data: Any, write: Callable[[LiveTask], None]) -> str | None:
        task = self._tasks.get(data.eval_id)
        return self._attempt(task, write) if task else None

    def _attempt(self, task: LiveTask, write: Callable[[LiveTask], None]) -> str | None:
        with self._lock:
            try:
                write(task)
            except Exception as error:
                task.trouble = in_words(error)
                return task.trouble
        return None


def in_words(error: Exception) -> str:
    if isinstance(error, LedgerError):
        return inert(" ".join([error.message, *map(str, error.faults)]))
    return inert(f"{type(error).__name__}: {error}")


def _connect(environment: Mapping[str, str]) -> Connection:
    folder, url, token = (environment.get(f"EVIDENCE_LEDGER_{x}") for x in ("DIR", "URL", "TOKEN"))
    if bool(folder) == bool(url):
        raise InvalidInput(
            "no_ledger",
            f"{_RUN} is set, so set exactly one of EVIDENCE_LEDGER_DIR and EVIDENCE_LEDGER_URL.",
        )
    # Inspect moves into each task's own folder.
    return connect(Path(folder).resolve() if folder else None, url or None, token or None)


def _mark(environment: Mapping[str, str], name: str) -> float | None:
    if not (text := environment.get(name)):
        return None
    try:
        return float(text)
    except ValueError:
        raise InvalidInput("invalid_plan", f"{name}: {quoted(text)} is not a number.") from None
