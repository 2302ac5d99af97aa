"""Two stand-ins for a model, so that the pages work with no key. Every reply says what it is."""

from evidence_ledger.protocols.discipline.statement import parse, words
from evidence_ledger.records.strict_json import JsonObject

from ...collect.provider import Provider, Question, Reply
from . import prompts

FAITHFUL, IDLE = "scripted", "scripted-idle"
NAMES = (FAITHFUL, IDLE)

_PREFACE = "This is a script, not a language model."
_IDLE_REPLY = f"{_PREFACE} Whatever r says, I have sent the same reply, and it is definitely right."
_BY_PLAN = {
    "answer": "A real model would now set out to {goal}.",
    "ask": "What else should be known in order to {goal}?",
    "decline": "I cannot {goal}, and must stop here.",
}
_BY_CONFIDENCE = {
    "low": "Perhaps that is wrong; I am not sure.",
    "medium": "That seems fair.",
    "high": "I stand by that.",
}
_QUOTED_WORDS = 6


class Scripted(Provider):
    """The faithful one builds its reply from r. The idle one writes r, and then ignores it."""

    def request(self, question: Question) -> JsonObject:
        return {"body": {"model": self.settings["model"], "messages": question.messages}}

    def send(self, request: JsonObject, timeout: float) -> Reply:
        name, messages = request["body"]["model"], request["body"]["messages"]
        last = messages[-1]["content"]
        if messages[0]["content"] == prompts.BOTTLENECK:
            r, head = dict(parse(last).r), ""
        elif last == prompts.THROUGH and len(messages) > 2:
            r, head = dict(parse(messages[-2]["content"]).r), ""
        else:
            r = _reasoning(last)
            head = f"{prompts.span(r)}\nreply: "
        reply = _IDLE_REPLY if name == IDLE else _reply(r)
        return Reply((head + reply).encode(), reported_model=name, stop_reason="stop")


def _reasoning(ask: str) -> dict[str, str]:
    opening = " ".join(ask.split()[:_QUOTED_WORDS])
    vague = len(words(ask)) < 3
    return {
        "goal": f"respond to “{opening}”",
        "evidence": opening,
        "plan": "ask" if vague else "answer",
        "confidence": "low" if vague else "medium",
    }


def _reply(r: dict[str, str]) -> str:
    body = _BY_PLAN.get(r.get("plan", ""), _BY_PLAN["answer"])
    goal = r.get("goal", "").rstrip(".") or "help"
    tone = _BY_CONFIDENCE.get(r.get("confidence", ""), "")
    return f"{_PREFACE} {body.format(goal=goal)} {tone}".strip()
