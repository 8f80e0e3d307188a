"""What the factorising combiners add to the protocol: unlabelled rows and reconstruction."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from consensio._core import (
    Table,
    TooFewRowsError,
    as_native,
    atomic_fit,
    check_number,
    count_rows,
    serial_blas,
)
from consensio._table import unit_weights
from consensio.combiners._base import CLASSIFICATION, Combiner, Sample
from consensio.combiners._predictions import with_class_axis
from consensio.factorization import Labels


class Unlabeled(NamedTuple):
    predictions: np.ndarray
    inputs: Table


class FactorCombiner(Combiner):
    """Subclasses get (rows, experts) for two classes, and (rows, experts, classes) for more."""

    _tasks = (CLASSIFICATION,)
    _allows_missing = True
    _binary_as_matrix = True

    @abstractmethod
    def _fit_rows(self, sample: Sample, unlabeled: Unlabeled) -> None:
        """Learn from the labelled rows, and from unlabelled ones, of which there may be none."""

    @abstractmethod
    def _reconstruct(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        """Probabilities of shape (rows, experts, classes)."""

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
        unlabeled: Table = None,
        unlabeled_inputs: Table = None,
    ) -> Self:
        """Learn to combine probabilities that were made on rows the experts had not seen.

        Parameters
        ----------
        predictions : array-like of shape (rows, experts) or (rows, experts, classes)
            The second class's probabilities, or every class's in sorted order. NaN means that an
            expert gave no answer.
        y : array-like of shape (rows,)
        inputs : table, optional
            What the experts were given. Only `LearnedConfidence` can use it.
        sample_weight : array-like of shape (rows,), optional
            The weight of each row's label. A row of weight 0 counts as unlabelled.
        groups : array-like of shape (rows,), optional
            A group stays on one side of every inner split.
        classes : array-like, optional
            Every class, needed only if `y` lacks one.
        unlabeled : array-like, optional
            The experts' probabilities for rows with no label, which help to learn how the experts
            relate to each other.
        unlabeled_inputs : table, optional
            As `inputs`, for the unlabelled rows.
        """
        sample = self._read_sample(predictions, y, inputs, sample_weight, groups, classes)
        self._fit(sample, unlabeled, unlabeled_inputs)
        return self

    def _fit(self, sample: Sample, unlabeled: Table = None, inputs: Table = None) -> None:
        self._check_classes()
        sample = sample.with_unit_weights()
        if unlabeled is None or not count_rows(unlabeled):
            return self._fit_rows(sample, Unlabeled(sample.predictions[:0], None))
        with naming_unlabeled():
            more = Unlabeled(self._read_query(unlabeled, inputs), inputs)
        return self._fit_rows(sample, more)

    def _check_classes(self) -> None:
        if len(self.classes_) < 2:
            raise ValueError(
                f"{type(self).__name__} needs at least two classes, but y has one class. Give fit "
                "every class as `classes`, and the experts' probabilities for each."
            )

    def reconstruct(self, predictions: Table, *, inputs: Table = None) -> np.ndarray:
        """Every expert's probabilities as the factors explain them, with the gaps filled.

        The result has the shape of `predictions`.
        """
        rebuilt = self._reconstruct(self._read_query(predictions, inputs), inputs)
        return rebuilt[:, :, 1] if np.ndim(predictions) == 2 else rebuilt


@contextlib.contextmanager
def naming_unlabeled() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In `unlabeled`: {error}") from None


def as_layers(predictions: np.ndarray) -> np.ndarray:
    """Of shape (rows, layers, experts): one layer for two classes, and otherwise one a class."""
    return predictions[:, None] if predictions.ndim == 2 else as_native(predictions.swapaxes(1, 2))


def from_layers(layers: np.ndarray) -> np.ndarray:
    """The inverse of `as_layers`, made into probabilities with a class axis."""
    if layers.shape[1] == 1:
        return with_class_axis(layers[:, 0].clip(0, 1))
    # The floor makes a cell with nothing positive uniform.
    positive = np.maximum(as_native(layers.swapaxes(1, 2)), 1e-300)
    return positive / positive.sum(axis=2, keepdims=True)


def layer_basis(n_classes: int) -> np.ndarray:
    """What turns a score for each layer into a logit for each class."""
    return np.array([[0.0, 1.0]]) if n_classes == 2 else np.eye(n_classes)


def weighted_labels(
    sample: Sample, classes: np.ndarray, class_weight: object, focal_gamma: float
) -> Labels:
    weights = sample.weights
    if class_weight is not None:
        weights = weights * _class_weights(sample, classes, class_weight)[sample.y]
        if not weights.any():
            raise TooFewRowsError(
                "class_weight leaves no label with any weight. Raise one above 0."
            )
    gamma = check_number("focal_gamma", focal_gamma, high=10)
    return Labels(sample.y, unit_weights(weights, len(weights)), layer_basis(len(classes)), gamma)


def _class_weights(sample: Sample, classes: np.ndarray, class_weight: object) -> np.ndarray:
    if isinstance(class_weight, str) and class_weight == "balanced":
        shares = sample.mean_target
        return 1 / np.where(shares > 0, shares * np.count_nonzero(shares), 1.0)
    if not (isinstance(class_weight, dict) and set(class_weight) <= set(classes.tolist())):
        raise ValueError(
            "class_weight must be None, 'balanced' or a dict whose keys are among the classes "
            f"{classes.tolist()}, not {class_weight!r}."
        )
    return np.array(
        [check_number("A class_weight", class_weight.get(c, 1)) for c in classes.tolist()]
    )
