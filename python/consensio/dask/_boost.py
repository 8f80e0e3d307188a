"""KFCBoost on partitions, from merged normal equations."""

import operator
from dataclasses import replace

import numpy as np
from sklearn.utils.validation import check_is_fitted

from consensio import kfc
from consensio._core import Table, check_count, is_fold_count
from consensio._ensemble import Training
from consensio._table import TargetScale
from consensio.dask._boost_rows import BoostedRows, WorkerRows
from consensio.dask._lazy import lazily
from consensio.dask._models import DistributedModel, DistributedRegressor
from consensio.dask._resident import Resident
from consensio.dask._scores import accuracy
from consensio.dask._table import merge_warnings, warn_of
from consensio.dask._types import Output, PerRow


class _DistributedBoost(DistributedModel, kfc.KFCBoostBase):
    #: Only a regressor has it.
    _target: TargetScale

    def _count_folds(self) -> int:
        # The parameters are checked before the first long pass.
        self._plan(1, 0)
        if not is_fold_count(self.cv):
            raise ValueError(
                "A splitter would number all the rows on the driver. Give cv a number of folds, "
                "with `groups` for rows that belong together."
            )
        return self._default_folds if self.cv is None else check_count("cv", self.cv, 2, 256)

    def _boost(
        self,
        training: Training,
        y: np.ndarray,
        masks: np.ndarray,
        remote: kfc.RemoteRows | None = None,
    ) -> np.ndarray:
        if (table := self._remote) is None:
            return super()._boost(training, y, masks, remote)
        target = self._target if training.classes is None else None
        if target is not None and self.clip:
            # The sample may lack the least and the greatest target.
            self._target = replace(target, bounds=table.bounds)
        arguments = table.reader, training.scaling(self.clip), target
        with Resident(table.partitions, BoostedRows, *arguments, spread=True) as resident:
            warn_of(resident.reduce(operator.attrgetter("warnings"), merge=merge_warnings))
            return super()._boost(training, y, masks, WorkerRows(resident, table.n_rows))


class KFCBoostRegressor(_DistributedBoost, DistributedRegressor, kfc.KFCBoostRegressor):
    """`consensio.KFCBoostRegressor` for a Dask array or frame.

    The parameters are the same, but beyond 20,000 rows `cv` must be a number. Every round learns
    from all the rows, whose running scores stay on the workers. `predict` is lazy for Dask input.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio.dask import KFCBoostRegressor
    >>> X = da.random.default_rng(0).uniform(-1, 1, (30_000, 2), chunks=(15_000, 2))
    >>> y = abs(X).sum(axis=1)
    >>> KFCBoostRegressor(max_iter=50, random_state=0).fit(X, y).score(X, y) > 0.99
    True
    """


class KFCBoostClassifier(_DistributedBoost, kfc.KFCBoostClassifier):
    """`consensio.KFCBoostClassifier` for a Dask array or frame.

    The parameters are the same, but beyond 20,000 rows `cv` must be a number. Every round learns
    from all the rows, whose running scores stay on the workers. Dask input gives lazy results.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio.dask import KFCBoostClassifier
    >>> X = da.random.default_rng(0).uniform(-1, 1, (30_000, 2), chunks=(15_000, 2))
    >>> y = X[:, 0] * X[:, 1] > 0
    >>> KFCBoostClassifier(max_iter=50, random_state=0).fit(X, y).score(X, y) > 0.95
    True
    """

    def predict_proba(self, X: Table) -> Output:
        """Probabilities of shape (rows, classes)."""
        return lazily(super().predict_proba, X)

    def decision_function(self, X: Table) -> Output:
        """The second class's log-odds, or with more classes, scores of shape (rows, classes)."""
        check_is_fitted(self, "classes_")
        shape = (0, len(self.classes_)) if len(self.classes_) > 2 else (0,)
        return lazily(super().decision_function, X, np.empty(shape))

    def score(self, X: Table, y: PerRow, sample_weight: PerRow | None = None) -> float:
        """The accuracy."""
        return accuracy(self, X, y, sample_weight)
