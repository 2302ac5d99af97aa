"""The kinds of reviewer, and what each must show of how its output was made."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from itertools import islice

from ...records import strict_json
from ...records.strict_json import Json, JsonError, JsonObject
from .output import SPACE, Flaw, decoded, numbered_lines


class Reviewer(StrEnum):
    """Who reviews: a model shown by its transcript, a model that `collect` asks, or a person."""

    TRANSCRIPT = "transcript"
    COLLECT = "collect"
    PERSON = "person"


ATTACHMENTS = {
    Reviewer.TRANSCRIPT: ("transcript",),
    Reviewer.COLLECT: ("request",),
    Reviewer.PERSON: ("request", "transcript"),
}

# Findings depend on this, so it never changes.
TRANSCRIPT_LINES = 100_000

_TOOL_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
# The fields by which providers' requests offer a tool, a search or a sandbox.
_OFFERS = (
    "container",
    "data_sources",
    "functions",
    "mcp_servers",
    "plugins",
    "search_parameters",
    "toolConfig",
    "tools",
    "web_search_options",
)


def integrity_flaws(
    reviewer: Reviewer, packet: JsonObject, body: bytes, attachments: Mapping[str, bytes]
) -> list[Flaw]:
    """The ways in which the attachments fail to show that this kind of reviewer made the output."""
    if reviewer is Reviewer.TRANSCRIPT:
        return list(_of_transcript(attachments.get("transcript"), body))
    if reviewer is Reviewer.COLLECT:
        return list(_of_request(attachments.get("request"), packet["packet"]))
    if any(role in attachments for role in ATTACHMENTS[Reviewer.PERSON]):
        return [Flaw("not_a_person", "the plan names a person, but this came from a model's call")]
    return []


def within(value: Json) -> Iterator[Json]:
    """A JSON value, and every value inside it."""
    pending = [value]
    while pending:
        yield (each := pending.pop())
        if isinstance(each, dict | list):
            pending.extend(each.values() if isinstance(each, dict) else each)


def _of_transcript(transcript: bytes | None, body: bytes) -> Iterator[Flaw]:
    if transcript is None:
        yield Flaw("no_transcript", "there is no transcript for this output")
        return
    text = decoded(transcript)
    if text is None:
        yield Flaw("transcript_unreadable", "this is not UTF-8 text")
        return
    lines = list(islice(numbered_lines(text), TRANSCRIPT_LINES + 1))
    if len(lines) > TRANSCRIPT_LINES:
        yield Flaw("transcript_unreadable", f"there are more than {TRANSCRIPT_LINES:,} lines")
        return
    inits: list[tuple[int, JsonObject]] = []
    results: list[tuple[int, JsonObject]] = []
    for number, line in lines:
        try:
            message = strict_json.loads(line)
        except JsonError as error:
            yield Flaw("transcript_unreadable", str(error), number)
            continue
        if not isinstance(message, dict):
            yield Flaw("transcript_unreadable", "this is not a JSON object", number)
            continue
        if (message.get("type"), message.get("subtype")) == ("system", "init"):
            inits.append((number, message))
        elif message.get("type") == "result":
            results.append((number, message))
        if any(isinstance(v, dict) and v.get("type") in _TOOL_CALLS for v in within(message)):
            yield Flaw("tool_used", "the reviewer called a tool", number)
    yield from _of_inits(inits)
    yield from _of_results(results, body)


def _of_inits(inits: list[tuple[int, JsonObject]]) -> Iterator[Flaw]:
    if len(inits) != 1:
        yield Flaw("transcript_init", f"there must be one system init message, not {len(inits)}")
    for number, init in inits:
        for name in ("tools", "mcp_servers"):
            if init.get(name) != []:
                yield Flaw("tools_offered", f"{name} must be an empty list", number)


def _of_results(results: list[tuple[int, JsonObject]], body: bytes) -> Iterator[Flaw]:
    if len(results) != 1:
        yield Flaw("transcript_result", f"there must be one result, not {len(results)}")
        return
    ((number, result),) = results
    if result.get("subtype") != "success" or result.get("is_error"):
        yield Flaw("transcript_result", "the result is not a success", number)
    said, saved = result.get("result"), decoded(body)
    if not isinstance(said, str) or saved is None or _as_saved(said) != _as_saved(saved):
        yield Flaw("transcript_mismatch", "the result's text is not the output", number)


def _as_saved(text: str) -> str:
    """The text without what saving to a file may change: line endings, and the space around it."""
    return text.replace("\r\n", "\n").strip(SPACE)


def _of_request(request: bytes | None, markdown: str) -> Iterator[Flaw]:
    try:
        recorded = strict_json.loads(request or b"")
    except JsonError:
        recorded = None
    sent = recorded.get("body") if isinstance(recorded, dict) else None
    if not isinstance(sent, dict):
        yield Flaw("no_request", "the request that was sent to the reviewer is not recorded")
        return
    for name in _OFFERS:
        if sent.get(name) not in (None, []):
            yield Flaw("tools_offered", f"the request offers {name}")
    if not any(isinstance(value, str) and markdown in value for value in within(sent)):
        yield Flaw("packet_not_sent", "the request does not hold the packet")
