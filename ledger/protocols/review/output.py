"""A reviewer's output: writing one from judgments, and checking one against its packet.

`packet` is always a trial's input: `{packet, prompt, criteria: [{name, text}],
answers: [{label, text}]}`.
"""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from ...records import strict_json
from ...records.characters import WHITE_SPACE, is_blank
from ...records.errors import quoted
from ...records.findings import Problem
from ...records.problems import pointer
from ...records.strict_json import Json, JsonError, JsonObject
from .quotes import Quotable, has_text

SPACE = WHITE_SPACE + "\ufeff"
PASS = "PASS"
FAIL = "FAIL"

# Findings depend on these bounds on the work of reading an output, so they never change.
LINES = 20_000
SEARCHED_CHARACTERS = 2**28

_FENCE = re.compile(r"(?:```++|~~~++)[ \t]*+[A-Za-z0-9_+-]*+")
_CONTRADICTIONS = {
    PASS: "PASS needs a quote for every applying requirement, and none for a prohibition",
    FAIL: "FAIL needs an applying requirement with no quote, or a prohibition with one",
}
_OF_INTEGRITY = {
    "no_request": "The request that was sent to the reviewer is absent or unreadable.",
    "no_transcript": "The reviewer's transcript is absent.",
    "not_a_person": "A person was to review, but the output came from a model's call.",
    "packet_not_sent": "The request does not hold the packet.",
    "tool_used": "The transcript holds a tool call.",
    "tools_offered": "The reviewer was offered tools, or it is not recorded that it had none.",
    "transcript_init": "The transcript does not have exactly one init message.",
    "transcript_mismatch": "The transcript's result is not the output.",
    "transcript_result": "The transcript does not have exactly one result, a success.",
    "transcript_unreadable": "The transcript is not JSON Lines.",
}

DESCRIPTIONS = {
    **_OF_INTEGRITY,
    "absent_judgment": "An answer has no judgment for a criterion.",
    "after_done": "Something follows the done line.",
    "empty_quote": "A quote has no text.",
    "malformed_judgment": "A judgment lacks a field, or has one of the wrong type.",
    "malformed_line": "A line is not a judgment, a problem or the done line.",
    "no_done": "The output does not end with a done line.",
    "quote_not_found": "A quote does not occur in the answer that it is given for.",
    "repeated_judgment": "An answer is judged twice on one criterion.",
    "unknown_judgment": "A judgment names an answer or a criterion that the packet lacks.",
    "verdict_contradicts_quotes": "A verdict does not follow from its quotes.",
    "wrong_count": "The done line does not give the number of judgments.",
}
"""What each problem code of a review means. Codes are stored, so none ever changes meaning."""


@dataclass(frozen=True, slots=True)
class Flaw:
    """One thing wrong with a response. Its message may quote the response, so it is not stored."""

    code: str
    message: str
    line: int | None = None
    answer: str | None = None
    """With `criterion`, the judgment that it concerns. Both are the packet's own names."""
    criterion: str | None = None

    @property
    def breaks_integrity(self) -> bool:
        return self.code in _OF_INTEGRITY

    def as_problem(self) -> Problem:
        if self.answer is None or self.criterion is None:
            return Problem(self.code)
        return Problem(self.code, pointer(self.answer, self.criterion))

    def __str__(self) -> str:
        places = [] if self.line is None else [f"line {self.line}"]
        if self.answer is not None:
            places.append(f"{self.answer} on {quoted(self.criterion)}")
        return f"{', '.join(places)}: {self.message}" if places else self.message


def decoded(content: bytes) -> str | None:
    """An output's or a transcript's text: UTF-8, or UTF-16 after a byte order mark.

    PowerShell saves the latter. None if it is neither. Stored findings depend on this rule.
    """
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        return None


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number. Only LF ends a line, as in JSON Lines."""
    for number, line in enumerate(text.split("\n"), 1):
        if content := line.strip(SPACE):
            yield number, content


@dataclass(frozen=True, slots=True)
class Requirement:
    applies: bool
    quote: str | None


@dataclass(frozen=True, slots=True)
class Judgment:
    """One answer on one criterion. `prohibited` holds a quote, or None, for each prohibition."""

    answer: str
    criterion: str
    required: Sequence[Requirement] = ()
    prohibited: Sequence[str | None] = ()

    @property
    def verdict(self) -> str:
        """PASS exactly when every applying requirement has a quote, and no prohibition has."""
        met = all(each.quote is not None for each in self.required if each.applies)
        return verdict_of(met and all(quote is None for quote in self.prohibited))

    @property
    def quotes(self) -> list[str]:
        given = (*(each.quote for each in self.required), *self.prohibited)
        return [quote for quote in given if quote is not None]


@dataclass(frozen=True, slots=True)
class Reading:
    """What an output says. It is valid if it has no flaws."""

    flaws: Sequence[Flaw]
    judgments: Sequence[Judgment] = ()
    problems: Sequence[Json] = ()
    """What the reviewer reported in `problem` lines."""


def verdict_of(passed: bool) -> str:
    return PASS if passed else FAIL


def write_output(judgments: Iterable[Judgment], problems: Iterable[str] = ()) -> bytes:
    """The output that states these judgments, one a line. Each verdict follows from its quotes."""
    lines: list[JsonObject] = [
        {
            "answer": judgment.answer,
            "criterion": judgment.criterion,
            "verdict": judgment.verdict,
            "required": [{"applies": r.applies, "quote": r.quote} for r in judgment.required],
            "prohibited": [{"quote": quote} for quote in judgment.prohibited],
        }
        for judgment in judgments
    ]
    done = {"done": True, "judgments": len(lines)}
    lines += [{"problem": problem} for problem in problems]
    return b"".join(strict_json.dumps(line) + b"\n" for line in (*lines, done))


def read_output(packet: JsonObject, body: bytes) -> Reading:
    """An output's judgments, and all its flaws in the order of its lines. Intake uses this too."""
    text = decoded(body)
    if text is None:
        return Reading([Flaw("not_utf8", "this is not UTF-8 text")])
    if is_blank(text):
        return Reading([Flaw("empty", "the output is empty")])
    lines = list(islice(numbered_lines(text), LINES + 1))
    if len(lines) > LINES:
        return Reading([Flaw("too_complex", f"there are more than {LINES:,} lines")])
    reader = _Reader(packet)
    try:
        flaws = [
            replace(flaw, line=number)
            for number, line in lines
            if not _FENCE.fullmatch(line)
            for flaw in reader.take(line)
        ]
    except _TooManyQuotes:
        return Reading([Flaw("too_complex", "there are too many quotes for answers this long")])
    return Reading([*flaws, *reader.lacks()], reader.judgments, reader.problems)


class _TooManyQuotes(Exception):
    pass


class _Reader:
    """Reads an output line by line, against its packet."""

    def __init__(self, packet: JsonObject) -> None:
        self.judgments: list[Judgment] = []
        self.problems: list[Json] = []
        self._answers = {each["label"]: Quotable(each["text"]) for each in packet["answers"]}
        self._criteria = [each["name"] for each in packet["criteria"]]
        self._seen: set[tuple[str, str]] = set()
        self._count = 0
        self._searched = 0
        self._done = False

    def take(self, line: str) -> Iterator[Flaw]:
        if self._done:
            yield Flaw("after_done", "the done line must be the last")
        try:
            fields = strict_json.loads(line)
        except JsonError as error:
            yield Flaw("malformed_line", str(error))
            return
        given = {k for k, v in fields.items() if v is not None} if isinstance(fields, dict) else ()
        if "verdict" in given:
            yield from self._judgment(fields)
        elif "done" in given and fields["done"] is True:
            self._done, stated = True, fields.get("judgments")
            if type(stated) not in (int, float) or stated != self._count:
                message = f"judgments must be {self._count}, the number of them above"
                yield Flaw("wrong_count", message)
        elif "problem" in given:
            self.problems.append(fields["problem"])
        elif "answer" in given:
            yield from self._judgment(fields)
        else:
            yield Flaw("malformed_line", "this is not a judgment, a problem or the done line")

    def lacks(self) -> Iterator[Flaw]:
        """The flaws of what was never said: an absent judgment, or no done line."""
        for answer in self._answers:
            for criterion in self._criteria:
                if (answer, criterion) not in self._seen:
                    yield Flaw("absent_judgment", "there is no judgment", None, answer, criterion)
        if not self._done:
            yield Flaw("no_done", 'the last line must be {"done": true, "judgments": N}')

    def _judgment(self, fields: JsonObject) -> Iterator[Flaw]:
        self._count += 1
        answer, criterion = fields.get("answer"), fields.get("criterion")
        if not (isinstance(answer, str) and answer in self._answers):
            yield Flaw("unknown_judgment", f"the packet has no answer {quoted(answer)}")
        elif criterion not in self._criteria:
            yield Flaw("unknown_judgment", f"the packet has no criterion {quoted(criterion)}")
        else:
            for code, message in self._flaws_of(answer, str(criterion), fields):
                yield Flaw(code, message, None, answer, criterion)

    def _flaws_of(
        self, answer: str, criterion: str, fields: JsonObject
    ) -> Iterator[tuple[str, str]]:
        if (answer, criterion) in self._seen:
            yield "repeated_judgment", "this was already judged above"
        self._seen.add((answer, criterion))
        if faults := list(_malformed(fields)):
            yield from (("malformed_judgment", fault) for fault in faults)
            return
        judgment = Judgment(
            answer,
            criterion,
            tuple(Requirement(each["applies"], each.get("quote")) for each in fields["required"]),
            tuple(each.get("quote") for each in fields["prohibited"]),
        )
        self.judgments.append(judgment)
        self._searched += len(judgment.quotes) * self._answers[answer].size
        if self._searched > SEARCHED_CHARACTERS:
            raise _TooManyQuotes
        for quote in judgment.quotes:
            if not has_text(quote):
                yield "empty_quote", "a quote has no text; give null where none was found"
            elif not self._answers[answer].holds(quote):
                yield "quote_not_found", f"the quote {quoted(quote)} does not occur in {answer}"
        if fields["verdict"] != judgment.verdict:
            yield "verdict_contradicts_quotes", _CONTRADICTIONS[fields["verdict"]]


def _malformed(fields: JsonObject) -> Iterator[str]:
    if fields.get("verdict") not in (PASS, FAIL):
        yield 'verdict must be "PASS" or "FAIL"'
    for name in ("required", "prohibited"):
        items = fields.get(name)
        if not (isinstance(items, list) and all(isinstance(item, dict) for item in items)):
            yield f"{name} must be a list of objects, which may be empty"
            continue
        if not all(isinstance(item.get("quote"), str | None) for item in items):
            yield f"each quote in {name} must be text or null"
        if name == "required" and not all(isinstance(item.get("applies"), bool) for item in items):
            yield "each item of required must have applies: true or false"
