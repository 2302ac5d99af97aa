"""The hook that Inspect loads. Until EVIDENCE_LEDGER_RUN is set, it imports and does nothing.

Inspect turns a hook's errors into warnings and goes on, which would lose evidence quietly. The two
errors here are of the only kinds that it lets through.
"""

import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import anyio
import click
from inspect_ai.hooks import Hooks, hooks
from inspect_ai.util import LimitExceededError

if TYPE_CHECKING:
    from .inspect_live import Evaluation, LiveTask


class NotRecorded(LimitExceededError, click.ClickException):  # type: ignore[misc]
    """Makes `eval` fail. As a `ClickException`, Inspect's command shows it without a traceback."""

    def __init__(self, reason: str) -> None:
        message = f"evidence-ledger: {reason}"
        LimitExceededError.__init__(self, "custom", value=0, limit=0, message=message)


class TaskStopped(BaseException):
    """Ends a task. A `LimitExceededError` would end only one sample, which Inspect would score."""


@hooks(name="record", description="Records this evaluation in an evidence ledger.")
class LedgerHook(Hooks):  # type: ignore[misc]
    """Passes Inspect's events to an `Evaluation`."""

    def __init__(self) -> None:
        self._evaluation: Evaluation | None = None
        self._own_runs: set[str] = set()

    def enabled(self) -> bool:
        return self._evaluation is not None or bool(os.environ.get("EVIDENCE_LEDGER_RUN"))

    async def on_run_start(self, data: Any) -> None:
        from .inspect_live import Evaluation, in_words

        try:
            self._evaluation = Evaluation(os.environ, data.task_names, self._own_runs)
        except Exception as error:
            raise NotRecorded(f"nothing was evaluated. {in_words(error)}") from None

    async def on_task_start(self, data: Any) -> None:
        await self._step(lambda e: e.start_task(data))

    async def on_sample_attempt_start(self, data: Any) -> None:
        await self._step(lambda e: e.start_attempt(data))

    async def on_sample_attempt_end(self, data: Any) -> None:
        # The last attempt ends with its sample.
        if data.will_retry:
            await self._write(data, lambda task: task.retry(data.summary, data.error))

    async def on_sample_end(self, data: Any) -> None:
        await self._write(data, lambda task: task.end_sample(data.sample))

    async def on_task_end(self, data: Any) -> None:
        await self._write(data, lambda task: task.end(data.log))

    async def on_run_end(self, data: Any) -> None:
        evaluation, self._evaluation = self._evaluation, None
        recorded, troubles = evaluation.finish() if evaluation else ("", "")
        fails = troubles and data.exception is None
        # In one write, since Inspect's full-screen display keeps each and shows it again as a line.
        if said := "\n".join(filter(None, (recorded, "" if fails else troubles))):
            sys.stderr.write(f"{said}\n")
        if fails:
            raise NotRecorded(f"the evaluation was not wholly recorded.\n{troubles}")

    async def _write(self, data: Any, step: Callable[["LiveTask"], None]) -> None:
        """Record what has happened. A write that fails is tried again later, and stops nothing."""
        await self._step(lambda e: e.write(data.eval_id, step), may_stop=False)

    async def _step(
        self, step: Callable[["Evaluation"], str | None], may_stop: bool = True
    ) -> None:
        """Run a step in a thread, safe from cancellation. Stop the task if it gives a reason."""
        if (evaluation := self._evaluation) is None:
            return
        with anyio.CancelScope(shield=True):
            reason = await anyio.to_thread.run_sync(step, evaluation)
        if reason and may_stop:
            raise TaskStopped(f"evidence-ledger: {reason}")
