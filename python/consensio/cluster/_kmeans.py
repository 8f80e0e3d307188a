"""K-means under a Bregman divergence."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from consensio._core import (
    Estimator,
    as_native,
    atomic_fit,
    check_choice,
    check_columns,
    check_count,
    check_number,
    check_room,
    read_weights,
)
from consensio.cluster._divergence import Divergence
from consensio.cluster._pairwise import checked_centers
from consensio.cluster._points import Points, Survey, read_points

_PRUNE = {"auto": None, "lloyd": False, "pruned": True}
# Old and new centres, their scores and their sums are alive together in an iteration.
_COPIES_OF_CENTERS = 14


class BregmanKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """K-means under a Bregman divergence.

    Each row goes to the centre of least divergence, and each centre is its rows' weighted mean.
    An empty cluster takes the farthest row.

    Parameters
    ----------
    n_clusters : int, default=8
    divergence : {"euclidean", "gkl", "itakura_saito", "is", "logistic"} or Divergence
        "gkl" suits counts, "itakura_saito" positive scales and "logistic" proportions.
        `DomainScaler` brings any column into all of their domains. Sparse input works under
        "euclidean" and "gkl".
    init : {"k-means++", "random"} or array-like of shape (n_clusters, columns)
    n_init : "auto" or int, default="auto"
        Restarts, of which the least inertia wins. "auto" is 10 for "random" and otherwise 1.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when the centres move by less than this share of a column's mean divergence from the
        data's mean, which under "euclidean" is its variance.
    algorithm : {"auto", "lloyd", "pruned"}, default="auto"
        "pruned" skips rows whose cluster provably stands, and "auto" does so where it pays. All
        give the same result.
    random_state : int, RandomState or None

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, columns)
    labels_ : ndarray of shape (rows,)
    inertia_ : float
        The weighted sum of the rows' divergences from their centres.
    n_iter_ : int

    Examples
    --------
    >>> from consensio import BregmanKMeans
    >>> counts = [[0], [1], [2], [40], [50], [60]]
    >>> model = BregmanKMeans(2, divergence="gkl", random_state=0).fit(counts)
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [1.0, 50.0]
    >>> bool(model.predict([[20]]) == model.labels_[-1])  # though 20 is nearer to 1
    True
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        divergence: str | Divergence = "euclidean",
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        algorithm: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.divergence = divergence
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.algorithm = algorithm
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of `X`."""
        return self._fit(self._read(X, sample_weight, reset=True))

    def _read(self, X: Any, sample_weight: Any = None, *, reset: bool) -> Points:
        rows = read_points(X)
        check_columns(self, X if hasattr(X, "shape") else rows, reset=reset)
        return Points(rows, self.divergence, read_weights(sample_weight, rows.shape[0]))

    def _fit(self, points: Any) -> Self:
        """`points` is a `Points`, or its twin whose rows are on a Dask cluster."""
        n_clusters = check_count("n_clusters", self.n_clusters)
        max_iter = check_count("max_iter", self.max_iter)
        tol = check_number("tol", self.tol)
        check_choice("algorithm", self.algorithm, _PRUNE)
        n_starts, random = self._count_starts(), check_random_state(self.random_state)
        survey = points.survey()
        if points.count_weighted() < n_clusters:
            raise ValueError(
                f"n_samples={points.count_weighted()} should be >= n_clusters={n_clusters}, not "
                "counting rows of weight zero. Ask for fewer clusters."
            )
        check_room(
            _COPIES_OF_CENTERS * n_clusters * points.shape[1],
            f"{n_clusters} dense centres of {points.shape[1]} columns",
            "Ask for fewer clusters, or drop columns.",
        )
        if self.divergence == "euclidean":
            _check_squares_survive(survey, points.dtype)
        self._origin = points.origin(survey)
        stop = max_iter, tol and tol * _spread(points, self._origin, survey) / points.shape[1]
        solutions = (
            points.lloyd(
                self._origin, self._start(points, survey, random), stop, _PRUNE[self.algorithm]
            )
            for _ in range(n_starts)
        )
        best = min(solutions, key=lambda solution: solution.inertia)
        self.cluster_centers_ = best.centers.astype(points.dtype)
        self.labels_, self.inertia_, self.n_iter_ = best.labels, best.inertia, best.n_iter
        if best.n_used < n_clusters:
            warnings.warn(
                f"Found {best.n_used} distinct clusters, fewer than n_clusters={n_clusters}. X "
                "may have too few distinct rows.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return self

    def _count_starts(self) -> int:
        automatic = isinstance(self.n_init, str) and self.n_init == "auto"
        count = 1 if automatic else check_count("n_init", self.n_init)
        if not isinstance(self.init, str):
            return 1
        check_choice("init", self.init, ("k-means++", "random"))
        return 10 if automatic and self.init == "random" else count

    def _start(self, points: Any, survey: Survey, random: np.random.RandomState) -> np.ndarray:
        if not isinstance(self.init, str):
            given = checked_centers(self.init, self.divergence, "init")
            if given.shape != (self.n_clusters, points.shape[1]):
                raise ValueError(
                    f"init has shape {given.shape}, but (n_clusters, columns) is "
                    f"{(self.n_clusters, points.shape[1])}."
                )
            return as_native(given.take(slice(None)).astype(points.dtype))
        if self.init == "random":
            return points.draw(self.n_clusters, random)
        middle = (survey.total / points.shape[0]).clip(survey.low, survey.high)
        return points.plus_plus(self._origin, middle, self.n_clusters, random)

    def _read_query(self, X: Any, sample_weight: Any = None) -> Points:
        check_is_fitted(self, "cluster_centers_")
        points = self._read(X, sample_weight, reset=False)
        points.survey()
        return points

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of least divergence for each row."""
        return self._read_query(X).predict(self._origin, self.cluster_centers_)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's divergence from each centre, which under "euclidean" is the squared distance.

        A centre on the domain's boundary is evaluated just inside it, so the result is finite.
        """
        points = self._read_query(X)
        with np.errstate(over="ignore"):
            table = points.pairwise(self.cluster_centers_, inside=True).astype(
                points.dtype, copy=False
            )
        if table.max() == np.inf:
            raise ValueError("The divergences overflow. Rescale the columns, or use float64.")
        return table

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The inertia of `X`, negated."""
        points = self._read_query(X, sample_weight)
        labels = points.predict(self._origin, self.cluster_centers_)
        return -points.inertia(self.cluster_centers_, labels)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.divergence in ("euclidean", "gkl")
        tags.input_tags.positive_only = self.divergence in (
            "gkl",
            "itakura_saito",
            "is",
            "logistic",
        )
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _spread(points: Any, origin: np.ndarray, survey: Survey) -> float:
    """The weighted mean divergence from the weighted mean."""
    mean, weight = survey.total / points.shape[0], float(points.shape[0])
    if points.weighted:
        (sums,) = points.sums(origin, mean.clip(survey.low, survey.high)[None])
        mean, weight = origin + sums[:-1] / sums[-1], sums[-1]
    return points.scatter(mean.clip(survey.low, survey.high)) / weight


def _check_squares_survive(survey: Survey, dtype: np.dtype) -> None:
    widest = (survey.high / 2 - survey.low / 2).max()
    if 0 < widest < 1e3 * np.sqrt(np.finfo(dtype).tiny):
        raise ValueError(
            f"The values differ by at most {2 * widest:g}, whose square vanishes in {dtype}. "
            "Rescale the columns, for example with DomainScaler."
        )
