"""KFC on partitions, from merged per-cluster Gram matrices."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Self

import numpy as np

from consensio import kfc
from consensio._core import Table, as_native, rows_counted_from
from consensio._ensemble import Training
from consensio.dask._lazy import lazily
from consensio.dask._models import DistributedRegressor
from consensio.dask._partitions import Block
from consensio.dask._table import RemoteTable, RowReader, merge_warnings, note_warning, warn_of
from consensio.dask._types import Output, PerRow
from consensio.kfc import Clustering, LinearModels, Moments, Total, add_moments, total_over


class KFCRegressor(DistributedRegressor, kfc.KFCRegressor):
    """`consensio.KFCRegressor` for a Dask array or frame, with the built-in local models.

    The parameters are the same, but `local_model`, `cv` and `refit` keep their defaults. As on one
    machine, the clusterings and the combiner learn from a sample of 20,000 rows, and the models
    from every row. `predict` and `transform` are lazy for Dask input.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio.dask import KFCRegressor
    >>> X = da.random.default_rng(0).uniform(-1, 1, (2000, 2), chunks=(1000, 2))
    >>> y = abs(X).sum(axis=1)
    >>> KFCRegressor(random_state=0).fit(X, y).score(X, y) > 0.99
    True
    """

    def fit(
        self,
        X: Table,
        y: PerRow,
        sample_weight: PerRow | None = None,
        *,
        groups: PerRow | None = None,
    ) -> Self:
        """As on one machine. Beside a Dask frame, the others are its columns, or their names."""
        if any(one is not None for one in (self.local_model, self.cv, groups)) or not self.refit:
            raise ValueError(
                "On Dask, KFCRegressor takes no local_model, cv, groups or refit=False: it fits "
                "the built-in models with leave-one-out. Use consensio.KFCRegressor for those."
            )
        return super().fit(X, y, sample_weight)

    def _count_folds(self) -> int:
        return self._default_folds

    def _learn_remotely(self, sample: Training, remote: RemoteTable) -> None:
        warn_of(remote.partitions.reduce(_check, remote.reader, None, merge=merge_warnings))
        super()._learn_remotely(sample, remote)
        self.held_out_rows_ = remote.sample_rows[self.held_out_rows_]

    def _remote_total(self) -> Total | None:
        assert isinstance(self._model, LinearModels)
        return partial(_total, self._remote, self._model) if self._remote else None

    def _check_domain(self, clustering: Clustering, X: np.ndarray) -> None:
        if (remote := self._remote) is None:
            super()._check_domain(clustering, X)
        else:
            remote.partitions.reduce(_check, remote.reader, clustering, merge=merge_warnings)

    def _target_bounds(self, y: np.ndarray) -> tuple[float, float]:
        return tuple(self._remote.bounds) if self._remote else super()._target_bounds(y)

    def transform(self, X: Table) -> Output:
        """The experts' predictions, a column each."""
        return lazily(super().transform, X)


def _check(block: Block, reader: RowReader, clustering: Clustering | None) -> dict[str, str]:
    """Refuses what cannot be encoded or clustered, and returns the warnings."""
    found: dict[str, str] = {}
    for rows, values in reader.encode(reader.read(block)[0], partial(note_warning, found)):
        if clustering is not None:
            with rows_counted_from(rows.start):
                clustering.to_domain(values)
    return found


def _total(remote: RemoteTable, model: LinearModels, function: Callable[..., Moments]) -> Moments:
    sums = remote.partitions.reduce(_moments, remote.reader, model, function, merge=add_moments)
    return tuple(map(as_native, sums))


def _moments(
    block: Block, reader: RowReader, model: LinearModels, function: Callable[..., Moments]
) -> Moments:
    batch, y = reader.read(block)
    assert model.target is not None and batch.weights is not None
    # A row with no weight may lie anywhere, and zero times an overflow is NaN.
    y = np.where(batch.weights > 0, y, model.target.center * model.target.unit)
    parts = (model.blocks(X, y[rows], batch.weights[rows]) for rows, X in reader.encode(batch))
    return reduce(add_moments, (total_over(blocks)(function) for blocks in parts))
