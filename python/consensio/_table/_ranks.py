"""Midranks of columns, kept as a bounded table of quantiles."""

import numpy as np

from consensio._consensio_native import ranks as native
from consensio._core import as_native, thread_count


def rank_table(
    X: np.ndarray, weights: np.ndarray | None = None, n_knots: int = 256
) -> tuple[np.ndarray, np.ndarray]:
    """Rising values of each column and their midranks in (0, 1), both (columns, knots).

    A column with at most `n_knots` distinct values is exact. Short rows repeat their last entry.
    """
    if weights is not None and not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    columns = [_column_table(column, weights, n_knots) for column in X.T]
    width = max(len(knots) for knots, _ in columns)
    table = np.empty((2, len(columns), width))
    for index, column in enumerate(columns):
        table[:, index] = column[:, np.minimum(np.arange(width), column.shape[1] - 1)]
    return table[0], table[1]


def _column_table(column: np.ndarray, weights: np.ndarray | None, n_knots: int) -> np.ndarray:
    if weights is None:
        values, mass = np.unique(column, return_counts=True)
    else:
        values, positions = np.unique(column, return_inverse=True)
        mass = np.bincount(positions, weights)
    cumulative = np.cumsum(mass)
    table = np.stack([values, (cumulative - mass / 2) / cumulative[-1]])
    if len(values) <= n_knots:
        return table
    kept = np.searchsorted(cumulative, np.linspace(0, cumulative[-1], n_knots))
    return table[:, np.unique(kept)]


def to_ranks(X: np.ndarray, table: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Each value's midrank: linear between the table's knots, and constant beyond them."""
    knots, ranks = table
    return native.transform(as_native(X), as_native(knots), as_native(ranks), thread_count())
