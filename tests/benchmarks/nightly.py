"""A ledger that gains a run of one suite every night, after 500 nights and after 5,000."""

from functools import partial
from itertools import count, repeat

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


def judged(settings):
    """Each night's responses are the same, and so are the questions that its judge is asked."""
    return growth(settings, is_judged=True)


def growth(settings, is_judged=False):
    """One pass at each size, since the larger takes minutes."""
    sizes = [max(nights // 1000 + 1, round(nights * settings.scale)) for nights in (5000, 500)]
    write = workload.write_judged_suite if is_judged else workload.write_suite
    suite = write(settings.folder / "suite", _CASES)
    many, usual = (_costs(settings.folder / str(size), suite, size, is_judged) for size in sizes)
    stored = [[each.pop("stored")] for each in (many, usual)]
    yield Figure(f"The ledger, {sizes[0]:,} runs", f"{sizes[1]:,} runs", "MB", *stored, at_most=12)
    for work in many:
        times, peaks = (
            [[each] for each in pair] for pair in zip(many[work], usual[work], strict=True)
        )
        titles = f"{work}, {sizes[0]:,} runs", f"{sizes[1]:,} runs"
        # The full form's output is quadratic by its definition, so only its memory has a target.
        yield Figure(*titles, "s", *times, at_most=None if work == "`verify --json`" else 12)
        yield Figure("Its memory", titles[1], "MB", *peaks, at_most=12)


def _costs(folder, suite, nights, is_judged):
    with Unread.create(folder / "ledger") as ledger:
        suite_id, key = ledger.register(read_suite(suite))["id"], ledger.identity()["vkey"]
        judge = {"provider": "constant:4"} if is_judged else None
        for night in range(1, nights + 1):
            ledger.plan(suite_id, run := f"night-{night}", "benchmark", judge=judge)
            numbers = repeat(0) if is_judged else count(night)
            _answer(ledger, run, map(workload.text_response, numbers))
            if night % _UNSCORED:
                ledger.score(run, trials=False)
                if is_judged:
                    _answer(ledger, grading := ledger.grade(run, "quality")["run"], repeat("4"))
                    ledger.score(grading, trials=False)
    place, only, cost = ("--ledger", folder / "ledger"), ("--run", "night-1"), large.cost
    named = (*place, "--judge-provider", judge["provider"]) if judge else place
    whole, one = folder / "all.zip", folder / "one.zip"
    verify = partial(cost, "verify", whole, "--key", key)
    return {
        "stored": (folder / "ledger/ledger.db").stat().st_size / 10**6,
        "`export`": cost("export", whole, *place),
        "`verify`": verify(),
        "`verify --json --compact`": verify("--json", "--compact"),
        "`verify --json`": verify("--json"),
        "`export --run`": cost("export", one, *only, *place),
        "`verify --run` of that": cost("verify", one, *only, "--key", key),
        "`plan`": cost("plan", suite, "--run", "next", "--candidate", "benchmark", *named),
    }


def _answer(ledger, run, texts):
    pairs = zip(workload.trials(ledger, run), texts, strict=False)
    sent = [Submission(text.encode(), each["trial"]) for each, text in pairs]
    ledger.respond_many(run, sent, receipts=False)
    ledger.seal(run)
