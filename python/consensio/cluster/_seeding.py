"""Starting centres for k-means and for mixtures."""

import math

import numpy as np
from scipy import sparse

from consensio._consensio_native import cluster as native
from consensio.cluster._divergence import native_divergence
from consensio.cluster._points import Mixture, Points, Survey

# How far a seed is kept from a column's extreme, as a share of the way to the next value.
_MARGIN = 0.3
_MARGIN_ROWS = 1024
_EM_STEPS = 3
# At 0, merging would lower the inertia alone, and at 1 raise the classification likelihood.
_ENTROPY_SHARE = 0.5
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
    alone often leaves a cluster without a seed. Each stage first takes a few steps of EM, which
    unlike Lloyd's allows for clusters of unequal size.
    """
    affordable = min(_MOST_MERGED, math.isqrt(_MOST_MERGED_TERMS // points.shape[1]))
    most = min(4 * count + 2, affordable, points.count_weighted())
    if most <= count:
        return plus_plus_seeds(points, survey, origin, count, seed)
    random, bounds = np.random.default_rng(seed), _seed_bounds(points, survey)
    points = _coreset(points, survey, max(_CORESET_ROWS, _CORESET_ROWS_PER_SEED * most), random)
    centers = points.plus_plus((origin, survey.mean, *bounds), most, seed)
    labels = points.predict(origin, centers)
    # A cell's expected divergence from its mean is about φ / 2 in every family.
    inertia = max(points.inertia(centers, labels), 1e-20 * points.scatter(survey.mean)) or 1.0
    dispersion = max(2 * inertia / (points.total_weight() * points.shape[1]), 1e-300)

    def improved(means: np.ndarray, sizes: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        for _ in range(steps):
            sums = points.soft_sums(origin, Mixture(means.clip(*bounds), sizes, dispersion))[0]
            means, sizes = means_of(sums, survey, origin, means), sums[:, -1].copy()
        return means, sizes

    clusters, divergence = (centers, np.ones(most)), native_divergence(points.divergence)
    for kept in (2 * count + 2, count):
        means, sizes = improved(*clusters, _EM_STEPS)
        clusters = native.merge_down(divergence, means, sizes, _ENTROPY_SHARE * dispersion, kept)
    return improved(*clusters, 2 * _EM_STEPS)[0].clip(*bounds)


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
