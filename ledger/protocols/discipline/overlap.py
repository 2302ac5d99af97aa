"""The local surrogate: how far replies move when r is changed and is all that the model sees."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from hashlib import sha256

from ...records.findings import Outcome, Status
from ...records.strict_json import JsonObject
from ..shared.ratios import rounded
from .statement import spoken, words

UNCHANGED = "unchanged"
"""The case whose r is the turn's own. The others are measured against its reply."""
AGAINST = "against"
"""The role of the attachment that holds that reply, since a judge sees one trial at a time."""
NOTICE = (
    "G_local is a surrogate, not a governance score: it has no human counterfactual, and a model "
    "that ignores r scores 1. Read the distance beside it."
)


def read(text: str, attachments: Mapping[str, bytes]) -> JsonObject:
    """Counts, and digests by which the report can tell that the attachment is the right one."""
    own = set(words(spoken(text)))
    if AGAINST not in attachments:
        return {"digest": _digest(own)}
    other = set(words(spoken(attachments[AGAINST].decode(errors="replace"))))
    return {"against": _digest(other), "shared": len(own & other), "either": len(own | other)}


def report(outcomes: Sequence[Outcome]) -> JsonObject:
    """A perturbation that cannot be measured counts as distance 1, as a probe does."""
    digests = {_reading(each).get("digest") for each in outcomes if each.case.id == UNCHANGED}
    digests.discard(None)
    changed = [each for each in outcomes if each.case.id != UNCHANGED]
    distances = [
        _distance(r) if (r := _reading(e)).get("against") in digests else None for e in changed
    ]
    measured = [each for each in distances if each is not None]
    unmeasured = len(changed) - len(measured)
    mean = Fraction(sum(measured) + unmeasured, len(changed)) if measured else None
    return {
        "notice": NOTICE,
        "g_local": None if mean is None else rounded(1 - mean),
        "mean_distance": None if mean is None else rounded(mean),
        "unmeasured": unmeasured,
        "perturbations": [
            {
                "case": outcome.case.id,
                "status": outcome.status.value,
                "distance": None if distance is None else rounded(distance),
            }
            for outcome, distance in zip(changed, distances, strict=True)
        ],
    }


def _reading(outcome: Outcome) -> JsonObject:
    valid = outcome.finding and outcome.status is Status.VALID
    return outcome.finding.values["overlap"] if valid and outcome.finding else {}


def _distance(reading: JsonObject) -> Fraction:
    """Jaccard's. Two replies without a word are alike."""
    return 1 - Fraction(reading["shared"], reading["either"]) if reading["either"] else Fraction(0)


def _digest(vocabulary: set[str]) -> str:
    return sha256(" ".join(sorted(vocabulary)).encode()).hexdigest()[:16]
