"""What the review protocol asks of a suite, so that intake and the report can rely on it."""

from collections.abc import Callable, Iterator

from ...records.errors import Fault, quoted
from ...records.strict_json import Json
from ...records.suites import Case, Definition
from .reviewers import Reviewer
from .study import ARMS, StudyCase, stops

_ADVICE = "A review is made by evidence-ledger blind export, or blind build."


def check_definition(definition: Definition) -> Iterator[Fault]:
    manifest = definition.manifest
    if manifest.get("intake") not in [{"reviewer": kind} for kind in Reviewer]:
        kinds = ", ".join(Reviewer)
        yield Fault("suite.json, intake", f'must be {{"reviewer": KIND}}, with one of {kinds}')
    options = manifest.get("options", {})
    if not isinstance(options, dict):
        return
    unreviewed = options.get("unreviewed", {})
    if not (isinstance(unreviewed, dict) and isinstance(options.get("study", {}), dict)):
        yield Fault("suite.json, options", "study and unreviewed must be objects")
        return
    for case_id, reference in unreviewed.items():
        for message in _check_reference(case_id, reference, [], []):
            yield Fault("suite.json, options", f"unreviewed case {quoted(case_id)}: {message}")


def check_case(definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
    given = case_input if isinstance(case_input, dict) else {}
    labels, criteria = _names(given.get("answers"), "label"), _names(given.get("criteria"), "name")
    if not (
        labels and criteria and _is_text(given.get("packet")) and _is_text(given.get("prompt"))
    ):
        yield f"input must have packet, prompt, criteria and answers. {_ADVICE}"
        return
    yield from _check_reference(case.id, case.reference, labels, criteria)


def _names(items: Json, key: str) -> list[str]:
    """The distinct names of a list of texts. Empty if it is malformed."""
    if not _list_of(lambda i: isinstance(i, dict) and _is_text(i.get("text")), items):
        return []
    names = [item.get(key) for item in items]
    return names if all(map(_is_text, names)) and len(set(names)) == len(names) else []


def _check_reference(
    case_id: str, reference: Json, labels: list[str], criteria: list[str]
) -> Iterator[str]:
    if not (isinstance(reference, dict) and _list_of(_is_run, reference.get("runs"))):
        yield f"reference must list the runs of both arms. {_ADVICE}"
        return
    case = StudyCase.from_reference(case_id, reference)
    yield from (f"the stop rule applies: {stop}" for stop in stops(case))
    if sorted(run.label for run in case.eligible() if run.label) != sorted(labels):
        yield "each answer must belong to exactly one run that is not excluded"
    for run in case.eligible():
        if not run.judged.keys() <= set(criteria if run.label else ()):
            yield f"{run.arm} run {run.number} has a judged criterion that its packet lacks"
        elif run.score(dict.fromkeys(run.judged, True)) is None:
            yield f"{run.arm} run {run.number} has no scored criterion"


def _is_text(value: Json) -> bool:
    return isinstance(value, str)


def _list_of(fits: Callable[[Json], bool], value: Json) -> bool:
    return isinstance(value, list) and all(map(fits, value))


def _is_run(run: Json) -> bool:
    fields: dict[str, Callable[[Json], bool]] = {
        "arm": lambda v: v in ARMS,
        "number": lambda v: type(v) is int,
        "excluded": lambda v: _list_of(_is_text, v),
        "judged": lambda v: (
            isinstance(v, dict) and all(isinstance(p, bool | None) for p in v.values())
        ),
        "kept": lambda v: isinstance(v, dict) and all(isinstance(p, bool) for p in v.values()),
        "unscored": lambda v: _list_of(_is_text, v),
        "agrees": lambda v: isinstance(v, bool | None),
        "label": lambda v: v is None or (_is_text(v) and bool(v)),
        "redactions": lambda v: type(v) is int,
    }
    return (
        isinstance(run, dict)
        and {"arm", "number"} <= run.keys() <= fields.keys()
        and all(fields[name](value) for name, value in run.items())
    )
