"""A run made ready for collection: its settings, its provider and its spool."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.runs import Via
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import RunView, TrialPage, TrialView

from ..client.connection import Connection
from . import registry, secrecy, settings, suitability
from .constant import Constant
from .pacing import Health, call_seconds
from .provider import Access, Provider
from .questions import question
from .spool import Spool

_URL_VARIABLES = {"openai": "OPENAI_BASE_URL", "anthropic": "ANTHROPIC_BASE_URL"}
_SAMPLE = 20


@dataclass(frozen=True, slots=True)
class Wishes:
    """What the collector's own side says."""

    settings: JsonObject
    access: Access
    spool: Path
    receipts: Path | None = None
    trust_plan: bool = False
    timeout: float | None = None


@dataclass(eq=False, slots=True)
class Job:
    view: RunView
    """Its counts are kept up to date."""
    prompt: str
    settings: JsonObject
    provider: Provider
    health: Health
    spool: Spool
    timeout: float
    operator: bool
    missing: int = 0
    """The trials that ended without a response."""
    finished: bool = False
    recorded: int = 0
    failures: int = 0
    failed_trials: set[str] = field(default_factory=set)
    claims: set[str] = field(default_factory=set)
    """The trials that this collector may have claimed, and has not accounted for."""
    kept: list[Path] = field(default_factory=list)
    refused: int = 0

    @property
    def run(self) -> str:
        return self.view["run"]

    @property
    def synthetic(self) -> bool:
        return isinstance(self.provider, Constant)

    @property
    def via(self) -> str:
        return (Via.SYNTHETIC if self.synthetic else Via.COLLECT).value

    @property
    def left(self) -> int:
        return max(0, self.view["status_counts"]["missing"] - self.missing)

    def request(self, trial: TrialView) -> JsonObject:
        asked = question(self.view["protocol"], self.prompt, self.settings, trial["input"])
        return self.provider.request(asked)


def jobs_for(ledger: Connection, runs: Sequence[str], wishes: Wishes) -> list[Job]:
    """Every fault that can be known beforehand is raised here. Nothing is written or called."""
    jobs: list[Job] = []
    for run in dict.fromkeys(runs):
        view, page = ledger.run(run), ledger.trials(run, limit=_SAMPLE)
        suitability.require_askable(view)
        spool = Spool(wishes.spool, run, view["plan"]["hash"], wishes.receipts)
        chosen, access = _choose(view, page, wishes, spool)
        twin = next((job for job in jobs if job.settings == chosen and not job.synthetic), None)
        provider = twin.provider if twin else registry.find(chosen["provider"])(chosen, access)
        if isinstance(provider, Constant):
            provider.fit(view, page)
        health = twin.health if twin else Health()
        timeout = _timeout(view, wishes.timeout)
        operator = any("case" in trial for trial in page["trials"])
        jobs.append(Job(view, page["prompt"], chosen, provider, health, spool, timeout, operator))
        if view["protocol"] == suitability.REVIEW:
            suitability.require_shows_no_tools(view, page["trials"][0], jobs[-1].request)
    return jobs


def _choose(
    view: RunView, page: TrialPage, wishes: Wishes, spool: Spool
) -> tuple[JsonObject, Access]:
    given, frozen, url = dict(wishes.settings), page["settings"], wishes.access.base_url
    run, chosen = view["run"], settings.settled(view, frozen, given)
    if url is None and (variable := _URL_VARIABLES.get(chosen["provider"])):
        ambient, named = os.environ.get(variable), chosen.get("base_url")
        if ambient and named in (None, secrecy.public_url(ambient)):
            url, given["base_url"] = ambient, secrecy.public_url(ambient)
    if not wishes.trust_plan:
        settings.require_consent(run, chosen, given)
    url = url or chosen.get("base_url")
    if url is None and chosen["provider"] in _URL_VARIABLES and (before := spool.server()):
        raise InvalidInput(
            "no_base_url",
            f'Run "{run}" was being collected from {before}. Give --base-url again, so that its '
            "trials do not go to the vendor's own server by mistake.",
        )
    return chosen, Access(url, wishes.access.variables)


def _timeout(view: RunView, wanted: float | None) -> float:
    claim = view["plan"]["timeout_seconds"]
    longest = call_seconds(claim)
    if wanted is not None and wanted > longest:
        raise InvalidInput(
            "invalid_field",
            f'--timeout: an attempt at run "{view["run"]}" claims its trial for {claim} s, so a '
            f"call may take {longest:g} s at most. A longer one needs a plan with a longer "
            "--timeout.",
        )
    return wanted or longest
