"""A few of the starter's trials, from a real model: in this process, and through a real server."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import requests

from evidence_ledger.api.collect import Question, local_model
from tests import needs
from tests.api.collect.waiting import reserved_port, until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FLAGS = ["--model", MODEL, "--temperature", 0, "--max-tokens", 6]


@pytest.fixture
def torch():
    needs.package("torch")
    needs.package("transformers")
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_a_local_model_reads_every_turn_of_a_conversation(torch):
    turns = [("user", "My name is Ada."), ("assistant", "Hello."), ("user", "What is my name?")]
    messages = [{"role": role, "content": content} for role, content in turns]
    model = local_model.LocalModel({"model": MODEL, "max_tokens": 1})
    whole, last = (model.send(model.request(Question(m)), 300) for m in (messages, messages[-1:]))
    assert whole.input_tokens > last.input_tokens + 10


@pytest.fixture
def served(tmp_path):
    for package in ("torch", "transformers", "accelerate", "openai", "fastapi", "uvicorn"):
        needs.package(package)
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", MODEL]
    command += ["--device", "cpu", "--dtype", "float32", "--host", "127.0.0.1"]
    log, environment = tmp_path / "serve.log", os.environ | {"OMP_NUM_THREADS": "1"}
    with reserved_port() as port, log.open("wb") as output:
        url = f"http://127.0.0.1:{port}"
        command += ["--port", str(port)]
        with subprocess.Popen(
            command, stdout=output, stderr=output, env=environment, start_new_session=True
        ) as process:

            def is_up():
                assert process.poll() is None, log.read_text()
                with suppress(requests.RequestException):
                    return requests.get(f"{url}/health", timeout=60).ok

            try:
                until(is_up, patience=900, every=0.5)
                yield f"{url}/v1"
            finally:
                # The model runs in a child of the server.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def two_trials_of_the_starter(bench, starter, *flags):
    bench.ledger.plan(bench.ledger.register(starter)["id"], "r", "smollm2")
    bench.collect("r", *FLAGS, *flags, "--limit", 2, code=3)
    report = bench.report()
    # Six tokens are too few for the JSON object that the starter asks for.
    assert report["status_counts"] == {"valid": 0, "invalid": 2, "missing": 58}
    assert report["provenance"]["stop_reasons"] == {"length": 2}
    for stored in bench.stored():
        assert stored["response"]
        tokens = json.loads(stored["call"])["tokens"]
        assert tokens["output"] == 6
        assert tokens["input"] > len(starter.definition.prompt.split())
    bench.verify("--receipts", bench.receipts())
    return list(report["provenance"]["reported_models"])


def test_through_an_openai_compatible_server(bench, starter, served):
    flags = ["--provider", "openai", "--base-url", served]
    (model,) = two_trials_of_the_starter(bench, starter, *flags)
    assert model.startswith(MODEL)


@pytest.mark.usefixtures("torch")
def test_through_transformers(bench, starter):
    (model,) = two_trials_of_the_starter(bench, starter, "--provider", "transformers")
    assert re.fullmatch(f"{MODEL}@[0-9a-f]{{40}}", model)

    # The rest shares this test, since loading the model again in another worker is dear.
    def ask(run, text, *flags, code=0):
        bench.plan(run, [text], max_attempts=1)
        bench.collect(run, "--provider", "transformers", "--model", MODEL, *flags, code=code)
        return [stored["response"] for stored in bench.stored(run)] or bench.causes(run)

    assert b"Paris" in ask("plain", "What is the capital of France?", "--max-tokens", 12)[0]
    sampled = ["--temperature", 5, "--max-tokens", 5, "--seed"]
    draws = [ask(f"seed-{n}", "Hello", *sampled, seed) for n, seed in enumerate((1, 1, 2))]
    assert draws[0] == draws[1] != draws[2]
    assert ask("slow", "Tell a long story.", "--timeout", 0.001) == ["timeout"]
    assert ask("long", "word " * 9000) == ["provider_error"]
    bench.plan("absent")
    ran = bench.collect("absent", "--provider", "transformers", "--model", bench.root, code=1)
    assert "cannot be loaded" in ran.err
    local_model.load_chat_model.cache_clear()


def test_without_the_extra_the_message_names_it(bench, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    bench.plan()
    ran = bench.collect("r", "--provider", "transformers", "--model", bench.root, code=1)
    assert "pip install '.[transformers]'" in ran.err
    assert bench.events("trial.started") == []
