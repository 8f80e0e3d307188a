"""K-means under a Bregman divergence."""

import warnings
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import Seed, check_choice, check_count, check_number
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table
from consensio._core.numerics import as_native
from consensio.cluster.divergence import Divergence, tag_domain
from consensio.cluster.fitting import Clusterable, Start, fit_kmeans
from consensio.cluster.points import Points, checked_centers, points_for

_PRUNE = {"auto": None, "lloyd": False, "pruned": True}


@estimator("BregmanKMeans")
class BregmanKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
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
        Under any divergence but "euclidean", seeds are kept off the domain's boundary, and
        "k-means++" draws spare ones, whose clusters it then merges.
    n_init : "auto" or int, default="auto"
        Restarts, of which the least inertia wins. "auto" is 10 for "random" and otherwise 1.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when the centres move by less than this share of a column's mean divergence from the
        data's mean, which under "euclidean" is its variance.
    algorithm : {"auto", "lloyd", "pruned"}, default="auto"
        "pruned" skips rows whose cluster provably cannot change, and "auto" does so where it pays.
        All give the same result.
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

    n_clusters: int = 8
    _: KW_ONLY
    divergence: str | Divergence = "euclidean"
    init: str | ArrayLike = "k-means++"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 0.0001
    algorithm: str = "auto"
    random_state: Seed = None

    @atomic_fit
    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`."""
        return self._fit(points_for(self, X, sample_weight, reset=True))

    def _fit(self, points: Clusterable) -> Self:
        n_clusters = check_count("n_clusters", self.n_clusters)
        check_choice("algorithm", self.algorithm, _PRUNE)
        best = fit_kmeans(
            points,
            n_clusters,
            self._start(points),
            self.random_state,
            n_starts=self._count_starts(),
            max_iter=check_count("max_iter", self.max_iter),
            tol=check_number("tol", self.tol),
            prune=_PRUNE[self.algorithm],
        )
        self._origin, self.cluster_centers_ = best.origin, best.centers.astype(points.dtype)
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
        return 10 if automatic and self.init == "random" else count

    def _start(self, points: Clusterable) -> Start:
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++", "random"))
            if self.init == "random":
                return "random"
            return "k-means++" if self.divergence == "euclidean" else "merged"
        given = checked_centers(self.init, self.divergence, "init")
        if given.shape != (self.n_clusters, points.shape[1]):
            raise ValueError(
                f"init has shape {given.shape}, but (n_clusters, columns) is "
                f"{(self.n_clusters, points.shape[1])}."
            )
        return as_native(given.take(slice(None)).astype(points.dtype))

    def _read_query(self, X: Table, sample_weight: ArrayLike | None = None) -> Points:
        check_is_fitted(self, "cluster_centers_")
        points = points_for(self, X, sample_weight, reset=False)
        points.survey()
        return points

    def predict(self, X: Table) -> np.ndarray:
        """The cluster of least divergence for each row."""
        return self._read_query(X).predict(self._origin, self.cluster_centers_)

    def transform(self, X: Table) -> np.ndarray:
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

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """The inertia of `X`, negated."""
        points = self._read_query(X, sample_weight)
        labels = points.predict(self._origin, self.cluster_centers_)
        return -points.inertia(self.cluster_centers_, labels)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = tag_domain(super().__sklearn_tags__(), self.divergence)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
