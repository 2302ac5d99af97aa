"""The five commands of a large run: beside the last release, and at ten times the size."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from typing import NamedTuple

from evidence_ledger.api import starter
from tests.benchmarks import workload
from tests.benchmarks.figures import Figure, around, in_turn
from tests.benchmarks.last_release import last_release
from tests.release.releases import THIS

STEPS = ("plan", "import", "score", "export", "verify")
_MEGABYTES = 400
# A child starts with its parent's peak of memory, so a small process stands between.
_WITH_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def beside_the_release(settings):
    size = settings.sized(100_000)
    versions = {"ours": THIS, "release": last_release()}
    for intake, (write_suite, respond) in INTAKES.items():
        suite = write_suite(settings.folder / intake, size)
        whole = partial(whole_run, settings.folder / "run", suite, respond)
        runs = in_turn(settings.rounds, **{name: partial(whole, v) for name, v in versions.items()})
        for step in STEPS:
            rates = ([size / each[step].seconds for each in runs[name]] for name in versions)
            yield Figure(f"`{step}`, {intake} intake", "the last release", "/s", *rates, at_least=3)


def growth(settings):
    small, large = map(settings.sized, (100_000, 1_000_000))
    write_suite, respond = INTAKES["text"]
    suites = (
        write_suite(settings.folder / n, size) for n, size in (("small", small), ("large", large))
    )
    passes = around(
        *(partial(whole_run, settings.folder / "run", s, respond) for s in suites), settings
    )
    for step in STEPS:
        times = ([each[step].seconds for each in side] for side in passes)
        yield Figure(f"`{step}`, {large:,} trials", f"{small:,} trials", "s", *times, at_most=12)
    for step in STEPS:
        peaks = [passes[0][0][step].megabytes], [_MEGABYTES]
        yield Figure(f"`{step}`, memory", f"{_MEGABYTES} MB", "MB", *peaks, at_most=1)


def whole_run(folder, suite, respond, version=THIS):
    """What each step costs. Every response must be valid, and the bundle must verify."""
    place, bundle = ("--ledger", folder / "ledger"), folder / "bundle.zip"
    folder.mkdir()
    key = json.loads(version.cli("init", folder / "ledger", "--json").stdout)["vkey"]
    run = partial(cost, version=version)
    costs = {"plan": run("plan", suite, "--run", "large", "--candidate", "benchmark", *place)}
    responses = write_responses(folder, respond)
    costs["import"] = run("import", "large", responses, *place)
    responses.unlink()
    counts = json.loads(version.cli("seal", "large", "--json", *place).stdout)["status_counts"]
    assert counts["invalid"] == counts["missing"] == 0
    costs["score"] = run("score", "large", *place)
    costs["export"] = run("export", bundle, *place)
    costs["verify"] = run("verify", bundle, "--key", key)
    shutil.rmtree(folder)
    return costs


def cost(*arguments, version=THIS):
    command = [sys.executable, "-c", _WITH_PEAK, version.command, *map(str, arguments)]
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    peak = int(done.stdout) * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - began, peak / 10**6)


def write_responses(folder, respond):
    """A response to each trial of the folder's one run, in the order that a collector gets them."""
    path = folder / "responses.jsonl"
    with closing(sqlite3.connect(folder / "ledger/ledger.db")) as database, path.open("w") as file:
        for trial, case in database.execute("SELECT id, position FROM trials ORDER BY id"):
            file.write(json.dumps({"trial": trial, "text": respond(case)}) + "\n")
    return path


def _json_input(number):
    records = [
        {"id": f"rec-{number}-{n}", "kind": "note", "text": workload.prose(3 * number + n, 40)}
        for n in range(3)
    ]
    return {"evaluation_id": f"ev-{number}", "authoritative_records": records}


def _write_json_suite(folder, cases):
    """The starter's rule and schema, with cases that all differ."""
    starter.write(folder)
    with (folder / "cases.jsonl").open("w") as file:
        for n in range(cases):
            case = {"id": f"c{n}", "input": _json_input(n), "reference": workload.LABELS[n % 7 % 3]}
            file.write(json.dumps(case) + "\n")
    return folder


INTAKES = {
    "text": (workload.write_suite, workload.text_response),
    "JSON": (_write_json_suite, lambda n: workload.json_response(n, _json_input(n))),
}
