"""Taking each cell of a frozen study as far as it can go. One that stops holds up no other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from evidence_ledger.records.errors import IntegrityError, LedgerError, Unavailable
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.studies import STOPPED
from evidence_ledger.records.views import RunView

from ..collect.asking import Wishes, jobs_for
from ..collect.graders.programs import Programs
from ..collect.pacing import Pace
from ..collect.provider import Access
from ..importers.response_import import Imported, Request, run_import
from ..render.wording import counted
from .collect import INTERRUPTED, conclude, work
from .grading import grade_run
from .importing import file_reader
from .options import Reader
from .output import note
from .study_planning import Cell


@dataclass(frozen=True, slots=True)
class Runner:
    ledger: Connection
    programs: Programs
    pace: Pace
    access: Access

    def run_all(self, cells: Sequence[Cell]) -> bool:
        """Work through the cells a suite at a time. Returns whether that was interrupted."""
        suites = list(dict.fromkeys(cell.entry.column.label for cell in cells))
        for cell in sorted(cells, key=lambda cell: suites.index(cell.entry.column.label)):
            try:
                if self._run(cell) == INTERRUPTED:
                    return True
            except (Unavailable, IntegrityError):
                raise
            except LedgerError as error:
                reason = " ".join([error.message, *map(str, error.faults[:3])])
                note(f"{cell.entry.run}: {reason}")
                self._note_stop(self._awaited(cell.entry.run), reason)
        return False

    def _run(self, cell: Cell) -> int:
        ledger, entry = self.ledger, cell.entry
        view = ledger.run(entry.run, context=False)
        if view["state"] == "abandoned" or view["retracted"]:
            return 0
        if view["state"] == "open":
            if code := self._collect(cell, view):
                return code
            view = ledger.run(entry.run, context=False)
        if view["state"] != "sealed" and not view.get("awaits_grading"):
            return 0
        judging = self._wishes(entry.column.judge.get("base_url"))
        return grade_run(
            ledger, entry.run, self.programs, self.pace, judging, None, self._note_stop
        )

    def _collect(self, cell: Cell, view: RunView) -> int:
        """Get an open cell's responses, and score it once no trial is left."""
        ledger, entry = self.ledger, cell.entry
        if "provider" in cell.settings:
            left = counted(view["status_counts"]["missing"], "trial")
            note(f"Collecting {entry.candidate} on {entry.column.label}: {left}.")
            jobs = jobs_for(ledger, [entry.run], self._wishes(entry.settings.get("base_url")))
            if code := work(jobs, self.pace, self._note_stop):
                return code
        elif entry.responses:
            request = Request(entry.run, [entry.responses], file_reader(Reader({}, None)))
            run_import(ledger, request, Imported(), lambda *_: None)
        waiting = (ledger.trials(entry.run, state=each, limit=1) for each in ("open", "claimed"))
        if not any(page["trials"] for page in waiting):
            conclude(ledger, entry.run)
        return 0

    def _wishes(self, url: str | None) -> Wishes:
        # Each plan was found to be what the file says, and the file was found to be allowed.
        return Wishes({}, replace(self.access, base_url=url), trust_plan=True)

    def _awaited(self, run: str) -> str:
        """The run that a cell waits for: itself, or the one that grades its headline."""
        headline = self.ledger.run(run, context=False).get("headline", {})
        figures = headline.get("metrics", {}).get(headline.get("metric"), {})
        return str(figures.get("grading", {}).get("run", run))

    def _note_stop(self, run: str, reason: str) -> None:
        """Record why an open run was left, so that every later table says it too."""
        (cell,) = self.ledger.table([run])["cells"]
        if cell["state"] == "open" and cell["stopped"] != reason:
            self.ledger.annotate(run, STOPPED, {"reason": reason})
