"""Repeated rows, which must not be on both sides of a split."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from consensio._data.kinds import are_distinct_integers
from consensio._parsing.column import STRINGS, Column

_MIN_DISTINCT_ROWS = 20
# Equal rows are duplicates if fewer than this many such matches were to be expected by chance.
_CHANCE_MATCHES = 0.05
# A non-integer value seen once is taken as continuous: its chance of a match is multiplied by this.
_CONTINUOUS_CHANCE = 1e-3
# Repeated inputs are put down to chance if over this share of such rows disagree in the target.
_CONTRADICTED_SHARE = 1 / 3
# Jitter is at most this share of a column's spread, and must be in this share of the rows.
_MAX_JITTER, _MIN_JITTERED_SHARE = 1e-3, 0.02


def find_duplicates(columns: Iterable[Column], y: np.ndarray) -> np.ndarray | None:
    """For each row, the first row that it duplicates, or itself. None if there are no duplicates.

    Two rows are duplicates if all their inputs and targets are equal, identifiers and rounding
    aside, and such a match is unlikely by chance. In a small discrete table, equal rows are
    separate observations.
    """
    every = list(columns)
    *columns, target = _without_jitter(
        [*(c for c in every if not _is_identifier(c)), Column("y", y)]
    )
    inputs = _hash_inputs(columns, len(y))
    rows = _mixed(inputs, target)
    # If the inputs often repeat with other targets once identifiers (such as a date) are left out,
    # equal rows are separate observations and not duplicates.
    if np.diff(np.sort(rows)).all() or (len(columns) < len(every) and _inputs_recur(inputs, rows)):
        return None
    _, firsts, distinct = np.unique(rows, return_index=True, return_inverse=True)
    if len(firsts) < _MIN_DISTINCT_ROWS:
        return None
    log_matches = np.log(len(y)) + sum(_log_chances(column.take(firsts)) for column in columns)
    if recurring := _inputs_recur(inputs, rows):
        log_matches = np.maximum(log_matches, 0)
    # An equal target is further evidence of duplication only if the inputs do not determine it.
    if recurring or len(firsts) > 1.1 * len(np.unique(inputs)):
        log_matches = log_matches + _log_chances(target.take(firsts))
    duplicated = np.broadcast_to(log_matches < np.log(_CHANCE_MATCHES), firsts.shape)
    originals = np.where(duplicated[distinct], firsts[distinct], np.arange(len(y)))
    return originals if (originals != np.arange(len(y))).any() else None


def _is_identifier(column: Column) -> bool:
    """Whether the column differs in every row, and is not a measurement."""
    if column.codes is not None:
        return len(column.values) == len(column) and STRINGS in column.holds
    values = column.values
    return are_distinct_integers(values.view(np.int64) if values.dtype.kind == "M" else values)


def _without_jitter(columns: list[Column]) -> list[Column]:
    """The columns with near-duplicates made equal: rows far closer than neighbours usually are."""
    real = [
        place
        for place, one in enumerate(columns)
        if one.values.dtype.kind == "f"
        and (np.nan_to_num(one.values[:500], posinf=0, neginf=0) % 1).any()
    ]
    if not real:
        return columns
    n_rows, random = len(columns[0]), np.random.default_rng(0)
    exact = _hash_inputs((one for place, one in enumerate(columns) if place not in real), n_rows)
    scales = [_spread(columns[place].values) for place in real]

    def standard(number: int, rows: np.ndarray | slice) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.nan_to_num(columns[real[number]].values[rows] / scales[number]).clip(
                -1e9, 1e9
            )

    # Close rows are close in any projection, so they are neighbours once sorted by one.
    direction = random.uniform(1, 2, min(len(real), 4))
    along = direction @ [standard(number, slice(None)) for number in range(len(direction))]
    order = np.lexsort((along, exact))
    tolerance, firsts = min(_MAX_JITTER, 0.01 * n_rows ** (-1 / len(real))), np.arange(n_rows)
    for lag in (3, 2, 1):
        pairs = np.array([order[:-lag], order[lag:]])
        pairs = pairs[:, exact[pairs[0]] == exact[pairs[1]]]
        for number in range(len(real)):
            pairs = pairs[:, np.abs(np.diff(standard(number, pairs), axis=0)[0]) <= tolerance]
        firsts[pairs[1]] = pairs[0]
    while (firsts[firsts] != firsts).any():
        firsts = firsts[firsts]
    moved = np.flatnonzero(firsts != np.arange(n_rows))
    before = _hash_inputs((columns[place].take(moved) for place in real), len(moved))
    after = _hash_inputs((columns[place].take(firsts[moved]) for place in real), len(moved))
    if np.count_nonzero(before != after) < _MIN_JITTERED_SHARE * n_rows:
        return columns
    return [one.take(firsts) if place in real else one for place, one in enumerate(columns)]


def _spread(values: np.ndarray) -> float:
    """Half the distance between the outer deciles of the distinct values."""
    distinct = np.unique(values[:: len(values) // 2000 + 1].astype(float))
    distinct = np.append(distinct[np.isfinite(distinct)], 0.0)[
        : max(np.isfinite(distinct).sum(), 1)
    ]
    return float(distinct[-1 - len(distinct) // 10] / 2 - distinct[len(distinct) // 10] / 2) or 1.0


def find_equal_inputs(columns: Iterable[Column], n_rows: int) -> np.ndarray | None:
    """For each row, the first row with the same inputs. None if all rows differ."""
    inputs = _hash_inputs(columns, n_rows)
    if np.diff(np.sort(inputs)).all():
        return None
    _, firsts, distinct = np.unique(inputs, return_index=True, return_inverse=True)
    return firsts[distinct]


def equal_rows_are_duplicates(sample: Iterable[Column], y: np.ndarray, n_rows: int) -> bool:
    """Whether a typical row is unlikely to match another by chance, judged from a sample."""
    columns, target = list(sample), Column.of_array("y", y)
    few = slice(None, None, 1 + len(y) // 5000)
    log_matches = np.log(n_rows) + sum(_log_chances(column.take(few)) for column in columns)
    inputs = _hash_inputs(columns, len(y))
    if _inputs_recur(inputs, _mixed(inputs, target)):
        log_matches = np.maximum(log_matches, 0) + _log_chances(target.take(few))
    return bool(np.median(log_matches) < np.log(_CHANCE_MATCHES))


def _inputs_recur(inputs: np.ndarray, rows: np.ndarray) -> bool:
    """Whether equal inputs often have different targets, which duplication cannot cause.

    This detects dependent columns, such as one day's prices, which match by chance far more often
    than the product of their frequencies suggests.
    """
    by_inputs, by_row = _count_equal(inputs), _count_equal(rows)
    return bool(np.sum(by_inputs > by_row) > _CONTRADICTED_SHARE * np.sum(by_inputs > 1))


def _count_equal(hashes: np.ndarray) -> np.ndarray:
    _, inverse, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    return counts[inverse]


def _hash_inputs(columns: Iterable[Column], n_rows: int) -> np.ndarray:
    return reduce(_mixed, columns, np.zeros(n_rows, np.uint64))


def _mixed(hashes: np.ndarray, column: Column) -> np.ndarray:
    """Mix one more column into the rows' hashes. A collision merely puts two rows in one fold."""
    values = column.per_row_ids()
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
