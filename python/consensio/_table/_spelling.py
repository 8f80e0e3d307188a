"""Spellings that mean the same: spaces, Unicode forms, letter case, and words for "missing"."""

import unicodedata
from collections.abc import Iterable

import numpy as np
from scipy import special

from consensio._table._columns import Column

#: What pandas, spreadsheets and databases write or read as a missing value, in lower case.
MISSING_WORDS = frozenset(
    ("na", "n/a", "#n/a", "#na", "#n/a n/a", "<na>", "nan", "-nan", "nat", "none", "null", "\\n")
)
# The soft hyphen, the zero-width space, direction marks, the word joiner and the byte-order mark.
_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])
# The chance of keeping spellings apart when their targets do not differ.
_FALSE_ALARM = 0.001


def tidy(text: str) -> str:
    """In one Unicode form, with single spaces between words and none around them."""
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


def usual_spellings(names: Iterable[str], apart: set[str]) -> dict[str, str]:
    """For each of the `names`, commonest first, the commonest that differs only by letter case.

    A name stands for itself if its case-folded form is among those `apart`.
    """
    firsts: dict[str, str] = {}
    return {
        name: name if (key := name.casefold()) in apart else firsts.setdefault(key, name)
        for name in names
    }


def told_apart(column: Column, outputs: np.ndarray | None) -> set[str]:
    """The case-folded words whose spellings have different mean `outputs`, by a score test.

    Words are tested one by one, and then the rest together, since each may have few rows.
    """
    if outputs is None or column.codes is None:
        return set()
    folded = column.respelled(lambda value: value.casefold() if isinstance(value, str) else value)
    if len(folded.values) == len(column.values):
        return set()
    spellings, words = column.codes, np.asarray(folded.codes)
    word_of = np.zeros(len(column.values), np.intp)
    word_of[spellings] = words
    statistics, freedom = np.zeros((2, len(folded.values)))
    for output in outputs.T:
        residuals = output - (np.bincount(words, output) / np.bincount(words))[words]
        variance = np.bincount(words, residuals**2) / np.maximum(np.bincount(words) - 1, 1)
        between = np.bincount(spellings, residuals) ** 2 / np.bincount(spellings)
        varies = variance > 1e-20
        statistics += varies * np.bincount(word_of, between) / np.where(varies, variance, 1)
        freedom += varies * (np.bincount(word_of) - 1)
    tested = freedom > 0
    apart = tested & (special.chdtrc(freedom, statistics) * tested.sum() < _FALSE_ALARM)
    rest = tested & ~apart
    if special.chdtrc(freedom[rest].sum(), statistics[rest].sum()) < _FALSE_ALARM:
        apart = tested
    return set(folded.values[apart])
