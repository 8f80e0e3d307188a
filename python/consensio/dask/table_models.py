"""KFC and KFCBoost on partitions. Dask supplies the rows to the ordinary learners."""

from types import MethodType
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.metaestimators import available_if

import consensio
from consensio._core.checks import check_fraction
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._data.budget import Budget
from consensio._data.dataset import SAMPLE_ROWS, ClassWeight, sample_size
from consensio._estimators.base import TableModel, combiner_has
from consensio._estimators.kfc import BaseKFC, BaseKFCBoost
from consensio._estimators.tasks import TableClassifier, TableRegressor
from consensio._fit.pipeline import fit_targets
from consensio.dask.blocks import Output, PerRow
from consensio.dask.lazy import computed, lazily, lazy, r_squared, share_right
from consensio.dask.pairing import fitted_columns
from consensio.dask.partitions import with_target
from consensio.dask.scheduler import keep_alive
from consensio.dask.table import read_partitions


@keep_alive()
def _fit(
    self: Any,
    X: Table,
    y: PerRow,
    sample_weight: PerRow | None = None,
    *,
    groups: PerRow | None = None,
) -> Any:
    """Fit as on one machine.

    With a Dask frame, give the other arguments as its columns, or as their names.
    """
    learner = self._learner()
    budget = Budget.after(learner.time_limit)
    partitions = with_target(X, y, sample_weight, groups=groups)
    if sample_size(partitions.n_rows) == partitions.n_rows:
        every = partitions.take(np.arange(partitions.n_rows))
        y, groups = every.row_arrays["y"], every.row_arrays.get("groups")
        return TableModel.fit(self, every.X, y, every.weights, groups=groups)
    learner.check()
    for parameter, label in learner.named_keys.items():
        raise ValueError(
            f"{parameter} names {label!r}, but beyond {SAMPLE_ROWS:,} rows Dask cannot validate "
            "for it. Compute the rows or a sample, and use the estimator in consensio itself. "
            "For subjects, KFCBoost on Dask also takes groups= in fit."
        )
    read = read_partitions(learner, partitions, is_classifier(self))
    return self._keep(fit_targets(learner, [read], budget))


def _predict_quantiles(self: Any, X: Table, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Any:
    """As on one machine, and lazy for Dask input. A frame's result has a column a level."""
    levels = [check_fraction("quantiles", level) for level in np.ravel(quantiles).tolist()]
    empty = np.empty((0, len(levels)) if np.ndim(quantiles) else 0)
    method = MethodType(TableRegressor.predict_quantiles, self)
    return lazily(method, fitted_columns(self, X), empty, {"quantiles": quantiles}, levels)


@estimator("dask.KFCBoostRegressor")
class KFCBoostRegressor(BaseKFCBoost, TableRegressor):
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

    loss: str = "squared_error"
    quantile: float = 0.5
    power: float = 1.5

    fit = cast(Any, _fit)
    score = cast(Any, r_squared)
    explain = computed(TableModel.explain)
    predict, predict_quantiles = lazy(TableRegressor.predict), _predict_quantiles
    predict_interval, check = computed(TableRegressor.predict_interval), computed(TableModel.check)


@estimator("dask.KFCBoostClassifier")
class KFCBoostClassifier(BaseKFCBoost, TableClassifier):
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

    class_weight: ClassWeight = None

    fit = cast(Any, _fit)
    score = cast(Any, share_right)
    explain = computed(TableModel.explain)
    predict, predict_proba = lazy(TableClassifier.predict), lazy(TableClassifier.predict_proba)
    check = computed(TableModel.check)

    def predict_set(self, X: Table, coverage: float = 0.9) -> Output:
        """As on one machine, and lazy for Dask input. A frame's result has a column a class."""
        method, classes = MethodType(TableClassifier.predict_set, self), list(self.classes_)
        empty = np.empty((0, len(classes)), bool)
        return lazily(method, fitted_columns(self, X), empty, {"coverage": coverage}, classes)

    def decision_function(self, X: Table) -> Output:
        """The second class's log-odds, or with more classes, scores of shape (rows, classes)."""
        shape = (0, len(self.classes_)) if len(self.classes_) > 2 else (0,)
        method = MethodType(consensio.KFCBoostClassifier.decision_function, self)
        return lazily(method, fitted_columns(self, X), np.empty(shape))


@estimator("dask.KFCRegressor")
class KFCRegressor(BaseKFC, TableRegressor):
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

    score = cast(Any, r_squared)
    explain, transform = computed(TableModel.explain), lazy(BaseKFC.transform)
    predict, predict_quantiles = lazy(TableRegressor.predict), _predict_quantiles
    predict_interval, check = computed(TableRegressor.predict_interval), computed(TableModel.check)
    neighbors = available_if(combiner_has("neighbors"))(computed(TableModel.neighbors))

    def fit(
        self,
        X: Table,
        y: PerRow,
        sample_weight: PerRow | None = None,
        *,
        groups: PerRow | None = None,
    ) -> Self:
        """Fit as on one machine.

        With a Dask frame, give the other arguments as its columns, or as their names.
        """
        if any(one is not None for one in (self.local_model, self.cv, groups)) or not self.refit:
            raise ValueError(
                "On Dask, KFCRegressor takes no local_model, cv, groups or refit=False: it fits "
                "the built-in models with leave-one-out. Use consensio.KFCRegressor for those."
            )
        return _fit(self, X, y, sample_weight)
