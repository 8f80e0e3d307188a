"""Numbers and dates, as finite columns with a flag for gaps."""

import datetime
import sys
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from consensio._table._blocks import Batch, Block
from consensio._table._columns import (
    DATES,
    DURATIONS,
    NUMBERS,
    STRINGS,
    Column,
    as_text,
    in_utc,
    sort_of,
)
from consensio._table._parsing import DATE_FORMATS, ISO, parse_date, parse_number

_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")
_MOST_KNOWN_STRAYS = 100


def read_numbers(column: Column, decimal_mark: str, sort: str = NUMBERS) -> np.ndarray:
    """Each of the column's values as a float, or a duration in seconds; NaN for a stray."""
    if column.codes is None and column.values.dtype.kind in "biuf" and sort == NUMBERS:
        return column.values.astype(np.float64, copy=False)
    _check_sorts(column, sort, {sort, STRINGS} if sort == NUMBERS else {sort})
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
    """Each of the column's values as datetime64 in UTC; NaT for a stray."""
    if column.values.dtype.kind == "M":
        return column.values
    _check_sorts(column, DATES, {DATES, STRINGS, NUMBERS})
    if column.codes is None:
        column = column.as_objects()
        return column.per_row(read_dates(column, date_format))
    dates = [_to_date(value, date_format) for value in column.values]
    # Digits such as 20210304 can be a date. Any other number has no known unit or origin.
    if any(d is None and sort_of(v) == NUMBERS for d, v in zip(dates, column.values, strict=True)):
        _check_sorts(column, DATES, {DATES, STRINGS})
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


def _check_sorts(column: Column, fitted: str, allowed: set[str]) -> None:
    if others := column.holds - allowed:
        raise ValueError(
            f"Column {column.name!r} is read as {fitted}, and holds {min(others)}. Convert it."
        )


def find_strays(column: Column, parsed: np.ndarray) -> dict[str, int]:
    """The values that could not be parsed, each with its number of rows, commonest first."""
    if column.codes is None or not (failed := parsed != parsed).any():
        return {}
    counts = column.counts
    found = [
        (as_text(column.values[i]), int(counts[i])) for i in np.flatnonzero(failed & (counts > 0))
    ]
    return dict(sorted(found, key=lambda pair: (-pair[1], pair[0])))


def describe_strays(strays: dict[str, int]) -> str:
    shown = ", ".join(repr(text[:30]) for text in list(strays)[:3])
    return f"{sum(strays.values())} unreadable value(s), such as {shown}, count as gaps"


@dataclass(frozen=True, eq=False)
class _Filled(Block):
    """A gap takes the training median, and is flagged if the training rows had gaps."""

    fills: np.ndarray
    flags_gaps: bool
    #: Markers of gaps, such as "?", that `fit` has reported already.
    known_strays: list[str]

    @abstractmethod
    def _parse(self, column: Column) -> np.ndarray:
        """Each of the column's values as a number or a date."""

    def _expand(self, parsed: np.ndarray) -> np.ndarray:
        return parsed[:, None]

    def _fitted(self, column: Column, parsed: np.ndarray, weights: np.ndarray | None) -> Self:
        values = column.per_row(self._expand(parsed))
        present = np.isfinite(values[:, 0])
        if not present.all():
            values, weights = values[present], None if weights is None else weights[present]
        fills = np.array([_typical(part, weights) for part in values.T])
        strays = list(find_strays(column, parsed))[:_MOST_KNOWN_STRAYS]
        return replace(self, fills=fills, flags_gaps=not present.all(), known_strays=strays)

    def _flag_roles(self, role: str) -> list[str]:
        return [role] * len(self.fills) + ["gap"] * self.flags_gaps

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]]
        try:
            parsed = self._parse(column)
        except ValueError:
            if batch.warn is not None:
                raise
            column = Column(column.name, np.full(len(column), np.nan))
            parsed = self._parse(column)
        if batch.warn is not None and not np.isfinite(parsed).all():
            refuse_infinity(column, parsed)
            found = find_strays(column, parsed)
            if strays := {text: n for text, n in found.items() if text not in self.known_strays}:
                batch.warn(
                    f"In column {column.name!r}, {describe_strays(strays)}. Write them as in fit."
                )
        return self._fill(column, parsed)

    def _fill(self, column: Column, parsed: np.ndarray) -> np.ndarray:
        values = column.per_row(self._expand(parsed))
        present = np.isfinite(values[:, :1])
        values = values if present.all() else np.where(present, values, self.fills)
        return np.hstack([values, ~present]) if self.flags_gaps else values


def refuse_infinity(column: Column, parsed: np.ndarray) -> None:
    if (infinite := column.per_row(np.isinf(parsed))).any():
        raise ValueError(
            f"Column {column.name!r} contains infinity, first in row {infinite.argmax()}. "
            "Replace it with a finite value, or with NaN if it is unknown."
        )


def _typical(values: np.ndarray, weights: np.ndarray | None) -> float:
    """The median; but the mean of two values, so that a gap lies between them."""
    if not len(values):
        return 0.0
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():
        share = np.average(values == high, weights=weights) if low < high else 0.0
        return float(low * (1 - share) + high * share)
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))


@dataclass(frozen=True, eq=False)
class Numbers(_Filled):
    decimal_mark: str
    #: `NUMBERS` or `DURATIONS`.
    sort: str

    @classmethod
    def fit(cls, source: int, batch: Batch, decimal_mark: str) -> tuple[Self, np.ndarray]:
        column = batch.columns[source]
        sort = DURATIONS if DURATIONS in column.holds else NUMBERS
        block = cls((source,), np.empty(0), False, [], decimal_mark, sort)
        parsed = block._parse(column)
        if batch.warn is not None:
            refuse_infinity(column, parsed)
        block = block._fitted(column, parsed, batch.weights)
        return block, block._fill(column, parsed)

    @property
    def is_plain(self) -> bool:
        """Whether finite numbers are encoded as they are."""
        return self.sort == NUMBERS and not self.flags_gaps

    @property
    def roles(self) -> list[str]:
        return self._flag_roles("number")

    def _parse(self, column: Column) -> np.ndarray:
        return read_numbers(column, self.decimal_mark, self.sort)

    def encode_row(self, row: Sequence[Any], levels: dict[int, int]) -> list[float] | None:
        value = row[self.sources[0]]
        if self.sort != NUMBERS or not (value is None or isinstance(value, float | int)):
            return None
        if value is None or value != value:
            return self.fills.tolist() + [1.0] * self.flags_gaps
        finite = abs(value) <= sys.float_info.max
        return [float(value)] + [0.0] * self.flags_gaps if finite else None


@dataclass(frozen=True, eq=False)
class Dates(_Filled):
    """Days since `origin`, the day of the year, the day of the week and the hour."""

    date_format: str | None
    #: A training date, in seconds since 1970. Measured from it, floats keep nanoseconds.
    origin: int
    #: Which of the four vary in the training rows.
    parts: np.ndarray

    @classmethod
    def fit(cls, source: int, batch: Batch, date_format: str | None) -> tuple[Self, np.ndarray]:
        column = batch.columns[source]
        parsed = read_dates(column, date_format)
        present = parsed[~np.isnat(parsed)]
        origin = int(present.max().astype("datetime64[s]").astype(np.int64))
        block = cls((source,), np.empty(0), False, [], date_format, origin, np.ones(4, bool))
        varies = np.ptp(block._expand(present), axis=0) > 0
        block = replace(block, parts=np.append(True, varies[1:]))
        block = block._fitted(column, parsed, batch.weights)
        return block, block._fill(column, parsed)

    @property
    def roles(self) -> list[str]:
        return self._flag_roles("calendar")

    def _parse(self, column: Column) -> np.ndarray:
        return read_dates(column, self.date_format)

    def _expand(self, parsed: np.ndarray) -> np.ndarray:
        seconds, days = parsed.astype("datetime64[s]"), parsed.astype("datetime64[D]")
        fraction = (parsed - seconds) / _SECOND
        calendar = [
            ((seconds - np.datetime64(self.origin, "s")) / _SECOND + fraction) / 86_400,
            (days - days.astype("datetime64[Y]")) / _DAY,
            (days - np.datetime64("1970-01-05")) / _DAY % 7,  # That day was a Monday.
            ((seconds - days) / _SECOND + fraction) / 3600,
        ]
        return np.column_stack(calendar)[:, self.parts]
