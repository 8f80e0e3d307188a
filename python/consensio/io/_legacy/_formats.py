"""How format 2 read numbers and dates: by a short list of patterns, and with zones in UTC."""

import contextlib
import datetime
import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from consensio._table import DATES, DURATIONS, NUMBERS, STRINGS, Column, as_text, in_utc, sort_of

_SECOND = np.timedelta64(1, "s")
_SYMBOL = r"(?:[$€£¥₹%]|US\$|USD|EUR|GBP)?\s?"
#: For each decimal mark: what may group thousands, and a pattern of the sign and the digits.
_NOTATIONS = {
    mark: (
        str.maketrans(mark, ".", separators),
        re.compile(
            rf"([-+\u2212(]?){_SYMBOL}([-+]?)"
            rf"((?:[1-9]\d{{0,2}}(?:[{separators}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?)"
            rf"\s?{_SYMBOL}(\)?)"
        ),
    )
    for mark, separators in ((".", ",' \xa0\u202f"), (",", ".' \xa0\u202f"))
}
_BOOLEANS = {"true": 1.0, "false": 0.0}

ISO = "ISO 8601"
#: Where two of these read a column equally well, the first is taken.
DATE_FORMATS = (
    ISO,
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y"),
    *("%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y"),
    *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%Y-%m", "%Y/%m", "%m/%Y"),
    *("%b-%Y", "%b %Y", "%B %Y", ""),
)
#: One of these may follow a date. The empty date format above is for times alone.
_TIME_FORMATS = (
    *(" %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", "T%H:%M:%S"),
    *(" %H:%M:%S%z", " %H:%M:%S %z", " %H:%M%z", " %H:%M %z", " %H:%M:%S UTC", " %H:%M:%S GMT"),
)


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """The number in "1.5", "$1,200", "12%", "(40)" or "true"; NaN if there is none."""
    to_plain, pattern = _NOTATIONS[decimal_mark]
    if not (match := pattern.fullmatch(text.strip())):
        return _BOOLEANS.get(text.strip().lower(), math.nan)
    before, after, digits, bracket = match.groups()
    try:
        number = float(digits.translate(to_plain))
    except ValueError:
        return math.nan
    if math.isinf(number) or (before == "(") != bool(bracket):
        return math.nan
    return number if before + after in ("", "+") else -number


def parse_date(text: str, date_format: str) -> datetime.datetime | None:
    """The date in that format, with or without a time of day; None if it has another form."""
    text = text.strip()
    if date_format == ISO:
        with contextlib.suppress(ValueError):
            return datetime.datetime.fromisoformat(text)
        return None
    timed = ":" in text and date_format in DATE_FORMATS
    for time_format in _TIME_FORMATS if timed else ("",):
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(text, (date_format + time_format).strip())
    return None


def read_numbers(column: Column, decimal_mark: str, sort: str = NUMBERS) -> np.ndarray:
    """Each of the column's values as a float, or a duration in seconds; NaN if it is unparsable."""
    if column.codes is None and column.values.dtype.kind in "biuf" and sort == NUMBERS:
        return column.values.astype(np.float64, copy=False)
    column.check_holds(sort, {sort, STRINGS} if sort == NUMBERS else {sort})
    if column.codes is None:
        is_duration = column.values.dtype.kind == "m"
        return column.values / _SECOND if is_duration else np.full(len(column), np.nan)
    return np.array([_to_number(value, decimal_mark) for value in column.values])


def _to_number(value: Any, decimal_mark: str) -> float:
    if value is None:
        return np.nan
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value, None) - datetime.datetime.min
    if sort_of(value) == DURATIONS:
        return value / (_SECOND if isinstance(value, np.timedelta64) else _SECOND.item())
    return float(value) if sort_of(value) == NUMBERS else parse_number(as_text(value), decimal_mark)


def read_dates(column: Column, date_format: str | None) -> np.ndarray:
    """Each of the column's values as datetime64 in UTC; NaT if it is unparsable."""
    if column.values.dtype.kind == "M":
        return column.values
    column.check_holds(DATES, {DATES, STRINGS, NUMBERS})
    if column.codes is None:
        column = column.as_objects()
        return column.per_row(read_dates(column, date_format))
    dates = [_to_date(value, date_format) for value in column.values]
    # Digits such as 20210304 can be a date. Any other number has no known unit or origin.
    if any(d is None and sort_of(v) == NUMBERS for d, v in zip(dates, column.values, strict=True)):
        column.check_holds(DATES, {DATES, STRINGS})
    # Nanoseconds cannot hold far-off years, so only dates that have them get them.
    fine = any(isinstance(d, np.datetime64) and d != d.astype("datetime64[us]") for d in dates)
    return np.array(dates, "datetime64[ns]" if fine else "datetime64[us]")


def _to_date(value: Any, date_format: str | None) -> object:
    if value is None:
        return None
    return in_utc(value if sort_of(value) == DATES else _parse(as_text(value), date_format))


def _parse(text: str, date_format: str | None) -> datetime.datetime | None:
    """ISO 8601 is always understood. With no format, so is a string that has only one reading."""
    if date_format is not None:
        return parse_date(text, date_format) or parse_date(text, ISO)
    if date := parse_date(text, ISO):
        return date
    readings = {parse_date(text, one) for one in DATE_FORMATS} - {None}
    return readings.pop() if len(readings) == 1 else None


@dataclass(frozen=True, eq=False)
class ListedNumberFormat:
    decimal_mark: str
    #: `NUMBERS` or `DURATIONS`.
    sort: str

    @property
    def takes_numbers(self) -> bool:
        return self.sort == NUMBERS

    def read(self, column: Column) -> np.ndarray:
        return read_numbers(column, self.decimal_mark, self.sort)


@dataclass(frozen=True, eq=False)
class ListedDateFormat:
    pattern: str | None

    @property
    def takes_numbers(self) -> bool:
        return False

    def read(self, column: Column) -> np.ndarray:
        return read_dates(column, self.pattern)
