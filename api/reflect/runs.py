"""A whole reflection run: plan, collect, seal, score."""

import json
from collections.abc import Sequence

from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols.reflection.cases import SLOT_OF, track_of
from evidence_ledger.records import limits
from evidence_ledger.records.errors import InvalidInput, NotFound, Refused, quoted
from evidence_ledger.records.suites import Suite
from evidence_ledger.records.views import RunView

from ..client.connection import Connection
from .adapter import Unsuited, actions_in, in_grid, require_three_doors
from .arms import Arms, in_two_arms
from .loading import PROXIES, REFERENCES, Briefing, Choice
from .slots import THOUGHT


def briefing_for(suite: Suite, actions: Sequence[str] = ()) -> Briefing:
    """From the manifest and the inputs alone."""
    manifest = suite.definition.manifest
    require_reflection(f"Suite {quoted(suite.definition.name)}", suite.definition.protocol)
    slots = dict(manifest.get("options", {}).get("slots", {}))
    tracks = {track_of(i) for i in map(json.loads, suite.inputs) if not in_grid(i["context"])}
    if read := [slot for track, slot in SLOT_OF.items() if track in tracks and slot not in slots]:
        slots = (slots or {THOUGHT.name: None}) | dict.fromkeys(read)
    return Briefing(suite.definition.prompt, actions or manifest.get("labels", ()), slots)


def briefing_of(ledger: Connection, run: str) -> Briefing:
    """The same, for a collector that has only the plan."""
    require_reflection(f"Run {quoted(run)}", ledger.run(run)["protocol"])
    page = ledger.trials(run, limit=1)
    actions = page["settings"].get("actions") or page["labels"] or ()
    return Briefing(page["prompt"], actions, dict(page["settings"].get("slots", ())))


def require_reflection(what: str, protocol: str) -> None:
    if protocol != "reflection":
        message = f'{what} has the protocol {quoted(protocol)}, not "reflection".'
        raise InvalidInput("wrong_protocol", message)


def require_suited(suite: Suite, briefing: Briefing, choice: Choice) -> None:
    """A shipped adapter would otherwise find this out only after the plan is frozen."""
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
    }
    if changed := [name for name, (was, now) in terms.items() if was != now]:
        raise _exists(run, f"was planned with another {', '.join(changed)}")
    return earlier


def _exists(run: str, how: str) -> Refused:
    return Refused("run_exists", f'Run "{run}" {how}, and a name is never reused. Choose another.')
