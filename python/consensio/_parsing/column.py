"""A table's columns in one form, whichever library holds them."""

import datetime
import numbers
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

import numpy as np

from consensio._core.inputs import Table, as_array, is_missing

NUMBERS, DURATIONS, DATES, STRINGS, LISTS = "numbers", "durations", "dates", "strings", "lists"


class TableWarning(UserWarning):
    """A column was discarded, read in a surprising way, or no longer looks as it did in `fit`.

    The `columns` parameter of a table model overrules a reading, and `columns_` reports them all.

    Examples
    --------
    >>> import warnings
    >>> from consensio import TableWarning
    >>> with warnings.catch_warnings(action="error", category=TableWarning):
    ...     pass  # A fit or a prediction here raises where it would have warned.
    """


class Vector(bytes):
    """A list of numbers as float64 bytes, which can be hashed and take little memory."""

    def __str__(self) -> str:
        return str(np.frombuffer(self).tolist())


@dataclass(frozen=True)
class Column:
    name: Hashable
    #: A column of numbers, datetime64 or timedelta64 has one value per row. Any other column has
    #: only its distinct objects, with None for a missing value.
    values: np.ndarray
    #: If `values` are distinct objects, this is each row's position among them.
    codes: np.ndarray | None = None
    #: Whether the user's frame calls it categorical.
    categorical: bool = False
    #: All the declared levels of an ordered categorical, lowest first.
    order: Sequence[object] | None = None
    #: Datetime64 values with a time zone are in UTC. Adding these offsets gives the local time.
    offsets: np.ndarray | None = None
    zone: str | None = None

    @classmethod
    def of_objects(cls, name: Hashable, objects: Sequence[object]) -> Self:
        try:
            given = dict.fromkeys(objects, 0)
        except TypeError:
            objects = [hashable(name, value) for value in objects]
            given = dict.fromkeys(objects, 0)
        types = set(map(type, given))
        if any(issubclass(kind, datetime.datetime) for kind in types) and _has_zones(given):
            # Python treats one instant in two time zones as equal, so these values are not merged.
            values = (None if _is_blank(value) else value for value in objects)
            return cls(name, np.fromiter(values, object, len(objects)), np.arange(len(objects)))
        distinct: dict[object, int] = {}
        for value in given:
            given[value] = distinct.setdefault(None if _is_blank(value) else value, len(distinct))
        codes = np.fromiter(map(given.__getitem__, objects), np.int32, len(objects))
        return cls(name, np.fromiter(distinct, object, len(distinct)), codes)

    @classmethod
    def of_array(cls, name: Hashable, values: Table) -> Self:
        values = as_array(values).ravel()
        if values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: column {name!r} must be real.")
        if values.dtype.kind in "biufmM":
            return cls(name, values)
        return cls.of_objects(name, values.tolist())

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def per_row(self, per_value: np.ndarray) -> np.ndarray:
        return per_value if self.codes is None else per_value[self.codes]

    def per_row_ids(self) -> np.ndarray:
        """Return a number or date for each row, such that rows of equal value get the same one."""
        return self.values if self.codes is None else self.codes

    def take(self, rows: np.ndarray | slice) -> Self:
        if self.codes is None:
            offsets = None if self.offsets is None else self.offsets[rows]
            return replace(self, values=self.values[rows], offsets=offsets)
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(self, values=self.values[used], codes=codes)

    def as_objects(self) -> Self:
        if self.codes is not None:
            return self
        distinct, codes = np.unique(self.values, return_inverse=True)
        objects = (None if value != value else value for value in distinct)
        values = np.fromiter(objects, object, len(distinct))
        return replace(self, values=values, codes=codes, offsets=None)

    def respelled(self, respell: Callable[[Any], object]) -> Self:
        """The column with each object replaced by `respell(object)`. Equal results are merged."""
        if self.codes is None and not self.missing.any():
            return self
        column = self.as_objects()
        before = column.values.tolist()
        after = list(map(respell, before))
        if after == before:
            return self
        merged = self.of_objects(self.name, after)
        return replace(self, values=merged.values, codes=np.asarray(merged.codes)[column.codes])

    @cached_property
    def missing(self) -> np.ndarray:
        """Which of `values` are missing."""
        if self.codes is None:
            return self.values != self.values
        return np.array([value is None for value in self.values], bool)

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows hold each of `values`; zero for a missing value."""
        return (
            1 if self.codes is None else np.bincount(self.codes, minlength=len(self.values))
        ) * ~self.missing

    @cached_property
    def holds(self) -> set[str]:
        """The types of value that the column holds, such as `NUMBERS`, ignoring missing values."""
        if self.codes is not None:
            examples = dict(zip(map(type, self.values), self.values, strict=True))
            return {sort_of(value) for value in examples.values() if value is not None}
        sort = {"m": DURATIONS, "M": DATES}.get(self.values.dtype.kind, NUMBERS)
        return set() if self.missing.all() else {sort}

    def check_holds(self, fitted: str, allowed: set[str]) -> None:
        if others := self.holds - allowed:
            raise ValueError(
                f"Column {self.name!r} is read as {fitted}, and holds {min(others)}. Convert it."
            )

    def mostly(self, test: Callable[[str], object]) -> bool:
        """Whether a full parse is worth trying: over an eighth of sampled values or rows pass."""
        column = self.as_objects()
        present = np.flatnonzero(column.counts)
        rows = column.per_row(np.arange(len(column.values)))
        for places in (present, rows[~column.missing[rows]]):
            probes = column.values[places[:: len(places) // 32 + 1]]
            if sum(bool(test(as_text(value))) for value in probes) > len(probes) / 8:
                return True
        return False


def _is_blank(value: object) -> bool:
    return not value.strip() if isinstance(value, str) else is_missing(value)


def _has_zones(values: dict[object, int]) -> bool:
    return any(getattr(value, "tzinfo", None) is not None for value in values)


def hashable(name: Hashable, value: Any) -> Hashable:
    if isinstance(value, dict) and value.keys() == {"left", "right"}:
        # Arrow and polars store the bins of `pandas.cut` in this form.
        return None if value["left"] is None else f"({value['left']}, {value['right']}]"
    if isinstance(value, list | tuple | np.ndarray) and (vector := as_vector(value)):
        return vector
    if isinstance(value, list | tuple | np.ndarray | set):
        members = [hashable(name, member) for member in value]
        return frozenset(members) if isinstance(value, set) else tuple(members)
    if not isinstance(value, Hashable):
        raise TypeError(
            f"Cannot read column {name!r}: each argument must be a string, a date or a number, or "
            f"a list of them, not a {type(value).__name__}. Drop it or flatten it."
        )
    return value


def as_vector(value: Any) -> Vector | None:
    """A list of numbers as a `Vector`, in which None becomes NaN. Any other list gives None."""
    if isinstance(value, Vector):
        return value
    typed = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    if typed or all(isinstance(member, int | float | np.number | None) for member in value):
        return Vector(np.asarray(value, float).tobytes())
    return None


def sort_of(value: object) -> str:
    if isinstance(value, str):
        return STRINGS
    if isinstance(value, datetime.timedelta | datetime.time | np.timedelta64):
        return DURATIONS
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return NUMBERS
    if isinstance(value, Vector | tuple | frozenset):
        return LISTS
    # A pandas Period is recognised by its `to_timestamp`.
    is_date = isinstance(value, datetime.date | np.datetime64) or hasattr(value, "to_timestamp")
    return DATES if is_date else STRINGS


def in_utc(date: Any) -> Any:
    """A date of any library as one that NumPy takes, with no time zone."""
    date = date.to_timestamp() if hasattr(date, "to_timestamp") else date
    if hasattr(date, "to_datetime64"):
        return date.to_datetime64()
    if isinstance(date, datetime.datetime) and (offset := date.utcoffset()) is not None:
        return np.datetime64(date.replace(tzinfo=None)) - np.timedelta64(offset)
    return date


def as_text(value: object) -> str:
    """The value as text that does not depend on its type.

    1, 1.0 and True give the same text, since a NaN or a file can turn one into another. So does one
    time in any unit.
    """
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes) and not isinstance(value, Vector):
        return value.decode(errors="replace")
    if isinstance(value, numbers.Integral | np.bool_) and sort_of(value) == NUMBERS:
        return str(int(value))
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value)) if float(value).is_integer() else repr(float(str(value)))
    if sort_of(value) == DATES:
        return str(np.datetime_as_string(np.datetime64(in_utc(value)), unit="auto"))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return f"{np.timedelta64(value) / np.timedelta64(1, 's')} s"
    return str(value)
