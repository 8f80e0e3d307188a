"""The table encoder of format 1, which knew only numbers, dates and categories."""

import datetime
import numbers
from decimal import Decimal
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from sklearn.utils import Bunch

from consensio import _table
from consensio._core import Table, as_native, find_missing

_MISSING_TEXT = "\0missing"
_KINDS = {"f": "numbers", "M": "dates", "O": "text"}


class TableEncoder(_table.TableEncoder):
    """Fitted again, as by a pipeline that holds it, it becomes the present encoder."""

    _plans: list[dict[str, Any]]

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "sources_" in state:
            state = dict(state)
            state["sources"] = np.repeat(state.pop("sources_"), 2).reshape(-1, 2)
            state["roles"] = np.full(len(state["sources"]), "number")
            state["_names"] = list(state.get("feature_names_in_", range(len(state["_plans"]))))
        super().__setstate__(state)

    def read(self, X: Table) -> dict[int, _table.Column]:
        self.__dict__.pop("_plans", None)
        self.__class__ = _table.TableEncoder
        return self.read(X)

    @property
    def columns_(self) -> Bunch:
        words = {"numbers": "number", "dates": "date", "text": "category", "empty": "drop"}
        kinds = [words[plan["kind"]] for plan in self._plans]
        return Bunch(name=self.column_names, kind=kinds, note=[""] * len(kinds))

    def transform(self, X: Table) -> np.ndarray:
        if self._is_clean(X) and not hasattr(self, "feature_names_in_"):
            return as_native(X)
        natives = self.select(X, range(len(self._plans))).values()
        pairs = zip(zip(self._names, natives, strict=True), self._plans, strict=True)
        return as_native(
            np.hstack([_encode(name, _read(name, one), plan) for (name, one), plan in pairs])
        )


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
    # A batch in which a column is all gaps may give it any type.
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
    """Text for each value, alike for 1, 1.0 and "1", since a gap turns integers into floats."""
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
