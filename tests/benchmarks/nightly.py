"""A ledger that gains a run of one suite every night, after 500 nights and after 5,000."""

from functools import partial

from evidence_ledger import Ledger, Submission, read_suite
from tests.benchmarks import large, workload
from tests.benchmarks.figures import Figure

_CASES = 10
_UNSCORED = 50
"""One night in so many is sealed and never scored, so that every other run warns of it."""


class Unread(Ledger):
    """It records what a `Ledger` does. Its replies, which would list every sibling, are empty."""

    def run(self, run, *, context=True):
        return {"run": run}

    def report(self, run, *, trials=True):
        return {}


def growth(settings):
    """One pass at each size, since the larger takes minutes."""
    sizes = [max(nights // 1000 + 1, round(nights * settings.scale)) for nights in (5000, 500)]
    suite = workload.write_suite(settings.folder / "suite", _CASES)
    many, usual = (_costs(settings.folder / str(size), suite, size) for size in sizes)
    for work in many:
        times, peaks = (
            [[each] for each in pair] for pair in zip(many[work], usual[work], strict=True)
        )
        titles = f"{work}, {sizes[0]:,} runs", f"{sizes[1]:,} runs"
        # The full form's output is quadratic by its definition, so only its memory has a target.
        yield Figure(*titles, "s", *times, at_most=None if work == "`verify --json`" else 12)
        yield Figure("Its memory", titles[1], "MB", *peaks, at_most=12)


def _costs(folder, suite, nights):
    with Unread.create(folder / "ledger") as ledger:
        suite_id, key = ledger.register(read_suite(suite))["id"], ledger.identity()["vkey"]
        for night in range(1, nights + 1):
            ledger.plan(suite_id, run := f"night-{night}", "benchmark")
            trials = enumerate(workload.trials(ledger, run), night)
            sent = [Submission(workload.text_response(n).encode(), t["trial"]) for n, t in trials]
            ledger.respond_many(run, sent, receipts=False)
            ledger.seal(run)
            if night % _UNSCORED:
                ledger.score(run, trials=False)
    place, only, cost = ("--ledger", folder / "ledger"), ("--run", "night-1"), large.cost
    whole, one = folder / "all.zip", folder / "one.zip"
    verify = partial(cost, "verify", whole, "--key", key)
    return {
        "`export`": cost("export", whole, *place),
        "`verify`": verify(),
        "`verify --json --compact`": verify("--json", "--compact"),
        "`verify --json`": verify("--json"),
        "`export --run`": cost("export", one, *only, *place),
        "`verify --run` of that": cost("verify", one, *only, "--key", key),
        "`plan`": cost("plan", suite, "--run", "next", "--candidate", "benchmark", *place),
    }
