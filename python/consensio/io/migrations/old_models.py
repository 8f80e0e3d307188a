"""Parts that only models of format 1 hold. They predict as they always did."""

from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from consensio._core.checks import Seed
from consensio._core.delegation import class_probabilities
from consensio._core.estimator import estimator, part
from consensio._core.inputs import Table
from consensio._core.numerics import as_native
from consensio._core.threads import serial_blas, serial_openmp
from consensio._data.encoding import strict_encoder
from consensio._model.kernel_sums import GAUSSIAN, Pairs, Term
from consensio._model.quantiles import Predicted
from consensio._model.scaling import Scaling, to_ranks

# Rows predicted at a time, which bounds the memory of their features.
_BATCH = 8192


@part("format_1.axes")
class _Axes:
    columns: np.ndarray
    center: np.ndarray
    unit: np.ndarray
    factors: np.ndarray
    bounds: np.ndarray
    #: The input columns to rank, and their rank table. None if the axes are not the inputs.
    inputs: np.ndarray | None = None
    knots: np.ndarray | None = None
    ranks: np.ndarray | None = None

    def place(self, values: np.ndarray) -> np.ndarray:
        if self.knots is not None and self.ranks is not None:
            values = to_ranks(values[:, self.inputs], (self.knots, self.ranks))
        with np.errstate(over="ignore"):
            points = (values[:, self.columns] - self.center) / self.unit * self.factors
        return points.clip(*self.bounds)


@part("format_1.intervals")
class SymmetricIntervals:
    """Symmetric prediction intervals, with the interface of `Quantiles`.

    The half-width is a quantile of the scaled errors times a kernel estimate of the error size.
    """

    unit: float
    uses_experts: bool
    least_spread: float
    terms: list[Term]
    points: np.ndarray
    payload: np.ndarray
    bandwidths: np.ndarray
    shrinkage: float
    #: The sorted scaled errors, and the weighted count of rows up to each.
    scores: np.ndarray
    counts: np.ndarray
    summary_axes: _Axes
    input_axes: _Axes | None = None

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Self:
        axes: dict[str, Any] = {n: _Axes(**v) for n, v in saved.items() if n.endswith("_axes")}
        return cls(**saved | axes)

    @property
    def n_rows(self) -> int:
        return len(self.scores)

    def at(self, levels: np.ndarray, rows: Predicted) -> np.ndarray:
        points = self.summary_axes.place(self._summary(rows))
        if self.input_axes is not None:
            points = np.hstack([points, self.input_axes.place(rows.inputs)])
        reference = self.points, self.payload, self.terms, GAUSSIAN, self.bandwidths
        mass, errors = Pairs(as_native(points), *reference).sums()[:, 0].T
        scales = (errors + self.shrinkage) / (mass + self.shrinkage)
        ranks = np.abs(2 * levels - 1) * (self.n_rows + 1) - 1e-6
        scores = self.scores[np.searchsorted(self.counts, ranks).clip(max=self.n_rows - 1)]
        return (
            rows.prediction[:, None] + np.sign(levels - 0.5) * self.unit * scores * scales[:, None]
        )

    def _summary(self, rows: Predicted) -> np.ndarray:
        """The prediction, and the logarithm of how far the experts spread."""
        if not self.uses_experts or rows.experts is None:
            return rows.prediction[:, None]
        answers = as_native(rows.experts)
        mean = (answers / answers.shape[1]).sum(axis=1)
        spread = np.hypot.reduce(answers - mean[:, None], axis=1) / np.sqrt(answers.shape[1])
        return np.column_stack([rows.prediction, np.log(spread + self.least_spread)])


@estimator()
class _PoolExpert(BaseEstimator):
    """A default expert: a scikit-learn model of standardised columns."""

    model_: BaseEstimator
    _scaling: Scaling
    _columns: np.ndarray
    _gains: np.ndarray

    def __init__(self, recipe: str, random_state: Seed = None) -> None:
        self.recipe = recipe
        self.random_state = random_state

    def fit(self, X: object, y: object) -> NoReturn:
        raise TypeError(
            "This expert was saved by an older release, and can only predict. Take a new one from "
            "consensio.default_experts."
        )

    def _in_batches(self, use: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
        batches = (X[start : start + _BATCH] for start in range(0, len(X), _BATCH))
        features = (self._scaling.standardize(batch) for batch in batches)
        with serial_blas, serial_openmp():
            return np.concatenate([use(part[:, self._columns] * self._gains) for part in features])


@estimator("format_1.PoolRegressor")
class PoolRegressor(RegressorMixin, _PoolExpert):
    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._target.to_values(self._in_batches(self.model_.predict, X))


@estimator("format_1.PoolClassifier")
class PoolClassifier(ClassifierMixin, _PoolExpert):
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        codes = np.arange(len(self.classes_))
        return self._in_batches(lambda rows: class_probabilities(self.model_, rows, codes), X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


@estimator("format_2.TableEncoder")
class EncoderStep(BaseEstimator):
    """Wraps an `Encoder` as an estimator, for the pipelines in models of earlier formats."""

    def fit(self, X: Table, y: object = None) -> Self:
        self.encoder_ = strict_encoder(X)
        return self

    def transform(self, X: Table) -> np.ndarray:
        return self.encoder_.transform(X)
