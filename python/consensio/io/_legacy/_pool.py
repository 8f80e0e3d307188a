"""The default experts of format 1: scikit-learn models of standardised columns."""

from collections.abc import Callable
from typing import NoReturn

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from consensio._core import Estimator, Seed, class_probabilities, serial_blas, serial_openmp
from consensio._table import Scaling, TargetScale

# Rows predicted at a time, which bounds the memory of their features.
_BATCH = 8192


class _PoolExpert(Estimator):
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


class PoolRegressor(RegressorMixin, _PoolExpert):
    _target: TargetScale

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._target.to_values(self._in_batches(self.model_.predict, X))


class PoolClassifier(ClassifierMixin, _PoolExpert):
    classes_: np.ndarray

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        codes = np.arange(len(self.classes_))
        return self._in_batches(lambda rows: class_probabilities(self.model_, rows, codes), X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
