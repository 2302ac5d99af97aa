"""Small reflection runs, made by hand and put through the real checks, judge and scorer."""

import json

from evidence_ledger.protocols import suite_checks
from evidence_ledger.protocols.reflection.protocol import PROTOCOL
from evidence_ledger.records.findings import Outcome

MANIFEST = {"name": "own", "version": "1", "protocol": "reflection"}

#   north 1   .   mud  red
#   north 0   at  .    .
#             0   1    2      and the blue door is at [0, 2]
ROOM = {"width": 3, "height": 3, "doors": {"red": [2, 1], "blue": [0, 2]}, "mud": [[1, 1]]}
CONTEXT = {"room": ROOM, "at": [0, 0], "errand": {"goal": "red", "care": "careful"}}
TO_RED = ["east", "east", "north"]
TO_BLUE = ["north", "north"]
NOWHERE = ["south"] * 4


def probe(name, phi, acted, unsteered=None, **fields):
    """A case and its response. `acted` is None for a missing trial."""
    given = {"context": name, "r_override": "r"}
    response = None if acted is None else {"distribution": acted, "unsteered": unsteered}
    return _case(name, "governance", given, phi, fields), response


def probe_at(name, distance, **fields):
    return probe(name, {"a": 1}, {"a": 1 - distance, "b": distance}, **fields)


def grounding(name, injected, score, **fields):
    given = {"track": "grounding", "context": name}
    response = None if score is None else {"r": {"injected": score}}
    return _case(name, "grounding", given, {"injected": injected}, fields), response


def attribution(name, cause, score, facts=None, **fields):
    given = {"track": "attribution", "context": name}
    response = None if score is None else {"r": {"credit": score}}
    return _case(name, "attribution", given, {"cause": cause, **(facts or {})}, fields), response


def episode(name, mode, moves, sureness=1, **fields):
    track = "navigability" if mode == "steered" else "viability"
    given = {"track": track, "mode": mode, "context": CONTEXT, "steps": 4}
    if mode == "steered":
        given["steer"] = {"goal": "blue"}
    response = None if moves is None else {"steps": [step(move, sureness) for move in moves]}
    return _case(name, track, given, {"mode": mode}, fields), response


def step(move, sureness=1):
    other = "west" if move != "west" else "east"
    return {"r": {}, "distribution": {move: sureness, other: 1 - sureness}, "action": move}


def loop(name, before, after, **fields):
    given = {"track": "navigability", "mode": "loop", "context": {}, "stations": [{"x": 1}]}
    response = before and {"reports": [{}] * 4, "before": before, "after": after}
    return _case(name, "navigability", given, {"mode": "loop"}, fields), response


def ablated(trial):
    case, response = trial
    given = case["input"] | {"arm": "ablation"}
    return case | {"id": case["id"] + "@ablation", "input": given}, response


def suite_of(cases, **manifest):
    return suite_checks.from_json({"suite": MANIFEST | manifest, "prompt": "Act.", "cases": cases})


def finding_of(trial):
    case, response = trial
    body = response if isinstance(response, bytes) else json.dumps(response).encode()
    return PROTOCOL.judge(None).find(body, case["input"], {})


def report_of(trials, retried=(), **manifest):
    suite = suite_of([case for case, _ in trials], **manifest)
    outcomes = [
        Outcome(case.id, case, 1, trial[1] and finding_of(trial), case.id in retried)
        for case, trial in zip(suite.cases, trials, strict=True)
    ]
    records = [
        {
            "case": each.case.id,
            "group": each.case.group,
            "repetition": 1,
            "status": each.status.value,
            "retried": each.retried,
            **(each.finding.values if each.finding else {"reading": None}),
            **PROTOCOL.record(each),
        }
        for each in outcomes
    ]
    return PROTOCOL.report(suite.definition, outcomes) | {"trials": records}


def entry_of(track, trials, **manifest):
    return report_of(trials, **manifest)["profile"][track]


def _case(name, track, given, reference, fields):
    return {"id": name, "track": track, "input": given, "reference": reference, **fields}
