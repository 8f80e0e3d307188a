"""An encoder is a list of blocks, each of which gives some encoded columns.

The blocks in this module read numbers, dates and lists of numbers.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from consensio._core.estimator import part
from consensio._model.scaling import interpolate
from consensio._parsing.column import Column, as_text
from consensio._parsing.lists import numbers_in
from consensio._parsing.spelling import describe_unparsable, find_unparsable, marker_key

_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")


@dataclass(frozen=True)
class Batch:
    """Rows that are being encoded."""

    #: The input columns by position. Dropped columns are never read.
    columns: dict[int, Column]
    #: The function that gives warnings. If it is None, infinity silently counts as missing.
    warn: Callable[[str], None] | None
    #: The sample weights of training rows, or None. They are positive, with a mean of 1.
    weights: np.ndarray | None = None
    #: For each categorical column, every row's level number. A new level has the highest number.
    levels: dict[int, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Block(ABC):
    #: The positions of the one or two input columns that it reads.
    sources: tuple[int, ...]

    @property
    @abstractmethod
    def roles(self) -> list[str]:
        """The role of each of its encoded columns, such as "number" or "indicator"."""

    @abstractmethod
    def encode(self, batch: Batch) -> np.ndarray:
        """Finite values of shape (rows, roles)."""

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float] | None:
        """A fast path of `encode` for one row. It returns None if the row needs the full path."""
        return None

    def alternatives(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the known values to average over, if an unknown value is encoded as their mean.

        `encoded` is the block's encoding of the training rows. The result is a matrix (the mean,
        then a row for each known value) and those values' frequencies. Other blocks return None.
        """
        return None


class Format(Protocol):
    """How a column is written, which `fit` decides."""

    @property
    def takes_numbers(self) -> bool:
        """Whether a numeric value is used as it is."""

    def read(self, column: Column) -> np.ndarray:
        """Each of the column's values as a float or a datetime64; NaN or NaT if it has none."""


@dataclass(frozen=True, eq=False)
class Filled(Block):
    """A missing value takes the training median, and is flagged if the training rows had any."""

    fills: np.ndarray
    flags_missing: bool
    #: The `marker_key` of each unparsable value that `fit` saw and `predict` should not warn of.
    #: None turns off the warning for all values.
    expected: list[str] | None
    format: Format

    def expand(self, parsed: np.ndarray) -> np.ndarray:
        return parsed[:, None]

    def _flag_roles(self, role: str) -> list[str]:
        return [role] * len(self.fills) + ["missing"] * self.flags_missing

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
        return self.fill(column, parsed)

    def fill(self, column: Column, parsed: np.ndarray) -> np.ndarray:
        values = column.per_row(self.expand(parsed))
        present = np.isfinite(values[:, :1])
        values = values if present.all() else np.where(present, values, self.fills)
        return np.hstack([values, ~present]) if self.flags_missing else values


def refuse_infinity(column: Column, parsed: np.ndarray) -> None:
    if (infinite := column.per_row(np.isinf(parsed))).any():
        raise ValueError(
            f"Column {column.name!r} contains infinity, first in row {infinite.argmax()}. "
            "Replace it with a finite value, or with NaN if it is unknown."
        )


@part("numbers")
class Numbers(Filled):
    @property
    def is_plain(self) -> bool:
        """Whether finite numbers are encoded as they are."""
        return self.format.takes_numbers and not self.flags_missing

    @property
    def roles(self) -> list[str]:
        return self._flag_roles("number")

    def encode_row(self, row: Mapping[int, Any], levels: dict[int, int]) -> list[float] | None:
        value = row[self.sources[0]]
        if not (self.format.takes_numbers and (value is None or isinstance(value, float | int))):
            return None
        if value is None or value != value:
            return self.fills.tolist() + [1.0] * self.flags_missing
        finite = abs(value) <= sys.float_info.max
        return [float(value)] + [0.0] * self.flags_missing if finite else None

    def alternatives(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        low, high, fill = encoded.min(), encoded.max(), self.fills[0]
        if self.flags_missing or (encoded == fill).any() or not low < fill < high:
            return None
        share = (fill / 2 - low / 2) / (high / 2 - low / 2)
        return np.array([[fill], [low], [high]]), np.array([1 - share, share])


@part("curve")
class Curve(Block):
    """A fine-scale smoother of the target on one number. It is constant beyond the knots."""

    numbers: Numbers
    knots: np.ndarray
    #: (knots, outputs).
    heights: np.ndarray

    @property
    def roles(self) -> list[str]:
        return ["curve"] * self.heights.shape[1]

    def _at(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([interpolate(values, self.knots, one) for one in self.heights.T])

    def encode(self, batch: Batch) -> np.ndarray:
        return self._at(self.numbers.encode(replace(batch, warn=None))[:, 0])

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float] | None:
        found = self.numbers.encode_row(row, levels)
        return None if found is None else self._at(np.array(found[:1]))[0].tolist()


class Calendar(NamedTuple):
    """Which parts of a date are used."""

    days: bool = True
    day_of_year: bool = True
    weekday: bool = True
    hour: bool = True


@part("dates")
class Dates(Filled):
    """Days since `origin`, the day of the year, the day of the week and the hour."""

    #: A training date, in seconds since 1970. Times are measured from it to keep their precision.
    origin: int
    #: A mask of the four parts of `Calendar` that are encoded.
    parts: np.ndarray

    @property
    def roles(self) -> list[str]:
        return self._flag_roles("calendar")

    def expand(self, parsed: np.ndarray) -> np.ndarray:
        seconds, days = parsed.astype("datetime64[s]"), parsed.astype("datetime64[D]")
        fraction = (parsed - seconds) / _SECOND
        calendar = [
            ((seconds - np.datetime64(self.origin, "s")) / _SECOND + fraction) / 86_400,
            (days - days.astype("datetime64[Y]")) / _DAY,
            (days - np.datetime64("1970-01-05")) / _DAY % 7,  # That day was a Monday.
            ((seconds - days) / _SECOND + fraction) / 3600,
        ]
        return np.column_stack(calendar)[:, self.parts]


@part("vectors")
class Vectors(Block):
    """Each position of a list is a number. A missing list is flagged if `fit` saw any."""

    fills: np.ndarray
    flags_missing: bool

    @property
    def roles(self) -> list[str]:
        return ["number"] * len(self.fills) + ["missing"] * self.flags_missing

    def encode(self, batch: Batch) -> np.ndarray:
        return self.fill(self.read(batch))

    def read(self, batch: Batch) -> np.ndarray:
        column, width = batch.columns[self.sources[0]].as_objects(), len(self.fills)
        values = np.full((len(column.values), width), np.nan)
        for place, value in enumerate(column.values):
            vector = numbers_in(value)
            if vector and len(vector) == 8 * width:
                values[place] = np.frombuffer(vector)
            elif value is not None and vector != b"" and batch.warn is not None:
                raise ValueError(
                    f"Column {column.name!r} is read as lists of {width} numbers, and holds "
                    f"{as_text(value)[:30]!r}. Give such a list, or None for a missing one."
                )
        if batch.warn is not None:
            refuse_infinity(column, np.fmax.reduce(np.abs(values), axis=1))
        return column.per_row(values)

    def fill(self, values: np.ndarray) -> np.ndarray:
        present = np.isfinite(values)
        values = values if present.all() else np.where(present, values, self.fills)
        return np.column_stack([values, ~present.any(axis=1)]) if self.flags_missing else values
