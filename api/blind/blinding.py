"""Hiding the arms: redacting names, shuffling answers, and freezing the packets as a plan."""

import json
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

from evidence_ledger.protocols.review.reviewers import Reviewer
from evidence_ledger.protocols.review.study import StudyCase, stops
from evidence_ledger.protocols.suites import build_suite
from evidence_ledger.records.errors import Fault, InvalidInput, Refused, quoted
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Definition, Suite

from . import packets

_BETWEEN_WORDS = r"[\s_*`\u2010-\u2015-]"


@dataclass(frozen=True, slots=True)
class Material:
    """One case before it is blinded."""

    case: StudyCase
    prompt: str
    criteria: Mapping[str, str]
    answers: Mapping[tuple[str, int], str]
    """By arm and run."""


@dataclass(frozen=True, slots=True)
class Terms:
    """What the operator chooses for a review."""

    run: str
    reviewer: Reviewer
    seed: int
    names: Sequence[str] = ()
    """The names to redact."""
    candidate: str | None = None

    @property
    def label(self) -> str:
        return self.candidate or f"{self.reviewer} reviewer"


@dataclass(frozen=True, slots=True)
class Blinded:
    case: StudyCase
    """Each run that has an answer in the packet now has its label."""
    packet: JsonObject | None
    """None if no criterion of the case was judged by a model."""


def random_seed() -> int:
    """As large as every reader of JSON keeps exactly."""
    return secrets.randbits(53)


def drawn_order(*parts: object) -> bytes:
    """A sort key that cannot be foreseen without the seed, which is among `parts`."""
    return sha256(json.dumps(parts).encode()).digest()


def stop_faults(cases: Iterable[StudyCase]) -> list[Fault]:
    return [Fault(f"case {quoted(case.id)}", stop) for case in cases for stop in stops(case)]


def require_no_stop(cases: Iterable[StudyCase]) -> None:
    if faults := stop_faults(cases):
        raise Refused(
            "stop_rule",
            "The stop rule applies: a case and arm has more than one run excluded, or none left. "
            "This study cannot be reviewed; find the cause, and run it again.",
            faults,
        )


def blind(materials: Iterable[Material], terms: Terms) -> list[Blinded]:
    redactor = _Redactor(terms.names)
    return [_blind(material, terms.seed, redactor) for material in materials]


def suite_of(cases: Sequence[Blinded], terms: Terms, facts: JsonObject, name: str) -> Suite:
    """A reviewer's token sees the name, version and prompt, so none depends on an arm."""
    private = {"seed": str(terms.seed), "redacted_names": len(terms.names)}
    manifest = {
        "name": name,
        "version": secrets.token_hex(6),
        "protocol": "review",
        "intake": {"reviewer": terms.reviewer.value},
        "options": {
            "study": facts | private,
            "unreviewed": {b.case.id: b.case.as_reference() for b in cases if not b.packet},
        },
    }
    rows = (
        (
            f"case {quoted(each.case.id)}",
            {"id": each.case.id, "input": each.packet, "reference": each.case.as_reference()},
        )
        for each in cases
        if each.packet
    )
    return build_suite(Definition(manifest, packets.PROMPT), rows)


def suite_name(materials: Iterable[Material]) -> str:
    """The same for every review of the same prompts, so that each report can list the others."""
    prompts = sorted(material.prompt for material in materials)
    return f"blind-review-{drawn_order(*prompts).hex()[:12]}"


class _Redactor:
    """One mark for every name and for a run of names, so that it tells as little as it can."""

    def __init__(self, names: Sequence[str]) -> None:
        spellings = []
        for name in sorted(names, key=len, reverse=True):
            words = [word for word in re.split(_BETWEEN_WORDS, name) if word]
            if not words:
                raise InvalidInput("invalid_field", f"--redact: {quoted(name)} is not a name.")
            spellings.append(f"{_BETWEEN_WORDS}*".join(map(re.escape, words)))
        one = "|".join(spellings) or "(?!)"
        self._one = re.compile(one, re.IGNORECASE)
        self._several = re.compile(f"(?:{one})(?:[ :/_-]?(?:{one}))*", re.IGNORECASE)

    def apply(self, text: str) -> str:
        return self._several.sub(packets.MARK, text)

    def count(self, text: str) -> int:
        return len(self._one.findall(text))


def _blind(material: Material, seed: int, redactor: _Redactor) -> Blinded:
    case, texts = material.case, material.answers
    if not texts:
        return Blinded(case, None)
    order = sorted(texts, key=lambda run: drawn_order("shuffle", seed, case.id, *run))
    labels = {run: f"R{position:02}" for position, run in enumerate(order, 1)}
    runs = [
        replace(run, label=labels[key], redactions=redactor.count(texts[key]))
        if (key := (run.arm, run.number)) in texts
        else run
        for run in case.runs
    ]
    packet = packets.packet(
        redactor.apply(material.prompt),
        {name: redactor.apply(text) for name, text in material.criteria.items()},
        {labels[run]: redactor.apply(texts[run]) for run in order},
    )
    return Blinded(StudyCase(case.id, runs), packet)
