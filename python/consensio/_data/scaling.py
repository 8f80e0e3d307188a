"""Learning each column's ranks, scale and relevance to the target."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from consensio._core.numerics import center_and_spread, power_of_two_near
from consensio._core.threads import serial_blas
from consensio._model.scaling import Scaling

_TAIL = 0.005

_HINGES = np.array([0.0, 0.25, 0.5, 0.75])
# The shares only guide sampling and distances, so a fit of limited size is accurate enough.
_MAX_ROWS = 10_000
_MAX_COLUMNS = 128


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


def fit_scaling(
    values: np.ndarray, weights: np.ndarray, table: tuple[np.ndarray, np.ndarray], *, clip: bool
) -> Scaling:
    """Fit the centre and scale of each feature. `table` is the `rank_table` of the values."""
    knots, ranks = table
    least, most = knots[:, 0], knots[:, -1]
    binary = ((knots == least[:, None]) | (knots == most[:, None])).all(axis=1)
    low = np.where(ranks >= _TAIL, knots, most[:, None]).min(axis=1)
    high = np.where(ranks <= 1 - _TAIL, knots, least[:, None]).max(axis=1)
    # A column that varies only in its tails is not winsorised, which would make it constant.
    bounds = np.where(low < high, [low, high], [least, most])
    bounds = bounds if clip else np.array([[-np.inf], [np.inf]])
    units = power_of_two_near(values.clip(*bounds))
    unscaled = Scaling(knots, ranks, binary, bool(clip), bounds, units, np.zeros(1), np.ones(1))
    raw = unscaled.ranks_and_values(values, unscaled.midranks(values))
    center, spread = center_and_spread(raw, weights)
    # Scale binary columns by half their range. At unit variance, a rare indicator would be huge and
    # so escape the penalty.
    spread = np.where(np.tile(binary, 2), np.ptp(raw, axis=0) / 2, spread)
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return replace(unscaled, center=center, gain=gain)


@serial_blas
def relevance(
    ranks: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Each column's share of the variance in an additive ridge fit on hinges of its ranks.

    `target` is (rows,) or (rows, outputs). The shares sum to 1.
    """
    rows = np.arange(len(ranks)) if weights is None else np.flatnonzero(weights)
    if len(rows) > _MAX_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MAX_ROWS, replace=False)
    mass = np.ones(len(rows)) if weights is None else weights[rows]
    mass = mass / mass.sum()
    outputs = target[rows].reshape(len(rows), -1)
    outputs = outputs / (np.abs(outputs).max() or 1.0)
    outputs = (outputs - mass @ outputs) * np.sqrt(mass)[:, None]
    parts = np.array_split(ranks[rows], -(-ranks.shape[1] // _MAX_COLUMNS), axis=1)
    variances = np.concatenate([_term_variances(part, outputs, mass) for part in parts])
    total = variances.sum()
    return variances / total if total > 0 else np.full(len(variances), 1 / len(variances))


def _term_variances(ranks: np.ndarray, outputs: np.ndarray, mass: np.ndarray) -> np.ndarray:
    n_columns, n_hinges = ranks.shape[1], len(_HINGES)
    design = np.maximum(ranks[:, :, None] - _HINGES, 0).reshape(len(ranks), -1)
    design -= mass @ design
    design *= np.sqrt(mass)[:, None]
    gram = design.T @ design
    factor = linalg.cho_factor(gram + 1e-3 * np.eye(len(gram)))
    slopes = linalg.cho_solve(factor, design.T @ outputs).reshape(n_columns, n_hinges, -1)
    own = np.einsum("jajb->jab", gram.reshape(n_columns, n_hinges, n_columns, n_hinges))
    return np.maximum(np.einsum("jao,jab,jbo->j", slopes, own, slopes), 0)
