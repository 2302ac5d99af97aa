"""Inspect's `.json` and `.eval` logs, finished or not. Inspect itself is not needed."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from evidence_ledger.protocols.graded.grades import selected
from evidence_ledger.records.errors import quoted
from evidence_ledger.records.strict_json import Json

from . import inspect_parts as parts
from . import scores
from .archive import Archive
from .cases import with_absent
from .documents import Node, bad_log, require_plannable
from .logs import SOURCE, Choices, Log, Original, PlannedCase, Sample, counted

_HEADER = "header.json"
_START = "_journal/start.json"
_LATEST_VERSION = 2

_ODDITIES = {
    "relogged": "Logged more than once: {}. The last entry counts, as in Inspect.",
    "unplanned": "Not in Inspect's own list of planned samples: {}. They are counted here.",
    "scored_error": "Scored by Inspect despite an error: {}. They count as errored here.",
    "edited": "Scores were edited after the evaluation in {}. The edited ones count.",
    "invalidated": "Marked as invalidated in the log: {}. Their grades still count.",
    "limited": "Cut short by a limit, and graded as they stood: {}.",
}


def is_header(document: Json) -> bool:
    return isinstance(document, dict) and "eval" in document and "version" in document


def is_archive(archive: Archive) -> bool:
    return _HEADER in archive.names or _START in archive.names


def from_json(original: Original, header: Node, choices: Choices) -> Log:
    return _read(original, header, header.children("samples"), choices, Counter())


def from_archive(original: Original, archive: Archive, choices: Choices) -> Log:
    header = archive.document(_HEADER if _HEADER in archive.names else _START)
    header.value.setdefault("status", "started")
    members = [n for n in archive.names if n.startswith("samples/") and n.endswith(".json")]
    if any(name.endswith("/sample.json") for name in members):
        raise bad_log(
            original.name,
            "its samples were converted to Inspect's chunked layout; adopt the original log",
        )
    oddities = Counter(relogged=sum(archive.names[name] > 1 for name in members))
    return _read(original, header, map(archive.document, members), choices, oddities)


def _read(
    original: Original, header: Node, rows: Iterable[Node], choices: Choices, oddities: Counter[str]
) -> Log:
    if (version := header.count("version")) != _LATEST_VERSION:
        remedy = "inspect log convert" if version < _LATEST_VERSION else "a later evidence-ledger"
        raise bad_log(header.where, f"this is version {version} of Inspect's log; use {remedy}")
    epochs = parts.epochs(header)
    inputs: dict[str, Json] = {}
    samples: list[Sample] = []
    places: dict[tuple[str, int], str] = {}
    for row in rows:
        sample = parts.read_sample(row)
        if sample.repetition > epochs:
            raise bad_log(row.where, f"this is epoch {sample.repetition} of only {epochs}")
        first = places.setdefault((sample.case, sample.repetition), row.where)
        if first != row.where:
            which = f"sample {quoted(sample.case)}, epoch {sample.repetition}"
            raise bad_log(row.where, f"{which} is already at {first}")
        inputs.setdefault(sample.case, parts.case_input(row))
        oddities.update(_oddities(row))
        samples.append(sample)

    ids = _ids(header, inputs, oddities)
    require_plannable(header.where, len(ids), epochs)
    position = {case: number for number, case in enumerate(ids)}
    samples.sort(key=lambda sample: (position[sample.case], sample.repetition))

    names = scores.names_in(samples)
    leading = (selected(name, names) for name in parts.leading_scores(header))
    score = scores.choose(choices.score, names, filter(None, leading))
    notes = [
        *parts.header_notes(header, ids),
        *(_ODDITIES[kind].format(counted(n, "sample")) for kind, n in oddities.items() if n),
    ]
    if header.child("eval").child("config").get("log_samples") is False:
        notes.append("Inspect was told not to log samples, so all of them count as absent.")
    return Log(
        parts.design(header, [PlannedCase(case, inputs.get(case)) for case in ids]),
        samples,
        score,
        parts.result(header, score, names, notes),
        {SOURCE: [original]},
    )


def _ids(header: Node, seen: Collection[str], oddities: Counter[str]) -> list[str]:
    ids = parts.planned_ids(header)
    if not ids:
        return with_absent(seen, _planned_count(header), first=1)
    if repeated := [case for case, count in Counter(ids).items() if count > 1]:
        raise bad_log(header.where, f"two planned samples have the id {quoted(repeated[0])}")
    known = set(ids)
    unplanned = [case for case in seen if case not in known]
    oddities["unplanned"] = len(unplanned)
    return ids + unplanned


def _planned_count(header: Node) -> int:
    """For a log that does not list its samples."""
    if total := header.child("results").count("total_samples", default=0):
        return total // parts.epochs(header)
    spec = header.child("eval")
    size = spec.child("dataset").count("samples", default=0)
    match spec.child("config").get("limit"):
        case int(limit):
            return min(size, limit)
        case [int(start), int(stop)]:
            return len(range(size)[start:stop])
    return size


def _oddities(row: Node) -> Iterator[str]:
    given = row.child("scores")
    if row.get("error") is not None and given.value:
        yield "scored_error"
    if any(given.child(scorer).get("history") for scorer in given.value):
        yield "edited"
    if row.get("invalidation"):
        yield "invalidated"
    if row.get("limit"):
        yield "limited"
