"""KFC on partitions, from merged per-cluster Gram matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np

from consensio import kfc
from consensio._core import as_native, atomic_fit, read_target
from consensio._table import SAMPLE_ROWS, TableEncoder
from consensio.dask._blocks import block_lengths, by_rows
from consensio.dask._lazy import lazily
from consensio.dask._partitions import Block, Partitions
from consensio.kfc import Clustering, LinearModels, Moments, Total, add_moments, total_over


class KFCRegressor(kfc.KFCRegressor):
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

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Fit in four passes over the partitions, or five if there is a domain to check."""
        if any(one is not None for one in (self.local_model, self.cv, groups)) or not self.refit:
            raise ValueError(
                "On Dask, KFCRegressor takes no local_model, cv, groups or refit=False: it fits "
                "the built-in models with leave-one-out. Use consensio.KFCRegressor for those."
            )
        X = by_rows(X)
        lengths = block_lengths(X)
        numbers = da.arange(sum(lengths), chunks=(lengths,))
        self._partitions = _with_target(X, y, sample_weight, number=numbers)
        self._bounds = self._partitions.reduce(_survey, merge=_merge_bounds)
        sample = self._partitions.sample(SAMPLE_ROWS, 0)
        self._learn(self._read_training(sample.X, sample.beside["y"], sample.weights, None))
        self.held_out_rows_ = sample.beside["number"]
        del self._partitions, self._bounds
        return self

    def _remote_total(self) -> Total:
        assert isinstance(self._model, LinearModels)
        return partial(_total, self._partitions, self._encoder, self._model)

    def _check_domain(self, clustering: Clustering, X: np.ndarray) -> None:
        self._partitions.reduce(_count_inside, self._encoder, clustering)

    def _target_bounds(self, y: np.ndarray) -> tuple[float, float]:
        return self._bounds

    def predict(self, X: Any) -> Any:
        """The combined value for each row."""
        return lazily(super().predict, X)

    def transform(self, X: Any) -> Any:
        """The experts' predictions, a column each."""
        return lazily(super().transform, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination."""
        weight, first, second, errors = _with_target(X, y, sample_weight).reduce(_squares, self)
        spread = second - first**2 / weight
        return float(1 - errors / spread if spread > 0 else errors == 0)


def _with_target(X: Any, y: Any, sample_weight: Any, **beside: Any) -> Partitions:
    if y is None:
        read_target(y, 0)
    return Partitions(X, sample_weight, y=y, **beside)


def _target(block: Block) -> np.ndarray:
    return read_target(block.beside["y"], block.X.shape[0])


def _survey(block: Block) -> tuple[float, float]:
    """The least and greatest target with weight. A bad value is refused here, by its own row."""
    TableEncoder().fit(block.X)
    y = _target(block) if block.weights is None else _target(block)[block.weights > 0]
    return y.min(initial=np.inf), y.max(initial=-np.inf)


def _merge_bounds(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return min(a[0], b[0]), max(a[1], b[1])


def _count_inside(block: Block, encoder: TableEncoder, clustering: Clustering) -> int:
    return len(clustering.to_domain(encoder.transform(block.X)))


def _total(
    partitions: Partitions, encoder: TableEncoder, model: LinearModels, function: Callable[..., Any]
) -> Moments:
    sums = partitions.reduce(_moments, encoder, model, function, merge=add_moments)
    return tuple(map(as_native, sums))


def _moments(
    block: Block, encoder: TableEncoder, model: LinearModels, function: Callable[..., Any]
) -> Moments:
    y, weights = _target(block), block.weights
    if weights is not None and model.target is not None:
        # A row with no weight may lie anywhere, and zero times an overflow is NaN.
        y = np.where(weights > 0, y, model.target.center * model.target.unit)
    blocks = model.blocks(encoder.transform(block.X), y, weights)
    return total_over(blocks)(function)


def _squares(block: Block, model: KFCRegressor) -> np.ndarray:
    """Weighted sums of 1, the standardised target, its square, and the squared error."""
    assert isinstance(model._model, LinearModels) and model._model.target is not None
    predicted, target = model.predict(block.X), model._model.target
    y, predicted = (target.to_scores(values) for values in (_target(block), predicted))
    weights = np.ones(len(y)) if block.weights is None else block.weights
    return np.array([weights.sum(), weights @ y, weights @ y**2, weights @ (y - predicted) ** 2])
