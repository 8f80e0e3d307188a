"""What the factorising combiners add to the protocol: unlabelled rows and reconstruction."""

import contextlib
import numbers
from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold, KFold

from consensio._core.checks import check_count, check_number, draw_seed
from consensio._core.estimator import atomic_fit
from consensio._core.folds import TooFewRowsError, draw_splits
from consensio._core.inputs import Table, count_rows
from consensio._core.numerics import as_native, unit_weights
from consensio._core.threads import serial_blas
from consensio.combiners.base import CLASSIFICATION, Combiner, Sample
from consensio.combiners.predictions import with_class_axis
from consensio.factorization.logistic import Labels


class Unlabeled(NamedTuple):
    predictions: np.ndarray
    inputs: Table


class FactorCombiner(Combiner):
    """A combiner that factorises the experts' probabilities.

    Subclasses get (rows, experts) for two classes, and (rows, experts, classes) for more.
    """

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
            What the experts were given. Only learned confidence uses it.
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
        """Every expert's probabilities as the factors explain them, missing ones included.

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
    """Reshape to (rows, layers, experts), with one layer for two classes, else one per class."""
    return predictions[:, None] if predictions.ndim == 2 else as_native(predictions.swapaxes(1, 2))


def from_layers(layers: np.ndarray) -> np.ndarray:
    """The inverse of `as_layers`, made into probabilities with a class axis."""
    if layers.shape[1] == 1:
        return with_class_axis(layers[:, 0].clip(0, 1))
    # The floor gives uniform probabilities to an entry that has no positive value.
    positive = np.maximum(as_native(layers.swapaxes(1, 2)), 1e-300)
    return positive / positive.sum(axis=2, keepdims=True)


def layer_basis(n_classes: int) -> np.ndarray:
    """The matrix that turns a score for each layer into a logit for each class."""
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


def label_folds(
    cv: object, sample: Sample, random: np.random.RandomState
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Split the rows of positive weight. An integer `cv` is capped at the row or group count."""
    labeled = sample.weights > 0
    if isinstance(cv, numbers.Integral):
        rows = np.flatnonzero(labeled)
        groups = None if sample.groups is None else sample.groups[rows]
        n_units = len(rows) if groups is None else len(np.unique(groups))
        if n_units < 2:
            raise TooFewRowsError(
                "Learned confidence and rho='auto' need at least two labelled rows, in different "
                "groups. Label more rows, or fix `confidence` and `rho`."
            )
        kind = KFold if groups is None else GroupKFold
        n_folds = min(check_count("cv", cv, low=2), n_units)
        splitter = kind(n_folds, shuffle=True, random_state=draw_seed(random))
        return [(rows[train], rows[test]) for train, test in splitter.split(rows, groups=groups)]
    splits = draw_splits(cv, sample.y, sample.y, sample.groups, random)
    pairs = (map(np.asarray, pair) for pair in splits)
    folds = [(train[labeled[train]], test[labeled[test]]) for train, test in pairs]
    if not (folds and all(len(train) and len(test) for train, test in folds)):
        raise TooFewRowsError("cv gave a fold with no labelled rows on one side. Use fewer folds.")
    return folds
