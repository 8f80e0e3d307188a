"""Repeated rows, which must not be on both sides of a split."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from consensio._parsing.column import Column

_MIN_DISTINCT_ROWS = 20
# Equal rows are duplicates if fewer than this many such matches were to be expected by chance.
_CHANCE_MATCHES = 0.05
# A non-integer value seen once is taken as continuous: its chance of a match is multiplied by this.
_CONTINUOUS_CHANCE = 1e-3
# Inputs recur by chance if this share of the rows with repeated inputs meet another target there.
_CONTRADICTED_SHARE = 1 / 3


def find_duplicates(columns: Iterable[Column], y: np.ndarray) -> np.ndarray | None:
    """For each row, the first row that it duplicates, or itself. None if there are no duplicates.

    Two rows are duplicates if all their inputs and targets are equal, and such a match is
    unlikely by chance. In a small discrete table, equal rows are separate observations.
    """
    columns, target = list(columns), Column("y", y)
    inputs = _hash_inputs(columns, len(y))
    rows = _mixed(inputs, target)
    if np.diff(np.sort(rows)).all():
        return None
    _, firsts, distinct = np.unique(rows, return_index=True, return_inverse=True)
    if len(firsts) < _MIN_DISTINCT_ROWS:
        return None
    log_matches = np.log(len(y)) + sum(_log_chances(column.take(firsts)) for column in columns)
    if recurring := _inputs_recur(inputs, rows):
        log_matches = np.maximum(log_matches, 0)
    # A target that the inputs determine is bound to match when they do.
    if recurring or len(firsts) > 1.1 * len(np.unique(inputs)):
        log_matches = log_matches + _log_chances(target.take(firsts))
    duplicated = np.broadcast_to(log_matches < np.log(_CHANCE_MATCHES), firsts.shape)
    originals = np.where(duplicated[distinct], firsts[distinct], np.arange(len(y)))
    return originals if (originals != np.arange(len(y))).any() else None


def find_equal_inputs(columns: Iterable[Column], n_rows: int) -> np.ndarray | None:
    """For each row, the first with the same inputs. None if all differ."""
    inputs = _hash_inputs(columns, n_rows)
    if np.diff(np.sort(inputs)).all():
        return None
    _, firsts, distinct = np.unique(inputs, return_index=True, return_inverse=True)
    return firsts[distinct]


def equal_rows_are_duplicates(sample: Iterable[Column], y: np.ndarray, n_rows: int) -> bool:
    """Whether a typical row would seldom meet its equal by chance, judged from a sample."""
    columns, target = list(sample), Column.of_array("y", y)
    few = slice(None, None, 1 + len(y) // 5000)
    log_matches = np.log(n_rows) + sum(_log_chances(column.take(few)) for column in columns)
    inputs = _hash_inputs(columns, len(y))
    if _inputs_recur(inputs, _mixed(inputs, target)):
        log_matches = np.maximum(log_matches, 0) + _log_chances(target.take(few))
    return bool(np.median(log_matches) < np.log(_CHANCE_MATCHES))


def _inputs_recur(inputs: np.ndarray, rows: np.ndarray) -> bool:
    """Whether equal inputs often have different targets, which duplication cannot cause.

    Columns that vary together, as one day's prices do, match far more often than independent ones.
    """
    by_inputs, by_row = _count_equal(inputs), _count_equal(rows)
    return bool(np.sum(by_inputs > by_row) > _CONTRADICTED_SHARE * np.sum(by_inputs > 1))


def _count_equal(hashes: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[inverse]


def _hash_inputs(columns: Iterable[Column], n_rows: int) -> np.ndarray:
    return reduce(_mixed, columns, np.zeros(n_rows, np.uint64))


def _mixed(hashes: np.ndarray, column: Column) -> np.ndarray:
    """The rows' hashes with one more column mixed in. A collision only joins two rows' folds."""
    values = column.values if column.codes is None else column.codes
    bits = float_bits(values) if values.dtype.kind == "f" else values.astype(np.uint64, copy=False)
    return hash_step(hashes, bits)


def float_bits(values: np.ndarray) -> np.ndarray:
    """The bits of each value as a float64, with one pattern for NaN and one for 0.0 and -0.0."""
    return np.where(np.isnan(values), np.nan, values.astype(float) + 0.0).view(np.uint64)


def hash_step(hashes: np.ndarray, values: np.ndarray | int) -> np.ndarray:
    """One round of a multiplicative hash, on uint64."""
    hashes = (hashes ^ values) * np.uint64(0x9E3779B97F4A7C15)
    return hashes ^ hashes >> np.uint64(32)


def _log_chances(column: Column) -> np.ndarray:
    """The log probability that another row has each row's value."""
    column = column.as_objects()
    counts = np.bincount(column.per_row(np.arange(len(column.values))))
    fractional = [isinstance(v, float | np.floating) and not v.is_integer() for v in column.values]
    chances = counts / len(column) * np.where((counts == 1) & fractional, _CONTINUOUS_CHANCE, 1)
    return column.per_row(np.log(chances))
