"""One task of a live evaluation. Inspect's objects are read as the JSON that its log would hold."""

import json
from collections.abc import Iterator
from typing import Any

from evidence_ledger.protocols.graded.grades import selected
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

from ..cli.show_graded import figures
from ..client.connection import Connection
from . import inspect_parts as parts
from . import scores
from .cases import suite_of
from .documents import Node, require_plannable
from .live_run import LiveRun
from .logs import SOURCE, Choices, PlannedCase, counted, label
from .recording import Terms

# Inspect enforces its own time limits, so a claim need never lapse.
_TIMEOUT_SECONDS = 30 * 24 * 3600


class LiveTask:
    """Making one freezes its plan."""

    def __init__(
        self, ledger: Connection, run: str, spec: Any, plan: Any, dataset: Any, choices: Choices
    ) -> None:
        self._header = header = Node("Inspect's task", {"eval": _plain(spec), "plan": _plain(plan)})
        self._ids = parts.planned_ids(header)
        self._inputs = inputs = dict(_inputs(dataset))
        design = parts.design(header, [PlannedCase(case, inputs.get(case)) for case in self._ids])
        require_plannable(header.where, len(self._ids), design.repetitions)
        self._score = _score(header, choices.score)
        terms = Terms(
            suite_of(design),
            run,
            design.model,
            design.repetitions,
            1 + header.child("eval").child("config").count("retry_on_error", default=0),
            _TIMEOUT_SECONDS,
            retrospective=False,
            intake=scores.rule(design, self._score, choices),
            settings=design.settings,
        )
        terms.freeze(ledger, {SOURCE: json.dumps(header.value).encode()})
        self._run = LiveRun(ledger, run)
        self._names: dict[str, None] = {}
        self._unread = 0
        self._location = "LOG"
        self.report: JsonObject | None = None
        self.trouble = ""
        """Why the latest step that failed did so."""

    def start_attempt(self, summary: Any) -> None:
        self._run.start_attempt(label(summary.id), summary.epoch)

    def retry(self, summary: Any, error: Any) -> None:
        failure = parts.failure(Node("Inspect's error", _plain(error)))
        self._run.fail(label(summary.id), summary.epoch, failure)

    def end_sample(self, ended: Any) -> None:
        try:
            document = _plain(ended)
            sample = parts.read_sample(Node("Inspect's sample", document))
            transcript = json.dumps(document, separators=(",", ":")).encode()
        except Exception:
            self._unread += 1
            raise
        self._names.update(dict.fromkeys(sample.scores))
        self._run.end_sample(sample, transcript)

    def end(self, log: Any) -> None:
        self._location = log.location or self._location
        self._header.value.update(_plain(log, include={"status", "results"}))
        self.conclude()

    def conclude(self) -> None:
        if self._unread:
            unread = counted(self._unread, "sample")
            raise InvalidInput("invalid_log", f"{unread} from this Inspect could not be read.")
        names = list(self._names)
        result = parts.result(self._header, selected(self._score, names), names, [*self._notes()])
        self.report = self._run.conclude(result.as_json())

    def outcome(self) -> Iterator[str]:
        run, report = self._run.name, self.report
        if report is None:
            yield f'evidence-ledger: run "{run}" is NOT complete. {self.trouble}'
            yield f"  Give it up: evidence-ledger abandon {run} --reason TEXT"
            yield f"  Record Inspect's own log: evidence-ledger adopt {self._location} --run NAME"
            return
        left_out = (f"{len(report[kind]):,} {kind}" for kind in ("errored", "absent", "unscored"))
        planned = counted(report["planned_trials"], "trial")
        state = report["context"]["state"]
        yield f'evidence-ledger: run "{run}" is {state}. {planned} planned: {", ".join(left_out)}.'
        yield from (f"  {title}: {value} ({counts})" for title, value, counts in figures(report))
        yield from (f"  Note: {line}" for line in self._notes())
        yield f"  To read its report: evidence-ledger report {run}"

    def _notes(self) -> Iterator[str]:
        yield from parts.header_notes(self._header, self._ids)
        if not self._inputs:
            yield "Inspect did not show its dataset, so the plan fixes only the samples' ids."
        if outside := self._run.outside_the_plan:
            yield (
                f"Added after the plan was frozen: {counted(outside, 'sample')}. They are not "
                "counted, and their responses are kept as rejections."
            )
        completed = self._header.child("results").count("completed_samples", default=0)
        if (reused := completed - self._run.completed) > 0:
            yield (
                f"Inspect reused {counted(reused, 'sample')} from an earlier log. They are older "
                "than this plan, and count as absent. To count them, adopt Inspect's log."
            )


def _score(header: Node, wanted: str | None) -> str | None:
    """A mistyped name is refused now, since it would leave every trial unscored."""
    declared = list(dict.fromkeys(parts.leading_scores(header)))
    if wanted is None:
        return next(iter(declared), None)
    scorers = [name.partition(".")[0] for name in declared]
    # Inspect numbers a scorer that a task uses twice.
    if scorers and not any(wanted.startswith(scorer) for scorer in scorers):
        raise InvalidInput(
            "unknown_score",
            f"EVIDENCE_LEDGER_SCORE: the task has no scorer for {quoted(wanted)}. "
            f"It has {scores.listed(declared)}.",
        )
    return wanted


def _inputs(dataset: Any) -> Iterator[tuple[str, Json]]:
    for position in range(len(dataset or ())):
        sample = _plain(dataset[position], include={"id", "input", "choices"})
        yield label(sample.get("id")), parts.case_input(Node("Inspect's dataset", sample))


def _plain(model: Any, include: set[str] | None = None) -> JsonObject:
    """Metadata may hold any Python object."""
    plain: JsonObject = model.model_dump(
        mode="json", include=include, exclude_none=True, fallback=repr, warnings=False
    )
    return plain
