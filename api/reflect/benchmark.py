"""A run of the reflection benchmark: checking its adapters, planning it, and collecting it."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.reflection.cases import ABLATION, SLOT_OF, track_of
from evidence_ledger.records import limits, usage
from evidence_ledger.records.errors import InvalidInput, NotFound, Refused, Unavailable, quoted
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.runs import Cause, Submission, Via
from evidence_ledger.records.suites import Suite
from evidence_ledger.records.views import RunView, TrialView

from ..collect import Failure, collector
from ..collect.collector import Tick
from ..collect.job import Answerer, Job, TrialFault
from ..collect.pacing import Pace
from ..collect.spool import Spool
from ..render.terminal import note
from ..render.wording import clipped, counted
from .adapter import Adapter, Unsuited, actions_in, in_grid, require_three_doors
from .arms import PROXIES, REFERENCES, Arms, Briefing, Choice, described, in_two_arms
from .deadline import Overdue, within
from .play import encoded, play
from .proxy import THOUGHT, Proxy

_PACE = Pace(max_failures=3, one_pass=True)
# One id for every process, so that a new one on any machine can take over a killed one's claim.
_WORKER = sha256(b"reflect").hexdigest()[:16]
_ERRORS_SHOWN = 5


def briefing_for(suite: Suite, actions: Sequence[str] = ()) -> Briefing:
    """What a shipped adapter is told of a suite, from its manifest and its inputs."""
    manifest = suite.definition.manifest
    _require_reflection(f"Suite {quoted(suite.definition.name)}", suite.definition.protocol)
    slots = dict(manifest.get("options", {}).get("slots", {}))
    tracks = {track_of(i) for i in map(json.loads, suite.inputs) if not in_grid(i["context"])}
    if read := [slot for track, slot in SLOT_OF.items() if track in tracks and slot not in slots]:
        slots = (slots or {THOUGHT.name: None}) | dict.fromkeys(read)
    return Briefing(suite.definition.prompt, actions or manifest.get("labels", ()), slots)


def briefing_of(ledger: Connection, run: str) -> Briefing:
    """What a shipped adapter is told of a run, by a collector that has only the plan."""
    _require_reflection(f"Run {quoted(run)}", ledger.run(run, context=False)["protocol"])
    page = ledger.trials(run, limit=1)
    actions = page["settings"].get("actions") or page["labels"] or ()
    return Briefing(page["prompt"], actions, dict(page["settings"].get("slots", ())))


def _require_reflection(what: str, protocol: str) -> None:
    if protocol != "reflection":
        message = f'{what} has the protocol {quoted(protocol)}, not "reflection".'
        raise InvalidInput("wrong_protocol", message)


def require_suited(suite: Suite, briefing: Briefing, choice: Choice) -> None:
    """Refuse a shipped adapter that cannot work on some case, before a plan is frozen."""
    for case, content in zip(suite.cases, suite.inputs, strict=True):
        try:
            if choice.name in REFERENCES:
                require_three_doors(json.loads(content)["context"])
            elif choice.name in PROXIES and case.track not in SLOT_OF:
                actions_in(json.loads(content)["context"], briefing.actions)
        except Unsuited as error:
            raise InvalidInput("unsuited_adapter", f"Case {quoted(case.id)}: {error}") from None


def unfinished(ledger: Connection, run: str) -> RunView | None:
    """The run, if it has been planned and can go on."""
    try:
        view = ledger.run(run)
    except NotFound as error:
        if error.code != "unknown_run":
            raise
        return None
    if view["state"] not in ("open", "sealed") or view["protocol"] != "reflection":
        raise _exists(run, f"is {view['state']}")
    return view


def plan(
    ledger: Connection,
    suite: Suite,
    run: str,
    arms: Arms,
    *,
    candidate: str | None = None,
    repetitions: int = 1,
    split: str | None = None,
    timeout_seconds: int = 600,
) -> RunView:
    """Freeze the plan, or return the unfinished run that has this very one."""
    earlier = unfinished(ledger, run)
    registered = ledger.register(suite if arms.ablation is None else in_two_arms(suite))["id"]
    candidate = candidate or arms.intake["adapter"][: limits.NAME_CHARACTERS]
    if earlier is None:
        return ledger.plan(
            registered,
            run,
            candidate,
            repetitions=repetitions,
            timeout_seconds=timeout_seconds,
            intake=arms.intake,
            settings=arms.settings,
            split=split,
        )
    frozen = earlier["plan"]
    terms = {
        "suite": (earlier["suite"]["id"], registered),
        "adapter or settings": (canonical(frozen["settings"]), canonical(arms.settings)),
        "candidate": (earlier["candidate"], candidate),
        "repetitions": (frozen["repetitions"], repetitions),
        "split": (frozen["split"], split),
        "timeout": (frozen["timeout_seconds"], timeout_seconds),
    }
    if changed := [name for name, (was, now) in terms.items() if was != now]:
        raise _exists(run, f"was planned with another {', '.join(changed)}")
    return earlier


def collect(
    ledger: Connection, run: str, arms: Arms, tick: Tick = None, spool: Path | None = None
) -> int:
    """Put each unanswered trial to its arm, and return how many another collector holds."""
    view = ledger.run(run)
    job = Job(
        ledger,
        view,
        Spool(spool, view),
        Via.COLLECT,
        answerer=_Player(arms),
        settings=arms.settings,
        worker=_WORKER,
    )
    waiting = (trial for state in ("open", "claimed") for trial in job.trials(state))
    if arms.ablation is None and any(map(_is_ablation, waiting)):
        raise InvalidInput("invalid_adapter", f'Run "{run}" has two arms. Give --ablation too.')
    if stopped := collector.collect(job, _PACE, tick):
        advice = f'Run "{run}" is still open. The same command goes on with it.'
        raise Unavailable("collection_stopped", f"Stopped: {stopped}. {advice}")
    errors = Counter(failure.detail for failure in job.failed.values()).most_common()
    for error, count in errors[:_ERRORS_SHOWN]:
        note(f"{counted(count, 'trial')} missing: {clipped(error, 300)}")
    if len(errors) > _ERRORS_SHOWN:
        note(f"And {counted(len(errors) - _ERRORS_SHOWN, 'other error')}.")
    return sum(1 for _ in job.trials("claimed"))


def run_once(
    ledger: Connection,
    suite: Suite,
    run: str,
    arms: Arms,
    tick: Tick = None,
    candidate: str | None = None,
) -> Keys:
    """Plan, collect, seal and score a run that will never be resumed, and so keeps no spool."""
    plan(ledger, suite, run, arms, candidate=candidate)
    with TemporaryDirectory() as spool:
        collect(ledger, run, arms, tick, Path(spool))
    ledger.seal(run)
    return ledger.score(run)


class _Player(Answerer):
    """Answers a trial by playing it to an adapter, in the thread that made the adapter."""

    in_place = True

    def __init__(self, arms: Arms) -> None:
        self._arms = arms

    def call_for(self, trial: TrialView) -> Callable[[float], Submission]:
        ablation = self._arms.ablation if _is_ablation(trial) else None
        adapter = self._arms.full if ablation is None else ablation
        return partial(_played, adapter, trial)


def _played(adapter: Adapter, trial: TrialView, seconds: float) -> Submission:
    """A trial's response. A proxy's calls are attached as evidence, and no figure rests on them."""
    calls = adapter.voice.calls if isinstance(adapter, Proxy) else []
    calls.clear()
    began = time.monotonic()
    try:
        with within(seconds):
            body = encoded({"tier": str(adapter.tier), **play(adapter, trial["input"])})
    except Overdue:
        raise TrialFault(Cause.TIMEOUT, "The adapter did not return in the plan's time.") from None
    except Failure:
        raise
    except (Exception, SystemExit) as error:
        said = str(error) if isinstance(error, Unsuited) else described(error)
        cause = Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.PROVIDER_ERROR
        raise TrialFault(cause, said) from None
    if not calls:
        return Submission(body)
    facts = {
        "reported_model": calls[-1].get("reported_model"),
        "tokens": usage.tokens_of_all(calls),
        "latency_ms": round((time.monotonic() - began) * 1000),
    }
    attachments = {
        "call": encoded(facts),
        "transcript": b"".join(encoded(call) + b"\n" for call in calls),
    }
    return Submission(body, attachments=attachments)


def _is_ablation(trial: TrialView) -> bool:
    return isinstance(trial["input"], dict) and trial["input"].get("arm") == ABLATION


def _exists(run: str, how: str) -> Refused:
    return Refused("run_exists", f'Run "{run}" {how}, and a name is never reused. Choose another.')
