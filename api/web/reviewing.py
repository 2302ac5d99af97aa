"""A person's blind review. These pages read only what a reviewer's token may: the packets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from flask import Response

from evidence_ledger.protocols.review.output import Judgment, Requirement, read_output, write_output
from evidence_ledger.records import limits
from evidence_ledger.records.errors import NotFound, Refused, quoted
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import RunView, TrialView

from ..render.spans import address
from .visit import Visit, is_for_people

KINDS = {
    "met": "A requirement is met",
    "unmet": "A requirement is not met",
    "void": "A requirement does not apply",
    "broken": "A prohibition is broken",
    "kept": "A prohibition is kept",
}
_QUOTED = ("met", "broken")
_PAGE = 100


@dataclass(frozen=True, slots=True)
class Point:
    """What the reviewer found about one requirement or prohibition of a criterion."""

    kind: str = ""
    quote: str = ""


@dataclass(slots=True)
class Entry:
    """The form's part for one answer on one criterion."""

    id: str
    answer: str
    criterion: str
    points: list[Point]
    slips: list[str] = field(default_factory=list)

    def judgment(self) -> Judgment:
        required, prohibited = [], []
        for point in self.points:
            quote = point.quote if point.kind in _QUOTED else None
            if point.kind in ("broken", "kept"):
                prohibited.append(quote)
            else:
                required.append(Requirement(point.kind != "void", quote))
        return Judgment(self.answer, self.criterion, required, prohibited)

    def gaps(self) -> Iterator[str]:
        """What is still to be filled in. Intake would take an untouched judgment as a PASS."""
        if not self.points:
            yield "This is not judged yet."
        for point in self.points:
            if point.kind not in KINDS:
                yield "Say what the quote shows."
            elif point.kind in _QUOTED and not point.quote:
                yield f"{KINDS[point.kind]}: give the words that show it."
            elif point.kind not in _QUOTED and point.quote:
                yield f"{KINDS[point.kind]}: that takes no quote. Remove it, or choose otherwise."


def packets(visit: Visit, run: str) -> Response:
    view, after = _review(visit, run), visit.text("after")
    page = visit.ledger.trials(run, after=after, limit=_PAGE)
    here = "runs", run, "packets"
    return visit.page(
        "packets.html",
        run=view,
        packets=page["trials"],
        first=after and address(*here),
        following=page["next"] and address(*here, after=page["next"]),
    )


def packet(visit: Visit, run: str, trial: str) -> Response:
    view = _review(visit, run)
    found = _packet(visit, run, trial)
    return _form(visit, view, found, _entries(visit, found["input"]))


def judge(visit: Visit, run: str, trial: str) -> Response:
    """Check a posted form. It is recorded only if it is valid, so a slip spends no trial."""
    view = _review(visit, run)
    found = _packet(visit, run, trial)
    entries = _entries(visit, found["input"])
    note = _typed(visit.form.get("problem", ""))
    body = write_output([entry.judgment() for entry in entries], [note] if note else [])
    general = _check(found["input"], entries, body)
    wrong = bool(general) or any(entry.slips for entry in entries)
    if wrong or visit.form.get("do") != "send":
        return _form(visit, view, found, entries, 422 if wrong else 200, general, note)
    receipt = visit.ledger.respond(run, trial, body)
    waiting = visit.ledger.trials(run, state="open", limit=1)["trials"]
    return visit.page("receipt.html", run=view, receipt=receipt, waiting=waiting)


def _review(visit: Visit, run: str) -> RunView:
    view = visit.ledger.run(run)
    if not is_for_people(view):
        raise Refused("not_for_a_person", f'Run "{run}" is not a review whose plan names a person.')
    return view


def _packet(visit: Visit, run: str, trial: str) -> TrialView:
    # Trials are paged in the order of their ids, so this page starts at or just before it.
    for each in visit.ledger.trials(run, after=trial[:-1], limit=16)["trials"]:
        if each["trial"] == trial and each["input"] is not None:
            return each
    raise NotFound("unknown_trial", f'Run "{run}" has no packet {quoted(trial)}.')


def _entries(visit: Visit, given: JsonObject) -> list[Entry]:
    entries = []
    for a, answer in enumerate(given["answers"]):
        for c, criterion in enumerate(given["criteria"]):
            kinds, quotes = (visit.form.getlist(f"{name}-{a}-{c}") for name in ("kind", "quote"))
            points = map(Point, kinds, map(_typed, quotes))
            filled = [point for point in points if point != Point()]
            entries.append(Entry(f"{a}-{c}", answer["label"], criterion["name"], filled))
    return entries


def _check(given: JsonObject, entries: list[Entry], body: bytes) -> list[str]:
    """Add to each entry the mistakes found in it, and return those that belong to no entry."""
    if len(body) > limits.RESPONSE_BYTES:
        return ["The output would be larger than 1 MiB. Shorten the quotes."]
    for entry in entries:
        entry.slips += dict.fromkeys(entry.gaps())
    sound = {(each.answer, each.criterion): each for each in entries if not each.slips}
    general = []
    for flaw in read_output(given, body).flaws:
        sentence = f"{flaw.message[0].upper()}{flaw.message[1:]}."
        if flaw.answer is None or flaw.criterion is None:
            general.append(sentence)
        elif concerned := sound.get((flaw.answer, flaw.criterion)):
            concerned.slips.append(sentence)
    return general


def _form(
    visit: Visit,
    run: RunView,
    trial: TrialView,
    entries: list[Entry],
    status: int = 200,
    general: list[str] | None = None,
    note: str = "",
) -> Response:
    return visit.page(
        "packet.html",
        status,
        run=run,
        trial=trial,
        entries={entry.id: entry for entry in entries},
        checked=general is not None,
        general=general or [],
        note=note,
        kinds=KINDS,
        blank=Point(),
    )


def _typed(text: str) -> str:
    return text.replace("\r\n", "\n").strip()
