"""Rows in memory under a divergence: each native k-means step, with its arguments prepared."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from consensio._consensio_native import kmeans as native
from consensio._core import as_native, draw_seed, rows_counted_from, thread_count
from consensio.cluster._divergence import Divergence, native_divergence


class Survey(NamedTuple):
    """Each column's least value, greatest value and sum."""

    low: np.ndarray
    high: np.ndarray
    total: np.ndarray


class Solution(NamedTuple):
    centers: np.ndarray
    labels: Any
    inertia: float
    n_iter: int
    #: How many clusters have a row.
    n_used: int


def read_points(X: Any) -> Any:
    """float32 or float64 in C order, or canonical CSR. `Points.survey` checks the values."""
    X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32], ensure_all_finite=False)
    if not sparse.issparse(X):
        return as_native(X, X.dtype)
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]} columns, and at most {2**31 - 1} are supported.")
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


class Points:
    def __init__(self, X: Any, divergence: Any, weights: np.ndarray | None = None) -> None:
        """`X` comes from `read_points`."""
        self.X, self.divergence, self.weights = X, divergence, weights
        self.shape, self.dtype, self.weighted = X.shape, X.dtype, weights is not None
        measure = native_divergence(divergence)
        if sparse.issparse(X):
            if measure not in ("euclidean", "gkl"):
                raise ValueError(
                    f"Sparse input works under 'euclidean' and 'gkl', not under {divergence!r}. "
                    "Pass X.toarray()."
                )
            structure = as_native(X.indices, np.int32), as_native(X.indptr, np.int64)
            X = (as_native(X.data), *structure, X.shape[1])
        self._problem = (X, weights, measure)

    def survey(self, first_row: int = 0) -> Survey:
        """Refuses the first value outside the domain, counting rows from `first_row`."""
        with rows_counted_from(first_row):
            survey = Survey(*native.survey(self._problem, thread_count()))
            if isinstance(self.divergence, Divergence):
                size = max(1, 2**20 // self.shape[1])
                for start in range(0, self.shape[0], size):
                    self.divergence._check_domain(self.take(slice(start, start + size)), start)
        return survey

    def take(self, rows: Any) -> np.ndarray:
        taken = self.X[rows]
        return np.array(taken.toarray() if sparse.issparse(taken) else taken, dtype=np.float64)

    def count_weighted(self) -> int:
        return self.shape[0] if self.weights is None else int(np.count_nonzero(self.weights))

    def origin(self, survey: Survey) -> np.ndarray:
        return native.origin(self._problem, survey.low)

    def plus_plus(
        self, origin: np.ndarray, middle: np.ndarray, count: int, random: Any
    ) -> np.ndarray:
        return native.plus_plus(
            self._problem, origin, middle, count, draw_seed(random), thread_count()
        )

    def draw(self, count: int, random: Any) -> np.ndarray:
        """Rows drawn by weight, none twice."""
        chances = None if self.weights is None else self.weights / self.weights.sum()
        generator = np.random.default_rng(draw_seed(random))
        return self.take(generator.choice(self.shape[0], count, replace=False, p=chances))

    def sums(self, origin: np.ndarray, centers: np.ndarray) -> np.ndarray:
        """For each cluster the weighted sum of `x - origin`, then the weight."""
        return native.step(self._problem, origin, centers, 0, thread_count())[0]

    def farthest(self, origin: np.ndarray, centers: np.ndarray, count: int) -> list[Any]:
        """The rows that are farthest from their centres, each with that divergence first."""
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
        return Solution(centers, labels.view(np.int32), inertia, n_iter, n_used)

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


def _count_used(labels: np.ndarray, n_clusters: int) -> int:
    used = np.zeros(n_clusters, bool)
    # A few rows nearly always show every cluster in use.
    used[labels[:: 1 + len(labels) // (64 * n_clusters)]] = True
    if not used.all():
        used[labels] = True
    return int(used.sum())
