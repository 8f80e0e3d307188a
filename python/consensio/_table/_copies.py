"""Repeated rows, which must not be on both sides of a split."""

from collections.abc import Iterable

import numpy as np

from consensio._table._columns import Column

_FEWEST_DISTINCT_ROWS = 20
# Equal rows are copies if fewer than this many such matches were to be expected by chance.
_CHANCE_MATCHES = 0.05
# A non-integer value seen once is taken as continuous: its chance of a match is multiplied by this.
_CONTINUOUS_CHANCE = 1e-3


def find_copies(columns: Iterable[Column], y: np.ndarray) -> np.ndarray | None:
    """For each row, the first row that it is a copy of, or itself. None if there are no copies.

    A copy is equal in every input and in the target, where independent columns would seldom have
    made it so. In a small discrete table, equal rows are separate observations.
    """
    columns, target = list(columns), Column("y", y)
    inputs = np.zeros(len(y), np.uint64)
    for column in columns:
        inputs = _mixed(inputs, column)
    rows = _mixed(inputs, target)
    if np.diff(np.sort(rows)).all():
        return None
    _, firsts, distinct = np.unique(rows, return_index=True, return_inverse=True)
    if len(firsts) < _FEWEST_DISTINCT_ROWS:
        return None
    # A target that the inputs determine is bound to match when they do.
    noisy = len(firsts) > 1.1 * len(np.unique(inputs))
    log_chances = sum(_log_chances(column.take(firsts)) for column in columns + [target] * noisy)
    copied = np.broadcast_to(np.log(len(y)) + log_chances < np.log(_CHANCE_MATCHES), firsts.shape)
    originals = np.where(copied[distinct], firsts[distinct], np.arange(len(y)))
    return originals if (originals != np.arange(len(y))).any() else None


def equal_rows_are_copies(sample: Iterable[Column], n_rows: int) -> bool:
    """Whether a typical row would seldom meet its equal by chance, judged from a sample."""
    few = (column.take(slice(None, None, 1 + len(column) // 5000)) for column in sample)
    log_chance = np.median(sum(map(_log_chances, few)))
    return bool(np.log(n_rows) + log_chance < np.log(_CHANCE_MATCHES))


def _mixed(hashes: np.ndarray, column: Column) -> np.ndarray:
    """The rows' hashes with one more column mixed in. A collision only joins two rows' folds."""
    values = column.values if column.codes is None else column.codes
    bits = float_bits(values) if values.dtype.kind == "f" else values.astype(np.uint64, copy=False)
    return mix(hashes, bits)


def float_bits(values: np.ndarray) -> np.ndarray:
    """The bits of each value as a float64, with one pattern for NaN and one for 0.0 and -0.0."""
    return np.where(np.isnan(values), np.nan, values.astype(float) + 0.0).view(np.uint64)


def mix(hashes: np.ndarray, values: np.ndarray | int) -> np.ndarray:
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
