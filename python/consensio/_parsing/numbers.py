"""Numbers as people write them: with any decimal mark, grouping, currency, multiplier or unit."""

import functools
import math
import re
import unicodedata
from dataclasses import field
from typing import NamedTuple

import numpy as np

from consensio._core.estimator import part
from consensio._parsing.column import NUMBERS, STRINGS, Column, as_text, sort_of
from consensio._parsing.spelling import tidy

_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_WRITTEN = re.compile(
    r"(?P<before>\D{0,12}?)"
    r"(?P<digits>\d+(?:[.,' ]\d+)*(?:\.(?![-\w]))?|(?<![^\W\d])[.,]\d+)(?P<exponent>[eE][-+]?\d+)?"
    r"(?P<after>.{0,24})"
)
_BEFORE = re.compile(r"(?P<bound>[<>≤≥~≈]=?)? ?(?P<sign>[-+(]?) ?(?P<currency>.*?) ?([-+(]?)")
_AFTER = re.compile(
    r"(?:[.,]-+)?(?P<bound>\+?)(?P<space> ?)"
    r"(?P<words>(?:[^\d\s,;:@()\[\]|_+-]+(?:(?<=[mt])[23]|(?<=/)100 ?km)? ?){0,3}?)(?P<end>[-+)]?)"
)
# Digits come in groups of three, or of two before the last three as in India.
_GROUPED = r"(?:[1-9]\d?\d?(?:[{group}]\d\d)*(?:[{group}]\d\d\d)+|\d*)(?:[{mark}]\d*)?"
VALID_DIGITS = {
    mark: re.compile(_GROUPED.format(mark=mark, group=group))
    for mark, group in ((".", ",' "), (",", ".' "))
}
_TO_PLAIN = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
# The minus sign and dashes, the typographic apostrophe, and Arabic separators.
_PUNCTUATION = str.maketrans("\u2212\u2013\u2010\u2019\u066c\u066b", "---''.")
_BOUND = re.compile("[<>≤≥~≈+\uff0b\uff1c\uff1e]")
_POWER = re.compile(r"\d[²³¹⁰-⁹]")
_BOOLEANS = {"true": 1.0, "false": 0.0}

#: Each multiplier word maps to its power of ten.
MULTIPLIERS = {
    **dict.fromkeys(["k", "thousand", "tsd"], 3),
    **dict.fromkeys(["万"], 4),
    **dict.fromkeys(["l", "lac", "lakh", "lakhs"], 5),
    **dict.fromkeys(["m", "mm", "mn", "mio", "mil", "million", "millions"], 6),
    **dict.fromkeys(["cr", "crore", "crores"], 7),
    **dict.fromkeys(["億", "亿"], 8),
    **dict.fromkeys(["b", "bn", "mrd", "billion", "billions"], 9),
    **dict.fromkeys(["t", "tn", "trillion"], 12),
}
_SYMBOLS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹", "rs": "₹"}


class Affixes(NamedTuple):
    """What stands around the digits."""

    negative: bool
    #: Whether the number is only a bound, as in "<10" and "90+".
    bounded: bool
    currency: str
    #: The words after the digits, and whether a space comes first.
    words: tuple[str, ...]
    spaced: bool


class _Written(NamedTuple):
    digits: str
    exponent: int
    affixes: Affixes


_BARE = {minus: Affixes(minus, False, "", (), False) for minus in (False, True)}


def split_number(text: str) -> _Written | None:
    if _PLAIN.fullmatch(text):
        return _Written(text.lstrip("-"), 0, _BARE[text[0] == "-"])
    if len(text) > 100 or _POWER.search(text):
        return None
    match = _WRITTEN.fullmatch(tidy(text if text.isascii() else text.translate(_PUNCTUATION)))
    if not (match and (affixes := _affixes(match["before"], match["after"]))):
        return None
    return _Written(match["digits"], int((match["exponent"] or "e0")[1:]), affixes)


@functools.lru_cache(maxsize=1024)
def _affixes(before: str, after: str) -> Affixes | None:
    left, right = _BEFORE.fullmatch(before), _AFTER.fullmatch(after)
    if not (left and right) or (left["currency"] and not is_currency(left["currency"])):
        return None
    signs = left["sign"] + left[4] + right["end"].replace("+", "")
    if signs not in ("", "+", "-", "()"):
        return None
    bounded = bool(left["bound"] or right["bound"] or right["end"] == "+")
    words = tuple(right["words"].split())
    return Affixes(signs in ("-", "()"), bounded, left["currency"], words, bool(right["space"]))


@functools.lru_cache(maxsize=1024)
def is_currency(word: str) -> bool:
    if len(word) <= 4 and any(unicodedata.category(letter) == "Sc" for letter in word):
        return True
    # price_parser drops signs and reads 0.125 as 125, so it is only asked about the currency.
    from price_parser import Price

    spellings = (word, word.rstrip("."), word.capitalize())
    return any(Price.fromstring(f"{one} 1").currency == one for one in spellings)


def unit_key(unit: str) -> str:
    """A key that is equal for "CC" and "cc", for "year" and "years", and for "EUR" and "€"."""
    key = unit.casefold().replace(" ", "").rstrip(".")
    return _SYMBOLS.get(key, key.removesuffix("s") if len(key) > 2 else key)


@functools.lru_cache(maxsize=1024)
def power_and_unit(affixes: Affixes, multipliers: tuple[str, ...]) -> tuple[int, str]:
    words, power = affixes.words, 0
    if (word := first_word(affixes)) in multipliers:
        words, power = (words[0][len(word) :].lstrip("."), *words[1:]), MULTIPLIERS[word]
    return power, " ".join([affixes.currency, *words]).strip()


def first_word(affixes: Affixes) -> str:
    """The first word after the digits, in lower case and without a currency sign as in "5k€"."""
    return affixes.words[0].lower().rstrip(".$€£円元") if affixes.words else ""


@part("number_format")
class NumberFormat:
    """How a column writes its numbers.

    The default suits a column that was numeric in `fit`. It also accepts prices and percentages.
    """

    decimal_mark: str = "."
    #: The units, commonest first. The empty string stands for no unit.
    units: list[str] = field(default_factory=lambda: [""])
    #: The words, such as "k", that are multipliers in this column rather than units.
    multipliers: tuple[str, ...] = ()

    @property
    def takes_numbers(self) -> bool:
        return True

    def read(self, column: Column) -> np.ndarray:
        """Each of the column's values as a float; NaN if it is missing or unparsable."""
        if column.codes is None and column.values.dtype.kind in "biuf":
            return column.values.astype(np.float64, copy=False)
        column.check_holds(NUMBERS, {NUMBERS, STRINGS})
        if column.codes is None:
            return np.full(len(column), np.nan)
        return np.array([self._read_one(value) for value in column.values.tolist()])

    def _read_one(self, value: object) -> float:
        if value is None:
            return math.nan
        if isinstance(value, str) or sort_of(value) != NUMBERS:
            return self.parse(as_text(value))
        return float(value)  # type: ignore[arg-type]

    def parse(self, text: str) -> float:
        if self.decimal_mark == "." and len(text) < 300 and _PLAIN.fullmatch(text):
            return float(text)
        if (written := split_number(text)) is None:
            return _BOOLEANS.get(text.strip().lower(), math.nan)
        power, unit = power_and_unit(written.affixes, self.multipliers)
        if not VALID_DIGITS[self.decimal_mark].fullmatch(written.digits) or self._place(unit) < 0:
            return math.nan
        # The multiplier joins the exponent, so that "1.1k" is exactly 1100.
        digits = written.digits.translate(_TO_PLAIN[self.decimal_mark])
        number = float(f"{'-' * written.affixes.negative}{digits}e{written.exponent + power}")
        return number if math.isfinite(number) else math.nan

    def unit_number(self, text: str) -> int:
        """The position of the text's unit in `units`, or -1 if it has another."""
        written = split_number(text)
        return self._place(power_and_unit(written.affixes, self.multipliers)[1]) if written else -1

    def _place(self, unit: str) -> int:
        return _place(unit, tuple(self.units))

    @property
    def note(self) -> str:
        parts = ["from strings" + " with a decimal comma" * (self.decimal_mark == ",")]
        if named := [unit for unit in self.units if unit]:
            parts += [f"in {' or '.join(named)}" + ", as a category too" * (len(self.units) > 1)]
        parts += [f"{word} is {10 ** MULTIPLIERS[word]:,}" for word in self.multipliers]
        return "; ".join(parts)


@functools.lru_cache(maxsize=1024)
def _place(unit: str, units: tuple[str, ...]) -> int:
    keys = [unit_key(one) for one in units]
    if (key := unit_key(unit)) in keys:
        return keys.index(key)
    return 0 if not unit or (units == ("",) and (unit == "%" or is_currency(unit))) else -1


def is_bounded(text: str) -> bool:
    """Whether the text gives only a bound on a number, as "<10" does."""
    return bool(_BOUND.search(text) and (written := split_number(text)) and written.affixes.bounded)


def may_be_number(text: str) -> bool:
    return bool(split_number(text)) or text.strip().lower() in _BOOLEANS
