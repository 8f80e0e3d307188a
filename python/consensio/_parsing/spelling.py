"""Spellings that mean the same: spaces, Unicode forms, letter case, and words for "missing"."""

import unicodedata
from collections import Counter

import numpy as np

from consensio._parsing.column import Column, as_text

#: What pandas, spreadsheets and databases write or read as a missing value, in lower case.
MISSING_WORDS = frozenset(
    ("na", "n/a", "#n/a", "#na", "#n/a n/a", "<na>", "nan", "-nan", "nat", "none", "null", "\\n")
)
# The soft hyphen, the zero-width space, direction marks, the word joiner and the byte-order mark.
_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])


def tidy(text: str) -> str:
    """The text in Unicode form NFKC, with single spaces between words and none around them."""
    if not text.isascii():
        # A lone surrogate cannot be encoded, so it is spelled out.
        text = text.encode(errors="backslashreplace").decode()
        text = unicodedata.normalize("NFKC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def tidy_value(value: object) -> object:
    return tidy(value) if isinstance(value, str) else value


def fold(text: str) -> str:
    """A key that is equal for spellings of one word."""
    return tidy(text).casefold()


def marker_key(text: str) -> str:
    return fold(text).replace(" ", "")


def find_unparsable(column: Column, parsed: np.ndarray) -> dict[str, int]:
    """The values that could not be parsed, each with its number of rows, commonest first.

    Words such as "n/a" are plain missing values, and are left out.
    """
    if not (failed := np.flatnonzero((parsed != parsed) & ~column.missing)).size:
        return {}
    found: Counter[str] = Counter()
    for value, count in zip(column.values[failed], column.counts[failed].tolist(), strict=True):
        if (text := as_text(value)).strip().casefold() not in MISSING_WORDS:
            found[text] += count
    return dict(sorted(found.items(), key=lambda pair: (-pair[1], pair[0])))


def describe_unparsable(found: dict[str, int]) -> str:
    shown = ", ".join(repr(text[:30]) for text in list(found)[:3])
    return f"{sum(found.values())} unreadable value(s), such as {shown}, count as missing"
