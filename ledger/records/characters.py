"""White space and blank text, by fixed sets, since `str.strip` follows Python's Unicode version."""

import re
from unicodedata import ucd_3_2_0

WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)

# Controls, Unicode's default-ignorable code points, and the empty Braille cell.
_INVISIBLE = (
    r"\x00-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f"
    r"\u202a-\u202e\u2060-\u206f\u2800\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_VISIBLE = re.compile(f"[^{WHITE_SPACE}{_INVISIBLE}]")
_UNSEEN = re.compile(f"[{_INVISIBLE}]")
# Latin, Greek and Cyrillic.
_CASED = re.compile(r"[\x00-\u052f\u1e00-\u1fff]+")


def is_blank(text: str) -> bool:
    """Whether a reader would see nothing."""
    return _VISIBLE.search(text) is None


def normalised(text: str) -> str:
    """The text without what a reader passes over: spacing, case, and invisible or variant forms.

    A projection depends on it, so it uses only what later versions of Unicode leave alone.
    """
    if text.isascii() and "  " not in text and text.isprintable():
        return text.strip().lower()
    text = " ".join(text.split())
    if text.isascii() and text.isprintable():
        return text.lower()
    text = ucd_3_2_0.normalize("NFKC", _UNSEEN.sub("", text))
    return " ".join(_CASED.sub(lambda found: found[0].casefold(), text).split())
