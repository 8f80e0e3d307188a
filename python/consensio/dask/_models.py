"""What the table models on Dask share: fitting from partitions, and lazy predictions."""

from abc import abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from consensio import _table
from consensio._core import (
    Deadline,
    Table,
    atomic_fit,
    check_fraction,
)
from consensio._ensemble import TableModel, TableRegressor, Training
from consensio._table import PreparedTable
from consensio.dask._lazy import lazily
from consensio.dask._pairing import in_memory
from consensio.dask._partitions import with_target
from consensio.dask._scheduler import keep_alive
from consensio.dask._scores import r_squared
from consensio.dask._table import RemoteTable, read_table
from consensio.dask._types import Output, PerRow


class DistributedModel(TableModel):
    #: Only during `fit`, and None if the driver holds every row.
    _remote: RemoteTable | None = None

    @abstractmethod
    def _count_folds(self) -> int:
        """For a table beyond the sample. It refuses the parameters that such a table rules out."""

    @atomic_fit
    @keep_alive()
    def fit(
        self,
        X: Table,
        y: PerRow,
        sample_weight: PerRow | None = None,
        *,
        groups: PerRow | None = None,
    ) -> Self:
        """As on one machine. Beside a Dask frame, the others are its columns, or their names."""
        deadline = Deadline.after(getattr(self, "time_limit", None))
        partitions = with_target(X, y, sample_weight, groups=groups)
        if partitions.n_rows <= _table.SAMPLE_ROWS:
            every = partitions.take(np.arange(partitions.n_rows))
            y, groups = every.row_arrays["y"], every.row_arrays.get("groups")
            return super().fit(every.X, y, every.weights, groups=groups)
        training, self._remote = read_table(self, partitions, self._count_folds(), deadline)
        self._learn_remotely(training, self._remote)
        del self._remote
        return self

    def _learn_remotely(self, sample: Training, remote: RemoteTable) -> None:
        self._learn(sample)
        self._keep_examples(sample)

    def predict(self, X: Table) -> Output:
        """As on one machine, and lazy for Dask input."""
        return lazily(super().predict, X)

    def _prepare(self, X: Table) -> PreparedTable:
        return super()._prepare(in_memory(X))


class DistributedRegressor(DistributedModel, TableRegressor):
    def predict_quantiles(self, X: Table, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Output:
        """As on one machine, and lazy for Dask input. A frame's result has a column a level."""
        levels = [check_fraction("quantiles", level) for level in np.ravel(quantiles).tolist()]
        empty = np.empty((0, len(levels)) if np.ndim(quantiles) else 0)
        return lazily(super().predict_quantiles, X, empty, {"quantiles": quantiles}, levels)

    def score(self, X: Table, y: PerRow, sample_weight: PerRow | None = None) -> float:
        """The coefficient of determination."""
        return r_squared(self, X, y, sample_weight)
