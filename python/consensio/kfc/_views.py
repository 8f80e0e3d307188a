"""The K step: drawing views, clustering them, and finding a row's clusters."""

import itertools
from collections import Counter
from typing import Any

import numpy as np

from consensio._core import as_native, check_choice, check_count, draw_seed
from consensio.cluster import Divergence, Points, fit_kmeans, full_name

#: One clustering, as plain saved state: `divergence`, `columns`, `centers`, the `origin` that
#: k-means measures from, and the `temperature` of soft assignment.
View = dict[str, Any]
#: A fitted KFC, as plain saved state. Its clusterings are `views` under `divergences`, in a
#: `domain` that may use the inputs' `scaling`. Each kind of local model adds entries of its own.
Model = dict[str, Any]
#: A divergence and a number of clusters.
Wanted = tuple[Any, int]

DIVERGENCES = ("euclidean", "gkl", "itakura_saito", "logistic")
_MOST_CLUSTERS = 1024
_MOST_VIEWS = 2048
_MOST_MODELS = 65_536
# Soft assignment shares a row among this many clusters at most, and none gets a sliver.
_NEAREST = 4
_SLIVER = 0.02


def read_divergences(divergences: Any) -> list[str | Divergence]:
    """One divergence or several, with names in full."""
    several = isinstance(divergences, list | tuple | np.ndarray)
    given = list(divergences) if several else [divergences]
    if not given:
        raise ValueError(
            f"divergences is empty. Give some of {list(DIVERGENCES)}, or a Divergence."
        )
    return [one if isinstance(one, Divergence) else full_name(one) for one in given]


def list_views(divergences: Any, n_clusters: Any, n_draws: Any, n_rows: int) -> list[Wanted]:
    """The divergence and the number of clusters of each view."""
    if isinstance(n_clusters, str):
        check_choice("n_clusters", n_clusters, ("auto",))
        fewest = 2 if n_rows < 4000 else 4 if n_rows < 16_000 else 8
        n_clusters = [fewest << doublings for doublings in range(5)]
    counts = list(n_clusters) if np.iterable(n_clusters) else [n_clusters]
    counts = [check_count("n_clusters", count, high=_MOST_CLUSTERS) for count in counts]
    divergences = read_divergences(divergences)
    repeats = len(divergences) * check_count("n_draws", n_draws)
    n_views, n_models = repeats * len(counts), repeats * sum(counts)
    if not 1 <= n_views <= _MOST_VIEWS or n_models > _MOST_MODELS:
        raise ValueError(
            f"divergences, n_clusters and n_draws make {n_views} views with {n_models} clusters. "
            f"Ask for 1 to {_MOST_VIEWS} views, and at most {_MOST_MODELS} clusters."
        )
    return list(itertools.product(divergences, counts)) * n_draws


def name_views(wanted: list[Wanted]) -> list[str]:
    """Such as "gkl_8", and "gkl_8_2" for its second draw."""
    seen: Counter[str] = Counter()
    names = []
    for divergence, n_clusters in wanted:
        name = f"{divergence if isinstance(divergence, str) else 'own'}_{n_clusters}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def draw_order(chances: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """Every column, as if drawn one by one without replacement."""
    return np.argsort(random.exponential(size=len(chances)) / (chances + 1e-9), kind="stable")


def to_domain(model: Model, X: np.ndarray, first_row: int = 0) -> np.ndarray:
    """The rows as they are clustered. The first value outside a divergence's domain is refused."""
    domain, points = model["domain"], X
    if isinstance(domain, str):
        points = 0.05 + 0.9 * model["scaling"].midranks(X)
    elif domain is not None:
        points = as_native(domain.transform(X))
        if points.shape != X.shape:
            raise ValueError(
                f"domain turned shape {X.shape} into {points.shape}. It must keep the columns."
            )
    for divergence in model["divergences"]:
        if not (isinstance(domain, str) and isinstance(divergence, str)):
            Points(points, divergence).survey(first_row)
    return points


def cluster(
    points: np.ndarray,
    weights: np.ndarray | None,
    wanted: Wanted,
    columns: np.ndarray | None,
    softness: float,
    random: np.random.RandomState,
) -> View:
    """Cluster some `columns` of the points roughly, or all of them with care."""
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
    temperature = 0.0
    if softness and len(centers) > 1:
        second = np.partition(_gaps(rows, centers), 1, axis=1)[:, 1]
        shares = np.ones(len(points)) if weights is None else weights
        temperature = softness * float(np.einsum("n,n", shares / shares.sum(), second))
    return {
        "divergence": divergence,
        "columns": columns,
        "centers": centers,
        "origin": found.origin,
        "temperature": float(temperature),
    }


def _gaps(points: Points, centers: np.ndarray) -> np.ndarray:
    """How much farther each centre is than the row's nearest."""
    table = points.pairwise(centers, inside=True)
    if not np.isfinite(table).all():
        raise ValueError("The divergences overflow. Rescale the columns, or use domain='rank'.")
    return table - table.min(axis=1, keepdims=True)


def _points_of(view: View, points: np.ndarray) -> Points:
    return Points(points.take(view["columns"], axis=1), view["divergence"])


def nearest_clusters(views: list[View], points: np.ndarray) -> np.ndarray:
    """Each row's cluster in each view, as (views, rows)."""
    labels = np.empty((len(views), len(points)), np.uint32)
    for index, view in enumerate(views):
        labels[index] = _points_of(view, points).predict(view["origin"], view["centers"])
    return labels


def memberships(views: list[View], points: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Each row's nearest clusters as (views, rows, depth), and their shares if those are soft."""
    if not any(view["temperature"] for view in views):
        return nearest_clusters(views, points)[:, :, None], None
    labels = np.zeros((len(views), len(points), _NEAREST), np.uint32)
    shares = np.zeros(labels.shape)
    for index, view in enumerate(views):
        gaps, temperature = _gaps(_points_of(view, points), view["centers"]), view["temperature"]
        nearest = np.argsort(gaps, axis=1, kind="stable")[:, : _NEAREST if temperature else 1]
        with np.errstate(over="ignore"):
            soft = np.exp(-np.take_along_axis(gaps, nearest, axis=1) / (temperature or 1.0))
        soft[soft < _SLIVER] = 0
        labels[index, :, : soft.shape[1]] = nearest
        shares[index, :, : soft.shape[1]] = soft / soft.sum(axis=1, keepdims=True)
    return labels, shares
