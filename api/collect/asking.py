"""Answering trials by asking a model: from a run and its settings to a job for the loop."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.contract import Protocol
from evidence_ledger.records.errors import Forbidden, InvalidInput
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.runs import Submission, Via
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.suites import Definition
from evidence_ledger.records.views import RunView, TrialPage, TrialView

from . import judges, questions, run_settings, secrecy
from .constant import Constant
from .job import Answerer, Job
from .pacing import Health, call_seconds
from .provider import Access, Provider, Reply, find_provider
from .spool import Spool

_SAMPLE = 20
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)
_PROGRAMS = ("python", "program", "math")


@dataclass(frozen=True, slots=True)
class Wishes:
    """What whoever runs the collector asks for, as against what a plan says."""

    settings: JsonObject
    access: Access
    spool: Path | None = None
    receipts: Path | None = None
    trust_plan: bool = False
    """Whether to use a command or base URL that only the plan names."""
    timeout: float | None = None
    """Seconds for a call. By default, as many as the plan's claim allows."""
    is_carried: bool = False
    """Whether it is already known that the provider can be sent every input."""


class Asker(Answerer):
    """Answers a trial with one call to a provider, and attaches the request and the reply."""

    def __init__(
        self, provider: Provider, settings: JsonObject, wording: questions.Wording
    ) -> None:
        self.provider = provider
        self.parallel = provider.parallel
        self._settings = settings
        self._wording = wording

    def request(self, trial: TrialView) -> JsonObject:
        return self.provider.request(self._wording(trial["input"]))

    def call_for(self, trial: TrialView) -> Callable[[float], Submission]:
        return partial(self.send, self.request(trial))

    def send(self, request: JsonObject, timeout: float) -> Submission:
        attachments = {"request": _encoded(request)}
        facts = {
            "provider": self._settings["provider"],
            "requested_model": self._settings.get("model"),
            "client": self.provider.client(),
        }
        began = time.monotonic()
        reply = self.provider.send(request, timeout)
        latency = round((time.monotonic() - began) * 1000)
        if not isinstance(reply, Reply):
            raise TypeError(f"send must return a Reply, not {type(reply).__name__}")
        if reply.whole is not None:
            attachments["reply"] = _bytes(reply.whole)
        attachments["call"] = _encoded(facts | reply.facts() | {"latency_ms": latency})
        return Submission(_bytes(reply.response), attachments=attachments)

    def prepare(self) -> None:
        self.provider.prepare()

    def close(self) -> None:
        self.provider.close()


@dataclass(eq=False, kw_only=True)
class ModelJob(Job):
    """A job whose trials are put to a provider."""

    answerer: Asker
    settings: JsonObject
    operator: bool
    """Whether the ledger takes this collector for an operator."""

    @property
    def synthetic(self) -> bool:
        return self.via is Via.SYNTHETIC

    @property
    def is_blind(self) -> bool:
        return protocol_of(self.view).is_blind

    def prepare(self) -> None:
        """Get ready, and note the server, so that a resume cannot go to the vendor's unawares."""
        super().prepare()
        if url := self.answerer.provider.access.base_url:
            self.spool.remember_server(secrecy.public_url(url))


def protocol_of(view: RunView) -> Protocol:
    return registry.nearest(view["protocol"], view["plan"]["scorer"])


def jobs_for(ledger: Connection, runs: Sequence[str], wishes: Wishes) -> list[ModelJob]:
    """A job for each run. It raises every fault that can be known without writing or calling."""
    jobs: list[ModelJob] = []
    for run in dict.fromkeys(runs):
        view, page = ledger.run(run, context=False), ledger.trials(run, limit=_SAMPLE)
        protocol = protocol_of(view)
        require_collectable(view)
        spool = Spool(wishes.spool, view, wishes.receipts)
        chosen, access = _choose(view, page, wishes, spool)
        _require_vouched(ledger, view, chosen, wishes.settings)
        alike = (job for job in jobs if job.settings == chosen and not job.synthetic)
        twin = next((job for job in alike if job.answerer.provider.access == access), None)
        provider = twin.answerer.provider if twin else find_provider(chosen)(chosen, access)
        if isinstance(provider, Constant):
            provider.require_answers(protocol)
            rule = {"labels": page["labels"], "intake": view["plan"]["intake"]}
            inputs = (trial["input"] for trial in page["trials"])
            provider.fit(Definition(rule, page["prompt"], page["schema"]), inputs)
        elif not wishes.is_carried:
            require_carried(ledger, view, page, chosen)
        asker = Asker(provider, chosen, questions.of_run(protocol, page, chosen))
        job = ModelJob(
            ledger,
            view,
            spool,
            Via.SYNTHETIC if isinstance(provider, Constant) else Via.COLLECT,
            answerer=asker,
            settings=chosen,
            health=twin.health if twin else Health(),
            timeout=_timeout(view, wishes.timeout),
            operator=any("case" in trial for trial in page["trials"]),
        )
        for trial in page["trials"][:1]:
            protocol.require_fit_request(run, trial["input"], partial(asker.request, trial))
        jobs.append(job)
    return jobs


def require_collectable(view: RunView) -> None:
    """Refuse a run whose responses are not for a model to give, or not yet."""
    if view.get("awaits_witnesses"):
        from evidence_ledger.runs import witnessing  # It loads cryptography, which is slow.

        raise witnessing.awaited(view["run"])
    plan = view["plan"]
    protocol_of(view).require_collectable(view["run"], plan["intake"])
    if "grades" in plan and plan["settings"].get("provider") in _PROGRAMS:
        raise InvalidInput(
            "wrong_protocol",
            f'Run "{view["run"]}" grades by running programs, which only grade does: '
            f"evidence-ledger grade {plan['grades']['run']} --allow-programs",
        )


def require_carried(
    ledger: Connection, view: RunView, page: TrialPage, settings: JsonObject
) -> None:
    """Refuse a provider that cannot be sent every open trial of a run."""
    wording = questions.of_run(protocol_of(view), page, settings)
    trials = every("trials", ledger.trials, view["run"], state="open")
    asked = ((trial["trial"], wording(trial["input"])) for trial in trials)
    questions.require_carried(settings, "trial", asked)


def _require_vouched(
    ledger: Connection, view: RunView, chosen: JsonObject, given: JsonObject
) -> None:
    """Refuse a grading run's provider if only its suite names it, and a suite may not."""
    if grades := view["plan"].get("grades"):
        # A token that is tied to the grading run cannot see what the plan of the other named.
        with suppress(Forbidden):
            given = ledger.run(grades["run"], context=False)["plan"].get("judge", {}) | given
        judges.require_vouched(grades["metric"], chosen, given)


def _choose(
    view: RunView, page: TrialPage, wishes: Wishes, spool: Spool
) -> tuple[JsonObject, Access]:
    """The settings of a run, and the address that its calls go to."""
    given, frozen, url = dict(wishes.settings), page["settings"], wishes.access.base_url
    run, chosen = view["run"], run_settings.settled(view, frozen, given)
    prefix = judges.prefix(chosen["provider"]) if "grades" in view["plan"] else ""
    ambient = run_settings.ambient_url(chosen["provider"], prefix)
    if url is None and ambient and run_settings.address(chosen, prefix) == ambient:
        url, given["base_url"] = ambient, secrecy.public_url(ambient)
    if not wishes.trust_plan:
        run_settings.require_consent(run, chosen, given)
    url = url or chosen.get("base_url")
    if url is None and chosen["provider"] in run_settings.VENDORS and (before := spool.server()):
        raise InvalidInput(
            "no_base_url",
            f'Run "{run}" was being collected from {before}. Give --base-url again, so that its '
            "trials do not go to the vendor's own server by mistake.",
        )
    return chosen, replace(wishes.access, base_url=url, prefix=prefix)


def _timeout(view: RunView, wanted: float | None) -> float:
    """The seconds that a call may take, which must end before its claim does."""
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


def _encoded(value: JsonObject) -> bytes:
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def _bytes(content: bytes | str) -> bytes:
    """A reply's bytes. Text is taken too, since a provider that returns it has been paid."""
    return content.encode(errors="surrogatepass") if isinstance(content, str) else bytes(content)
