"""Dates as people write them.

Separators and padding do not matter, so a column's format is only the order of its fields, the
century of a two-digit year, the language and the time zone. The process's locale has no effect.
"""

import contextlib
import datetime
import functools
import re
from dataclasses import field
from typing import Any

import numpy as np

from consensio._core.estimator import part
from consensio._parsing.clock import offsets_on_clock, split_time
from consensio._parsing.column import DATES, NUMBERS, STRINGS, Column, as_text, sort_of
from consensio._parsing.date_fields import QUARTER, Fields, in_century, may_be_day, month_of
from consensio._parsing.spelling import tidy

#: Special values of `DateFormat.order`: dates such as 20210304, and times of day with no date.
DIGITS = "digits"
TIMES = "times"
LONGEST_DATE = 80


@part("date_format")
class DateFormat:
    """How a column writes its dates.

    The default suits a column that had a date type in `fit`. It accepts any unambiguous string.
    """

    #: "dmy", "mdy" or "ymd"; "md" for a month's name and a day with no year; `DIGITS`; or `TIMES`.
    order: str = ""
    #: A two-digit year lies in the hundred years from this one.
    first_year: int | None = None
    #: The words of the column's language, each with its month or 0.
    words: dict[str, int] = field(default_factory=dict)
    #: The `strftime` format that the user gave.
    pattern: str | None = None
    #: The time zone of the training dates, from `with_zone_of`. Other dates are converted to it.
    zone: str | None = None

    @property
    def takes_numbers(self) -> bool:
        return False

    def read(self, column: Column) -> np.ndarray:
        """Each of the column's values in local time; NaT if it is missing or unparsable."""
        local, offsets = self.as_written(column)
        if offsets is None or self.zone is None or column.zone == self.zone:
            return local
        zoned = np.flatnonzero(~np.isnan(offsets))
        utc = local[zoned] - offsets[zoned].astype("timedelta64[s]")
        local[zoned] = utc + offsets_on_clock(self.zone, utc, offsets[zoned]).astype(
            "timedelta64[s]"
        )
        return local

    def as_written(self, column: Column) -> tuple[np.ndarray, np.ndarray | None]:
        """Each value's local time as written, and the UTC offsets in seconds if any has a zone."""
        if column.values.dtype.kind == "M":
            if column.offsets is None or not column.holds:
                return column.values, None
            return column.values + column.offsets, column.offsets / np.timedelta64(1, "s")
        column.check_holds(DATES, {DATES, STRINGS, NUMBERS})
        if column.codes is None:
            column = column.as_objects()
            return column.per_row(self.as_written(column)[0]), None
        days: dict[str, datetime.datetime | None] = {}
        dates = [self._read_one(value, days) for value in column.values.tolist()]
        if NUMBERS in column.holds and self.order != DIGITS:
            # Accept digits such as 20210304. Refuse other numbers, whose unit is unknown.
            pairs = zip(dates, column.values, strict=True)
            if any(date is None and sort_of(value) == NUMBERS for date, value in pairs):
                column.check_holds(DATES, {DATES, STRINGS})
        return _as_arrays(dates)

    def _read_one(self, value: Any, days: dict[str, datetime.datetime | None]) -> Any:
        if value is None:
            return None
        if not isinstance(value, str) and sort_of(value) == DATES:
            return value.to_timestamp() if hasattr(value, "to_timestamp") else value
        return self.parse(as_text(value), days)

    def parse(
        self, text: str, days: dict[str, datetime.datetime | None]
    ) -> datetime.datetime | None:
        """Parse one value. ISO 8601 always works. `days` caches date parts, which often recur."""
        if len(text) > LONGEST_DATE:
            return None
        text = tidy(text)
        if self.pattern and (date := self._by_pattern(text)):
            return date
        if date := from_iso(text):
            return date
        rest, time = split_time(text)
        if rest not in days:
            days[rest] = self._by_pattern(rest) if self.pattern else self._by_fields(rest)
        if (day := days[rest]) is None or time is None:
            return day
        with contextlib.suppress(OverflowError, ValueError):
            date = day + datetime.timedelta(seconds=time.seconds)
            return date if time.offset is None else date.replace(tzinfo=_fixed_zone(time.offset))
        return None

    def _by_fields(self, text: str) -> datetime.datetime | None:
        if not text:
            # A time of day alone has the date that `strptime` gives it.
            return datetime.datetime(1900, 1, 1) if self.order == TIMES else None
        if (found := Fields.of(text, self.words)) is None:
            return None
        orders = [self.order] if self.order not in ("", DIGITS) else ["dmy", "mdy"]
        readings = {found.date(order, self.first_year) for order in orders} - {None}
        return readings.pop() if len(readings) == 1 else None

    def _by_pattern(self, text: str) -> datetime.datetime | None:
        """`strptime` reads names in the process's locale, so they are replaced by numbers first."""
        pattern, afternoon = str(self.pattern), False
        if "%p" in pattern and (half := re.search(r"(?i)([ap])m\b", text)):
            pattern, afternoon = pattern.replace("%p", half[0]), half[1] in "pP"
        if "%Z" in pattern and (zone := re.search(r"\b(?!AM|PM)[A-Z]{2,5}\b(?!.*[A-Z])", text)):
            pattern = pattern.replace("%Z", zone[0])
        if re.search("%[aAbB]", pattern):
            named = re.sub(r"[^\W\d_]{3,}", self._as_number, text)
            text, pattern = named, re.sub("%[aA]", "<0>", re.sub("%[bB]", "<%m>", pattern))
        with contextlib.suppress(ValueError, re.error):
            date = datetime.datetime.strptime(text, pattern)
            if "%y" in pattern and self.first_year is not None:
                date = date.replace(year=in_century(date.year, self.first_year))
            return date + datetime.timedelta(hours=12 * (afternoon and "%I" in pattern))
        return None

    def _as_number(self, word: re.Match[str]) -> str:
        month = month_of(word[0].casefold(), self.words)
        return word[0] if month is None else f"<{month}>"

    def clock_note(self) -> str:
        if self.zone is None:
            return ""
        fixed = self.zone.lstrip("-").isdecimal()
        return f"on the clock of {_fixed_zone(int(self.zone)) if fixed else self.zone}"

    def describe(self, text: str) -> str:
        """The `strftime` format of the date in this text, as far as it has one."""
        if self.pattern or self.order == DIGITS or from_iso(text := tidy(text)):
            return self.pattern or ("%Y%m%d" if self.order == DIGITS else "ISO 8601")
        text = split_time(text)[0]
        found = Fields.of(text, self.words)
        roles = iter(found.roles(self.order or "dmy") if found else "")

        def code(token: re.Match[str]) -> str:
            if QUARTER.fullmatch(word := token[0].casefold()):
                return "Q%q"
            if word.isdecimal():
                role = next(roles, "d")
                return "%Y" if role == "y" and len(word) == 4 else f"%{role}"
            is_month = month_of(word, self.words)
            return ("%b" if len(word) <= 3 else "%B") if is_month else token[0]

        return re.sub(r"[Qq][1-4](?!\d)|\d+|[^\W\d_]+", code, text)


def from_iso(text: str) -> datetime.datetime | None:
    if not text[:4].isdecimal():
        return None
    if text.isdecimal():
        if len(text) not in (8, 12, 14):
            return None
        text = f"{text[:8]}T{text[8:] or '00'}"
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return None


def are_digit_dates(numbers: np.ndarray) -> bool:
    """Whether every number is a date such as 20210304, with or without a time after it."""
    # Most columns are ruled out by their first value.
    for scale in (1, 10**4, 10**6):
        low, high = 1900_00_00 * scale, 2100_00_00 * scale
        if low < numbers[0] < high and low < numbers.min() and numbers.max() < high:
            return all(from_iso(as_text(number)) for number in np.unique(numbers).tolist())
    return False


def may_be_date(text: str) -> bool:
    """Whether some date format can parse the text."""
    if len(text) > LONGEST_DATE:
        return False
    return bool(from_iso(text := tidy(text))) or may_be_day(split_time(text)[0])


@functools.cache
def _fixed_zone(offset: int) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(seconds=offset))


def _as_arrays(dates: list[Any]) -> tuple[np.ndarray, np.ndarray | None]:
    """Dates of any library as local times, and their UTC offsets in seconds if any has a zone."""
    offsets = None
    if zoned := [i for i, date in enumerate(dates) if getattr(date, "tzinfo", None) is not None]:
        offsets = np.full(len(dates), np.nan)
        offsets[zoned] = [dates[place].utcoffset().total_seconds() for place in zoned]
        for place in zoned:
            dates[place] = dates[place].replace(tzinfo=None)
    dates = [date.to_datetime64() if hasattr(date, "to_datetime64") else date for date in dates]
    # A datetime64 in nanoseconds cannot hold distant years, so it is used only where needed.
    fine = any(isinstance(d, np.datetime64) and d != d.astype("datetime64[us]") for d in dates)
    return np.array(dates, "datetime64[ns]" if fine else "datetime64[us]"), offsets
