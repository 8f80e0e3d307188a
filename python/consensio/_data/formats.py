"""Choosing how a column's numbers, durations or dates are written.

A format is chosen once, from all of the column's distinct values, since one value seldom shows it.
"""

import datetime
import re
import zoneinfo
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from consensio._parsing.clock import DurationFormat, named_zone, split_time, zone_offset
from consensio._parsing.column import Column
from consensio._parsing.date_fields import ENGLISH, Fields, date_tokens, languages, may_be_day
from consensio._parsing.dates import LONGEST_DATE, TIMES, DateFormat, from_iso
from consensio._parsing.numbers import (
    MULTIPLIERS,
    VALID_DIGITS,
    Affixes,
    NumberFormat,
    first_word,
    is_currency,
    power_and_unit,
    split_number,
    unit_key,
)
from consensio._parsing.spelling import tidy

#: What `columns` takes to settle the decimal mark.
ASKED_MARKS = {"1,234.5": ".", "1.234,5": ","}
#: A unit or a marker is kept by name only if it has this many rows.
MIN_NAMED_ROWS = 5
_MAX_UNITS = 12
# These multipliers are also common units, such as metres, bytes and litres.
_DOUBTFUL = {"l", "m", "mm", "mil", "b", "t"}
_CLOCK = re.compile(r"(?P<first>\d{1,9}):\d\d(?P<third>:\d\d)?(?P<fraction>\.\d+)?")
# Due dates lie ahead, so a column that starts in the past may end this many years from now.
_YEARS_AHEAD = 10

#: The order of the fields, and the first year of the century that two-digit years lie in.
_FieldOrder = tuple[str, int | None]


def infer_number_format(column: Column, mark: str | None = None) -> tuple[NumberFormat, str]:
    """The format of a column of strings, and what is ambiguous about it, if anything."""
    written = [split_number(value) if isinstance(value, str) else None for value in column.values]
    digits: Counter[str] = Counter()
    affixes: Counter[Affixes] = Counter()
    for one, count in zip(written, column.counts.tolist(), strict=True):
        if one:
            digits[one.digits] += count
            affixes[one.affixes] += count
    multipliers = _choose_multipliers(affixes)
    units = _choose_units(affixes, multipliers)
    doubt = ""
    if mark is None:
        mark, doubt = _choose_mark(digits, "" if multipliers else units[0], bool(multipliers))
    return NumberFormat(mark, units, multipliers), doubt


def _choose_multipliers(affixes: Counter[Affixes]) -> tuple[str, ...]:
    """The column's multiplier words.

    An ambiguous word such as "m" counts only in a price, or in a column with an unambiguous one.
    """
    found = [one for one in affixes if first_word(one) in MULTIPLIERS]
    words = {first_word(one) for one in found}

    def is_sure(one: Affixes) -> bool:
        rest = " ".join(one.words)[len(first_word(one)) :].strip()
        if one.currency or (rest and is_currency(rest)):
            return True
        # If all values are like "300 K", they are temperatures. "19M" means millions, not metres.
        if one.words == ("K",) and one.spaced:
            return len(affixes) > 1
        return first_word(one) not in _DOUBTFUL or (one.words[0] == "M" and not one.spaced)

    # If other letters follow numbers too, as in the seats "12K" and "14C", none is a multiplier.
    letters = {first_word(one) for one in affixes if len(first_word(one)) == 1} - words
    if not any(map(is_sure, found)) or any(map(str.isalpha, letters)):
        return ()
    # Always accept k, m and b, since a later batch may reach a magnitude that `fit` did not see.
    return tuple(sorted(words | {"k", "m", "b"}, key=lambda word: (MULTIPLIERS[word], word)))


def _choose_units(affixes: Counter[Affixes], multipliers: tuple[str, ...]) -> list[str]:
    """The frequent units, each in its commonest spelling."""
    rows: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for one, count in sorted(affixes.items(), key=lambda item: (-item[1], item[0])):
        unit = power_and_unit(one, multipliers)[1]
        rows[spellings.setdefault(unit_key(unit), unit)] += count
    fewest = min(MIN_NAMED_ROWS, rows.total() / 20)
    units = [unit for unit, count in rows.most_common(_MAX_UNITS) if count >= fewest]
    named = [unit for unit in units if unit]
    if len(named) != 1:
        return units or [""]
    # With only one unit, bare numbers are assumed to have it, unless it may be a suffix as in "2A".
    unit = named[0]
    suffix = rows[unit] < rows[""] or (len(unit) == 1 and unit.isupper())
    return units if suffix and unit != "%" and not is_currency(unit) else named


def _choose_mark(digits: Counter[str], unit: str, multiplied: bool) -> tuple[str, str]:
    """The decimal mark, and the doubt that remains about it."""
    marked = [text for text in digits if "," in text or "." in text]
    valid = {mark: {text for text in marked if VALID_DIGITS[mark].fullmatch(text)} for mark in ".,"}
    lead = sum(map(digits.__getitem__, valid["."])) - sum(map(digits.__getitem__, valid[","]))
    if lead or not (both := sorted(valid["."] & valid[","])):
        return "," if lead < 0 else ".", ""
    # Every separator now has three digits after it, and so may group thousands.
    seen, other = ",." if "," in both[0] else ".,"
    whole = [text for text in digits if text.isdecimal()]
    price = bool(unit) and is_currency(unit)
    if multiplied or any(len(text) > 3 for text in whole):
        # Thousands are not grouped in this column. A comma may still be a typing error.
        mark, sure = ".", seen == "."
    elif whole and (price or any(text.endswith("0") for text in both)):
        # A column that has 950 without decimals would not pad 2.5 to 2.500, so this means 2500.
        mark, sure = other, True
    elif unit_key(unit) in ("$", "£", "₹", "¥"):
        mark, sure = ".", True
    else:
        mark, sure = other if price else ".", False
    read, rival = (NumberFormat(one).parse(both[0]) for one in (mark, ".,".replace(mark, "")))
    asked = next(key for key, one in ASKED_MARKS.items() if one != mark)
    doubt = f"{both[0]!r} was read as {read:g}, not {rival:g} as the format {asked!r} would"
    return mark, "" if sure else doubt


def infer_duration_format(column: Column) -> DurationFormat:
    """Choose what "10:30" means: hours and minutes if all such values could be times of day."""
    texts = [value.strip() for value in column.values if isinstance(value, str)]
    clocks = [match for match in map(_CLOCK.fullmatch, texts) if match]
    pairs = [one for one in clocks if not one["third"]]
    # Race times go from "59:30" to "1:00:10", so a few hours suggest that pairs are mm:ss.
    hours = [int(one["first"]) for one in clocks if one["third"]]
    timed = any(int(one["first"]) > 24 or one["fraction"] for one in pairs)
    return DurationFormat(
        "seconds" if timed or (pairs and 0 < max(hours, default=0) < 10) else "minutes"
    )


def infer_date_format(
    column: Column, pattern: str | None = None
) -> tuple[DateFormat, DateFormat | None]:
    """The format that reads a column's strings best, and a rival that reads them as well."""
    texts: Counter[str] = Counter()
    for value, count in zip(column.values.tolist(), column.counts.tolist(), strict=True):
        short = isinstance(value, str) and len(value) <= LONGEST_DATE
        if short and (pattern or not from_iso(value)):
            texts[tidy(value) if pattern else split_time(tidy(value))[0]] += count
    words = _choose_words(texts)
    if pattern:
        unsure = DateFormat(words=words, pattern=pattern)
        dates = (unsure.parse(text, {}) for text in texts if "%y" in pattern)
        years = {date.year % 100 for date in dates if date}
        return replace(unsure, first_year=_choose_century(years, set())), None
    if 2 * texts[""] > texts.total():
        return DateFormat(TIMES), None
    rows: Counter[Fields] = Counter()
    for text, count in texts.items():
        if found := Fields.of(text, words):
            rows[found] += count
    if not rows:
        return DateFormat(), None
    dated = (text for text, _ in texts.most_common() if may_be_day(text))
    best, rival = _choose_order(rows, next(dated, ""))
    return DateFormat(*best, words), rival and DateFormat(*rival, words)


def _choose_words(texts: Counter[str]) -> dict[str, int]:
    """The date words of the language that parses the most rows. It is empty if English does."""
    foreign: Counter[str] = Counter()
    for text, count in texts.items():
        foreign.update({w: count for w in date_tokens(text) if w.isalpha() and w not in ENGLISH})
    candidates = [{}, *languages()] if foreign else [{}]
    return max(candidates, key=lambda words: sum(foreign[word] for word in words))


class _Trial(NamedTuple):
    """A column's distinct dates under one order."""

    order: _FieldOrder
    dates: list[datetime.datetime]
    n_rows: int

    @classmethod
    def of(cls, order: str, rows: Counter[Fields]) -> Self:
        years = {one.numbers[place] for one in rows if (place := one.roles(order).find("y")) >= 0}
        first_year = _choose_century(*({int(y) for y in years if len(y) == n} for n in (2, 4)))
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


def _choose_order(rows: Counter[Fields], example: str) -> tuple[_FieldOrder, _FieldOrder | None]:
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
    # Dates with dots, such as 03.04.2021, put the day first by convention, so are not ambiguous.
    ambiguous = tied and other.dates != best.dates and "." not in example
    return best.order, other.order if ambiguous else None


def _starts_with_year(year_first: _Trial, year_last: _Trial) -> bool:
    """Whether a two-digit year comes first.

    That order is rare, so it is chosen only on evidence. Chiefly, misreading the day as the year
    would spread the dates over up to 31 years.
    """
    if year_last.days == {1}:
        return False
    if year_first.days == {1}:
        return len(year_last.days) < 16
    return 3 * year_first.span < year_last.span and len(year_first.days) > 8


def _choose_century(short: set[int], full: set[int]) -> int | None:
    """The first year of a century that keeps the `short` years together and out of the future.

    If some years are written in `full`, the others lie near them.
    """
    if not short:
        return None
    now, years = datetime.date.today().year, sorted(short | {year % 100 for year in full})
    # Two-digit years wrap around, so the earliest is the one after the widest gap. Of equal gaps,
    # the one that ends soonest after this year is taken.
    steps = zip(years, np.diff(years, prepend=years[-1] - 100).tolist(), strict=True)
    start, step = max(steps, key=lambda one: (one[1], -((one[0] - now - 1) % 100)))
    ahead = _YEARS_AHEAD if step > 50 else 0
    latest = sorted(full)[len(full) // 2] if full else min(now, now + ahead - (100 - step))
    # Start the century in the middle of that gap, leaving room for earlier and later dates.
    return latest - (latest - start) % 100 - (step - 1) // 2


def with_zone_of(form: DateFormat, column: Column) -> tuple[DateFormat, np.ndarray]:
    """The format with the column's time zone, and the column's dates."""
    local, offsets = form.as_written(column)
    if offsets is None:
        return form, local
    zoned = np.flatnonzero(~np.isnan(offsets))
    zones = (
        [] if column.codes is None else [getattr(v, "tzinfo", None) for v in column.values[zoned]]
    )
    names = [getattr(zone, "key", getattr(zone, "zone", None)) for zone in zones] or [column.zone]
    utc = local[zoned] - offsets[zoned].astype("timedelta64[s]")
    return replace(form, zone=_choose_zone(utc, offsets[zoned], names)), local


def _choose_zone(utc: np.ndarray, offsets: np.ndarray, names: Iterable[str | None]) -> str | None:
    """The one time zone that explains these UTC `offsets` in seconds, or None if none does.

    It is the name of a zone, or a fixed offset as digits. `names` are the dates' own zone names.
    """
    distinct, firsts = np.unique(offsets, return_index=True)
    if len(names := set(names)) == 1 and named_zone(name := names.pop()):
        return name
    if len(distinct) == 1:
        return str(int(distinct[0])) if distinct[0] else "UTC"
    # Two offsets may be one zone's summer and winter time, so look for a zone that gives both.
    probes = np.union1d(firsts, np.linspace(0, len(utc) - 1, 50).astype(int))
    seconds = utc[probes].astype("datetime64[s]").astype(np.int64).tolist()
    for name in sorted(zoneinfo.available_timezones()) if len(distinct) == 2 else ():
        zone = zoneinfo.ZoneInfo(name)
        if all(
            zone_offset(zone, at) == offsets[probe]
            for at, probe in zip(seconds, probes, strict=True)
        ):
            return name
    return None
