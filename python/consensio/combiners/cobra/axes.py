"""From predictions and inputs to the points between which distances are taken."""

import numpy as np
from numpy.typing import ArrayLike

from consensio._core.numerics import center_and_spread
from consensio._data.scaling import rank_table, relevance
from consensio._model.kernel_sums import Axes, RankAxes, place
from consensio._model.scaling import to_ranks

# Farther out than this many times the data's extent, rounding hides which row is the nearest.
_HORIZON = 1e9
_LARGEST_UNSCALED = 1e100


def fit_axes(
    values: np.ndarray,
    center: ArrayLike,
    unit: ArrayLike,
    factors: ArrayLike,
    reach: float = _HORIZON,
) -> Axes:
    """(values - center) / unit * factors, without the columns whose factor is zero.

    New values are clipped once they lie `reach` times the data's extent outside it.
    """
    center, unit, factors = (np.broadcast_to(v, values.shape[1]) for v in (center, unit, factors))
    columns = np.flatnonzero(factors)
    unit = np.where(unit > 0, unit, 1.0)
    axes: Axes = {
        "columns": columns,
        "center": center[columns],
        "unit": unit[columns],
        "factors": factors[columns],
        "bounds": np.array([[-_LARGEST_UNSCALED], [_LARGEST_UNSCALED]]),
    }
    ends = place(axes, np.stack([values.min(axis=0), values.max(axis=0)]))
    margin = reach * ((ends[1] - ends[0]).max() or _LARGEST_UNSCALED / _HORIZON)
    return axes | {"bounds": ends + np.array([[-margin], [margin]])}


def unscaled_axes(values: np.ndarray) -> Axes:
    size = max(values.max(), -values.min())
    if size > _LARGEST_UNSCALED or 0 < size < 1 / _LARGEST_UNSCALED:
        raise ValueError(
            f"With scale=None, values of size {size:g} have distances that float64 cannot hold. "
            "Keep the default scale, or change their unit."
        )
    return fit_axes(values, 0.0, 1.0, 1.0)


def standard_axes(
    values: np.ndarray, weights: np.ndarray, importance: np.ndarray | float = 1.0
) -> Axes:
    """Each column standardised and multiplied by `importance`; the mean squared distance is 1."""
    center, spread = center_and_spread(values, weights)
    factors = (spread > 0) * importance
    if not factors.any():
        return fit_axes(values, center, 1.0, np.arange(values.shape[1]) == 0)
    return fit_axes(values, center, spread, factors / np.sqrt(2 * np.sum(factors**2)))


def common_axes(
    values: np.ndarray, weights: np.ndarray, center: ArrayLike, shares: np.ndarray
) -> Axes:
    """One unit for all columns, times the root of `shares`; the mean squared distance is 1."""
    used = np.flatnonzero(shares)
    spreads = center_and_spread(values[:, used], weights)[1]
    unit = np.hypot.reduce(spreads * np.sqrt(2 * shares[used]), initial=0.0)
    return fit_axes(values, center, unit, np.sqrt(shares))


def directions(points: np.ndarray) -> np.ndarray:
    """Points whose squared distances are the cosine distances of those given."""
    largest = np.abs(points).max(axis=1, keepdims=True)
    # A zero vector gets an axis of its own, at distance 1 from every other.
    scaled = np.hstack([points / np.where(largest > 0, largest, 1.0), largest == 0])
    return scaled / np.sqrt(2 * np.einsum("nd,nd->n", scaled, scaled))[:, None]


def fit_rank_axes(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, most_columns: int
) -> RankAxes:
    """Ranks of the inputs that say most about `targets`, each times its relevance^¼."""
    knots, ranks = table = rank_table(inputs, weights)
    ranked = to_ranks(inputs, table)
    shares = relevance(ranked, targets, weights)
    kept = np.sort(np.argsort(-shares, kind="stable")[:most_columns])
    axes = standard_axes(ranked[:, kept], weights, shares[kept] ** 0.25)
    return RankAxes(**axes, inputs=kept, knots=knots[kept], ranks=ranks[kept])
