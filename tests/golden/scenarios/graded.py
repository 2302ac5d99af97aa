"""A run that another harness graded."""

from tests.golden.scenarios import dumps


def record(stage):
    ledger, run = stage.ledger, "graded"
    rule = {"harness": "made-up", "task": "sums", "score": "match"}
    cases = [{"id": f"s{n}", "input": f"{n} + {n}"} for n in range(7)]
    suite = stage.register({"name": "sums", "protocol": "graded", "intake": rule}, "Add.", cases)
    trials = stage.plan(suite, run, retrospective=True, attachments={"source": b"{}"})
    for number, grade in enumerate(["C", 1.0, 0.25, None, "maybe"]):
        scores = {"scores": dumps({"match": grade})}
        stage.respond(run, trials[number], b"%d" % (2 * number), attachments=scores, via="import")
    ledger.fail_attempt(run, trials[5], "provider_error", detail="The sandbox died.")
    ledger.annotate(run, "harness_result", {"metrics": {"accuracy": 0.75}})
    stage.score(run)
    _in_numbers(stage, "graded-observed", {"lower_is_better": True})
    _in_numbers(stage, "graded-scaled", {"scale": [1, 10], "pass_min": 8})


def _in_numbers(stage, run, rule):
    """Scores beyond 0 to 1. The first response comes with the conversation that it answers."""
    cases = [{"id": f"e{n}", "input": f"Essay {n}", "group": f"g{n // 2}"} for n in range(5)]
    suite = stage.register({"name": run, "protocol": "graded", "intake": rule}, "Write.", cases)
    trials = stage.plan(suite, run, retrospective=True, gate={"min_value": 2, "max_value": 9})
    more = {"conversation": dumps({"messages": [{"role": "user", "content": "Write it again."}]})}
    for trial, grade in zip(trials, [9, 7.1234567, "1e0", -2.5], strict=False):
        attachments = {"scores": dumps({"judge": grade}), **(more if trial == trials[0] else {})}
        stage.respond(run, trial, b"An essay.", attachments=attachments, via="import")
    stage.score(run)
