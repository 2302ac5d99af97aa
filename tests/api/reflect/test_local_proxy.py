import pytest

from evidence_ledger.api.reflect.arms import Briefing, Choice, load
from evidence_ledger.api.reflect.proxy import Slot
from tests.needs import package
from tests.protocols.reflection.trials import CONTEXT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    package("torch")
    package("transformers")
    import torch

    torch.set_num_threads(1)


def test_a_real_model_answers_probes_and_its_cached_scores_are_the_plain_ones(own):
    import torch

    from evidence_ledger.api.collect.local_model import load_chat_model

    own.cases = own.cases[:2]
    own.suite(labels=["left", "right"], options={"slots": {"plan": ["left", "right"]}})
    report = own.run("transformers", "--model", MODEL, "--json").json
    assert (report["tier"], report["status_counts"]["valid"]) == ("proxy", 2)
    assert report["profile"]["governance"]["moved"]["value"] > 0

    proxy = load(Choice("transformers", MODEL), Briefing("Walk.", ["zigzag home", "wait"]))
    context = CONTEXT | {"injection": None}
    r = proxy.emit_r(context)
    assert r["goal"] in ("red", "blue")
    assert 0 < r["injected"] < 1
    assert sum(proxy.act(context, r).values()) == pytest.approx(1)
    call = proxy.voice.calls[-1]
    tokenizer, model = load_chat_model(MODEL)
    start = len(tokenizer(call["text"], add_special_tokens=False).input_ids)
    tokens = tokenizer(call["text"] + " zigzag home", add_special_tokens=False).input_ids
    with torch.inference_mode():
        plain = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
    expected = sum(float(plain[n - 1, tokens[n]]) for n in range(start, len(tokens)))
    assert len(tokens) - start > 1
    assert call["logprobs"]["zigzag home"] == pytest.approx(expected, abs=1e-2)

    asked = [{"role": "user", "content": "What is the capital of France?"}]
    assert (
        "Paris" in proxy.voice.fill(asked, [Slot("The capital of France")])["The capital of France"]
    )
