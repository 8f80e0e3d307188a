"""Starting centres for k-means and for mixtures."""

import math

import numpy as np
from scipy import sparse

from consensio._consensio_native import kmeans as native
from consensio.cluster._divergence import native_divergence
from consensio.cluster._points import Points, Survey

# How far a seed is kept from a column's extreme, as a share of the way to the next value.
_MARGIN = 0.3
_MARGIN_ROWS = 1024
_LLOYD_STEPS = 2
# Merging compares every pair of clusters in every column.
_MOST_MERGED = 512
_MOST_MERGED_TERMS = 2**26
_CORESET_ROWS = 10_000
_CORESET_ROWS_PER_SEED = 50


def random_seeds(points: Points, survey: Survey, count: int, seed: int) -> np.ndarray:
    """Rows drawn by weight, none twice."""
    shares = None if points.weights is None else points.weights / points.weights.sum()
    rows = np.random.default_rng(seed).choice(points.shape[0], count, replace=False, p=shares)
    return points.take(rows).clip(*_seed_bounds(points, survey))


def plus_plus_seeds(
    points: Points, survey: Survey, origin: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Greedy k-means++."""
    return points.plus_plus((origin, survey.mean, *_seed_bounds(points, survey)), count, seed)


def merged_seeds(
    points: Points, survey: Survey, origin: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """About four times as many clusters as wanted, merged by Ward's criterion in two stages.

    Where a row's noise is as large as the gaps between clusters, as with small counts, k-means++
    alone often leaves a cluster without a seed.
    """
    affordable = min(_MOST_MERGED, math.isqrt(_MOST_MERGED_TERMS // points.shape[1]))
    most = min(4 * count + 2, affordable, points.count_weighted())
    if most <= count:
        return plus_plus_seeds(points, survey, origin, count, seed)
    random, bounds = np.random.default_rng(seed), _seed_bounds(points, survey)
    points = _coreset(points, survey, max(_CORESET_ROWS, _CORESET_ROWS_PER_SEED * most), random)
    centers = points.plus_plus((origin, survey.mean, *bounds), most, seed)
    for kept in (2 * count + 2, count):
        means, sizes = _improve(points, survey, origin, centers, bounds)
        centers = native.merge_down(native_divergence(points.divergence), means, sizes, kept)
    return _improve(points, survey, origin, centers, bounds)[0].clip(*bounds)


def _improve(
    points: Points,
    survey: Survey,
    origin: np.ndarray,
    means: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray]:
    """The means and sizes after a few Lloyd steps, each from centres within `bounds`."""
    for _ in range(_LLOYD_STEPS):
        sums = points.sums(origin, means.clip(*bounds))
        means, sizes = means_of(sums, survey, origin, means), sums[:, -1].copy()
    return means, sizes


def means_of(sums: np.ndarray, survey: Survey, origin: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The means that `Points.sums` describes. A cluster with no weight keeps its `old` one."""
    sizes = sums[:, -1:]
    offsets = np.divide(sums[:, :-1], sizes, out=old - origin, where=sizes > 0)
    return (origin + offsets).clip(survey.low, survey.high)


def _seed_bounds(points: Points, survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """Each column's range, narrowed so that no seed lies on the domain's boundary.

    Under "gkl" a zero in a centre is infinitely far from any row that is positive there, so such
    rows could never join it. Each extreme moves part of the way to the column's next value, or to
    its mean if that is nearer. Moving whole rows toward the mean would blur clusters of small
    counts in a column that also has large ones.
    """
    low, high, mean = survey.low, survey.high, survey.mean
    if points.divergence == "euclidean":
        return low, high
    if sparse.issparse(points.X):
        values, columns, above, below = points.X.data, points.X.indices, mean.copy(), high
        np.minimum.at(above, columns, np.where(values > low[columns], values, np.inf))
    else:
        rows = points.X[:: 1 + points.shape[0] // _MARGIN_ROWS]
        above = np.minimum(mean, np.where(rows > low, rows, np.inf).min(axis=0))
        below = np.maximum(mean, np.where(rows < high, rows, -np.inf).max(axis=0))
    return low + _MARGIN * (above - low), high - _MARGIN * (high - below)


def _coreset(points: Points, survey: Survey, size: int, random: np.random.Generator) -> Points:
    """A weighted sample that keeps small, distant clusters (Bachem, Lucic and Krause, 2018).

    Half of the draws follow the weights, and half weight times divergence from the mean.
    """
    if points.count_weighted() <= 2 * size:
        return points
    weights = np.ones(points.shape[0]) if points.weights is None else points.weights
    costs = weights * points.pairwise(survey.mean[None], inside=True)[:, 0]
    shares = weights / weights.sum()
    if 0 < costs.sum() < np.inf:
        shares = (shares + costs / costs.sum()) / 2
    rows = np.sort(random.choice(len(shares), size, p=shares))
    return Points(points.X[rows], points.divergence, weights[rows] / (size * shares[rows]))
