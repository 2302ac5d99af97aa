"""The one or two adapters of a run, and what is frozen about them."""

from dataclasses import dataclass

from evidence_ledger.protocols import suites
from evidence_ledger.protocols.reflection.cases import ABLATION, ABLATION_SUFFIX
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Suite

from .adapter import Adapter
from .loading import Briefing, Choice, load


@dataclass(frozen=True, slots=True)
class Arms:
    full: Adapter
    ablation: Adapter | None
    intake: JsonObject
    """The names and tiers, which the report repeats."""
    settings: JsonObject
    """What a collector must have the same when it goes on with the run."""

    @classmethod
    def load(cls, full: Choice, ablation: Choice | None, briefing: Briefing) -> "Arms":
        adapters = []
        intake: JsonObject = {}
        told = {"actions": list(briefing.actions), "slots": list(briefing.slots.items())}
        settings: JsonObject = {key: value for key, value in told.items() if value}
        for prefix, choice in (("", full), (f"{ABLATION}_", ablation)):
            if choice:
                adapters.append(load(choice, briefing))
                tier = {f"{prefix}tier": str(adapters[-1].tier)}
                intake |= {f"{prefix}adapter": choice.label} | tier
                settings |= {prefix + key: value for key, value in choice.settings().items()} | tier
        return cls(adapters[0], adapters[1] if ablation else None, intake, settings)


def in_two_arms(suite: Suite) -> Suite:
    """Each case as it is, and again for the ablation.

    The first arm's inputs are unchanged, so runs of the corpus itself are found as siblings.
    """
    body = suites.as_json(suite)
    body["suite"] = body["suite"] | {"version": f"{suite.definition.version}+{ABLATION}"}
    body["cases"] += [
        case | {"id": case["id"] + ABLATION_SUFFIX, "input": case["input"] | {"arm": ABLATION}}
        for case in body["cases"]
    ]
    return suites.from_json(body)
