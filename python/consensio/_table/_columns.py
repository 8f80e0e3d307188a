"""Reading a table's columns as numbers, times or text, whichever library holds them."""

import datetime
import numbers
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from consensio._core import find_missing

# Missing text is a category of its own. No real string starts with NUL.
MISSING_TEXT = "\0missing"


def read_table(X: Any) -> np.ndarray | nw.DataFrame[Any]:
    """A narwhals frame, or a two-axis array of any type."""
    if sparse.issparse(X):
        raise TypeError(
            "Sparse input is not supported here. Pass X.toarray(), or give a Consensus estimator "
            "experts of your own that take sparse data."
        )
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        if 0 in frame.shape:
            raise ValueError(f"X has shape {frame.shape}, and needs a row and a column at least.")
        return frame
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(object), np.nan)
    if isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U":
        X = np.array(X, dtype=object)  # NumPy would turn the numbers of mixed rows into text.
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def columns_of(table: np.ndarray | nw.DataFrame[Any]) -> list[tuple[Any, Any]]:
    """Each column with its name, or its number."""
    if isinstance(table, np.ndarray):
        return list(enumerate(table.T))
    return [(column.name, column) for column in table.iter_columns()]


def read_column(column: Any) -> np.ndarray:
    """float64 with NaN, datetime64[s] with NaT, or objects that are each text."""
    if isinstance(column, nw.Series):
        if column.dtype in (nw.String, nw.Categorical, nw.Enum):
            return as_text(np.asarray(column.to_numpy(), dtype=object))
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
    return as_text(values)


def as_text(values: np.ndarray) -> np.ndarray:
    """Text for each value, alike for 1, 1.0 and "1", since a gap turns integers into floats."""
    objects = np.where(find_missing(values), MISSING_TEXT, values.astype(object))
    texts = {
        value: str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in set(objects)
    }
    return np.array([texts[value] for value in objects], dtype=object)


def calendar(times: np.ndarray) -> np.ndarray:
    """Days since 1970, day of the year, day of the week and hour; NaN where there is no time."""
    day = np.timedelta64(1, "D")
    days = (times - np.datetime64(0, "s")) / day
    in_year = (times - times.astype("datetime64[Y]")) / day
    return np.column_stack([days, np.floor(in_year), np.floor(days + 3) % 7, days % 1 * 24])
