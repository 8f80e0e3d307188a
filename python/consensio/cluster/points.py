"""Rows in memory under a divergence: each native k-means step, with its arguments prepared."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from consensio._consensio_native import cluster as native
from consensio._core.inputs import Table, check_columns, read_matrix, rows_counted_from
from consensio._core.numerics import as_native
from consensio._core.targets import read_weights
from consensio._core.threads import thread_count
from consensio.cluster.divergence import Divergence, native_divergence

Matrix: TypeAlias = np.ndarray | sparse.csr_array
#: A row's divergence from its centre, its cluster, its weight and its values.
FarRow: TypeAlias = tuple[float, int, float, list[float]]
_FLOATS = (np.float64, np.float32)


class Survey(NamedTuple):
    """Each column's least value, greatest value and sum, and the number of rows."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray
    n_rows: int

    @property
    def mean(self) -> np.ndarray:
        return (self.total / self.n_rows).clip(self.low, self.high)


class Solution(NamedTuple):
    #: The point subtracted from the rows for precision. `Points.predict` needs the same one to give
    #: the same labels.
    origin: np.ndarray
    centers: np.ndarray
    #: Each row's cluster. It is empty when the rows are on a Dask cluster.
    labels: np.ndarray
    inertia: float
    n_iter: int
    #: How many clusters have a row.
    n_used: int


class Mixture(NamedTuple):
    """Responsibilities are proportional to weights[k] exp(-D(x, means[k]) / dispersion)."""

    means: np.ndarray
    weights: np.ndarray
    dispersion: float

    def native(self, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        # The floor keeps an empty component's logarithm finite.
        log_weights = np.log(np.maximum(self.weights / self.weights.sum(), 1e-100))
        return origin, as_native(self.means), as_native(log_weights), self.dispersion


def read_points(X: Table, dtypes: Sequence[type] = _FLOATS) -> Matrix:
    """Read X as one of `dtypes` in C order, or canonical CSR. `Points.survey` checks values."""
    X = read_matrix(X, dtypes)
    if not sparse.issparse(X):
        return as_native(X, X.dtype)
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]} columns, and at most {2**31 - 1} are supported.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


class Points:
    """Rows from `read_points`, with their divergence and their weights."""

    def __init__(
        self, X: Matrix, divergence: str | Divergence, weights: np.ndarray | None = None
    ) -> None:
        self.X: Table = X
        self.divergence, self.weights = divergence, weights
        self.shape, self.dtype, self.weighted = X.shape, X.dtype, weights is not None
        measure = native_divergence(divergence)
        rows: Table = X
        if sparse.issparse(rows):
            if measure not in ("euclidean", "gkl"):
                raise ValueError(
                    f"Sparse input works under 'euclidean' and 'gkl', not under {divergence!r}. "
                    "Pass X.toarray()."
                )
            structure = as_native(rows.indices, np.int32), as_native(rows.indptr, np.int64)
            rows = (as_native(rows.data), *structure, rows.shape[1])
        self._problem = (rows, weights, measure)

    def survey(self, first_row: int = 0) -> Survey:
        """Summarise the columns. A value outside the domain is refused.

        The error numbers the rows from `first_row`.
        """
        with rows_counted_from(first_row):
            survey = Survey(*native.survey(self._problem, thread_count()), self.shape[0])
            if isinstance(self.divergence, Divergence):
                size = max(1, 2**20 // self.shape[1])
                for start in range(0, self.shape[0], size):
                    self.divergence._check_domain(self.take(slice(start, start + size)), start)
        return survey

    def take(self, rows: slice | np.ndarray) -> np.ndarray:
        taken = self.X[rows]
        return np.array(taken.toarray() if sparse.issparse(taken) else taken, dtype=np.float64)

    def count_weighted(self) -> int:
        return self.shape[0] if self.weights is None else int(np.count_nonzero(self.weights))

    def total_weight(self) -> float:
        return float(self.shape[0] if self.weights is None else self.weights.sum())

    def origin(self, survey: Survey) -> np.ndarray:
        return native.origin(self._problem, survey.low)

    def seeding_rows(self, n_clusters: int, random: np.random.RandomState) -> "Points":
        """Return the rows from which to draw initial centres. In memory, that is all of them."""
        return self

    def plus_plus(self, frame: Sequence[np.ndarray], count: int, seed: int) -> np.ndarray:
        """Draw k-means++ seeds. `frame` has the origin, the mean, and the bounds of a seed."""
        return native.plus_plus(self._problem, frame, count, seed, thread_count())

    def sums(self, origin: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """Each cluster's weighted sum of `x - origin`, followed by its total weight."""
        return native.step(self._problem, origin, centers, 0, thread_count())[0]

    def step_from(
        self, origin: np.ndarray, centers: np.ndarray, last: tuple[np.ndarray, ...] | None
    ) -> tuple[np.ndarray, ...]:
        """The labels, the clusters' `sums`, and the peak magnitudes of those sums.

        Given the `last` result, only the rows that changed cluster are summed again.
        """
        return native.step_from(self._problem, origin, centers, last)

    def soft_sums(self, origin: np.ndarray, mixture: Mixture) -> tuple[np.ndarray, float, float]:
        """The E step: `sums` by responsibility, Σ ln Σ π exp(-D / φ), and the expected inertia."""
        return native.mixture_statistics(self._problem, mixture.native(origin), thread_count())

    def responsibilities(self, origin: np.ndarray, mixture: Mixture) -> np.ndarray:
        return native.mixture_responsibilities(
            self._problem, mixture.native(origin), thread_count()
        )

    def log_kernels(self, origin: np.ndarray, mixture: Mixture) -> np.ndarray:
        """Each row's ln Σ π exp(-D / φ)."""
        return native.mixture_log_likelihoods(self._problem, mixture.native(origin), thread_count())

    def farthest(self, origin: np.ndarray, centers: np.ndarray, count: int) -> list[FarRow]:
        """The rows that are farthest from their centres, farthest first."""
        return native.step(self._problem, origin, centers, count, thread_count())[1]

    def scatter(self, center: np.ndarray) -> float:
        """The inertia about a single centre."""
        return self.inertia(center[None], np.zeros(self.shape[0], np.int32))

    def lloyd(
        self, origin: np.ndarray, start: np.ndarray, stop: tuple[int, float], prune: bool | None
    ) -> Solution:
        centers, labels, n_iter = native.lloyd(
            self._problem, origin, start, stop, prune, thread_count()
        )
        inertia, n_used = self.inertia(centers, labels), _count_used(labels, len(centers))
        return Solution(origin, centers, labels.view(np.int32), inertia, n_iter, n_used)

    def predict(self, origin: np.ndarray, centers: np.ndarray) -> np.ndarray:
        return native.predict(self._problem, origin, as_native(centers), thread_count()).view(
            np.int32
        )

    def inertia(self, centers: np.ndarray, labels: np.ndarray) -> float:
        return native.inertia(
            self._problem, as_native(centers), labels.view(np.uint32), thread_count()
        )

    def pairwise(self, centers: np.ndarray, *, inside: bool) -> np.ndarray:
        return native.pairwise(self._problem, as_native(centers), inside, thread_count())


def points_for(
    estimator: BaseEstimator,
    X: Table,
    sample_weight: ArrayLike | None,
    dtypes: Sequence[type] = _FLOATS,
    *,
    reset: bool,
) -> Points:
    """A user's rows under the estimator's divergence, with their columns recorded or checked."""
    rows = read_points(X, dtypes)
    check_columns(estimator, X if hasattr(X, "shape") else rows, reset=reset)
    return Points(rows, estimator.divergence, read_weights(sample_weight, rows.shape[0]))


def _count_used(labels: np.ndarray, n_clusters: int) -> int:
    used = np.zeros(n_clusters, bool)
    # Check a subsample first, since it nearly always contains every cluster.
    used[labels[:: 1 + len(labels) // (64 * n_clusters)]] = True
    if not used.all():
        used[labels] = True
    return int(used.sum())


def pairwise_divergences(
    X: Table, Y: Table = None, divergence: str | Divergence = "euclidean"
) -> np.ndarray:
    """The divergence from each row of `X` to each row of `Y`, summed over the columns.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns)
    Y : array-like of shape (centres, columns), optional
        `X` by default.
    divergence : {"euclidean", "gkl", "itakura_saito", "is", "logistic"} or Divergence
        "euclidean" is the squared distance.

    Returns
    -------
    ndarray of shape (rows, centres)
        The exact divergences, which can be infinite for a centre on the domain's boundary.

    Examples
    --------
    >>> from consensio import pairwise_divergences
    >>> pairwise_divergences([[0.2]], [[0.5], [0.0]], "logistic").round(5)
    array([[0.19274,     inf]])
    """
    points = Points(read_points(X), divergence)
    points.survey()
    centers = points if Y is None else checked_centers(Y, divergence, "Y")
    if centers.shape[1] != points.shape[1]:
        raise ValueError(
            f"X has {points.shape[1]} columns and Y has {centers.shape[1]}. They must match."
        )
    return points.pairwise(centers.take(slice(None)), inside=False)


def checked_centers(centers: Table, divergence: str | Divergence, name: str) -> Points:
    try:
        points = Points(read_points(centers), divergence)
        points.survey()
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None
    return points
