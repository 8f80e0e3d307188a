"""Rows of a spreadsheet that are not observations: empty rows, and a row of totals."""

import contextlib
import warnings

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.inputs import Table, count_rows, take_rows
from consensio._data.formats import infer_number_format
from consensio._parsing.column import NUMBERS, STRINGS, Column, TableWarning
from consensio._parsing.containers import native_columns, read_column
from consensio._parsing.numbers import NumberFormat, may_be_number

_MIN_ROWS = 6
# Totals are first looked for among this many rows at each end.
_END_ROWS = 24
# A total may differ from the sum by this share, since it was computed before the rows were rounded.
_TOLERANCE = 1e-3


def rows_to_learn_from(X: Table, y: ArrayLike) -> np.ndarray | None:
    """All rows but the empty ones and a first or last row of totals. None if no row is dropped.

    Invalid input also gives None, so that later checks refuse it with their own messages.
    """
    n_rows = count_rows(X)
    try:
        target = Column.of_array("y", y)
        if n_rows < _MIN_ROWS or len(target) != n_rows:
            return None
        rows = np.setdiff1d(np.arange(n_rows), empty := _empty_rows(X, target), True)
        totals = find_totals(X, rows, target)
    except (TypeError, ValueError):
        return None
    if len(empty) and len(rows):
        _warn(f"{len(empty)} empty row(s), such as row {empty[0]}, were left out. Drop them.")
    if totals is not None:
        _warn(
            f"Row {totals} was left out, since it looks like a row of totals: its numbers are the "
            "sums of the other rows'. Drop it from X and y."
        )
        rows = rows[rows != totals]
    return rows if 0 < len(rows) < n_rows else None


def _warn(message: str) -> None:
    warnings.warn(message, TableWarning, stacklevel=6)


def _columns(X: Table, rows: np.ndarray) -> list[Column]:
    """The columns that can be read, for these rows. The user may have dropped the others."""
    columns = []
    for name, native in native_columns(take_rows(X, rows)).items():
        with contextlib.suppress(TypeError):
            columns.append(read_column(name, native))
    return columns


def _empty_rows(X: Table, target: Column) -> np.ndarray:
    rows = np.flatnonzero(target.per_row(target.missing))
    columns = _columns(X, rows) if len(rows) else []
    # With one column, a missing value beside a missing target may well be chance.
    if len(columns) < 2:
        return rows[:0]
    return rows[np.all([column.per_row(column.missing) for column in columns], axis=0)]


def find_totals(X: Table, rows: np.ndarray, *targets: Column) -> int | None:
    """The first or the last of these rows, if it holds the totals of the others."""
    if len(rows) < _MIN_ROWS:
        return None
    ends = np.union1d(rows[:_END_ROWS], rows[-_END_ROWS:])
    few = _as_numbers([*_columns(X, ends), *(one.take(ends) for one in targets)])
    for end in (-1, 0):
        sizes, others = np.abs(few[end]), np.abs(np.delete(few, end, axis=0))
        large = sizes > 2 * np.fmax.reduce(others, axis=0)
        # A total stands far out in most of its columns. Only then is the whole table read.
        if large.any() and 4 * large.sum() >= np.count_nonzero(sizes > 0):
            every = _as_numbers([*_columns(X, rows), *(one.take(rows) for one in targets)])
            if _are_totals(every[end], every[:-1] if end else every[1:]):
                return int(rows[end])
    return None


def _as_numbers(columns: list[Column]) -> np.ndarray:
    """The columns that hold numbers, natively or as text, as a (rows, columns) matrix."""
    found = [np.full(len(columns[0]), np.nan)]
    for column in columns:
        if column.holds == {NUMBERS}:
            found.append(column.per_row(NumberFormat().read(column)))
        elif STRINGS in column.holds <= {NUMBERS, STRINGS} and column.mostly(may_be_number):
            found.append(column.per_row(infer_number_format(column)[0].read(column)))
    return np.column_stack(found)


@np.errstate(all="ignore")
def _are_totals(row: np.ndarray, others: np.ndarray) -> bool:
    """Whether at least half of the row's numbers are sums or means, and one is clearly a sum."""
    sums, counts = np.nansum(others, axis=0), np.isfinite(others).sum(axis=0)
    filled = np.isfinite(row) & (counts > 0)
    summed = filled & np.isclose(row, sums, _TOLERANCE, 0)
    averaged = filled & np.isclose(row, sums / counts, 10 * _TOLERANCE, 0)
    # A total must exceed twice the largest entry, or the end of 1, 1, 2, 4, 8 would pass for one.
    sure = summed & (np.abs(row) > 2 * np.fmax.reduce(np.abs(others), axis=0))
    return bool(sure.any() and 2 * (summed | averaged).sum() >= filled.sum())
