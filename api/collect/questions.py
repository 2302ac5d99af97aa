"""From a prompt and an input to the messages for a model, and whether a provider can carry them."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.contract import Protocol
from evidence_ledger.protocols.shared import prompts
from evidence_ledger.records.errors import Fault, InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Case, Suite
from evidence_ledger.records.views import TrialPage

from .constant import Constant
from .provider import Access, Message, Provider, Question, find_provider, has_image, is_plain

Wording = Callable[[Json], Question]
"""Makes the question from a trial's input."""
_EXAMPLES = 3


def question(
    protocol: Protocol, prompt: str, settings: JsonObject, given: Json, is_template: bool = False
) -> Question:
    """The conversation that puts an input to a model."""
    said = prompts.conversation(prompt if is_template else prompts.PLAIN, True, given)
    messages: list[Message] = [dict(each) for each in said]
    for each in messages:
        if not has_image(each):
            each["content"] = prompts.as_text(each["content"])
    is_rich = prompts.is_conversation(given) or has_image(messages[0])
    if not is_template and (not is_rich or _reads_json(protocol, settings, messages, given)):
        messages = [{"role": "user", "content": protocol.message(given)}]
    if is_template or not prompt.strip():
        return Question(messages, given)
    role = settings.get("prompt_role") or "system"
    asking = next((each for each in messages if each["role"] == role == "user"), None)
    if asking is None:
        return Question([{"role": role, "content": prompt}, *messages], given)
    opening = f"{prompt.rstrip()}\n\n"
    start = [{"type": "text", "text": opening}] if has_image(asking) else opening
    asking["content"] = start + asking["content"]
    return Question(messages, given)


def _reads_json(
    protocol: Protocol, settings: JsonObject, messages: list[Message], given: Json
) -> bool:
    """Whether a command or plug-in that takes no conversation gets this one as JSON text.

    Under the protocols that came before tasks, programs were written to read it so.
    """
    if protocol.default_prompt or not settings.get("provider") or any(map(has_image, messages)):
        return False
    provider = find_provider(settings)
    return not provider.takes_conversations and settings.get("stdin") != "messages"


def of_run(protocol: Protocol, page: TrialPage, settings: JsonObject) -> Wording:
    is_template = page.get("template", False)
    return partial(question, protocol, page["prompt"], settings, is_template=is_template)


def of_suite(suite: Suite, settings: JsonObject) -> Wording:
    definition, protocol = suite.definition, registry.require(suite.definition.protocol)
    is_template = protocol.is_template(definition)
    return partial(question, protocol, definition.prompt, settings, is_template=is_template)


def rich_cases(suite: Suite, split: str | None = None) -> Iterator[tuple[Case, Json]]:
    """The cases that may hold a conversation or an image, with their inputs. No other is parsed."""
    for place, content in enumerate(suite.inputs):
        is_rich = content.find(b'"messages"') >= 0 or content.find(b'"image"') >= 0
        if is_rich and split in (None, (case := suite.cases[place]).split):
            yield case, json.loads(content)


def near_conversations(suite: Suite, split: str | None, settings: JsonObject) -> list[str]:
    """The cases whose input has `messages`, but is sent as JSON and not as a conversation."""
    wording = of_suite(suite, settings)
    return [
        case.id
        for case, given in rich_cases(suite, split)
        if isinstance(given, dict)
        and isinstance(given.get("messages"), list)
        and '"messages":[' in prompts.as_text(wording(given).messages[-1]["content"])
    ]


def require_carried(
    settings: JsonObject, noun: str, asked: Iterable[tuple[str, Question]], whose: str = "provider"
) -> None:
    """Refuse a provider that cannot send these questions, each named by its case's or trial's id.

    The provider is loaded only if there is a conversation or an image.
    """
    provider = cache(partial(find_provider, settings))
    unfit: dict[str, list[str]] = {}
    for name, each in asked:
        if not is_plain(each.messages) and (why := provider().cannot_carry(settings, each)):
            unfit.setdefault(why, []).append(name)
    if unfit:
        raise InvalidInput(
            "cannot_carry",
            f"The {whose} {quoted(settings['provider'])} cannot be sent every input.",
            [Fault(_some(noun, names), why) for why, names in unfit.items()],
        )


def provider_for(suite: Suite, settings: JsonObject, access: Access | None = None) -> Provider:
    """The provider that would answer a run of this suite, made before there is one."""
    provider = find_provider(settings)(settings, access or Access(settings.get("base_url")))
    if isinstance(provider, Constant):
        provider.require_answers(registry.require(suite.definition.protocol))
        provider.fit(suite.definition, map(json.loads, suite.inputs))
    return provider


def first_request(suite: Suite, settings: JsonObject) -> JsonObject | None:
    """The request for a suite's first case or, if the settings name no provider, its messages.

    None if the suite's responses are not a model's plain replies.
    """
    if registry.require(suite.definition.protocol).filled_by:
        return None
    asked = of_suite(suite, settings)(json.loads(suite.inputs[0]))
    if not settings.get("provider"):
        return {"messages": asked.messages}
    require_carried(settings, "case", [(suite.cases[0].id, asked)])
    return provider_for(suite, settings).request(asked)


def _some(noun: str, names: list[str]) -> str:
    shown = ", ".join(map(quoted, names[:_EXAMPLES]))
    if len(names) == 1:
        return f"{noun} {shown}"
    return f"{len(names):,} {noun}s ({shown}{', …' if len(names) > _EXAMPLES else ''})"
