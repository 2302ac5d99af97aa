"""The hook that Inspect loads. Until EVIDENCE_LEDGER_RUN is set, it imports and does nothing.

Inspect turns a hook's errors into warnings and goes on, which would lose evidence quietly. The two
errors here are of the only kinds that it lets through.
"""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anyio
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.hooks import Hooks, hooks
from inspect_ai.util import LimitExceededError
from rich.markup import escape

if TYPE_CHECKING:
    from .evaluation import Evaluation


class NotRecorded(LimitExceededError, PrerequisiteError):  # type: ignore[misc]
    """Raised by `eval`. Its second base makes Inspect's command show it without a traceback."""

    def __init__(self, reason: str) -> None:
        message = f"evidence-ledger: {reason}"
        LimitExceededError.__init__(self, "custom", value=0, limit=0, message=message)
        self.args, self.message = (message,), escape(message)


class TaskStopped(BaseException):
    """Ends a task. Inside one, Inspect would take a limit for the end of a sample, and score it."""


@hooks(name="record", description="Records this evaluation in an evidence ledger.")
class LedgerHook(Hooks):  # type: ignore[misc]
    def __init__(self) -> None:
        self._evaluation: Evaluation | None = None
        self._own_runs: set[str] = set()

    def enabled(self) -> bool:
        return self._evaluation is not None or bool(os.environ.get("EVIDENCE_LEDGER_RUN"))

    async def on_run_start(self, data: Any) -> None:
        from .evaluation import Evaluation, in_words

        try:
            self._evaluation = Evaluation(os.environ, data.task_names, self._own_runs)
        except Exception as error:
            raise NotRecorded(f"nothing was evaluated. {in_words(error)}") from None

    async def on_task_start(self, data: Any) -> None:
        dataset = _dataset()
        await self._step(lambda e: e.start_task(data, dataset))

    async def on_sample_attempt_start(self, data: Any) -> None:
        await self._step(lambda e: e.start_attempt(data))

    async def on_sample_attempt_end(self, data: Any) -> None:
        await self._step(lambda e: e.end_attempt(data))

    async def on_sample_end(self, data: Any) -> None:
        await self._step(lambda e: e.end_sample(data))

    async def on_task_end(self, data: Any) -> None:
        await self._step(lambda e: e.end_task(data))

    async def on_run_end(self, data: Any) -> None:
        evaluation, self._evaluation = self._evaluation, None
        recorded, troubles = evaluation.finish() if evaluation else ("", "")
        fails = troubles and data.exception is None
        # In one write, since Inspect's full-screen display keeps each and shows it again as a line.
        if said := "\n".join(filter(None, (recorded, "" if fails else troubles))):
            sys.stderr.write(f"{said}\n")
        if fails:
            raise NotRecorded(f"the evaluation was not wholly recorded.\n{troubles}")

    async def _step(self, step: Callable[["Evaluation"], str | None]) -> None:
        """A step returns why the task must stop, if it must. A cancellation waits for it."""
        if (evaluation := self._evaluation) is None:
            return
        with anyio.CancelScope(shield=True):
            reason = await anyio.to_thread.run_sync(step, evaluation)
        if reason:
            raise TaskStopped(f"evidence-ledger: {reason}")


def _dataset() -> Any:
    """The samples of the task that is starting, or None if this Inspect keeps them elsewhere.

    Hooks are given only their ids. A plan should also fix their inputs, by which siblings are
    found, and those are to be had only from the caller's frame.
    """
    frame: Any = sys._getframe()
    while frame and frame.f_code.co_name != "task_run":
        frame = frame.f_back
    return frame.f_locals.get("sample_store") if frame else None
