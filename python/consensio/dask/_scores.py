"""R² and accuracy, with each block predicted where its targets are."""

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from consensio._core import Table, distinct_labels, read_target
from consensio._table import center_and_spread
from consensio.dask._partitions import Block, with_target
from consensio.dask._types import PerRow


def r_squared(model: BaseEstimator, X: Table, y: PerRow, sample_weight: PerRow | None) -> float:
    """By the law of total variance, in units of the largest spread so that no square overflows."""
    check_is_fitted(model)
    parts = np.array(with_target(X, y, sample_weight).reduce(_spreads, model))
    shares, unit = parts[:, 0] / parts[:, 0].sum(), parts[:, 2:].max() or 1.0
    between = center_and_spread(parts[:, 1], shares)[1]
    within, errors = shares @ (parts[:, 2:] / unit) ** 2
    variance = within + (between / unit) ** 2
    return float(1 - errors / variance if variance > 0 else errors == 0)


def _spreads(block: Block, model: BaseEstimator) -> list[tuple[float, ...]]:
    """The weight, the target's mean and standard deviation, and the root mean squared error."""
    y, weights = read_target(block.row_arrays["y"], len(block.rows)), block.weights_or_ones
    errors = y - model.predict(block.X)
    if not (counted := weights > 0).any():
        return []
    means, spreads = center_and_spread(np.column_stack([y, errors])[counted], weights[counted])
    return [(weights.sum(), means[0], spreads[0], np.hypot(means[1], spreads[1]))]


def accuracy(model: BaseEstimator, X: Table, y: PerRow, sample_weight: PerRow | None) -> float:
    check_is_fitted(model)
    right, weight = with_target(X, y, sample_weight).reduce(_count_right, model)
    return float(right / weight)


def _count_right(block: Block, model: BaseEstimator) -> np.ndarray:
    labels, codes = distinct_labels(block.row_arrays["y"], len(block.rows))
    weights = block.weights_or_ones
    return np.array([weights @ (model.predict(block.X) == labels[codes]), weights.sum()])
