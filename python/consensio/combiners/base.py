"""The protocol that every combiner follows, and the checks that they share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.metrics import r2_score
from sklearn.utils import ClassifierTags, RegressorTags, Tags
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import check_choice
from consensio._core.estimator import atomic_fit
from consensio._core.inputs import Table, check_columns, check_same_order, count_rows
from consensio._core.numerics import as_native, unit_weights
from consensio._core.targets import (
    accuracy,
    distinct_labels,
    read_groups,
    read_labels,
    read_target,
    read_weights,
)
from consensio._core.threads import serial_blas
from consensio._model.adapted import AdaptedCombiner
from consensio._model.ensemble import check_combined
from consensio._model.stacks import Combination
from consensio._objective.objective import Objective
from consensio.combiners.predictions import (
    as_numbers,
    check_probabilities,
    first_entry,
    read_array,
    with_class_axis,
)

REGRESSION, CLASSIFICATION = "regression", "classification"


@dataclass(frozen=True)
class Sample:
    """Checked training data. Its arrays may be the user's own, so copy what you keep."""

    predictions: np.ndarray
    #: The target in float64, or each row's position in `classes_`.
    y: np.ndarray
    #: The rows' weights, which are ones if the user gave none.
    weights: np.ndarray
    #: Each row's group, numbered from 0.
    groups: np.ndarray | None
    #: The experts' inputs as they were given, with one row for each row of predictions.
    inputs: Table
    #: The number of classes, or 0 for regression.
    n_classes: int

    @property
    def mean_target(self) -> np.ndarray:
        """The weighted mean of `y`, or the class frequencies."""
        shares = self.weights / self.weights.sum()
        return np.bincount(self.y, shares, self.n_classes) if self.n_classes else shares @ self.y

    def with_unit_weights(self) -> Self:
        """Rescale the positive weights to average 1, since the penalties assume unit weights."""
        return replace(self, weights=unit_weights(self.weights, len(self.y)))


class Combiner(BaseEstimator, ABC):
    """The base of the combiners. A subclass implements `_fit`, and `_predict` or `_combination`.

    It has a `task` parameter if it serves both regression and classification.
    """

    _tasks: ClassVar[tuple[str, ...]] = (REGRESSION, CLASSIFICATION)
    _allows_missing: ClassVar[bool] = False
    #: Whether binary predictions reach `_fit` and `_predict` as (rows, experts), holding only the
    #: second class's probability, which saves memory.
    _binary_as_matrix: ClassVar[bool] = False
    #: Whether a slight difference between two rows' predictions can move their answers far apart.
    _amplifies_differences: ClassVar[bool] = False
    #: Whether the combiner tunes itself by cross-validation that holds out whole groups.
    _holds_groups_out: ClassVar[bool] = False
    #: Whether it minimises an ensemble's own loss, and so needs no recalibration.
    _follows_objective: ClassVar[bool] = False
    #: Whether the combiner treats expert 0 as a baseline, which the other experts correct.
    _is_anchored: ClassVar[bool] = False
    #: Whether it is a mean of the experts, under non-negative `weights_`.
    _is_weighted_mean: ClassVar[bool] = False

    # scikit-learn would take a first argument that is not called X for metadata.
    __metadata_request__fit: ClassVar = {"predictions": UNUSED}
    __metadata_request__predict: ClassVar = {"predictions": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"predictions": UNUSED}
    __metadata_request__score: ClassVar = {"predictions": UNUSED}

    @abstractmethod
    def _fit(self, sample: Sample) -> None:
        """Learn from `sample`."""

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        """Values of shape (rows,), or probabilities of shape (rows, classes)."""
        return self._combination().combine(predictions, None)

    def _combination(self) -> Combination:
        """Return the fitted combiner in the form that a model stores and predicts with."""
        return AdaptedCombiner(self, self._allows_missing)

    @atomic_fit
    @serial_blas
    def fit(
        self,
        predictions: Table,
        y: ArrayLike,
        *,
        inputs: Table = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        classes: ArrayLike | None = None,
    ) -> Self:
        """Learn to combine predictions that were made on rows the experts had not seen.

        Parameters
        ----------
        predictions : array-like of shape (rows, experts) or (rows, experts, classes)
            Classes are in sorted order. NaN means that an expert gave no answer.
        y : array-like of shape (rows,)
        inputs : table, optional
            What the experts were given, for the combiners that use it.
        sample_weight, groups : array-like of shape (rows,), optional
        classes : array-like, optional
            Every class, needed only if `y` lacks one.
        """
        self._fit(self._read_sample(predictions, y, inputs, sample_weight, groups, classes))
        return self

    def predict(self, predictions: Table, *, inputs: Table = None) -> np.ndarray:
        """The combined value, or the likeliest class, for each row."""
        combined = self._combine(predictions, inputs)
        return combined if self.task_ == REGRESSION else self.classes_[combined.argmax(axis=1)]

    @available_if(lambda self: self._known_task() != REGRESSION)
    def predict_proba(self, predictions: Table, *, inputs: Table = None) -> np.ndarray:
        """The combined probabilities, of shape (rows, classes)."""
        return self._combine(predictions, inputs)

    def _combine(self, predictions: Table, inputs: Table) -> np.ndarray:
        values = self._read_query(predictions, inputs)
        with np.errstate(over="ignore", invalid="ignore"):
            combined = self._predict(values, inputs)
        check_combined(combined)
        return combined

    def _needed(self) -> np.ndarray:
        """The sorted positions of the active experts, on which some prediction depends."""
        return np.arange(self.n_features_in_)

    def _keep(self, experts: np.ndarray) -> None:
        """Drop all but these active `experts`. It is called only if `_needed` leaves some out."""
        raise NotImplementedError

    def _is_monotonic(self) -> bool:
        """Whether the combined prediction is non-decreasing in every expert's prediction."""
        return self._is_weighted_mean

    def _linear_form(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Its weights and intercept, if it is linear in the experts' values or logits."""
        linear = self._is_weighted_mean and self.task_ == REGRESSION
        return (self.weights_, np.zeros(())) if linear else None

    def _suited_to(self, objective: Objective, monotonic: bool) -> "Combiner":
        """This combiner, or its replacement under an ensemble's loss and monotonic constraints."""
        return self

    def score(
        self,
        predictions: Table,
        y: ArrayLike,
        *,
        inputs: Table = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """R² for regression, accuracy for classes."""
        predicted = self.predict(predictions, inputs=inputs)
        check_same_order(predictions, y=y, sample_weight=sample_weight, inputs=inputs)
        if self.task_ == CLASSIFICATION:
            return accuracy(y, predicted, sample_weight)
        y, weights = read_target(y, len(predicted)), read_weights(sample_weight, len(predicted))
        return float(r2_score(y, predicted, sample_weight=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = self._allows_missing
        if self._known_task() == REGRESSION:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        elif self._known_task() == CLASSIFICATION:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
            tags.input_tags.three_d_array = True
        return tags

    def _known_task(self) -> str:
        if len(self._tasks) == 1:
            return self._tasks[0]
        return self.task_ if hasattr(self, "task_") else self.task

    def _choose_task(self, values: np.ndarray, y: Table) -> str:
        task = self._known_task()
        check_choice("task", task, ("auto", *self._tasks))
        if task != "auto":
            return task
        if values.ndim == 3:
            return CLASSIFICATION
        if _could_be_labels(y, len(values)):
            raise ValueError(
                "With (rows, experts) predictions and a y that is two-valued or not numeric, the "
                "task is ambiguous. Pass task='classification' or task='regression'."
            )
        return REGRESSION

    def _read_sample(
        self,
        predictions: Table,
        y: ArrayLike,
        inputs: Table,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        classes: ArrayLike | None,
    ) -> Sample:
        """Check the training data, and set `task_`, `classes_` and `n_features_in_`."""
        check_same_order(
            predictions, y=y, inputs=inputs, sample_weight=sample_weight, groups=groups
        )
        values = read_array(predictions)
        n_rows, n_classes = len(values), 0
        if np.shape(y)[:1] == values.shape[1:2] != (n_rows,):
            raise ValueError(
                f"Found inconsistent numbers of samples: y has {values.shape[1]} values, and "
                f"predictions the shape {values.shape}. The experts belong on the second axis: "
                "pass numpy.stack(predictions, axis=1)."
            )
        self.task_ = self._choose_task(values, y)
        if self.task_ == REGRESSION:
            target = read_target(y, n_rows)
        else:
            self.classes_, target = _read_classes(y, classes, n_rows)
            n_classes = len(self.classes_)
        check_columns(self, predictions if values.ndim == 2 else values, reset=True)
        weights = read_weights(sample_weight, n_rows)
        return Sample(
            self._read_values(values, inputs),
            target,
            np.ones(n_rows) if weights is None else weights,
            read_groups(groups, n_rows),
            inputs,
            n_classes,
        )

    def _read_query(self, predictions: Table, inputs: Table = None) -> np.ndarray:
        """Check further predictions against those of `fit`."""
        check_is_fitted(self, "task_")
        values = read_array(predictions)
        if values.shape[1] != self.n_features_in_:
            raise ValueError(
                f"These predictions come from {values.shape[1]} experts, but {type(self).__name__} "
                f"was fitted on {self.n_features_in_} experts. Pass the same ones, in order."
            )
        if values.ndim == 2 and (values is not predictions or hasattr(self, "feature_names_in_")):
            check_columns(self, predictions, reset=False)
        return self._read_values(values, inputs)

    def _read_values(self, values: np.ndarray, inputs: Table) -> np.ndarray:
        if inputs is not None and count_rows(inputs) != len(values):
            raise ValueError(
                f"inputs has {count_rows(inputs)} rows and predictions has "
                f"{len(values)}. They must describe the same rows."
            )
        if self.task_ == CLASSIFICATION:
            values = self._read_probabilities(values)
        elif values.ndim == 2:
            values = as_numbers(values)
        else:
            raise ValueError(
                f"For regression, predictions have shape (rows, experts), not {values.shape}."
            )
        if not self._allows_missing and np.isnan(values.min()):
            raise ValueError(
                f"Predictions contain NaN, {first_entry(np.isnan(values))}, and "
                f"{type(self).__name__} cannot use missing answers. Mean can, and for classes so "
                "can Vote, CFEnsemble and FactorPool."
            )
        return values

    def _read_probabilities(self, values: np.ndarray) -> np.ndarray:
        values = check_probabilities(as_numbers(values))
        n_classes = values.shape[2] if values.ndim == 3 else 2
        if n_classes != len(self.classes_):
            raise ValueError(
                f"Predictions of shape {values.shape} are probabilities of {n_classes} classes, "
                f"but y has {len(self.classes_)}: {self.classes_.tolist()}. Pass (rows, experts, "
                "classes), and give fit every class as `classes` if y lacks one."
            )
        if self._binary_as_matrix and n_classes == 2:
            return values if values.ndim == 2 else as_native(values[:, :, 1])
        return with_class_axis(values)


class WeightedCombiner(Combiner):
    """A combiner in which an expert of zero weight has no effect at all."""

    weights_: np.ndarray

    def _needed(self) -> np.ndarray:
        return np.flatnonzero(self.weights_) if self.weights_.any() else np.arange(1)

    def _keep(self, experts: np.ndarray) -> None:
        self.weights_, self.n_features_in_ = self.weights_[experts], len(experts)


def _could_be_labels(y: ArrayLike, n_rows: int) -> bool:
    if any(isinstance(value, str | bytes) for value in np.ravel(y)[:1]):
        return True
    target = read_target(y, n_rows)
    low, high = target.min(), target.max()
    return bool(low < high and ((target == low) | (target == high)).all())


def _read_classes(
    y: ArrayLike, classes: ArrayLike | None, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    if classes is None:
        return read_labels(y, n_rows)
    (seen, codes), classes = distinct_labels(y, n_rows), np.unique(classes)
    if not np.isin(seen, classes).all():
        raise ValueError(f"y has the classes {seen.tolist()}, but `classes` is {classes.tolist()}.")
    return classes, np.searchsorted(classes, seen)[codes]
