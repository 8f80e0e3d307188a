"""Fitting k-means: choosing the initial centres, and running Lloyd's algorithm from them."""

import math
from typing import Literal, Protocol

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from consensio._consensio_native import cluster as native
from consensio._core.checks import Seed, draw_seed
from consensio._core.memory import check_room
from consensio.cluster.divergence import Divergence, native_divergence
from consensio.cluster.points import Mixture, Points, Solution, Survey

#: A way to draw the first centres, or the centres themselves.
Start = Literal["k-means++", "merged", "random"] | np.ndarray
# For the memory check: an iteration holds about this many arrays of the centres' size.
_COPIES_OF_CENTERS = 14

# How far a seed is kept from a column's extreme, as a share of the way to the next value.
_MARGIN = 0.3
_MARGIN_ROWS = 1024
_EM_STEPS = 3
# The weight of the cluster sizes' entropy in the cost of a merge. At 0 the cost is the rise in
# inertia, and at 1 it is the fall in classification log-likelihood.
_ENTROPY_SHARE = 0.5
# Merging compares every pair of clusters in every column, so these limits bound its cost.
_MAX_MERGED = 512
_MAX_MERGED_TERMS = 2**26
_CORESET_ROWS = 10_000
_CORESET_ROWS_PER_SEED = 50


class Clusterable(Protocol):
    """The methods that a fit needs, which `Points` and Dask's `RemotePoints` both have."""

    divergence: str | Divergence
    shape: tuple[int, int]
    dtype: np.dtype
    weighted: bool

    def survey(self) -> Survey: ...
    def count_weighted(self) -> int: ...
    def origin(self, survey: Survey) -> np.ndarray: ...
    def seeding_rows(self, n_clusters: int, random: np.random.RandomState) -> Points: ...
    def sums(self, origin: np.ndarray, centers: np.ndarray) -> np.ndarray: ...
    def scatter(self, center: np.ndarray) -> float: ...
    def lloyd(
        self, origin: np.ndarray, start: np.ndarray, stop: tuple[int, float], prune: bool | None
    ) -> Solution: ...


def fit_kmeans(
    points: Clusterable,
    n_clusters: int,
    start: Start,
    random_state: Seed = None,
    *,
    n_starts: int = 1,
    max_iter: int,
    tol: float = 0.0,
    prune: bool | None = None,
) -> Solution:
    """The best of `n_starts` runs of Lloyd's iteration. Some clusters may end with no rows."""
    random, survey = check_random_state(random_state), points.survey()
    check_fittable(points, survey, "n_clusters", n_clusters)
    origin = points.origin(survey)
    stop = max_iter, tol and tol * spread(points, survey, origin) / points.shape[1]

    def first_centers() -> np.ndarray:
        if isinstance(start, np.ndarray):
            return start
        rows = points.seeding_rows(n_clusters, random)
        if start == "random":
            return random_seeds(rows, survey, n_clusters, draw_seed(random))
        seeds = merged_seeds if start == "merged" else plus_plus_seeds
        return seeds(rows, survey, origin, n_clusters, draw_seed(random))

    solutions = (points.lloyd(origin, first_centers(), stop, prune) for _ in range(n_starts))
    return min(solutions, key=lambda solution: solution.inertia)


def check_fittable(points: Clusterable, survey: Survey, name: str, n_clusters: int) -> None:
    """Refuse too many clusters, or data whose squared differences would underflow.

    `name` is the parameter that error messages give for the number of clusters.
    """
    if points.count_weighted() < n_clusters:
        raise ValueError(
            f"n_samples={points.count_weighted()} should be >= {name}={n_clusters}, not "
            "counting rows of weight zero. Ask for fewer clusters."
        )
    check_room(
        _COPIES_OF_CENTERS * n_clusters * points.shape[1],
        f"{n_clusters} dense centres of {points.shape[1]} columns",
        "Ask for fewer clusters, or drop columns.",
    )
    widest = (survey.high / 2 - survey.low / 2).max()
    if points.divergence == "euclidean" and 0 < widest < 1e3 * np.sqrt(np.finfo(points.dtype).tiny):
        raise ValueError(
            f"The values differ by at most {2 * widest:g}, whose square vanishes in "
            f"{points.dtype}. Rescale the columns, for example with DomainScaler."
        )


def spread(points: Clusterable, survey: Survey, origin: np.ndarray) -> float:
    """The weighted mean divergence from the weighted mean."""
    mean, weight = survey.mean[None], float(points.shape[0])
    if points.weighted:
        sums = points.sums(origin, mean)
        mean, weight = means_of(sums, survey, origin, mean), sums[0, -1]
    return points.scatter(mean[0]) / weight


def random_seeds(points: Points, survey: Survey, count: int, seed: int) -> np.ndarray:
    """Draw seeds from the rows by weight, without replacement."""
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
    """Seed about four times too many clusters, and merge them by Ward's criterion in two stages.

    Where a row's noise is as large as the distances between clusters, as with small counts,
    k-means++ alone often leaves a cluster without a seed. Each stage first takes a few steps of EM,
    which unlike Lloyd's allows for clusters of unequal size.
    """
    affordable = min(_MAX_MERGED, math.isqrt(_MAX_MERGED_TERMS // points.shape[1]))
    most = min(4 * count + 2, affordable, points.count_weighted())
    if most <= count:
        return plus_plus_seeds(points, survey, origin, count, seed)
    random, bounds = np.random.default_rng(seed), _seed_bounds(points, survey)
    points = _coreset(points, survey, max(_CORESET_ROWS, _CORESET_ROWS_PER_SEED * most), random)
    centers = points.plus_plus((origin, survey.mean, *bounds), most, seed)
    labels = points.predict(origin, centers)
    # Estimate the dispersion φ from the inertia: an entry's expected divergence is about φ / 2.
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
    """Turn `Points.sums` into cluster means. A cluster with no weight keeps its `old` mean."""
    sizes = sums[:, -1:]
    offsets = np.divide(sums[:, :-1], sizes, out=old - origin, where=sizes > 0)
    return (origin + offsets).clip(survey.low, survey.high)


def _seed_bounds(points: Points, survey: Survey) -> tuple[np.ndarray, np.ndarray]:
    """The range of each column, narrowed so that no seed lies on the domain's boundary.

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
