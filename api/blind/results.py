"""From a RESULTS folder to a study: which runs count, and what was judged of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from evidence_ledger.protocols.review.study import StudyCase, StudyRun
from evidence_ledger.records.errors import Fault, IntegrityError, quoted
from evidence_ledger.records.strict_json import JsonObject

from . import traces
from .aggregate import AGGREGATE, Aggregate, AggregateCase, Attempted, read_aggregate, unusable
from .blinding import Material
from .packets import well_formed

# A harness may round the score that it states.
_ROUNDING = 0.006


@dataclass(frozen=True, slots=True)
class Results:
    aggregate: Aggregate
    cases: list[StudyCase]
    digests: dict[str, str | None]
    """Of the aggregate and every expected trace, by path within RESULTS. None is absence."""
    facts: JsonObject
    copied: int


def read_results(folder: Path, *, keep_traces: bool) -> Results:
    """With `keep_traces`, a trace is first copied in from its source, never over a kept one."""
    aggregate = read_aggregate(folder)
    copied = _keep_traces(folder, aggregate) if keep_traces else 0
    digests: dict[str, str | None] = {AGGREGATE: aggregate.digest}
    cases: list[StudyCase] = []
    faults: list[Fault] = []
    rescored = 0
    for case in aggregate.cases:
        runs = []
        for run in case.runs:
            name = traces.kept_name(case.id, run)
            trace = (folder / name).read_bytes() if (folder / name).is_file() else None
            digests[name] = None if trace is None else sha256(trace).hexdigest()
            if reasons := list(_reasons_to_exclude(case, run, trace)):
                runs.append(StudyRun(run.arm, run.number, reasons))
            elif found := list(_grader_faults(run)):
                faults += found
            else:
                runs.append(_graded(run))
                rescored += _states_another_score(run, runs[-1])
        cases.append(StudyCase(case.id, runs))
    if faults:
        raise unusable(faults)
    facts = aggregate.facts | {
        "source": "aggregate",
        "aggregate_sha256": aggregate.digest,
        "rescored_runs": rescored,
        "cases_without_folder": sum(case.suite_folder is None for case in aggregate.cases),
    }
    return Results(aggregate, cases, digests, facts, copied)


def materials(results: Results) -> list[Material]:
    """What the packets are made from."""
    made: list[Material] = []
    faults: list[Fault] = []
    for given, case in zip(results.aggregate.cases, results.cases, strict=True):
        answers = {}
        for raw, run in zip(given.runs, case.runs, strict=True):
            said = _final_answers(raw) if run.judged else set()
            if len(said) == 1:
                answers[run.arm, run.number] = said.pop()
            elif run.judged:
                what = "different evidence" if said else "no evidence"
                message = f"its model-judged graders give {what}, which must be the final answer"
                faults.append(Fault(raw.where, message))
        judged = {name for run in case.runs for name in run.judged}
        for name in sorted(judged - given.rubrics.keys()):
            message = f"the model-judged grader {quoted(name)} has no graderMarkdown"
            faults.append(Fault(f"{given.where}.graders", message))
        if judged and given.prompt is None:
            faults.append(Fault(f"{given.where}.promptMarkdown", "is missing"))
        criteria = {name: text for name, text in given.rubrics.items() if name in judged}
        made.append(Material(case, given.prompt or "", criteria, answers))
    if not any(material.criteria for material in made) and not faults:
        faults.append(Fault("cases", "no grader has judgeVotes, so there is nothing to review"))
    if faults:
        raise unusable(faults)
    return made


def _keep_traces(folder: Path, aggregate: Aggregate) -> int:
    copied, conflicts = 0, []
    for case in aggregate.cases:
        for run in case.runs:
            if (source := traces.source_of(folder, run)) is None:
                continue
            name = traces.kept_name(case.id, run)
            if not (folder / name).is_file():
                traces.keep(folder / name, source.read_bytes())
                copied += 1
            elif (folder / name).read_bytes() != source.read_bytes():
                conflicts.append(Fault(name, f"differs from its source, {source}"))
    if conflicts:
        raise IntegrityError(
            "trace_conflict",
            "A kept trace conflicts with its source. Both are left as they are: find out which "
            "one was changed.",
            conflicts,
        )
    return copied


def _reasons_to_exclude(case: AggregateCase, run: Attempted, trace: bytes | None) -> Iterator[str]:
    if run.fields.get("error"):
        yield "error"
    if run.fields.get("skippedPaidGraders"):
        yield "skipped_graders"
    if trace is None:
        yield "missing_trace"
    elif case.suite_folder and traces.names_folder(trace, case.suite_folder):
        yield "named_suite_folder"


def _is_scored(grader: JsonObject) -> bool:
    return grader.get("scored") is not False


def _is_judged(grader: JsonObject) -> bool:
    return bool(grader.get("judgeVotes"))


def _grader_faults(run: Attempted) -> Iterator[Fault]:
    graders = run.fields.get("graders")
    if not (isinstance(graders, list) and all(isinstance(each, dict) for each in graders)):
        yield Fault(f"{run.where}.graders", "must be a list of objects")
        return
    if not any(map(_is_scored, graders)):
        yield Fault(f"{run.where}.graders", "none is scored, so the run has no score")
    names = set()
    for index, grader in enumerate(graders):
        where, name = f"{run.where}.graders[{index}]", grader.get("name")
        if not (name and isinstance(name, str)):
            yield Fault(f"{where}.name", "must be a string that is not empty")
        elif name in names:
            yield Fault(f"{where}.name", f"{quoted(name)} is already used in this run")
        names.add(str(name))
        if not isinstance(grader.get("scored"), bool | None):
            yield Fault(f"{where}.scored", "must be true or false")
        if _is_scored(grader) and not isinstance(grader.get("passed"), bool):
            yield Fault(f"{where}.passed", "must be true or false")


def _graded(run: Attempted) -> StudyRun:
    graders = {well_formed(grader["name"]): grader for grader in run.fields["graders"]}
    passed = {
        name: grader["passed"] if isinstance(grader.get("passed"), bool) else None
        for name, grader in graders.items()
    }
    judged = {name: passed[name] for name, grader in graders.items() if _is_judged(grader)}
    scored = [name for name, grader in graders.items() if _is_scored(grader)]
    return StudyRun(
        run.arm,
        run.number,
        judged=judged,
        kept={name: bool(passed[name]) for name in scored if name not in judged},
        unscored=[name for name in judged if name not in scored],
    )


def _states_another_score(raw: Attempted, run: StudyRun) -> bool:
    stated, share = raw.fields.get("score"), float(run.automated_score or 0)
    return isinstance(stated, int | float) and not share - _ROUNDING < stated < share + _ROUNDING


def _final_answers(run: Attempted) -> set[str]:
    given = (grader.get("evidence") for grader in run.fields["graders"] if _is_judged(grader))
    texts = {well_formed(text) for text in given if isinstance(text, str)}
    return texts - {""} or texts
