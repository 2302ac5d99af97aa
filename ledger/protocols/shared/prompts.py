"""Templates, conversations and images: how a prompt and an input become messages to a model.

A grader's input is hashed into stored findings, so what `fill` gives must never change.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby
from typing import Literal, TypedDict, TypeGuard

from ...records import strict_json
from ...records.errors import Fault, quoted
from ...records.strict_json import Json

PLAIN = "{{ input }}"
"""The template that sends an input as it is."""
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
ROLES = ("system", "user", "assistant")

_PLACEHOLDER = re.compile(r"\{\{([^{}\n]{0,400})\}\}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]++={0,2}")
_KEYED = ("input", "metadata")


class Text(TypedDict):
    type: Literal["text"]
    text: str


class Image(TypedDict):
    """An image by its content. A suite's folder names a `file` instead, which is read into this."""

    type: Literal["image"]
    media_type: str
    base64: str


Content = str | list[Text | Image]


class Message(TypedDict):
    role: str
    content: Content


def placeholders(template: str) -> list[str]:
    """What stands between each pair of double braces, such as `input.question`."""
    return [name.strip(" \t") for name in _PLACEHOLDER.findall(template)]


def template_faults(file: str, template: str, known: Collection[str]) -> Iterator[Fault]:
    """A fault for each placeholder that is not one of `known`, or a key of one that has keys."""
    keyed = [name for name in _KEYED if name in known]
    for match in _PLACEHOLDER.finditer(template):
        name, dot, key = match[1].strip(" \t").partition(".")
        if not (key and name in keyed if dot else name in known):
            line = template.count("\n", 0, match.start()) + 1
            choices = ", ".join([*known, *(f"{each}.KEY" for each in keyed)])
            yield Fault(
                f"{file}, line {line}",
                f"the placeholder {quoted(match[0])} is not one of {choices}; "
                "for braces that are text, put a space between the two that open",
            )


def unfilled(file: str, template: str, values: Mapping[str, Json]) -> Iterator[str]:
    """A message for each placeholder for which these values, those of one case, have nothing."""
    starts = {match[1].strip(" \t"): match.start() for match in _PLACEHOLDER.finditer(template)}
    for name, start in starts.items():
        root = name.partition(".")[0]
        if root in values and _value(name, values) is None:
            line = template.count("\n", 0, start) + 1
            keys = list(values[root]) if isinstance(values[root], dict) else []
            has = f"; its {root} has {quoted(', '.join(keys), 200)[1:-1]}" if keys else ""
            shown = quoted(name)[1:-1]
            yield f"{file}, line {line}, uses {{{{ {shown} }}}}, which the case lacks{has}"


def fill(template: str, values: Mapping[str, Json]) -> Content:
    """The template with each placeholder replaced, once. A value's own braces stay text."""
    parts: list[Text | Image] = []
    for number, piece in enumerate(_PLACEHOLDER.split(template)):
        parts += _parts(_value(piece.strip(" \t"), values) if number % 2 else piece)
    return _joined(parts)


def as_text(content: Content) -> str:
    """Content for a reader that takes only text, with a mark in place of each image."""
    if isinstance(content, str):
        return content
    return "".join(part["text"] if part["type"] == "text" else "[image]" for part in content)


def conversation(prompt: str, is_template: bool, case_input: Json) -> list[Message]:
    """The messages that put an input to a model. A prompt that is no template comes as `system`."""
    opening: list[Message] = [] if is_template else [{"role": "system", "content": prompt}]
    if is_conversation(case_input):
        said = case_input["messages"]
        return opening + [{"role": each["role"], "content": each["content"]} for each in said]
    template = prompt.removesuffix("\n").removesuffix("\r") if is_template else PLAIN
    return [*opening, {"role": "user", "content": fill(template, {"input": case_input})}]


def is_conversation(value: Json) -> bool:
    """Whether an input is `{"messages": […]}` and nothing else, with every message well formed."""
    return _has_only_messages(value) and not any(_message_faults(value["messages"]))


def input_faults(prompt: str, is_template: bool, case_input: Json) -> Iterator[str]:
    """Why this input cannot be put to a model under this prompt."""
    for image in _images(case_input):
        if not _is_image(image):
            yield (
                f"input has an image that lacks its media_type ({', '.join(IMAGE_TYPES)}) or its "
                "base64; only a suite's folder can name a file instead"
            )
            return
    if _has_only_messages(case_input):
        yield from _message_faults(case_input["messages"])
        if is_template and _PLACEHOLDER.sub("", prompt).strip():
            yield (
                "input is a conversation, which a template cannot wrap; "
                "write prompt.md with no placeholder, as a system prompt"
            )
    elif is_template:
        yield from unfilled("prompt.md", prompt, {"input": case_input})


def _has_only_messages(value: Json) -> bool:
    return isinstance(value, dict) and value.keys() == {"messages"}


def _message_faults(messages: Json) -> Iterator[str]:
    if not (isinstance(messages, list) and messages):
        yield "input.messages must be a list of at least one {role, content}"
        return
    for number, message in enumerate(messages):
        if not (isinstance(message, dict) and message.keys() == {"role", "content"}):
            yield f"input.messages[{number}] must have exactly role and content"
        elif message["role"] not in ROLES:
            yield f"input.messages[{number}].role must be one of {', '.join(ROLES)}"
        elif not (isinstance(message["content"], str) or _is_parts(message["content"])):
            yield f"input.messages[{number}].content must be text, or text and image parts"


def _value(name: str, values: Mapping[str, Json]) -> Json:
    """What a placeholder stands for. Dots step into objects and lists, unless a key has them."""
    root, dot, path = name.partition(".")
    value = values.get(root)
    while dot:
        if isinstance(value, list):
            value = {str(place): item for place, item in enumerate(value)}
        if not isinstance(value, dict):
            return None
        if path in value:
            return value[path]
        key, dot, path = path.partition(".")
        value = value.get(key)
    return value


def _parts(value: Json) -> list[Text | Image]:
    """A value as it reads in a prompt. Anything but text, images and conversations is JSON."""
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    if _is_image(value):
        return [value]
    if _is_parts(value):
        return list(value)
    if is_conversation(value):
        turns = ((f"{each['role']}: ", each["content"], "\n\n") for each in value["messages"])
        return [part for turn in turns for each in turn for part in _parts(each)][:-1]
    shown = strict_json.dumps(_without_images(value)).decode()
    return [{"type": "text", "text": shown}, *filter(_is_image, _images(value))]


def _joined(parts: list[Text | Image]) -> Content:
    """Neighbouring texts as one. Without an image, that is plain text."""
    joined: list[Text | Image] = []
    for kind, group in groupby(parts, key=lambda part: part["type"]):
        if kind == "image":
            joined += group
        elif text := as_text(list(group)):
            joined.append({"type": "text", "text": text})
    return joined if any(part["type"] == "image" for part in joined) else as_text(joined)


def _is_image(value: Json) -> TypeGuard[Image]:
    match value:
        case {"type": "image", "media_type": str(kind), "base64": str(content), **others}:
            return not others and kind in IMAGE_TYPES and bool(_BASE64.fullmatch(content))
    return False


def _is_parts(value: Json) -> bool:
    def is_part(part: Json) -> bool:
        match part:
            case {"type": "text", "text": str(), **others}:
                return not others
        return _is_image(part)

    return isinstance(value, list) and bool(value) and all(map(is_part, value))


def _images(value: Json) -> Iterator[Json]:
    """Every object within a value that means to be an image, whether or not it is well formed."""
    if isinstance(value, dict) and value.get("type") == "image" and {"file", "base64"} & {*value}:
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _images(member)


def _without_images(value: Json) -> Json:
    if _is_image(value):
        return "[image]"
    if isinstance(value, dict):
        return {key: _without_images(member) for key, member in value.items()}
    return list(map(_without_images, value)) if isinstance(value, list) else value
