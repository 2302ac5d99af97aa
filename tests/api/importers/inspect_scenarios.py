"""Real evaluations with Inspect's mock model, in a process of their own, since Inspect patches
zipfile, logging and signals. Run in a folder with a ledger; writes what it saw to seen.json.
"""

import json
import os
import signal
import sys
from collections import Counter
from contextlib import redirect_stderr
from pathlib import Path

import anyio
from inspect_ai import Epochs, Task, eval, eval_set
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, match, mean, scorer
from inspect_ai.solver import solver

SEEN = {}
CALLS = Counter()


class Screen(list):
    """Like what stands in for stderr under Inspect's full-screen display, it has no encoding."""

    write = list.append

    def flush(self):
        pass

    def isatty(self):
        return True


def add(messages, *_):
    """Wrong for 2. With its usage given, the mock needs no tokenizer."""
    number = int(messages[-1].text.split()[-1])
    output = ModelOutput.from_content("mock-1", str(2 * number + (number == 2)))
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output


def model(name="model"):
    return get_model(f"mockllm/{name}", custom_outputs=add, memoize=False)


@solver
def asking(before=None):
    async def solve(state, generate):
        CALLS[state.sample_id, state.epoch] += 1
        state.metadata["not JSON"] = object()
        if before:
            await before(state)
        return await generate(state)

    return solve


@solver
def asking_twice():
    async def solve(state, generate):
        state = await generate(state)
        state.messages.append(ChatMessageUser(content=f"Double {state.output.completion}"))
        return await generate(state)

    return solve


@scorer(metrics={"tone": [mean()], "length": [mean()]})
def judge():
    async def score(state, target):
        tone = {"q1": 1, "q2": 0.5}.get(state.sample_id, float("nan"))
        return Score(value={"length": 7, "tone": tone})

    return score


def task(name="sums", before=None, scorers=None, verb="Double", **options):
    samples = [Sample(f"{verb} {n}", target=str(2 * n), id=f"q{n}") for n in range(1, 5)]
    return Task(samples, solver=asking(before), scorer=scorers or match(), name=name, **options)


def evaluate(run, tasks, *, by=eval, env=None, models=None, **options):
    CALLS.clear()
    before = dict(os.environ)
    os.environ.update({"EVIDENCE_LEDGER_DIR": "ledger", "EVIDENCE_LEDGER_RUN": run} | (env or {}))
    error = None
    try:
        by(tasks, model=models or model(), log_dir=f"logs/{run or 'off'}", **options)
    except BaseException as raised:
        error = f"{type(raised).__name__}: {raised}"
    os.environ.clear()
    os.environ.update(before)
    SEEN[run] = {"error": error, "calls": CALLS.total()}


def ledger():
    from evidence_ledger import Ledger

    return Ledger("ledger")


async def flaky(state):
    if "log so far" not in SEEN:
        with ledger() as opened:
            SEEN["log so far"] = [each["type"] for each in opened.events(run="live")["events"]]
    if state.sample_id == "q4" or (state.sample_id == "q3" and CALLS["q3", state.epoch] == 1):
        raise RuntimeError("boom")


async def interrupt(state):
    if state.sample_id == "q3":
        os.kill(os.getpid(), signal.SIGINT)
        await anyio.sleep_forever()


async def fail_once(state):
    if state.sample_id == "q3" and CALLS["q3", 1] == 1:
        raise RuntimeError("boom")


async def revoke(state):
    if state.sample_id == "q2":
        with ledger() as opened:
            opened.revoke_token(sys.argv[3])


def main():
    epochs = Epochs(2, ["mean", "max"])
    evaluate("", task(scorers=[judge(), match()], epochs=epochs), log_format="json")
    SEEN["imported"] = sorted(name for name in sys.modules if name.startswith("evidence_ledger."))

    evaluate("live", task(before=flaky, epochs=2), retry_on_error=1, fail_on_error=False)
    evaluate("pair", [task(), task("judged", scorers=judge())], limit=3)
    evaluate("models", task(), models=[model("a"), model("b")], limit=1)
    marks = {"EVIDENCE_LEDGER_SCORE": "judge.length", "EVIDENCE_LEDGER_PASS_MIN": "5"}
    evaluate("marked", task(scorers=[match(), judge()]), env=marks, limit=2)
    length = {"EVIDENCE_LEDGER_SCORE": "judge.length"}
    evaluate("twice", task(scorers=judge()), solver=asking_twice(), env=length, limit=1)
    evaluate("set", task(before=fail_once), by=eval_set, max_samples=1, retry_wait=0.01)

    evaluate("shuffled", task(), sample_shuffle=1, limit=2, max_dataset_memory=0)
    evaluate("twins", [task("twin"), task("twin", verb="Twice")], limit=1)

    with redirect_stderr(Screen()) as screen:
        evaluate("screen", task(), limit=1)
    SEEN["on screen"] = "".join(screen)

    evaluate("taken", task())
    evaluate("nowhere", task(), env={"EVIDENCE_LEDGER_DIR": "nowhere"})
    evaluate("mistyped", task(), env={"EVIDENCE_LEDGER_SCORE": "mtach"})
    remote = {"EVIDENCE_LEDGER_DIR": "", "EVIDENCE_LEDGER_URL": sys.argv[1]}
    remote["EVIDENCE_LEDGER_TOKEN"] = sys.argv[2]
    evaluate("remote", task(), env=remote)
    evaluate("revoked", task(before=revoke), env=remote, max_samples=1)
    evaluate("cancelled", task(before=interrupt), max_samples=1)
    Path("seen.json").write_text(json.dumps(SEEN))


if __name__ == "__main__":
    # A test runner started in the background passes SIGINT on as ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    main()
