"""The default experts. Each standardises for itself, and scales to a million rows."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import ConvergenceWarning

from consensio._core import (
    Estimator,
    atomic_fit,
    class_probabilities,
    draw_seed,
    serial_blas,
    serial_openmp,
)
from consensio._ensemble import Training
from consensio._table import PreparedTable, TargetScale
from consensio.consensus._recipes import RECIPES, Recipe

# Rows predicted at a time, which bounds the memory of their features.
_BATCH = 8192
# Of the mean weight. Ridge's leave-one-out divides by zero when one row has all of it.
_LEAST_WEIGHT = 1e-6


class _PoolExpert(Estimator):
    """A scikit-learn model (`model_`), sized to the data and fitted on standardised columns."""

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(self, recipe: str, random_state: Any = None) -> None:
        self.recipe = recipe
        self.random_state = random_state

    @atomic_fit
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """`X` is a finite matrix, and classes are numbered from 0."""
        recipe, classify = RECIPES[self.recipe], is_classifier(self)
        training = Training.read(
            X, y, sample_weight, groups, classify=classify, random_state=self.random_state
        )
        training = _affordable_rows(training, recipe.most_rows)
        if training.weights is not None:
            weights = np.maximum(training.unit_weights, _LEAST_WEIGHT)
            training = replace(training, weights=weights)
        quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
        with serial_blas, serial_openmp(), quiet:
            self._fit(recipe, training)
        return self

    def _fit(self, recipe: Recipe, training: Training) -> None:
        n_classes = 0 if training.classes is None else len(training.classes)
        table = training.with_table(PreparedTable(training.X, None, training.X)).table
        winsorize = bool(n_classes) or not recipe.follows_trends
        self._scaling, relevance = table.scaling(winsorize), table.relevance
        if not winsorize:
            self._scaling = replace(self._scaling, bounds=_widened_range(training.X[table.sample]))
        gains = recipe.gains(relevance, self._scaling.binary)
        self._columns = np.flatnonzero(gains)
        self._gains = gains[self._columns]
        self.model_ = recipe.fit(replace(training, X=self._in_batches(np.asarray, training.X)))

    def _in_batches(self, use: Callable[[np.ndarray], np.ndarray], X: np.ndarray) -> np.ndarray:
        batches = (X[start : start + _BATCH] for start in range(0, len(X), _BATCH))
        features = (self._scaling.standardize(batch) for batch in batches)
        with serial_blas, serial_openmp():
            return np.concatenate([use(part[:, self._columns] * self._gains) for part in features])


def _widened_range(values: np.ndarray) -> np.ndarray:
    """Far enough to follow a trend, and near enough that one wild value does bounded harm."""
    low, high = values.min(axis=0), values.max(axis=0)
    with np.errstate(over="ignore"):
        return np.array([low - (high / 2 - low / 2), high + (high / 2 - low / 2)])


def _affordable_rows(training: Training, most: int) -> Training:
    weights = training.weights
    rows = np.arange(len(training.y)) if weights is None else np.flatnonzero(weights)
    if len(rows) > most:
        rows = np.sort(np.random.default_rng(draw_seed(training.random)).choice(rows, most, False))
    return training if len(rows) == len(training.y) else training.take(rows)


class PoolRegressor(RegressorMixin, _PoolExpert):
    def _fit(self, recipe: Recipe, training: Training) -> None:
        y, weights = training.y, training.unit_weights
        self._target = TargetScale.fit(y, weights, (y.min(), y.max()), clip=True)
        if recipe.follows_trends:
            self._target = replace(self._target, bounds=_widened_range(y))
        super()._fit(recipe, replace(training, y=self._target.to_scores(y)))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._target.to_values(self._in_batches(self.model_.predict, X))


class PoolClassifier(ClassifierMixin, _PoolExpert):
    def _fit(self, recipe: Recipe, training: Training) -> None:
        self.classes_: Any = training.classes
        # Drawing rows can leave a single class.
        if np.ptp(training.y) == 0:
            recipe = recipe._replace(fit=lambda rows: DummyClassifier().fit(rows.X, rows.y))
        super()._fit(recipe, training)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        codes = np.arange(len(self.classes_))
        return self._in_batches(lambda rows: class_probabilities(self.model_, rows, codes), X)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
