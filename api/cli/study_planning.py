"""From a study file to a frozen study: the plan of each cell, and what the file may ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from evidence_ledger.chain.policies import Policy
from evidence_ledger.records.errors import Fault, InvalidInput, NotFound, Refused, quoted
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.studies import StudyView

from ..collect import judges, resuming, run_settings, secrecy
from ..collect.graders.programs import Programs, require_gradable
from ..collect.provider import CONSTANT, find_provider
from ..studies.study_file import Entry, StudyFile
from . import settings
from .comparing import Limits
from .plan import Choices, warn
from .witnessing import prepare

_HARMLESS = (*judges.BUILT_ON_MODELS, CONSTANT)
"""The providers that a stranger's file may choose, since none runs what the file says."""


@dataclass(frozen=True, slots=True)
class Cell:
    """A cell of the file, with the keywords for `Connection.plan`."""

    entry: Entry
    terms: JsonObject

    @property
    def settings(self) -> JsonObject:
        found: JsonObject = self.terms.get("settings", {})
        return found

    def askers(self) -> Iterator[JsonObject]:
        """The settings of its provider, if it has one, and of each judge."""
        if "provider" in self.settings:
            yield self.settings
        manifest = self.entry.column.suite.definition.manifest
        yield from judges.of(manifest, self.terms.get("judge", {})).values()


def cells_of(study: StudyFile) -> list[Cell]:
    """Each cell's plan, checked as `plan` checks it."""
    cells = []
    for entry in study.entries:
        with study.blaming(entry.place):
            column, own = entry.column, settings.checked(entry.settings)
            if url := run_settings.address(own):
                own["base_url"] = secrecy.public_url(url)
            if own.get("provider") in judges.BUILT_ON_MODELS:
                # Making one calls nothing, and shows what its settings lack.
                find_provider(own)(own).close()
            choices = Choices(
                repetitions=column.terms.get("repetitions", 1),
                max_attempts=column.terms.get("max_attempts", 3),
                timeout_seconds=column.terms.get("timeout", 600),
                intake=None,
                split=column.terms.get("split"),
                note=None,
                gate_limits=Limits({}, ()),
                settings=own,
                judge=settings.checked(column.judge, settings.JUDGE),
                prices=None,
            )
            terms = choices.checked(column.suite, entry.run, entry.candidate)
        if entry.candidate == study.entries[0].candidate:
            warn(column.suite, choices)
        cells.append(Cell(entry, terms | {"retrospective": entry.retrospective}))
    return cells


def require_allowed(
    study: StudyFile, cells: Sequence[Cell], programs: Programs, key_urls: Sequence[str]
) -> None:
    """Refuse a study that would run something, unless the command line allows it."""
    faults: dict[Fault, None] = {}
    for cell in cells:
        for each in cell.askers():
            provider, url = each["provider"], each.get("base_url")
            if provider.partition(":")[0] in _HARMLESS:
                continue
            if not programs.are_allowed:
                what = each.get("command") or f"the provider {provider}"
                why = f"this runs {quoted(what, 2000)}, with all your rights. Add --allow-programs."
                faults[Fault(cell.entry.place, why)] = None
            if url and url not in key_urls:
                why = f"{quoted(provider)} may send a key to {url}. Add --send-key-to {url}"
                faults[Fault(cell.entry.place, why)] = None
    if faults:
        why = f"{study.path} asks for more than the command line allows. Nothing was done."
        raise InvalidInput("programs_not_allowed", why, list(faults)[:20])
    manifests = (column.suite.definition.manifest for column in study.columns)
    require_gradable([m["kind"] for each in manifests for m in each.get("metrics", ())], programs)


def frozen(
    ledger: Connection, study: StudyFile, cells: Sequence[Cell], policy: Policy | None
) -> tuple[StudyView, bool]:
    """The study's table, and whether it was frozen just now. A file that has changed is refused."""
    try:
        table = ledger.study(study.name)
    except NotFound:
        return _freeze(ledger, study, cells, prepare(ledger, policy)), True
    _require_unchanged(ledger, study, cells, table)
    return table, False


def _freeze(
    ledger: Connection, study: StudyFile, cells: Sequence[Cell], attached: dict[str, bytes]
) -> StudyView:
    """Plan each cell, and then the study. Plans that an earlier try left behind are taken up."""
    if resuming.planned(ledger, study.name):
        raise Refused("run_exists", f'A run has the name "{study.name}". Give the study another.')
    new = []
    for cell in cells:
        if (view := resuming.planned(ledger, cell.entry.run)) is None:
            new.append(cell)
        elif view["state"] != "open" or any(_differences(ledger, cell)):
            why = f'Run "{cell.entry.run}" exists, but not as {cell.entry.place}.'
            raise Refused("run_exists", f"{why} Give the study another name.")
    ids = _registered(ledger, study)
    for cell in new:
        entry = cell.entry
        suite = ids[entry.column.label]
        ledger.plan(suite, entry.run, entry.candidate, attachments=attached, **cell.terms)
    return ledger.freeze_study(study.name, dict(study.design))


def _registered(ledger: Connection, study: StudyFile) -> dict[str, str]:
    """Each column's suite id. A suite that has changed under its version is refused."""
    return {column.label: ledger.register(column.suite)["id"] for column in study.columns}


def _differences(ledger: Connection, cell: Cell) -> Iterator[str]:
    entry = cell.entry
    wanted = cell.terms | {"candidate": entry.candidate, "settings": cell.settings}
    view = ledger.run(entry.run, context=False)
    return resuming.plan_differences(view, entry.column.suite, wanted)


def _require_unchanged(
    ledger: Connection, study: StudyFile, cells: Sequence[Cell], table: StudyView
) -> None:
    had = {cell["run"]: cell for cell in table["cells"]}
    listed = {cell.entry.run for cell in cells}
    faults = [
        Fault(f"{quoted(cell['candidate'])} on {quoted(cell['suite'])}", "the file leaves it out.")
        for run, cell in had.items()
        if run not in listed
    ]
    for cell in cells:
        differences = _differences(ledger, cell) if cell.entry.run in had else ["it is new"]
        faults += [Fault(cell.entry.place, f"{each}.") for each in differences]
    said = itemgetter("better", "than", "suite", "metric")
    if not faults and set(map(said, study.design["claims"])) != set(map(said, table["claims"])):
        faults.append(Fault("claims", "they are not the ones that were frozen."))
    if faults:
        raise Refused(
            "study_exists",
            f'Study "{study.name}" is frozen, and {study.path} now differs from it. Put the file '
            "back as it was, or give the changed study another name: both then stay in sight.",
            faults[:20],
        )
    _registered(ledger, study)
