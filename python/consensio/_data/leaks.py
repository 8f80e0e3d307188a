"""Target leakage: columns that reveal the target, as no column of a new row will."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from consensio._core.numerics import power_of_two_near, subsample
from consensio._data.encoding import RawTable
from consensio._data.kinds import CATEGORY, NUMBER, are_distinct_integers
from consensio._data.target import Target
from consensio._model.encoder import warn_of_column

_MIN_ROWS, _MAX_ROWS = 20, 2000
# A column that repeats the target may have been rounded, or kept in single precision.
_COPY_CORRELATION = 1 - 1e-5


def with_leaks_noted(
    raw: RawTable, target: Target, counted: np.ndarray, keys: Collection[int | None]
) -> RawTable:
    """Warn of columns that leak the target, and note them in the table.

    `target` covers the `counted` rows, and `keys` are the positions of the time and the subject.
    """
    if len(counted) < _MIN_ROWS:
        return raw
    readings, leaks = list(raw.readings), []
    some = subsample(len(counted), _MAX_ROWS, np.random.default_rng(0))
    few = Target(target.y[some], target.n_classes, target.weights[some], None, list)
    for position, whole in raw.columns.items():
        reading, name = raw.readings[position], raw.names[position]
        if reading.kind not in (NUMBER, CATEGORY) or reading.width:
            continue
        column = whole.take(counted[some])
        values = column.per_row_ids()
        if reading.kind == NUMBER and reading.format is not None:
            values = column.per_row(reading.format.read(column))
        if _gives_classes(values, few) if few.n_classes else _is_multiple(values, few.y):
            fault = "is the target itself, or follows from it exactly"
        elif position not in keys and _counts_rows(values, len(counted)) and few.follows(values):
            fault = "numbers the rows, and predicts the target only if they were sorted by it"
        else:
            continue
        warn_of_column(
            f"Column {name!r} {fault}. If new rows will not have it so, the model will do far "
            f"worse than it claims: drop it with columns={{{name!r}: 'drop'}}."
        )
        readings[position] = reading.noting(f"it {fault}")
        leaks.append(position)
    return replace(raw, readings=readings, leaks=leaks)


def _gives_classes(values: np.ndarray, target: Target) -> bool:
    """Whether the values map one to one onto the classes."""
    labels, firsts, classes = np.unique(target.y, return_index=True, return_inverse=True)
    by_class = values[firsts]
    matches = (values == by_class[classes]) | (values != values) & (by_class != by_class)[classes]
    return bool(matches.all()) and 1 < len(np.unique(by_class)) == len(labels) < len(values) / 3


def _is_multiple(values: np.ndarray, y: np.ndarray) -> bool:
    """Whether the values are a multiple of `y`, up to an added constant."""
    if values.dtype.kind != "f" or (known := np.isfinite(values)).mean() < 0.5:
        return False
    pair = np.column_stack([values[known], y[known]])
    pair /= power_of_two_near(pair)
    return bool(np.ptp(pair, axis=0).all() and abs(np.corrcoef(pair.T)[0, 1]) > _COPY_CORRELATION)


def _counts_rows(values: np.ndarray, n_rows: int) -> bool:
    """Whether the values look like row numbers, some of which a train-test split may have taken."""
    if values.dtype.kind != "f" or not are_distinct_integers(values):
        return False
    return bool(0 <= values.min() < n_rows / 5 and values.max() < 3 * n_rows)
