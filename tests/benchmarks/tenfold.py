"""Judged runs, studies and their sites, at a usual size and at ten times that.

Candidates and judges are the `constant` provider, so all the time is the ledger's.
"""

import json
from itertools import count

from evidence_ledger import Ledger
from tests.benchmarks import large, workload
from tests.benchmarks.figures import Figure, around

_JUDGE = "constant:4"
_CASES_OF_A_CELL = 20


def judged(settings):
    def whole(folder, cases):
        suite, place = workload.write_judged_suite(folder / "suite", cases), _new_ledger(folder)
        provider = ("--provider", f"constant:{workload.prose(0, 1000)}", "--candidate", "c")
        provider += ("--judge-provider", _JUDGE)
        return {
            "`run` with a judge": large.cost("run", suite, "--run", "r", *provider, *place),
            "Its `report`": large.cost("report", "r", *place),
            **_checked(folder, "r", place),
        }

    sizes = settings.sized(10_000), settings.sized(1000)
    yield from _figures(settings, whole, *((f"{size:,} trials", size) for size in sizes))


def study(settings):
    def whole(folder, shape):
        file, place = _write_study(folder, *shape), _new_ledger(folder)
        return {
            "`study plan`": large.cost("study", "plan", file, *place),
            "`study run`": large.cost("study", "run", file, *place),
            "`study report`": large.cost("study", "report", "s", *place),
            **_checked(folder, "s", place),
        }

    shapes = [
        [max(2, round(side * settings.scale**0.5)) for side in shape]
        for shape in ((20, 20), (8, 5))
    ]
    yield from _figures(settings, whole, *((f"{a} by {b}", (a, b)) for a, b in shapes))


def _figures(settings, whole, *sizes):
    """Each of two sizes, the larger first, is its title and what `whole` takes."""
    folders = (settings.folder / str(number) for number in count())
    (long_title, long), (title, usual) = sizes
    passes = around(
        lambda: whole(next(folders), usual), lambda: whole(next(folders), long), settings
    )
    for work in passes[0][0]:
        times = ([each[work].seconds for each in side] for side in passes)
        yield Figure(f"{work}, {long_title}", title, "s", *times, at_most=12)


def _new_ledger(folder):
    Ledger.create(folder / "ledger").disconnect()
    return "--ledger", folder / "ledger"


def _checked(folder, name, place):
    with Ledger(place[1]) as ledger:
        key = ledger.identity()["vkey"]
    return {
        "Its `publish`": large.cost("publish", name, "--output", folder / "site", *place),
        "Its `verify`": large.cost("verify", folder / "site/bundle.zip", "--key", key),
    }


def _write_study(folder, candidates, suites):
    """On each suite, the first candidate is claimed to be better than each of the others."""
    lines = ['name = "s"']
    for n in range(candidates):
        lines += [f"[candidates.c{n}]", f'provider = "constant:{workload.LABELS[n % 3]}"']
    for n in range(suites):
        suite = workload.write_suite(folder / f"t{n}", _CASES_OF_A_CELL)
        manifest = json.loads((suite / "suite.json").read_text())
        del manifest["intake"]
        (suite / "suite.json").write_text(json.dumps(manifest))
        lines += [f"[suites.t{n}]", f'path = "t{n}"']
    for n in range(suites):
        for rival in range(1, candidates):
            lines += ["[[claims]]", 'better = "c0"', f'than = "c{rival}"', f'suite = "t{n}"']
    (file := folder / "study.toml").write_text("\n".join(lines))
    return file
