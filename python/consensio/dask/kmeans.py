"""Bregman k-means on partitions."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Self

import dask
import numpy as np

from consensio import cluster
from consensio._consensio_native import cluster as native
from consensio._core.checks import draw_seed
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table, check_columns
from consensio.cluster.divergence import Divergence, native_divergence
from consensio.cluster.points import FarRow, Points, Solution, Survey, read_points
from consensio.dask.blocks import PerRow, Result
from consensio.dask.lazy import lazy
from consensio.dask.pairing import fitted_columns, split_named
from consensio.dask.partitions import Merge, Partitions, RowBlock
from consensio.dask.resident import Resident
from consensio.dask.scheduler import keep_alive

# Seeding sees this many rows, or this many for each cluster if that is more.
_SAMPLE_ROWS = 50_000
_SAMPLE_ROWS_PER_CLUSTER = 10
# The Rust core chooses the origin, on which the points are centred, from at most this many rows.
_ORIGIN_ROWS = 63


@estimator("dask.BregmanKMeans")
class BregmanKMeans(cluster.BregmanKMeans):
    """`consensio.BregmanKMeans` for a Dask array or frame.

    The parameters are the same. Starts are drawn from a bounded sample, and each iteration merges
    the partitions' sums. Rows are never pruned, so `algorithm` has no effect.
    `predict` and `transform` are lazy for Dask input.

    Attributes
    ----------
    labels_ : dask array or Series
        Lazy, and left out of a saved model.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio.dask import BregmanKMeans
    >>> counts = da.from_array([[0], [1], [2], [40], [50], [60]], chunks=2)
    >>> model = BregmanKMeans(2, divergence="gkl", random_state=0).fit(counts)
    >>> sorted(model.cluster_centers_.ravel().tolist())
    [1.0, 50.0]
    """

    @atomic_fit
    @keep_alive()
    def fit(self, X: Table, y: object = None, sample_weight: PerRow | None = None) -> Self:
        """Cluster the rows of `X`."""
        X, weights = split_named(X, sample_weight=sample_weight)
        points = RemotePoints(Partitions(X, **weights), self.divergence)
        check_columns(self, points.few_rows, reset=True)
        self._fit(points)
        self.labels_ = self.predict(X)
        return self

    predict, transform = lazy(cluster.BregmanKMeans.predict), lazy(cluster.BregmanKMeans.transform)

    def score(self, X: Table, y: object = None, sample_weight: PerRow | None = None) -> float:
        """The inertia of `X`, negated."""
        X, weights = split_named(X, sample_weight=sample_weight)
        points = RemotePoints(Partitions(fitted_columns(self, X), **weights), self.divergence)
        self._read_query(points.few_rows)
        points.survey()
        return -points.assess(self._origin, self.cluster_centers_)[0]

    def __getstate__(self) -> dict[str, object]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if not dask.is_dask_collection(value)}


class RemotePoints:
    """The `Clusterable` for rows on Dask. Each of its steps is a pass over the partitions.

    `read` turns a block's X into points, where the block lives.
    """

    def __init__(
        self, partitions: Partitions, divergence: str | Divergence, read: Callable = read_points
    ) -> None:
        native_divergence(divergence)
        self._partitions, self.divergence, self._read = partitions, divergence, read
        n_rows = partitions.n_rows
        self.few_rows = partitions.take(np.arange(0, n_rows, -(-n_rows // _ORIGIN_ROWS))).X
        self._few = Points(read(self.few_rows), divergence)
        self.weighted = partitions.weighted
        self.shape, self.dtype = (n_rows, self._few.shape[1]), self._few.dtype

    def _reduce(
        self, work: Callable[..., Result], *arguments: object, merge: Merge[Result] = operator.add
    ) -> Result:
        return self._partitions.reduce(
            _on_points, self._read, self.divergence, work, *arguments, merge=merge
        )

    def seeding_rows(self, n_clusters: int, random: np.random.RandomState) -> Points:
        size = max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_CLUSTER * n_clusters)
        # With every row in the sample, a seed gives the start that it gives on one machine.
        seed = draw_seed(random) if self.count_weighted() > size else 0
        sample = self._partitions.sample(size, seed)
        return Points(self._read(sample.X), self.divergence, sample.weights)

    def survey(self) -> Survey:
        return self._reduce(Points.survey, merge=_merge_surveys)

    def count_weighted(self) -> int:
        return self._partitions.n_weighted

    def origin(self, survey: Survey) -> np.ndarray:
        return self._few.origin(survey)

    def sums(self, origin: np.ndarray, centers: np.ndarray) -> np.ndarray:
        return self._reduce(Points.sums, origin, centers)

    def scatter(self, center: np.ndarray) -> float:
        return self._reduce(Points.scatter, center)

    def assess(self, origin: np.ndarray, centers: np.ndarray) -> tuple[float, np.ndarray]:
        totals = self._reduce(_assess, origin, centers)
        return float(totals[0]), totals[1:]

    def lloyd(
        self, origin: np.ndarray, start: np.ndarray, stop: tuple[int, float], prune: bool | None
    ) -> Solution:
        def farthest(centers: np.ndarray, count: int) -> list[FarRow]:
            merge = partial(_merge_farthest, count)
            return self._reduce(Points.farthest, origin, centers, count, merge=merge)

        def iterate(sums: Callable[[np.ndarray], np.ndarray]) -> tuple[np.ndarray, int]:
            rows = sums, farthest, self.dtype == np.float32
            divergence = native_divergence(self.divergence)
            return native.lloyd_remote(rows, divergence, origin, start, stop)

        if self._partitions.kept:
            state = _on_points, self._read, self.divergence, _Assignment
            with Resident(self._partitions, *state, spread=False) as resident:
                centers, n_iter = iterate(partial(resident.reduce, _Assignment.sums, origin))
        else:
            centers, n_iter = iterate(partial(self.sums, origin))
        inertia, sizes = self.assess(origin, centers)
        return Solution(
            origin, centers, np.empty(0, np.int32), inertia, n_iter, int(np.count_nonzero(sizes))
        )


class _Assignment:
    """A partition that remembers its labels, so that a pass sums only the rows that moved."""

    def __init__(self, points: Points) -> None:
        self._points = points
        self._last: tuple[np.ndarray, ...] | None = None

    def sums(self, origin: np.ndarray, centers: np.ndarray) -> np.ndarray:
        self._last = self._points.step_from(origin, centers, self._last)
        return self._last[1]


def _on_points(
    block: RowBlock,
    read: Callable,
    divergence: str | Divergence,
    work: Callable[..., Result],
    *arguments: object,
) -> Result:
    return work(Points(read(block.X), divergence, block.weights), *arguments)


def _merge_surveys(a: Survey, b: Survey) -> Survey:
    return Survey(
        np.minimum(a.low, b.low), np.maximum(a.high, b.high), a.total + b.total, a.n_rows + b.n_rows
    )


def _merge_farthest(count: int, a: list[FarRow], b: list[FarRow]) -> list[FarRow]:
    return sorted(a + b, key=lambda row: -row[0])[:count]


def _assess(points: Points, origin: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """The inertia, then each cluster's number of rows."""
    labels = points.predict(origin, centers)
    return np.r_[points.inertia(centers, labels), np.bincount(labels, minlength=len(centers))]
