"""How earlier formats read columns. A saved model still reads them as its release did."""

import contextlib
import datetime
import math
import numbers
import re
from decimal import Decimal
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import check_array

from consensio._core.estimator import part
from consensio._core.inputs import Table, find_missing
from consensio._core.numerics import as_native
from consensio._model.encoder import Encoder
from consensio._parsing.column import (
    DATES,
    DURATIONS,
    NUMBERS,
    STRINGS,
    Column,
    as_text,
    in_utc,
    sort_of,
)
from consensio._parsing.containers import check_width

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
    # A datetime64 in nanoseconds cannot hold distant years, so it is used only where needed.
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


@part("format_2.number_format")
class ListedNumberFormat:
    """Format 2 read numbers and dates by a short list of patterns, and put zones in UTC."""

    decimal_mark: str
    #: `NUMBERS` or `DURATIONS`.
    sort: str

    @property
    def takes_numbers(self) -> bool:
        return self.sort == NUMBERS

    def read(self, column: Column) -> np.ndarray:
        return read_numbers(column, self.decimal_mark, self.sort)


@part("format_2.date_format")
class ListedDateFormat:
    pattern: str | None

    @property
    def takes_numbers(self) -> bool:
        return False

    def read(self, column: Column) -> np.ndarray:
        return read_dates(column, self.pattern)


_MISSING_TEXT = "\0missing"
_KINDS = {"f": "numbers", "M": "dates", "O": "text"}


@part("format_1.encoder")
class PlanEncoder(Encoder):
    """The encoder of format 1, which knew only numbers, dates and categories, and had no blocks."""

    plans: list[dict[str, Any]]
    #: The input column that each encoded column comes from.
    origins: np.ndarray

    @cached_property
    def sources(self) -> np.ndarray:
        return np.repeat(self.origins, 2).reshape(-1, 2)

    @cached_property
    def roles(self) -> np.ndarray:
        return np.full(len(self.origins), "number")

    def transform(self, X: Table, *, quiet: bool = False) -> np.ndarray:
        natives = self.select(X, range(len(self.plans))).values()
        columns = zip(self.names, natives, self.plans, strict=True)
        return as_native(
            np.hstack([_encode(name, _read(name, one), plan) for name, one, plan in columns])
        )


@part("format_2.encoded")
class Encoded(Encoder):
    """The encoder of a format 2 expert that was saved alone, and so takes encoded columns."""

    def transform(self, X: Table, *, quiet: bool = False) -> np.ndarray:
        check_width((values := check_array(X)).shape[1], len(self.roles))
        return as_native(values)


def _read(name: object, column: Table) -> np.ndarray:
    try:
        return _read_column(column)
    except TypeError as error:
        raise TypeError(f"Cannot read column {name!r}: {error}. Drop it or flatten it.") from None


def _as_numbers(column: np.ndarray) -> np.ndarray:
    return _calendar(column) if column.dtype.kind == "M" else column[:, None]


def _encode(name: object, column: np.ndarray, plan: dict[str, Any]) -> np.ndarray:
    if plan["kind"] == "empty":
        return np.zeros((len(column), 1))
    if plan["kind"] == "text":
        text = column if column.dtype == object else _as_text(column)
        return plan["encoder"].transform(text[:, None])[:, plan["skip"] :]
    values = _as_numbers(_of_kind(name, column, plan["kind"]))
    if np.isinf(values).any():
        raise ValueError(
            f"Column {name!r} contains infinity, first in row {np.isinf(values[:, 0]).argmax()}. "
            "Replace it with a finite value, or with NaN if it is unknown."
        )
    gaps = np.isnan(values[:, :1])
    if values.shape[1] > 1:
        values = values[:, plan["parts"]]
    if gaps.any():
        values = np.where(gaps, plan["medians"], values)
    return np.hstack([values, gaps]) if plan["gaps"] else values


def _of_kind(name: object, column: np.ndarray, kind: str) -> np.ndarray:
    found = _KINDS[column.dtype.kind]
    if found == kind:
        return column
    # A column whose values are all missing in a batch may arrive with any type.
    if (_as_text(column) == _as_text(np.array([None]))).all():
        return np.full(len(column), None, dtype="datetime64[s]" if kind == "dates" else float)
    raise ValueError(f"Column {name!r} held {kind} in fit and now holds {found}. Convert it back.")


def _read_column(column: Table) -> np.ndarray:
    """float64 with NaN, datetime64[s] with NaT, or objects that are each text."""
    if isinstance(column, list):
        column = np.fromiter(column, object)
    if isinstance(column, nw.Series):
        if column.dtype in (nw.String, nw.Categorical, nw.Enum):
            return _as_text(np.asarray(column.to_numpy(), dtype=object))
        if column.dtype.is_nested():
            raise TypeError("it holds lists or records")
        if isinstance(column.dtype, nw.Datetime) and column.dtype.time_zone:
            column = column.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        column = column.to_numpy()
    match column.dtype.kind:
        case "b" | "i" | "u" | "f":
            return column.astype(np.float64)
        case "m":
            return column / np.timedelta64(1, "s")
        case "M":
            return column.astype("datetime64[s]")
        case "c":
            raise ValueError("Complex data not supported")
    return _read_objects(column.astype(object))


def _read_objects(values: np.ndarray) -> np.ndarray:
    missing = find_missing(values)
    kinds = set(map(type, values[~missing]))

    def all_are(*classes: type) -> bool:
        return all(issubclass(kind, classes) for kind in kinds)

    if all_are(numbers.Real, Decimal, np.bool_):
        return np.where(missing, np.nan, values).astype(np.float64)
    for classes, convert in (
        ((datetime.timedelta,), datetime.timedelta.total_seconds),
        ((datetime.time,), lambda time: 3600 * time.hour + 60 * time.minute + time.second),
    ):
        if all_are(*classes):
            seconds = np.full(len(values), np.nan)
            seconds[~missing] = [convert(value) for value in values[~missing]]
            return seconds
    if all_are(datetime.date, np.datetime64):
        return np.where(missing, np.array(None), values).astype("datetime64[s]")
    if odd := [kind.__name__ for kind in kinds if issubclass(kind, list | dict | set | np.ndarray)]:
        raise TypeError(f"each argument must be a string, a date or a number, not a {odd[0]}")
    return _as_text(values)


def _as_text(values: np.ndarray) -> np.ndarray:
    """Text that is alike for 1, 1.0 and "1", since a missing value turns integers into floats."""
    objects = np.where(find_missing(values), _MISSING_TEXT, values.astype(object))
    texts = {
        value: str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in set(objects)
    }
    return np.array([texts[value] for value in objects], dtype=object)


def _calendar(times: np.ndarray) -> np.ndarray:
    """Days since 1970, day of the year, day of the week and hour; NaN where there is no time."""
    day = np.timedelta64(1, "D")
    days = (times - np.datetime64(0, "s")) / day
    in_year = (times - times.astype("datetime64[Y]")) / day
    return np.column_stack([days, np.floor(in_year), np.floor(days + 3) % 7, days % 1 * 24])
