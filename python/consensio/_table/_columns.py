"""A table's columns in one form, whichever library holds them."""

import datetime
import numbers
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from consensio._core import Table, is_missing

NUMBERS, DURATIONS, DATES, STRINGS = "numbers", "durations", "dates", "strings"
_LARGEST_EXACT_INTEGER = 2**53
_Name = TypeVar("_Name", bound=Hashable)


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


@dataclass(frozen=True)
class Column:
    name: Hashable
    #: A number, datetime64 or timedelta64 for each row; or the distinct objects, None for a gap.
    values: np.ndarray
    #: With objects, each row's position among them.
    codes: np.ndarray | None = None
    #: Whether the user's frame calls it categorical.
    categorical: bool = False

    @classmethod
    def of_objects(cls, name: Hashable, objects: Sequence[object]) -> Self:
        try:
            given = dict.fromkeys(objects, 0)
        except TypeError:
            odd = next((one for one in objects if not isinstance(one, Hashable)), ())
            raise TypeError(
                f"Cannot read column {name!r}: each argument must be a string, a date or a number, "
                f"not a {type(odd).__name__}. Drop it or flatten it."
            ) from None
        distinct: dict[object, int] = {}
        for value in given:
            gap = not value.strip() if isinstance(value, str) else is_missing(value)
            given[value] = distinct.setdefault(None if gap else value, len(distinct))
        codes = np.fromiter(map(given.__getitem__, objects), np.int32, len(objects))
        return cls(name, np.fromiter(distinct, object, len(distinct)), codes)

    @classmethod
    def of_array(cls, name: Hashable, values: Table) -> "Column":
        return read_column(name, np.asarray(values).ravel())

    def __len__(self) -> int:
        return len(self.values if self.codes is None else self.codes)

    def per_row(self, per_value: np.ndarray) -> np.ndarray:
        return per_value if self.codes is None else per_value[self.codes]

    def take(self, rows: np.ndarray | slice) -> Self:
        if self.codes is None:
            return replace(self, values=self.values[rows])
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return replace(self, values=self.values[used], codes=codes)

    def as_objects(self) -> Self:
        if self.codes is not None:
            return self
        distinct, codes = np.unique(self.values, return_inverse=True)
        objects = (None if value != value else value for value in distinct)
        return replace(self, values=np.fromiter(objects, object, len(distinct)), codes=codes)

    @property
    def gaps(self) -> np.ndarray:
        """Which of `values` are missing."""
        if self.codes is None:
            return self.values != self.values
        return np.array([value is None for value in self.values])

    @property
    def counts(self) -> np.ndarray:
        """How many rows hold each of `values`; zero for a gap."""
        return (1 if self.codes is None else np.bincount(self.codes)) * ~self.gaps

    @property
    def holds(self) -> set[str]:
        """The sorts of value in it, gaps aside."""
        if self.codes is not None:
            return {sort_of(value) for value in self.values if value is not None}
        sort = {"m": DURATIONS, "M": DATES}.get(self.values.dtype.kind, NUMBERS)
        return set() if self.gaps.all() else {sort}


def sort_of(value: object) -> str:
    if isinstance(value, str):
        return STRINGS
    if isinstance(value, datetime.timedelta | datetime.time | np.timedelta64):
        return DURATIONS
    if isinstance(value, numbers.Real | Decimal | np.bool_):
        return NUMBERS
    # The last is pandas' Period.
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
    """Alike for 1, 1.0 and True, which a gap or a file can swap, and for a time in any unit."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bytes):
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


def is_records(X: Table) -> bool:
    """Whether X is a list of dicts."""
    return isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Mapping)


def record_columns(records: Table, names: Iterable[_Name]) -> dict[_Name, list[object]]:
    try:
        return {name: [record[name] for record in records] for name in names}
    except KeyError as error:
        row = next(row for row, record in enumerate(records) if error.args[0] not in record)
        raise ValueError(f"The key {error} is missing in row {row}. Give None for a gap.") from None
    except TypeError:
        raise TypeError("X mixes dicts with other rows. Make every row a dict.") from None


def native_columns(X: Table, keys: Sequence[Hashable] | None = None) -> dict[Hashable, Table]:
    """The columns as X holds them, by name or by position. Dicts are asked for `keys`, or all."""
    if sparse.issparse(X):
        raise TypeError(
            "Sparse input is not supported here. Pass X.toarray(), or give a Consensus estimator "
            "experts of your own that take sparse data."
        )
    if is_records(X):
        return record_columns(X, keys or dict.fromkeys(key for record in X for key in record))
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        if 0 in frame.shape:
            raise ValueError(f"X has shape {frame.shape}, and needs a row and a column at least.")
        return {column.name: column for column in frame.iter_columns()}
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(object), np.nan)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # NumPy would turn the numbers of mixed rows into text.
    return dict(enumerate(check_array(X, dtype=None, ensure_all_finite=False, input_name="X").T))


def columns_in_order(X: Table, keys: Sequence[Hashable]) -> list[Table]:
    """The values of `native_columns`, but sooner for pandas' columns that are NumPy arrays."""
    if not (nw.dependencies.is_pandas_dataframe(X) and X.size and X.columns.is_unique):
        return list(native_columns(X, keys).values())
    return [
        one.to_numpy() if isinstance(one.dtype, np.dtype) else nw.from_native(one, series_only=True)
        for _, one in X.items()
    ]


def read_column(name: Hashable, native: Table) -> Column:
    """One of `native_columns`."""
    if isinstance(native, nw.Series):
        column = read_column(name, _unwrap(native))
        categorical = isinstance(native.dtype, nw.Categorical | nw.Enum)
        return replace(column, categorical=True) if categorical else column
    if isinstance(native, list):
        return Column.of_objects(name, native)
    if native.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {name!r} must be real.")
    if native.dtype.kind in "biufmM":
        return Column(name, np.ascontiguousarray(native))
    return Column.of_objects(name, native.tolist())


def _unwrap(series: nw.Series[Table]) -> np.ndarray | list[object]:
    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(
            f"Cannot read column {series.name!r}: it holds lists or records. Drop it or flatten it."
        )
    if isinstance(dtype, nw.Int128 | nw.UInt128):
        return series.to_list()
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
    values = series.to_numpy()
    # A gap turns integers into floats, which would merge long codes.
    if (
        dtype.is_integer()
        and values.dtype.kind == "f"
        and (abs(values) >= _LARGEST_EXACT_INTEGER).any()
    ):
        return series.to_list()
    return values
