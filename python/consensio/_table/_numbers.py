"""Numbers and dates, as finite columns with a flag for missing values."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from consensio._table._blocks import Batch, Block
from consensio._table._columns import Column
from consensio._table._date_format import DateFormat
from consensio._table._markers import describe_unparsable, find_unparsable, marker_key

_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")


class Format(Protocol):
    """How a column is written, which `fit` decides."""

    @property
    def takes_numbers(self) -> bool:
        """Whether a number stands for itself."""

    def read(self, column: Column) -> np.ndarray:
        """Each of the column's values as a float or a datetime64; NaN or NaT if it has none."""


@dataclass(frozen=True, eq=False)
class _Filled(Block):
    """A missing value takes the training median, and is flagged if the training rows had any."""

    fills: np.ndarray
    flags_gaps: bool
    #: The keys of unparsable values that need no warning, or None if none does.
    expected: list[str] | None
    format: Format

    def _expand(self, parsed: np.ndarray) -> np.ndarray:
        return parsed[:, None]

    def _fitted(
        self, column: Column, parsed: np.ndarray, weights: np.ndarray | None
    ) -> tuple[Self, np.ndarray]:
        values = column.per_row(self._expand(parsed))
        present = np.isfinite(values[:, 0])
        if not present.all():
            values, weights = values[present], None if weights is None else weights[present]
        fills = np.array([typical(part, weights) for part in values.T])
        block = replace(self, fills=fills, flags_gaps=not present.all())
        return block, block._fill(column, parsed)

    def _flag_roles(self, role: str) -> list[str]:
        return [role] * len(self.fills) + ["gap"] * self.flags_gaps

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]]
        try:
            parsed = self.format.read(column)
        except ValueError:
            if batch.warn is not None:
                raise
            column = Column(column.name, np.full(len(column), np.nan))
            parsed = self.format.read(column)
        if batch.warn is not None and not np.isfinite(parsed).all():
            refuse_infinity(column, parsed)
            found, known = find_unparsable(column, parsed), self.expected
            new = {t: n for t, n in found.items() if not (known is None or marker_key(t) in known)}
            if new:
                batch.warn(
                    f"In column {column.name!r}, {describe_unparsable(new)}. Write them as in fit."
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


def typical(values: np.ndarray, weights: np.ndarray | None) -> float:
    """The median; but the mean of two values, so that a missing value lies between them."""
    if not len(values):
        return 0.0
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():
        share = np.average(values == high, weights=weights) if low < high else 0.0
        return float(low * (1 - share) + high * share)
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))


@dataclass(frozen=True, eq=False)
class Numbers(_Filled):
    @classmethod
    def fit(
        cls, source: int, batch: Batch, form: Format, expected: list[str] | None
    ) -> tuple[Self, np.ndarray]:
        column = batch.columns[source]
        parsed = form.read(column)
        if batch.warn is not None:
            refuse_infinity(column, parsed)
        block = cls((source,), np.empty(0), False, expected, form)
        return block._fitted(column, parsed, batch.weights)

    @property
    def is_plain(self) -> bool:
        """Whether finite numbers are encoded as they are."""
        return self.format.takes_numbers and not self.flags_gaps

    @property
    def roles(self) -> list[str]:
        return self._flag_roles("number")

    def encode_row(self, row: Mapping[int, Any], levels: dict[int, int]) -> list[float] | None:
        value = row[self.sources[0]]
        if not (self.format.takes_numbers and (value is None or isinstance(value, float | int))):
            return None
        if value is None or value != value:
            return self.fills.tolist() + [1.0] * self.flags_gaps
        finite = abs(value) <= sys.float_info.max
        return [float(value)] + [0.0] * self.flags_gaps if finite else None

    def alternatives(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        low, high, fill = encoded.min(), encoded.max(), self.fills[0]
        if self.flags_gaps or (encoded == fill).any() or not low < fill < high:
            return None
        share = (fill / 2 - low / 2) / (high / 2 - low / 2)
        return np.array([[fill], [low], [high]]), np.array([1 - share, share])


@dataclass(frozen=True, eq=False)
class Dates(_Filled):
    """Days since `origin`, the day of the year, the day of the week and the hour."""

    #: A training date, in seconds since 1970. Measured from it, floats keep nanoseconds.
    origin: int
    #: Which of the four vary in the training rows.
    parts: np.ndarray

    @classmethod
    def fit(
        cls, source: int, batch: Batch, form: DateFormat, expected: list[str] | None
    ) -> tuple[Self, np.ndarray]:
        column = batch.columns[source]
        form, parsed = form.with_zone_of(column)
        present = parsed[~np.isnat(parsed)]
        origin = int(present.max().astype("datetime64[s]").astype(np.int64))
        block = cls((source,), np.empty(0), False, expected, form, origin, np.ones(4, bool))
        varies = np.ptp(block._expand(present), axis=0) > 0
        block = replace(block, parts=np.append(True, varies[1:]))
        return block._fitted(column, parsed, batch.weights)

    @property
    def roles(self) -> list[str]:
        return self._flag_roles("calendar")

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
