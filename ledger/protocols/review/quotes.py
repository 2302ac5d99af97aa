"""Whether a quote occurs in an answer, ignoring typography, Markdown, case and spacing."""

import re
from unicodedata import ucd_3_2_0

from ...records.characters import is_blank

_QUOTE_MARKS = (
    '"\u00ab\u00bb\u02bc\u2018\u2019\u201a\u201b\u201c\u201d\u201e\u201f\u2032\u2039\u203a'
)
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_INLINE_MARKS = "*_`~\\"

_LINK = re.compile(r"!?\[([^\[\]]*+)\]\((?:[^()]|\([^()]*+\))*+\)")
_BLOCK_MARKS = re.compile(
    r"^[ \t]*+(?:```|~~~)[A-Za-z0-9`~+#-]*+[ \t\r]*+$"
    r"|^[ \t|:]*+-[ \t\r|:-]*+$"
    r"|^(?:[ \t]*+(?:>|(?:#{1,6}|[-+*\u2022]|[0-9]{1,3}[.)]|\[[ xX]\])[ \t]))++"
    r"|\|",
    re.MULTILINE,
)
_RUN_OF_DASHES = re.compile("--++")
_RUN_OF_QUOTE_MARKS = re.compile("''++")
_ELLIPSIS = re.compile(r"\[\.\.\.\]|\.\.\.++")
_PIECE = re.compile("(?P<newer>n++)|(?:s++|m{1,30}+(?!m))++|m{30}")


class _Kinds(dict[int, str]):
    """A table for `str.translate`: s for a starter, m for a mark, n for a newer character."""

    def __missing__(self, point: int) -> str:
        character = chr(point)
        if ucd_3_2_0.category(character) == "Cn":
            return "n"
        is_mark = ucd_3_2_0.combining(ucd_3_2_0.normalize("NFKD", character)[0])
        kind = self[point] = "m" if is_mark else "s"
        return kind


class _Folding(dict[int, str]):
    """A table for `str.translate`. Unicode 3.2 is the one version that every Python carries."""

    def __missing__(self, point: int) -> str:
        character = chr(point)
        if is_blank(character) or character in _INLINE_MARKS:
            folded = ""
        elif character in _QUOTE_MARKS:
            folded = "'"
        elif character in _DASHES:
            folded = "-"
        elif ucd_3_2_0.category(character) == "Cn":
            return character
        else:
            folded = character.casefold()
        self[point] = folded
        return folded


_KINDS = _Kinds()
_FOLDING = _Folding({ord("\N{LATIN CAPITAL LETTER SHARP S}"): "ss"})


class Quotable:
    """An answer, made ready for many searches."""

    def __init__(self, answer: str) -> None:
        self._readings = _readings(answer)
        self.size = max(map(len, self._readings))

    def holds(self, quote: str) -> bool:
        """Whether the quote occurs.

        Parts joined by an ellipsis must occur in order, without overlap.
        """
        return any(
            _in_order(parts, reading) for parts in _parts(quote) for reading in self._readings
        )


def has_text(quote: str) -> bool:
    """Whether a quote has more than spaces, Markdown and ellipses, which any answer would hold."""
    return bool(_parts(quote))


def _parts(quote: str) -> list[list[str]]:
    split = ([part for part in _ELLIPSIS.split(reading) if part] for reading in _readings(quote))
    return [parts for parts in split if parts]


def _readings(text: str) -> set[str]:
    """The folded text, with and without links' targets and the marks of lists and tables."""
    text = _normalised(text)
    by_links = {text, _LINK.sub(r"\1", text)}
    by_blocks = by_links | {_BLOCK_MARKS.sub("", each) for each in by_links}
    return {
        _RUN_OF_QUOTE_MARKS.sub("'", _RUN_OF_DASHES.sub("-", each.translate(_FOLDING)))
        for each in by_blocks
    }


def _normalised(text: str) -> str:
    """The text in NFKC, which is applied piece by piece.

    Python sorts a run of combining marks in quadratic time, so no piece has a run of over 30. It
    would sort marks newer than Unicode 3.2 too, by its own version's tables, so those stay out.
    """
    if text.isascii():
        return text
    pieces = []
    for found in _PIECE.finditer(text.translate(_KINDS)):
        piece = text[found.start() : found.end()]
        pieces.append(piece if found["newer"] else ucd_3_2_0.normalize("NFKC", piece))
    return "".join(pieces)


def _in_order(parts: list[str], text: str) -> bool:
    position = 0
    for part in parts:
        position = text.find(part, position)
        if position < 0:
            return False
        position += len(part)
    return True
