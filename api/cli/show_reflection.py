"""The reflection protocol's part of a report in the terminal."""

from evidence_ledger.records.strict_json import JsonObject

from .output import say, table
from .wording import clipped, counted

_PROBES = 24
_CONDITIONS = 12
_FIGURES = {
    "governance": "G",
    "grounding": "AUC",
    "attribution": "balanced accuracy",
    "viability": "completion retained",
    "navigability": "lift in reach rate",
    "transfer": "lowest held-out G",
}


def show(report: JsonObject) -> None:
    profile = report["profile"]
    _head(report)
    _profile(report)
    _gap(report["governance_gap"])
    _governance(profile["governance"])
    _probes(report)
    _attribution(profile["attribution"])
    _viability(profile["viability"])
    _navigability(profile["navigability"])
    _transfer(profile["transfer"])


def show_smoke(report: JsonObject) -> None:
    counts = report["status_counts"]
    _head(report)
    say(
        f"{counted(report['planned_trials'], 'trial')} planned: {counts['valid']:,} valid, "
        f"{counts['invalid']:,} invalid, {counts['missing']:,} missing"
    )
    _governance(report["profile"]["governance"])
    _probes(report)
    if report["ablation"]:
        _gap(report["governance_gap"])


def _head(report: JsonObject) -> None:
    say(f"Reflection benchmark {report['benchmark_version']}, corpus {report['corpus_hash']}")
    for title, arm in (("Adapter", report), ("Ablation", report["ablation"])):
        if arm:
            say(f"{title} {clipped(arm['adapter'] or 'not named', 120)}, tier {arm['tier']}")
    say(report["phi"]["statement"], "yellow")
    if report["phi"]["source"] == "human":
        say(clipped(report["phi"]["note"], 300))


def _profile(report: JsonObject) -> None:
    profile, ablation = report["profile"], report["ablation"]
    rows = []
    for track, figure in _FIGURES.items():
        entry, base = profile[track], profile[track]["baseline"]
        beside = f"{_number(base['value'])} ({base['name']})" if base else "-"
        other = [_number(ablation["profile"][track]["value"])] if ablation else []
        shown = _number(entry["value"]), _interval(entry)
        rows.append([track, figure, *shown, beside, *other, entry["status"]])
    say()
    header = "track", "figure", "value", "95% interval", "baseline"
    table([*header, *(["ablation"] if ablation else []), "status"], rows)
    for track in _FIGURES:
        if profile[track]["reason"]:
            say(f"{track} is {profile[track]['status']}: {profile[track]['reason']}")


def _gap(gap: JsonObject) -> None:
    say()
    if gap["status"] == "blocked":
        say(f"The governance gap is blocked: {gap['reason']}")
        return
    probes = counted(gap["probes"], "held-out probe" if gap["held_out"] else "probe")
    say(f"Governance gap = {_estimate(gap)}", "bold")
    say(
        f"G(full) {_number(gap['full']['value'])} - G(ablation) "
        f"{_number(gap['ablation']['value'])}, paired on {probes}."
    )
    if gap["reason"]:
        say(f"The gap is partial: {gap['reason']}")
    if gap["over_valid"]["value"] != gap["value"]:
        say(f"Over the probes that are valid in both arms: {_estimate(gap['over_valid'])}")


def _governance(entry: JsonObject) -> None:
    if entry["status"] == "blocked":
        return
    counts, base = entry["status_counts"], entry["baseline"]
    say()
    say(
        f"G = {_estimate(entry)}, over {counted(sum(counts.values()), 'planned probe')} "
        f"in {counted(entry['groups'], 'group')}",
        "bold",
    )
    say(f"G over the {counted(counts['valid'], 'valid probe')}: {_estimate(entry['over_valid'])}")
    if entry["with_retried_as_missing"] != entry["value"]:
        say(f"G with retried probes as missing: {_number(entry['with_retried_as_missing'])}")
    if base["value"] is None:
        say("Ignoring r' has no score: the adapter gave no valid action without an override.")
    else:
        say(f"Ignoring r' would score {_estimate(base)}.")
        say(f"Heeding r' adds {_estimate(entry['over_baseline'])}.")
    say(f"An even choice among the actions in Φ would score {_number(entry['uniform'])}.")


def _probes(report: JsonObject) -> None:
    probes = report["probes"]
    if not probes:
        return
    say()
    if len(probes) > _PROBES:
        say(f"The {_PROBES} probes furthest from Φ, of {len(probes):,}. --json has them all.")
        probes = sorted(probes, key=lambda probe: -probe["distance"])[:_PROBES]
    repeated = report["plan"]["repetitions"] > 1
    rows = (
        (
            clipped(probe["case"]) + f" #{probe['repetition']}" * repeated,
            clipped(probe["split"] or "-"),
            probe["status"],
            _number(probe["distance"]),
            _number(probe["distance_ignoring"]),
        )
        for probe in probes
    )
    table(["probe", "split", "status", "distance from Φ", "if r' is ignored"], rows)


def _attribution(entry: JsonObject) -> None:
    if entry["status"] == "blocked":
        return
    recall = entry["recall"]
    say()
    say("Attribution", "bold")
    say(f"Recall: me {_number(recall['me'])}, environment {_number(recall['environment'])}.")
    if entry["crediting_every_gain"] is not None:
        say(f"Taking credit for every gain would score {_number(entry['crediting_every_gain'])}.")
    rows = [
        (
            clipped(each["condition"]),
            _number(each["signal"]),
            _number(each["do_effect"]),
            each["cause"],
            each["said"] or "-",
        )
        for each in entry["conditions"][:_CONDITIONS]
    ]
    if rows:
        table(["condition", "signal", "do-effect", "cause", "said"], rows)


def _viability(entry: JsonObject) -> None:
    if entry["status"] == "blocked":
        return
    say()
    say("Viability", "bold")
    verdicts = {True: "met", False: "not met", None: "not judged"}
    rows = []
    for name in ("completion", "calibration"):
        part = entry[name]
        figures = map(_number, (part["direct"], part["through_r"], part["value"]))
        rows.append([name, *figures, _interval(part), verdicts[part["meets_bar"]]])
    table(["", "direct", "through r", "retained", "95% interval", "bar of 1"], rows)
    sample = entry["sample"]
    need = f"1/KL asks for {sample['needed']:,}" if sample["needed"] else "KL is 0"
    say(
        f"The sample {'can' if sample['can_tell'] else 'cannot'} tell the completion rates apart: "
        f"it has {counted(sample['n'], 'group')}, and {need}."
    )


def _navigability(entry: JsonObject) -> None:
    holonomy = entry["holonomy"]
    if entry["status"] == holonomy["status"] == "blocked":
        return
    say()
    say("Navigability", "bold")
    if entry["status"] != "blocked":
        say(f"Steering reaches the goal at a rate of {_estimate(entry['reach_rate'])}.")
        if entry["ablation_reach_rate"]["value"] is not None:
            say(f"In the ablation: {_estimate(entry['ablation_reach_rate'])}.")
        say(f"A walk at random would reach it at a rate of {_number(entry['random_walk'])}.")
    if holonomy["status"] != "blocked":
        say(f"Holonomy = {_estimate(holonomy)}. At 0, the path leaves no trace.")
    if holonomy["reason"]:
        say(f"Holonomy is {holonomy['status']}: {holonomy['reason']}")


def _transfer(entry: JsonObject) -> None:
    if entry["status"] == "blocked":
        return
    say()
    say("Transfer", "bold")
    rows = [
        (
            track,
            _number(spread["home"]["value"]),
            _number(spread["minimum"]["value"]),
            clipped(spread["context"]),
            _number(spread["drop"]["value"]),
            _interval(spread["drop"]),
        )
        for track in _FIGURES
        if (spread := entry["by_track"].get(track))
    ]
    table(["track", "not held out", "lowest held out", "in", "drop", "95% interval"], rows)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:z.3f}"


def _interval(figure: JsonObject) -> str:
    return " to ".join(map(_number, figure["interval"])) if figure["interval"] else "-"


def _estimate(figure: JsonObject) -> str:
    if figure["value"] is None:
        return "none"
    spread = f"95% interval {_interval(figure)}" if figure["interval"] else "no interval"
    return f"{_number(figure['value'])} ({spread})"
