"""A collection's progress: a bar on a terminal, and otherwise a line now and then."""

import sys
import time
from collections.abc import Sequence
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn

from ..collect.jobs import Job
from .output import console, note

LINE_SECONDS = 15


class Meter:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._jobs = jobs
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[counts]}", markup=False),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=False,
            disable=not sys.stderr.isatty(),
        )
        self._tasks = [self._bar.add_task(job.run, counts="") for job in jobs]
        self._began = self._noted = time.monotonic()
        self._left_at_first = 0

    def __enter__(self) -> Self:
        self._began = self._noted = time.monotonic()
        self._left_at_first = sum(job.left for job in self._jobs)
        self.tick()
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def tick(self) -> None:
        now = time.monotonic()
        if not self._bar.disable:
            for task, job in zip(self._tasks, self._jobs, strict=True):
                total, counts = job.view["planned_trials"], self._counts(job, now)
                self._bar.update(task, total=total, completed=total - job.left, counts=counts)
        elif now >= self._noted + LINE_SECONDS:
            self._noted = now
            for job in self._jobs:
                note(f"{job.run}: {self._counts(job, now)}")

    def _counts(self, job: Job, now: float) -> str:
        planned, counts = job.view["planned_trials"], job.view["status_counts"]
        text = (
            f"{planned - job.left:,}/{planned:,}  {counts['valid']:,} valid, "
            f"{counts['invalid']:,} invalid, {job.missing:,} missing"
        )
        left = sum(each.left for each in self._jobs)
        if (done := self._left_at_first - left) <= 0:
            return text
        minutes, seconds = divmod(round((now - self._began) * left / done), 60)
        return f"{text}  {minutes // 60}:{minutes % 60:02}:{seconds:02} left"
