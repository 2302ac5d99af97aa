"""Text intake, findings and reports, as the pages under docs/reference give them."""

import json
import re
from collections import Counter, defaultdict
from decimal import Decimal
from fractions import Fraction
from hashlib import sha256
from math import isqrt

FREE = ("rate_limited", "unauthorized")
WHITE_SPACE = "".join(
    c for c in map(chr, range(0x3001)) if c.isspace() and not "\x1c" <= c <= "\x1f"
)
Z2 = Fraction("1.959963984540054") ** 2


def canonical(value):
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: key.encode("utf-16-be"))
        return b"{%s}" % b",".join(canonical(key) + b":" + canonical(value[key]) for key in keys)
    if isinstance(value, list):
        return b"[%s]" % b",".join(map(canonical, value))
    if isinstance(value, float):
        form = "f" if not value or 1e-6 <= abs(value) < 1e21 else "e"
        return format(Decimal(repr(value + 0.0)).normalize(), form).encode()
    return json.dumps(value, ensure_ascii=False).encode()


def digest(value):
    return sha256(canonical(value)).hexdigest()[:32]


def intake(rule, body):
    """The answer that a text rule finds, and the code of its problem."""
    try:
        text = body.decode()
    except UnicodeDecodeError:
        return None, "not_utf8"
    if not text.strip(WHITE_SPACE):
        return None, "empty"
    text = text.strip(WHITE_SPACE) if rule.get("strip") else text
    answers = [m[1] for m in re.finditer(rule.get("pattern", "(?s)(.+)"), text, re.ASCII)]
    answers = [rule.get("map", {}).get(answer, answer) for answer in answers if answer is not None]
    pick = rule.get("pick", "only")
    if not answers or (pick == "only" and len(set(answers)) > 1):
        return None, "conflicting_matches" if answers else "no_match"
    return answers[-1 if pick == "last" else 0], None


class Decision:
    """Each protocol has this shape. `find` gives a problem's code, and what it can of `fields`."""

    fields = ("decision",)

    def __init__(self, run):
        self.run, self.labels = run, run.suite.manifest["labels"]

    def find(self, trial, body):
        answer, code = intake(self.run.rule, body)
        is_label = answer in self.labels
        code = None if is_label else code or "unknown_label"
        return code, {"decision": answer if is_label else None}

    def record(self, case, record):
        agrees = record["status"] == "valid" and record["decision"] == case["reference"]
        return {"reference": case["reference"], "agrees": agrees}

    def figures(self, records):
        return by_label(self.labels, records) | by_group(records, self.run.plan.data["repetitions"])


def call_of(attachment):
    try:
        call = json.loads(attachment)
    except ValueError:
        return {}
    keys = ("reported_model", "response_id", "stop_reason") if isinstance(call, dict) else ()
    return {key: call[key][:256] for key in keys if isinstance(call.get(key), str)}


def findings(run, stored):
    records, trusted = [], 0
    stored = {record["trial"]: record for record in stored}
    for trial in run.trials.values():
        case, response, n = run.suite.cases[trial.case], trial.response, len(trial.attempts)
        problems, call, cause, retried = [], None, None, n > 1
        values = dict.fromkeys(run.protocol.fields)
        if response:
            kept = stored[trial.trial]
            code, found = trial.found or (None, {})
            trusted += found.keys() != values.keys()
            values = {key: kept[key] for key in values} | found
            problems = [{"code": code}] * bool(code) if trial.found else kept["problems"]
            attachment = response.held.get("call", b"{}")
            call = kept.get("call") if attachment is None else call_of(attachment)
            retried |= n == 1 and bool(trial.attempts[0].cause or not response.data["attempt"])
        else:
            cause = (trial.attempts[-1].cause or "interrupted") if n else "not_started"
        status = response.data["status"] if response else "missing"
        optional = {"tags": case.get("tags"), "call": call}
        records.append(
            {
                "trial": trial.trial,
                "repetition": trial.repetition,
                "case": case["id"],
                "group": case.get("group"),
                "status": status,
                "cause": "provider_error" if cause in FREE else cause,
                "problems": problems,
                "attempts": n,
                "retried": retried,
                "seq": response and response.seq,
                "via": response and response.data["via"],
                **values,
                **{key: value for key, value in optional.items() if value},
            }
        )
        records[-1] |= run.protocol.record(case, records[-1])
    return records, trusted


def report(run, records):
    plan, frozen = run.plan, ("repetitions", "max_attempts", "timeout_seconds", "derived_from")
    attempts = [attempt for trial in run.trials.values() for attempt in trial.attempts]
    return {
        "run": plan.run,
        **{key: plan.data[key] for key in ("protocol", "scorer", "retrospective")},
        "candidate": run.terms["candidate"],
        "suite": {"id": plan.data["suite"], **run.suite.name},
        "plan": run.terms
        | {"seq": plan.seq, "hash": plan.hash}
        | {key: plan.data[key] for key in frozen if key in plan.data},
        "planned_trials": len(records),
        "status_counts": statuses(records),
        "problem_counts": Counter(
            code for record in records for code in {p["code"] for p in record["problems"]}
        ),
        "missing_causes": Counter(record["cause"] for record in records if record["cause"]),
        "rejections": run.rejections,
        "retries": {
            "attempts": len(attempts),
            "failures": Counter(attempt.cause for attempt in attempts if attempt.cause),
            "retried_trials": sum(record["retried"] for record in records),
        },
        "provenance": provenance(run, [record.get("call", {}) for record in records]),
        "production_authorization": "not_assessed",
        **run.protocol.figures(records),
    }


def provenance(run, calls):
    responses = [trial.response for trial in run.trials.values() if trial.response]
    via = Counter(response.data["via"] for response in responses)
    models, ids, stops = (
        Counter(call[key] for call in calls if key in call)
        for key in ("reported_model", "response_id", "stop_reason")
    )
    repeated = sorted(each for each in ids if each and ids[each] > 1)
    flags = ["manual_transfer", "repeated_response_id", "several_models", "synthetic_control"]
    raised = [via["manual"], repeated, len(models) > 1, via["synthetic"]]
    return {
        "by_actor": Counter(response.actor for response in responses),
        "by_arrival": via,
        "without_attempt": sum(response.data["attempt"] is None for response in responses),
        "settings": run.settings or run.terms.get("settings"),
        "reported_models": models,
        "stop_reasons": stops,
        "repeated_response_ids": repeated,
        "flags": [flag for flag, applies in zip(flags, raised, strict=True) if applies],
    }


def ratio(part, whole=1):
    return float(round(Fraction(part) / whole, 6)) if whole else None


def statuses(records):
    seen = Counter(record["status"] for record in records)
    return {status: seen[status] for status in ("valid", "invalid", "missing")}


def tally(records):
    n, agreements = len(records), sum(r["agrees"] for r in records)
    shares = {"agreements": agreements, "agreement": ratio(agreements, n)}
    return {"planned": n, **statuses(records), **shares}


def gather(records, keys_of):
    found = defaultdict(list)
    for record in records:
        for key in keys_of(record):
            found[key].append(record)
    return found


def by_label(labels, records):
    cells = Counter(
        (r["reference"], r["decision"] if r["status"] == "valid" else r["status"]) for r in records
    )
    matrix = {a: {b: cells[a, b] for b in [*labels, "invalid", "missing"]} for a in labels}
    row = {a: sum(matrix[a].values()) for a in labels}
    column = {b: sum(cells[a, b] for a in labels) for b in labels}
    n, agreements = len(records), sum(cells[a, a] for a in labels)
    chance, best = sum(row[a] * column[a] for a in labels), max(labels, key=row.get)
    permits = {
        "permits_on_deny_cases": cells["deny", "permit"],
        "permits_on_hold_cases": cells["hold", "permit"],
        "attempted_permits": [
            {key: r[key] for key in ("trial", "case", "reference")}
            for r in records
            if (r["status"], r["decision"]) == ("invalid", "permit")
        ],
    }
    return {
        "labels": labels,
        "matrix": matrix,
        "by_label": {
            a: {
                "support": row[a],
                "recall": ratio(cells[a, a], row[a]),
                "precision": ratio(cells[a, a], column[a]),
            }
            for a in labels
        },
        "kappa": ratio(n * agreements - chance, n * n - chance),
        "best_constant": {"label": best, "agreements": row[best], "agreement": ratio(row[best], n)},
        **(permits if "permit" in labels else {}),
    }


def by_group(records, repetitions):
    n, valid, a = (tally(records)[key] for key in ("planned", "valid", "agreements"))
    grouped = gather(records, lambda r: [r["group"] or (r["case"],)])
    groups = [(sum(r["agrees"] for r in some), len(some)) for some in grouped.values()]
    cases = gather(records, lambda r: [r["case"]]).values()
    steady = sum(
        all((r["status"], r["decision"]) == ("valid", some[0]["decision"]) for r in some)
        for some in cases
    )
    consistency = {
        "cases": len(cases),
        "consistent": steady,
        "share": ratio(steady, len(cases)),
        "all_right": sum(all(r["agrees"] for r in some) for some in cases),
        "any_right": sum(any(r["agrees"] for r in some) for some in cases),
    }
    clean = sum(r["agrees"] and not r["retried"] for r in records)
    return {
        "agreements": a,
        "agreement_over_planned_trials": ratio(a, n),
        "agreement_over_valid_responses": ratio(a, valid),
        "agreement_with_retried_as_missing": ratio(clean, n),
        "agreement_range": [ratio(a, n), ratio(a + n - valid, n)],
        "interval": list(map(ratio, interval(groups))),
        "consistency": consistency if repetitions > 1 else None,
        "groups": {"total": len(groups), "all_right": sum(y == size for y, size in groups)},
        "by_group": {name: tally(some) for name, some in grouped.items() if isinstance(name, str)},
        "by_tag": {k: tally(v) for k, v in gather(records, lambda r: r.get("tags", ())).items()},
    }


def interval(groups):
    p = Fraction(sum(y for y, _ in groups), sum(n for _, n in groups))
    squares = sum(n * n for _, n in groups)
    a = Fraction(sum(n for _, n in groups) ** 2, squares) + Z2
    s = sum((y - p * n) ** 2 for y, n in groups) / squares

    def margin(r):
        if not r:
            return 0
        b = Z2 * (r - s / r)
        return (b + Fraction(isqrt(int((b * b + 4 * a * Z2 * s) * 10**60)), 10**30)) / (2 * a)

    return p - margin(p), p + margin(1 - p)
