"""Which run a suite and some terms mean: one that was planned with the same, or a new one."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from evidence_ledger.protocols import suite_checks
from evidence_ledger.records.errors import NotFound, Refused, quoted
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Suite
from evidence_ledger.records.views import RunView
from evidence_ledger.runs import planning

from ..render.terminal import note
from ..render.wording import clipped

_COMPARED = ("repetitions", "max_attempts", "timeout_seconds", "split", "intake", "gate")


def usual_candidate(settings: JsonObject) -> str:
    return str(settings.get("model") or settings.get("command") or settings["provider"])[:256]


def first_cases(suite: Suite, limit: int, split: str | None) -> Suite:
    """The suite cut to its first cases, under a version that says so. A small one stays whole."""
    places = planning.in_split((case.split for case in suite.cases), split)
    if len(places) <= limit:
        return suite
    cases = [suite.cases[place] for place in places[:limit]]
    manifest = dict(suite.definition.manifest)
    manifest["version"] += f"+first-{limit}-of-{len(places)}" + (f"-in-{split}" if split else "")
    manifest.pop("corrects", None)
    splits = {case.split for case in cases}
    if held_out := [each for each in manifest.pop("held_out", ()) if each in splits]:
        manifest["held_out"] = held_out
    definition = replace(suite.definition, manifest=manifest)
    return suite_checks.checked(Suite(definition, cases, [suite.inputs[p] for p in places[:limit]]))


def usual_name(suite: Suite, candidate: str, limit: int | None) -> str:
    """A run's default name, short enough to take a number and the name of a metric."""
    words = suite.definition.name[:18], candidate.rstrip("/").rpartition("/")[2][:24]
    name = re.sub(r"[^a-z0-9_.]+", "-", "-".join(words).lower()).strip("-_.") or "run"
    return f"{name}-first{limit}" if limit else name


def find(
    ledger: Connection | None, suite: Suite, name: str | None, usual: str, wanted: JsonObject
) -> tuple[str, RunView | None]:
    """The name of the run that this command means, and the run if it has been planned.

    A default name that another plan holds is passed over for the next: NAME-2, NAME-3 and so on.
    """
    passed = None
    for number in count(1):
        tried = name or (usual if number == 1 else f"{usual}-{number}")
        if ledger is None or (view := planned(ledger, tried)) is None:
            break
        differences = clipped("; ".join(_differences(view, suite, wanted)), 400)
        if not differences:
            # This stores nothing. It is refused if the suite has changed under its version.
            ledger.register(suite)
            return tried, view
        if name:
            raise Refused(
                "run_exists",
                f"Run {quoted(name)} exists, and cannot be resumed: {differences}. To resume it, "
                "give the suite and options that it has. For a new run, give another --run NAME.",
            )
        passed = f"Run {tried} is not resumed: {differences}."
    if passed:
        note(passed)
    return tried, None


def planned(ledger: Connection, name: str) -> RunView | None:
    try:
        return ledger.run(name, context=False)
    except NotFound:
        return None


def _differences(view: RunView, suite: Suite, wanted: JsonObject) -> Iterator[str]:
    """Each reason why a run cannot be resumed with these terms."""
    if view["state"] == "abandoned":
        yield "it was abandoned"
    yield from plan_differences(view, suite, wanted)


def plan_differences(view: RunView, suite: Suite, wanted: JsonObject) -> Iterator[str]:
    """Each way in which a run's plan is not what these terms would freeze."""
    if view["retrospective"] != wanted.get("retrospective", False):
        yield f"it is {'' if view['retrospective'] else 'not '}retrospective"
    own = suite.definition
    theirs = view["suite"]["name"], view["suite"]["version"]
    has = _flat({"candidate": view["candidate"], **view["plan"]}, *theirs)
    asked = _flat({"intake": own.manifest.get("intake")} | wanted, own.name, own.version)
    for key in has | asked:
        if has.get(key) != asked.get(key):
            yield f"it has {key} {_shown(has.get(key))}, not {_shown(asked.get(key))}"


def _flat(plan: JsonObject, suite: str, version: str) -> JsonObject:
    """What tells one plan from another, under the words that a message has for each."""
    flat = {"suite": suite, "suite version": version, "candidate": plan["candidate"]}
    flat |= {f"the setting {name}": value for name, value in plan["settings"].items()}
    flat |= {f"judge {name}": value for name, value in plan.get("judge", {}).items()}
    return flat | {name: plan.get(name) for name in _COMPARED}


def _shown(value: Json) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
