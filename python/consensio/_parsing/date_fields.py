"""A date's fields: up to three numbers, one of which a month's name or a quarter may replace."""

import contextlib
import datetime
import functools
import re
from collections import Counter
from typing import NamedTuple, Self

from consensio._parsing.spelling import fold

# Where two languages share a column's month names, the first is taken.
_LANGUAGES = "de fr es pt it nl sv da nb fi pl cs hu ro tr id ru uk el ca"
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_FILLERS = "st nd rd th er of at de del um uhr à t m \u0433 年 月 日 년 월 일"
#: `ENGLISH` maps each word to its month, or to 0 for a filler such as a weekday or "th".
ENGLISH = {
    **{name[:n]: 1 + i for i, name in enumerate(_MONTHS.split()) for n in (3, 4, None)},
    **{name[:n]: 0 for name in _WEEKDAYS.split() for n in (3, 4, 5, None)},
    **dict.fromkeys(_FILLERS.split(), 0),
}
_TOKEN = re.compile(r"\d+|[^\W\d_]+|(?<=/)-|[^\s\-/.,':]")
QUARTER = re.compile(r"(?<!\d)([1-4])q(?=[ -]?\d\d)|(?<![a-z])q([1-4])(?!\d)")
_WORD_AND_YEAR = re.compile(r"(?:\D*\d\d?)?\D*[^\W\d]{3,}\D+(?:19|20)\d\d\D*")


def date_tokens(text: str) -> list[str]:
    text = text.casefold()
    if "q" in text:
        text = QUARTER.sub(lambda q: f" {_MONTHS.split()[3 * int(q[1] or q[2]) - 3]} ", text)
    return _TOKEN.findall(text)


def month_of(word: str, words: dict[str, int]) -> int | None:
    """The word's month in `words` or else in English. A filler gives 0, an unknown word None."""
    return words.get(word, ENGLISH.get(word))


def in_century(year: int, first_year: int) -> int:
    return first_year + (year - first_year) % 100


class Fields(NamedTuple):
    numbers: tuple[str, ...]
    #: The month, if a name or a quarter gave it; otherwise 0.
    month: int

    @classmethod
    def of(cls, text: str, words: dict[str, int]) -> Self | None:
        numbers, month, tokens = [], 0, date_tokens(text)
        for token in tokens:
            if token.isdecimal():
                numbers.append(token)
            elif (found := month_of(token, words)) is None:
                return None
            elif found and month and tokens[0] != "mar":
                # Only Spanish "mar", which is also a weekday, may stand before another month.
                return None
            else:
                month = found or month
        return cls(tuple(numbers), month)

    def roles(self, order: str) -> str:
        """The role of each number, as "y", "m" or "d". It is empty if the fields form no date."""
        long = [len(number) == 4 for number in self.numbers]
        match long, bool(self.month):
            case [is_year], True:
                return "d" if order == "md" and not is_year else "y"
            case [first, last], True:
                return "yd" if first or (order == "ymd" and not last) else "dy"
            case [first, last], False:
                return "ym" if first else "my" * last
            case [first, _, _], False:
                return "ymd" if first else order * (len(order) == 3)
        return ""

    def date(self, order: str, first_year: int | None) -> datetime.datetime | None:
        if not (given := dict(zip(self.roles(order), self.numbers, strict=False))):
            return None
        # A date with no year gets a leap year, so that 29 February is valid.
        year, month = given.get("y", "2000"), given.get("m", str(self.month))
        if len(year) == 2 and first_year is not None:
            year = str(in_century(int(year), first_year))
        # The year must be plausible, so that a code such as 4711-03 is not read as a month.
        if len(year) == 4 and len(month) <= 2 and ("d" in given or 1600 <= int(year) < 2300):
            with contextlib.suppress(ValueError, OverflowError):
                return datetime.datetime(int(year), int(month), int(given.get("d", 1)))
        return None


def may_be_day(text: str) -> bool:
    """Whether the text is a date in some order of fields and some language."""
    found = Fields.of(text, {})
    # Loading the other languages is slow, so it is done only for text that looks like a date.
    if found is None and _WORD_AND_YEAR.fullmatch(text):
        found = next(filter(None, (Fields.of(text, words) for words in languages())), None)
    return found is not None and any(found.date(one, 1950) for one in ("dmy", "mdy", "ymd", "md"))


@functools.cache
def languages() -> list[dict[str, int]]:
    """For each language, a map from its month and weekday names in the CLDR to the month or 0."""
    from babel import Locale

    languages = []
    for locale in map(Locale, _LANGUAGES.split()):
        words = {
            word: number * is_month
            for names, is_month in ((locale.days, False), (locale.months, True))
            for context in ("format", "stand-alone")
            for width in ("wide", "abbreviated")
            for number, name in names[context][width].items()
            for word in date_tokens(fold(name))
            if len(word) > 2 or not is_month
        }
        # Spreadsheets cut names to three letters. Such a prefix is accepted if it fits one month.
        cut = {(word[:3], month) for word, month in words.items() if month}
        starts = Counter(start for start, _ in cut)
        languages.append({start: n for start, n in sorted(cut) if starts[start] == 1} | words)
    # German spreadsheets keep an abbreviation that the CLDR has dropped.
    languages[0]["mrz"] = 3
    return languages
