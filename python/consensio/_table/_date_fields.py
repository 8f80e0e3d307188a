"""A date's fields: up to three numbers, one of which a month's name or a quarter may replace."""

import contextlib
import datetime
import functools
import re
from collections import Counter
from typing import NamedTuple, Self

import numpy as np

from consensio._table._spelling import fold

# Where two languages share a column's month names, the first is taken.
_LANGUAGES = "de fr es pt it nl sv da nb fi pl cs hu ro tr id ru uk el ca"
_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_FILLERS = "st nd rd th er of at de del um uhr à t m \u0433 年 月 日 년 월 일"
#: Each word's month, or 0 for a word that says nothing, such as a weekday or an ordinal's ending.
_ENGLISH = {
    **{name[:n]: 1 + i for i, name in enumerate(_MONTHS.split()) for n in (3, 4, None)},
    **{name[:n]: 0 for name in _WEEKDAYS.split() for n in (3, 4, 5, None)},
    **dict.fromkeys(_FILLERS.split(), 0),
}
_TOKEN = re.compile(r"\d+|[^\W\d_]+|(?<=/)-|[^\s\-/.,':]")
QUARTER = re.compile(r"(?<!\d)([1-4])q(?=[ -]?\d\d)|(?<![a-z])q([1-4])(?!\d)")
_WORD_AND_YEAR = re.compile(r"(?:\D*\d\d?)?\D*[^\W\d]{3,}\D+(?:19|20)\d\d\D*")
# Due dates lie ahead, so a column that starts in the past may end this many years from now.
_YEARS_AHEAD = 10

#: The order of the fields, and the first year of the century that two-digit years lie in.
Order = tuple[str, int | None]


def _tokens(text: str) -> list[str]:
    text = text.casefold()
    if "q" in text:
        text = QUARTER.sub(lambda q: f" {_MONTHS.split()[3 * int(q[1] or q[2]) - 3]} ", text)
    return _TOKEN.findall(text)


def month_of(word: str, words: dict[str, int]) -> int | None:
    """By the `words` of a language or else by English: 0 for a filler, and None if unknown."""
    return words.get(word, _ENGLISH.get(word))


def in_century(year: int, first_year: int) -> int:
    return first_year + (year - first_year) % 100


class Fields(NamedTuple):
    numbers: tuple[str, ...]
    #: The month, if a name or a quarter gave it; otherwise 0.
    month: int

    @classmethod
    def of(cls, text: str, words: dict[str, int]) -> Self | None:
        numbers, month, tokens = [], 0, _tokens(text)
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
        """What each number is, as "y", "m" or "d"; or nothing, if the fields make no date."""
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
        # Without a year, every day exists in a leap year.
        year, month = given.get("y", "2000"), given.get("m", str(self.month))
        if len(year) == 2 and first_year is not None:
            year = str(in_century(int(year), first_year))
        # A code such as 4711-03 is no month.
        if len(year) == 4 and len(month) <= 2 and ("d" in given or 1600 <= int(year) < 2300):
            with contextlib.suppress(ValueError, OverflowError):
                return datetime.datetime(int(year), int(month), int(given.get("d", 1)))
        return None


def may_be_date(text: str) -> bool:
    """Whether it is a date in some order and language."""
    found = Fields.of(text, {})
    # Loading the other languages takes a moment, which only a likely date is worth.
    if found is None and _WORD_AND_YEAR.fullmatch(text):
        found = next(filter(None, (Fields.of(text, words) for words in _languages())), None)
    return found is not None and any(found.date(one, 1950) for one in ("dmy", "mdy", "ymd", "md"))


@functools.cache
def _languages() -> list[dict[str, int]]:
    """The names of months and weekdays in each, from the Unicode CLDR."""
    from babel import Locale

    languages = []
    for locale in map(Locale, _LANGUAGES.split()):
        words = {
            word: number * is_month
            for names, is_month in ((locale.days, False), (locale.months, True))
            for context in ("format", "stand-alone")
            for width in ("wide", "abbreviated")
            for number, name in names[context][width].items()
            for word in _tokens(fold(name))
            if len(word) > 2 or not is_month
        }
        # Spreadsheets cut names to three letters, which serves where only one month starts so.
        cut = {(word[:3], month) for word, month in words.items() if month}
        starts = Counter(start for start, _ in cut)
        languages.append({start: n for start, n in sorted(cut) if starts[start] == 1} | words)
    # German spreadsheets keep an abbreviation that the CLDR has dropped.
    languages[0]["mrz"] = 3
    return languages


def choose_words(texts: Counter[str]) -> dict[str, int]:
    """Those of the language that reads the most rows, unless English reads as many."""
    foreign: Counter[str] = Counter()
    for text, count in texts.items():
        foreign.update({w: count for w in _tokens(text) if w.isalpha() and w not in _ENGLISH})
    candidates = [{}, *_languages()] if foreign else [{}]
    return max(candidates, key=lambda words: sum(foreign[word] for word in words))


class _Trial(NamedTuple):
    """A column's distinct dates under one order."""

    order: Order
    dates: list[datetime.datetime]
    n_rows: int

    @classmethod
    def of(cls, order: str, rows: Counter[Fields]) -> Self:
        years = {one.numbers[place] for one in rows if (place := one.roles(order).find("y")) >= 0}
        first_year = choose_century(*({int(y) for y in years if len(y) == n} for n in (2, 4)))
        dates = {fields: date for fields in rows if (date := fields.date(order, first_year))}
        return cls((order, first_year), list(dates.values()), sum(rows[one] for one in dates))

    @property
    def span(self) -> int:
        return (max(self.dates) - min(self.dates)).days if self.dates else 0

    @property
    def days(self) -> set[int]:
        return {date.day for date in self.dates}

    @property
    def is_monthly(self) -> bool:
        """Whether all are the first of a month, or one other day of it over several years."""
        return self.days == {1} or (len(self.days) == 1 and self.span > 366)


def choose_order(rows: Counter[Fields], example: str) -> tuple[Order, Order | None]:
    """The order that reads the most `rows`, and a rival that reads them as well but differently."""
    lone = [one.numbers[0] for one in rows if one.month and len(one.numbers) == 1]
    # In "Mar 4" and "04-Mar" the number is a day, and in "Mar-04" and "1Q04" a year.
    day_like = lone and all(len(number) <= 2 and 1 <= int(number) <= 31 for number in lone)
    if day_like and (min(map(len, lone)) == 1 or example[:2].isdecimal()):
        return ("md", None), None
    trials = (
        _Trial.of(one, rows) for one in (["mdy", "dmy"] if "/" in example else ["dmy", "mdy"])
    )
    best, other = sorted(trials, key=lambda trial: (-trial.n_rows, not trial.is_monthly))
    year_first = _Trial.of("ymd", rows)
    likelier = "年" in example or _starts_with_year(year_first, best)
    if (year_first.n_rows, likelier) > (best.n_rows, False):
        return year_first.order, None
    tied = (other.n_rows, other.is_monthly) == (best.n_rows, best.is_monthly)
    # Those who separate a date by points put the day first.
    ambiguous = tied and other.dates != best.dates and "." not in example
    return best.order, other.order if ambiguous else None


def _starts_with_year(year_first: _Trial, year_last: _Trial) -> bool:
    """A two-digit year seldom comes first. But a day taken for the year spreads over 31 of them."""
    if year_last.days == {1}:
        return False
    if year_first.days == {1}:
        return len(year_last.days) < 16
    return 3 * year_first.span < year_last.span and len(year_first.days) > 8


def choose_century(short: set[int], full: set[int]) -> int | None:
    """The first year of a century that keeps the `short` years together and out of the future.

    If some years are written in `full`, the others lie near them.
    """
    if not short:
        return None
    now, years = datetime.date.today().year, sorted(short | {year % 100 for year in full})
    # The run starts after the widest step round the circle of years. A tie starts it next year.
    steps = zip(years, np.diff(years, prepend=years[-1] - 100).tolist(), strict=True)
    start, step = max(steps, key=lambda one: (one[1], -((one[0] - now - 1) % 100)))
    ahead = _YEARS_AHEAD if step > 50 else 0
    latest = sorted(full)[len(full) // 2] if full else min(now, now + ahead - (100 - step))
    # Later batches may reach beyond the run at either end.
    return latest - (latest - start) % 100 - (step - 1) // 2
