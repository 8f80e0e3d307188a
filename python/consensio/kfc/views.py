"""The K step: drawing views, clustering them, and finding a row's clusters."""

import itertools
from collections import Counter
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

from consensio._core.checks import check_choice, check_count, draw_seed
from consensio._core.estimator import part
from consensio._core.numerics import as_native
from consensio._model.scaling import Scaling
from consensio.cluster.divergence import Divergence, read_divergences
from consensio.cluster.fitting import fit_kmeans
from consensio.cluster.points import Points

#: A divergence and a number of clusters.
Wanted = tuple[str | Divergence, int]
_MAX_CLUSTERS = 1024
_MAX_VIEWS = 2048
_MAX_MODELS = 65_536
# Soft assignment shares a row among this many clusters at most, and drops tiny shares.
NEAREST = 4
LEAST_SHARE = 0.02


def list_views(divergences: object, n_clusters: Any, n_draws: int, n_rows: int) -> list[Wanted]:
    """The divergence and the number of clusters of each view."""
    if isinstance(n_clusters, str):
        check_choice("n_clusters", n_clusters, ("auto",))
        fewest = 2 if n_rows < 4000 else 4 if n_rows < 16_000 else 8
        n_clusters = [fewest << doublings for doublings in range(5)]
    counts = list(n_clusters) if np.iterable(n_clusters) else [n_clusters]
    counts = [check_count("n_clusters", count, high=_MAX_CLUSTERS) for count in counts]
    named = read_divergences(divergences)
    repeats = len(named) * check_count("n_draws", n_draws)
    n_views, n_models = repeats * len(counts), repeats * sum(counts)
    if not 1 <= n_views <= _MAX_VIEWS or n_models > _MAX_MODELS:
        raise ValueError(
            f"divergences, n_clusters and n_draws make {n_views} views with {n_models} clusters. "
            f"Ask for 1 to {_MAX_VIEWS} views, and at most {_MAX_MODELS} clusters."
        )
    return list(itertools.product(named, counts)) * n_draws


def name_views(wanted: list[Wanted]) -> list[str]:
    """Name each view, such as "gkl_8", and "gkl_8_2" for the second draw of that kind."""
    seen: Counter[str] = Counter()
    names = []
    for divergence, n_clusters in wanted:
        name = f"{divergence if isinstance(divergence, str) else 'own'}_{n_clusters}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def draw_order(weights: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """A random order of all the columns, as if drawn by weight without replacement."""
    return np.argsort(random.exponential(size=len(weights)) / (weights + 1e-9), kind="stable")


@part("view")
class View:
    """One clustering of some of the columns."""

    divergence: str | Divergence
    columns: np.ndarray
    centers: np.ndarray
    #: The point that k-means subtracts from the rows, to limit rounding error.
    origin: np.ndarray
    #: The temperature of the softmax that shares a row among clusters; zero for hard assignment.
    temperature: float

    def points(self, points: np.ndarray) -> Points:
        return Points(points.take(self.columns, axis=1), self.divergence)


def cluster_view(
    points: np.ndarray,
    weights: np.ndarray | None,
    wanted: Wanted,
    columns: np.ndarray | None,
    softness: float,
    random: np.random.RandomState,
) -> View:
    """Run a short k-means on some `columns`, or a thorough one on all if `columns` is None."""
    divergence, n_clusters = wanted
    careful = columns is None
    columns = np.arange(points.shape[1]) if columns is None else np.sort(columns)
    points = points.take(columns, axis=1)
    rows, seed = Points(points, divergence, weights), draw_seed(random)
    n_clusters = min(n_clusters, rows.count_weighted())
    if careful:
        found = fit_kmeans(rows, n_clusters, "merged", seed, n_starts=3, max_iter=100, tol=1e-4)
    else:
        found = fit_kmeans(rows, n_clusters, "k-means++", seed, max_iter=10)
    # Columns with few values leave some clusters empty.
    centers = found.centers[np.bincount(found.labels).nonzero()]
    if not careful:
        # Discrete rows are often equally far from two centres. Jitter the centres, so that rounding
        # error does not break those ties.
        centers = centers * (1 - 1e-9 * np.random.default_rng(seed).random(centers.shape))
    temperature = 0.0
    if softness and len(centers) > 1:
        second = np.partition(_margins(rows, centers), 1, axis=1)[:, 1]
        shares = np.ones(len(points)) if weights is None else weights
        temperature = softness * float(np.einsum("n,n", shares / shares.sum(), second))
    return View(divergence, columns, centers, found.origin, float(temperature))


def _margins(points: Points, centers: np.ndarray) -> np.ndarray:
    """How much farther each centre is than the row's nearest."""
    table = points.pairwise(centers, inside=True)
    if not np.isfinite(table).all():
        raise ValueError("The divergences overflow. Rescale the columns, or use domain='rank'.")
    return table - table.min(axis=1, keepdims=True)


@part("clustering")
class Clustering:
    """The views of a table, and the domain in which they cluster it."""

    scaling: Scaling
    relevance: np.ndarray
    #: "rank", a fitted transformer, or None for the encoded columns themselves.
    domain: str | BaseEstimator | None
    #: Every divergence that was asked for. Rows must lie in its domain even if no view uses it.
    divergences: list[str | Divergence]
    views: list[View]

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(view.centers) for view in self.views], np.uint32)

    def take(self, views: np.ndarray) -> Self:
        return replace(self, views=[self.views[view] for view in views])

    def to_domain(self, X: np.ndarray) -> np.ndarray:
        """The rows as they are clustered. The first value outside a domain is refused."""
        domain, points = self.domain, X
        if isinstance(domain, str):
            points = 0.05 + 0.9 * self.scaling.midranks(X)
        elif domain is not None:
            points = as_native(domain.transform(X))
            if points.shape != X.shape:
                raise ValueError(
                    f"domain turned shape {X.shape} into {points.shape}. It must keep the columns."
                )
        for divergence in self.divergences:
            if not (isinstance(domain, str) and isinstance(divergence, str)):
                Points(points, divergence).survey(0)
        return points

    def nearest_clusters(self, X: np.ndarray) -> np.ndarray:
        """Each row's cluster in each view, as (views, rows)."""
        points, labels = (
            self.to_domain(X),
            np.empty((len(self.views), len(X)), np.uint32),
        )
        for index, view in enumerate(self.views):
            labels[index] = view.points(points).predict(view.origin, view.centers)
        return labels

    def memberships(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's nearest clusters as (views, rows, depth), and any soft shares of them."""
        if not any(view.temperature for view in self.views):
            return self.nearest_clusters(X)[:, :, None], None
        points = self.to_domain(X)
        labels = np.zeros((len(self.views), len(X), NEAREST), np.uint32)
        shares = np.zeros(labels.shape)
        for index, view in enumerate(self.views):
            margins, temperature = _margins(view.points(points), view.centers), view.temperature
            nearest = np.argsort(margins, axis=1, kind="stable")[:, : NEAREST if temperature else 1]
            with np.errstate(over="ignore"):
                soft = np.exp(-np.take_along_axis(margins, nearest, axis=1) / (temperature or 1.0))
            soft[soft < LEAST_SHARE] = 0
            labels[index, :, : soft.shape[1]] = nearest
            shares[index, :, : soft.shape[1]] = soft / soft.sum(axis=1, keepdims=True)
        return labels, shares
