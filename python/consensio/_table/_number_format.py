"""Numbers as people write them: with any decimal mark, grouping, currency, multiplier or unit.

A column's format is chosen once, from all of its distinct values, since one value seldom shows it.
"""

import functools
import math
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from consensio._table._columns import NUMBERS, STRINGS, Column, as_text, sort_of
from consensio._table._spelling import tidy

#: What `columns` takes to settle the decimal mark.
ASKED_MARKS = {"1,234.5": ".", "1.234,5": ","}
#: A unit or a marker is kept by name only if it has this many rows.
MIN_NAMED_ROWS = 5
_MAX_UNITS = 12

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
# Groups of three digits, or of two before the last three as in India.
_GROUPED = r"(?:[1-9]\d?\d?(?:[{group}]\d\d)*(?:[{group}]\d\d\d)+|\d*)(?:[{mark}]\d*)?"
_DIGITS = {
    mark: re.compile(_GROUPED.format(mark=mark, group=group))
    for mark, group in ((".", ",' "), (",", ".' "))
}
_TO_PLAIN = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
# The minus sign and dashes, the typographic apostrophe, and Arabic separators.
_PUNCTUATION = str.maketrans("\u2212\u2013\u2010\u2019\u066c\u066b", "---''.")
_BOUND = re.compile("[<>≤≥~≈+\uff0b\uff1c\uff1e]")
_POWER = re.compile(r"\d[²³¹⁰-⁹]")
_BOOLEANS = {"true": 1.0, "false": 0.0}

#: Powers of ten. Those of `_DOUBTFUL` are also common units, such as metres, bytes and litres.
_MULTIPLIERS = {
    **dict.fromkeys(["k", "thousand", "tsd"], 3),
    **dict.fromkeys(["万"], 4),
    **dict.fromkeys(["l", "lac", "lakh", "lakhs"], 5),
    **dict.fromkeys(["m", "mm", "mn", "mio", "mil", "million", "millions"], 6),
    **dict.fromkeys(["cr", "crore", "crores"], 7),
    **dict.fromkeys(["億", "亿"], 8),
    **dict.fromkeys(["b", "bn", "mrd", "billion", "billions"], 9),
    **dict.fromkeys(["t", "tn", "trillion"], 12),
}
_DOUBTFUL = {"l", "m", "mm", "mil", "b", "t"}
_SYMBOLS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹", "rs": "₹"}


class _Affixes(NamedTuple):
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
    affixes: _Affixes


_BARE = {minus: _Affixes(minus, False, "", (), False) for minus in (False, True)}


def _split(text: str) -> _Written | None:
    if _PLAIN.fullmatch(text):
        return _Written(text.lstrip("-"), 0, _BARE[text[0] == "-"])
    if len(text) > 100 or _POWER.search(text):
        return None
    match = _WRITTEN.fullmatch(tidy(text if text.isascii() else text.translate(_PUNCTUATION)))
    if not (match and (affixes := _affixes(match["before"], match["after"]))):
        return None
    return _Written(match["digits"], int((match["exponent"] or "e0")[1:]), affixes)


@functools.lru_cache(maxsize=1024)
def _affixes(before: str, after: str) -> _Affixes | None:
    left, right = _BEFORE.fullmatch(before), _AFTER.fullmatch(after)
    if not (left and right) or (left["currency"] and not _is_currency(left["currency"])):
        return None
    signs = left["sign"] + left[4] + right["end"].replace("+", "")
    if signs not in ("", "+", "-", "()"):
        return None
    bounded = bool(left["bound"] or right["bound"] or right["end"] == "+")
    words = tuple(right["words"].split())
    return _Affixes(signs in ("-", "()"), bounded, left["currency"], words, bool(right["space"]))


@functools.lru_cache(maxsize=1024)
def _is_currency(word: str) -> bool:
    if len(word) <= 4 and any(unicodedata.category(letter) == "Sc" for letter in word):
        return True
    # Its amounts drop signs and read 0.125 as 125, so only its knowledge of currencies is used.
    from price_parser import Price

    spellings = (word, word.rstrip("."), word.capitalize())
    return any(Price.fromstring(f"{one} 1").currency == one for one in spellings)


def _unit_key(unit: str) -> str:
    """Alike for "CC" and "cc", "year" and "years", and "EUR" and "€"."""
    key = unit.casefold().replace(" ", "").rstrip(".")
    return _SYMBOLS.get(key, key.removesuffix("s") if len(key) > 2 else key)


@functools.lru_cache(maxsize=1024)
def _power_and_unit(affixes: _Affixes, multipliers: tuple[str, ...]) -> tuple[int, str]:
    words, power = affixes.words, 0
    if (word := _first_word(affixes)) in multipliers:
        words, power = (words[0][len(word) :].lstrip("."), *words[1:]), _MULTIPLIERS[word]
    return power, " ".join([affixes.currency, *words]).strip()


def _first_word(affixes: _Affixes) -> str:
    """In lower case, and without a currency sign, as in "5k€"."""
    return affixes.words[0].lower().rstrip(".$€£円元") if affixes.words else ""


@dataclass(frozen=True, eq=False)
class NumberFormat:
    """By default that of a column that came as numbers, which also takes prices and percentages."""

    decimal_mark: str = "."
    #: Commonest first. The empty string stands for no unit.
    units: list[str] = field(default_factory=lambda: [""])
    #: The words, such as "k", that multiply a number here and are no units.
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
        if (written := _split(text)) is None:
            return _BOOLEANS.get(text.strip().lower(), math.nan)
        power, unit = _power_and_unit(written.affixes, self.multipliers)
        if not _DIGITS[self.decimal_mark].fullmatch(written.digits) or self._place(unit) < 0:
            return math.nan
        # The multiplier joins the exponent, so that "1.1k" is exactly 1100.
        digits = written.digits.translate(_TO_PLAIN[self.decimal_mark])
        number = float(f"{'-' * written.affixes.negative}{digits}e{written.exponent + power}")
        return number if math.isfinite(number) else math.nan

    def unit_number(self, text: str) -> int:
        """The position of the text's unit in `units`, or -1 if it has another."""
        written = _split(text)
        return self._place(_power_and_unit(written.affixes, self.multipliers)[1]) if written else -1

    def _place(self, unit: str) -> int:
        return _place(unit, tuple(self.units))

    @property
    def note(self) -> str:
        parts = ["from strings" + " with a decimal comma" * (self.decimal_mark == ",")]
        if named := [unit for unit in self.units if unit]:
            parts += [f"in {' or '.join(named)}" + ", as a category too" * (len(self.units) > 1)]
        parts += [f"{word} is {10 ** _MULTIPLIERS[word]:,}" for word in self.multipliers]
        return "; ".join(parts)

    @classmethod
    def infer(cls, column: Column, mark: str | None = None) -> tuple[Self, str]:
        """The format of a column of strings, and what is ambiguous about it, if anything."""
        written = [_split(value) if isinstance(value, str) else None for value in column.values]
        digits: Counter[str] = Counter()
        affixes: Counter[_Affixes] = Counter()
        for one, count in zip(written, column.counts.tolist(), strict=True):
            if one:
                digits[one.digits] += count
                affixes[one.affixes] += count
        multipliers = _choose_multipliers(affixes)
        units = _choose_units(affixes, multipliers)
        doubt = ""
        if mark is None:
            mark, doubt = _choose_mark(digits, "" if multipliers else units[0], bool(multipliers))
        return cls(mark, units, multipliers), doubt


@functools.lru_cache(maxsize=1024)
def _place(unit: str, units: tuple[str, ...]) -> int:
    keys = [_unit_key(one) for one in units]
    if (key := _unit_key(unit)) in keys:
        return keys.index(key)
    return 0 if not unit or (units == ("",) and (unit == "%" or _is_currency(unit))) else -1


def is_bounded(text: str) -> bool:
    """Whether it gives only a bound on a number, as "<10" does."""
    return bool(_BOUND.search(text) and (written := _split(text)) and written.affixes.bounded)


def may_be_number(text: str) -> bool:
    return bool(_split(text)) or text.strip().lower() in _BOOLEANS


def _choose_multipliers(affixes: Counter[_Affixes]) -> tuple[str, ...]:
    """A word such as "m" multiplies only a price, or beside a word that can mean nothing else."""
    found = [one for one in affixes if _first_word(one) in _MULTIPLIERS]
    words = {_first_word(one) for one in found}

    def is_sure(one: _Affixes) -> bool:
        rest = " ".join(one.words)[len(_first_word(one)) :].strip()
        if one.currency or (rest and _is_currency(rest)):
            return True
        # A lone "300 K" is a temperature, and "19M" is not in metres.
        if one.words == ("K",) and one.spaced:
            return len(affixes) > 1
        return _first_word(one) not in _DOUBTFUL or (one.words[0] == "M" and not one.spaced)

    # Seats such as "12K" and "14B" stand among other letters.
    letters = {_first_word(one) for one in affixes if len(_first_word(one)) == 1} - words
    if not any(map(is_sure, found)) or any(map(str.isalpha, letters)):
        return ()
    # A later batch may reach a magnitude that the training rows did not.
    return tuple(sorted(words | {"k", "m", "b"}, key=lambda word: (_MULTIPLIERS[word], word)))


def _choose_units(affixes: Counter[_Affixes], multipliers: tuple[str, ...]) -> list[str]:
    """The frequent units, each in its commonest spelling."""
    rows: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for one, count in sorted(affixes.items(), key=lambda item: (-item[1], item[0])):
        unit = _power_and_unit(one, multipliers)[1]
        rows[spellings.setdefault(_unit_key(unit), unit)] += count
    fewest = min(MIN_NAMED_ROWS, rows.total() / 20)
    units = [unit for unit, count in rows.most_common(_MAX_UNITS) if count >= fewest]
    named = [unit for unit in units if unit]
    if len(named) != 1:
        return units or [""]
    # Bare numbers share a lone unit, unless it may be a suffix that sets "2A" apart from "2".
    unit = named[0]
    suffix = rows[unit] < rows[""] or (len(unit) == 1 and unit.isupper())
    return units if suffix and unit != "%" and not _is_currency(unit) else named


def _choose_mark(digits: Counter[str], unit: str, multiplied: bool) -> tuple[str, str]:
    """The decimal mark, and the doubt that remains about it."""
    marked = [text for text in digits if "," in text or "." in text]
    valid = {mark: {text for text in marked if _DIGITS[mark].fullmatch(text)} for mark in ".,"}
    lead = sum(map(digits.__getitem__, valid["."])) - sum(map(digits.__getitem__, valid[","]))
    if lead or not (both := sorted(valid["."] & valid[","])):
        return "," if lead < 0 else ".", ""
    # Every separator now has three digits after it, and so may group thousands.
    seen, other = ",." if "," in both[0] else ".,"
    whole = [text for text in digits if text.isdecimal()]
    price = bool(unit) and _is_currency(unit)
    if multiplied or any(len(text) > 3 for text in whole):
        # Thousands are not grouped here. A comma may still be a slip of the hand.
        mark, sure = ".", seen == "."
    elif whole and (price or any(text.endswith("0") for text in both)):
        # Whatever wrote 950 without decimals would not pad 2.5 to 2.500.
        mark, sure = other, True
    elif _unit_key(unit) in ("$", "£", "₹", "¥"):
        mark, sure = ".", True
    else:
        mark, sure = other if price else ".", False
    read, rival = (NumberFormat(one).parse(both[0]) for one in (mark, ".,".replace(mark, "")))
    asked = next(key for key, one in ASKED_MARKS.items() if one != mark)
    doubt = f"{both[0]!r} was read as {read:g}, not {rival:g} as the format {asked!r} would"
    return mark, "" if sure else doubt
