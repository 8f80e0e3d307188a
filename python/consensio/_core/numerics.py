"""Weighted statistics that cannot overflow, and sums that round alike in any batch of rows."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


def as_native(values: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """`values` as an aligned, C-ordered array for the Rust core, copied only if necessary."""
    array = np.asarray(values, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def unit_weights(weights: np.ndarray | None, n_rows: int) -> np.ndarray:
    """Weights whose positive ones average 1, so that a penalty means the same in any unit."""
    if weights is None:
        return np.ones(n_rows)
    # A positive weight must not underflow to zero.
    positive = weights > 0
    return np.maximum(weights / weights[positive].mean(), np.finfo(float).tiny * positive)


def center_and_spread(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means and standard deviations along the rows, safe at any magnitude."""
    units, shares = power_of_two_near(values), weights / weights.sum()
    offsets = values / units
    # Subtracting one of the rows first makes a constant column centre to exactly zero.
    anchor = offsets[shares.argmax()].copy()
    offsets -= anchor
    mean = np.einsum("n,n...->...", shares, offsets)
    offsets -= mean
    variance = np.einsum("n,n...,n...->...", shares, offsets, offsets)
    return (anchor + mean) * units, np.sqrt(variance) * units


def power_of_two_near(values: np.ndarray) -> np.ndarray:
    """A power of two near each column's largest magnitude, to rescale it without rounding."""
    return np.ldexp(1.0, np.frexp(np.maximum(values.max(axis=0), -values.min(axis=0)))[1] - 1)


def weighted_quantile(values: NDArray, level: float, weights: NDArray | None = None) -> float:
    """The least value with at least this share of the weight at or below it."""
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def typical_error(residuals: NDArray, weights: NDArray | None) -> float:
    """The median absolute residual, or the mean where most are zero. It is always positive."""
    sizes = np.abs(residuals)
    return weighted_quantile(sizes, 0.5, weights) or float(np.average(sizes, weights=weights)) or 1


def first_unless_beaten(losses: NDArray) -> int:
    """The index of the candidate with the least total loss, from losses of (candidates, rows).

    Every candidate but the first is penalised by one standard error of its difference from it.
    """
    excess = losses - losses[0]
    return int(np.argmin(excess.sum(axis=1) + np.hypot.reduce(excess, axis=1, initial=0)))


def subsample(n_rows: int, most: int, random: np.random.Generator) -> np.ndarray:
    if n_rows <= most:
        return np.arange(n_rows)
    return np.sort(random.choice(n_rows, most, replace=False))


def rebuild(factors: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """The product of factors and loadings. It avoids BLAS, whose rounding depends on the batch."""
    return np.einsum("...d,ud->...u", as_native(factors), as_native(loadings))


def mix(scores: np.ndarray, mixing: np.ndarray | None) -> np.ndarray:
    """Apply matrix scaling to the scores. The last column of `mixing` holds the intercepts."""
    return scores if mixing is None else rebuild(scores, mixing[:, :-1]) + mixing[:, -1]
