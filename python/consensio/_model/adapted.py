"""Fitted scikit-learn estimators and combiners as parts of a model."""

import contextlib
from collections.abc import Iterator

import numpy as np
from sklearn.base import BaseEstimator

from consensio._core.delegation import class_probabilities
from consensio._core.estimator import is_built_in, part
from consensio._core.inputs import count_rows
from consensio._model.predictor import Predictor
from consensio._model.stacks import Combination
from consensio._model.table import PreparedTable


def predict_expert(model: BaseEstimator, X: object, classes: np.ndarray | None) -> np.ndarray:
    if classes is not None:
        return class_probabilities(model, X, classes)
    return np.asarray(model.predict(X), dtype=np.float64).reshape(count_rows(X))


@contextlib.contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        kinds = (ValueError, TypeError, MemoryError)
        kind = next((kind for kind in kinds if isinstance(error, kind)), RuntimeError)
        raise kind(f"Expert {name!r} failed with {type(error).__name__}: {error}") from error


@part("adapted_expert")
class Adapted(Predictor):
    estimator: BaseEstimator
    #: The class labels that the estimator was fitted on, or None for regression.
    classes: np.ndarray | None

    def predict(self, table: PreparedTable) -> np.ndarray:
        return predict_expert(self.estimator, table.X, self.classes)

    @property
    def reads_raw_rows(self) -> bool:
        return True


@part("adapted_combiner")
class AdaptedCombiner(Combination):
    combiner: BaseEstimator
    #: This is False if the combiner refuses NaN. The ensemble then names the expert at fault.
    takes_nan: bool = True

    @property
    def reads_raw_rows(self) -> bool:
        return not is_built_in(self.combiner)

    @property
    def allows_missing(self) -> bool:
        return self.takes_nan

    def inputs(self, table: PreparedTable | None) -> object:
        """Return the combiner's `inputs`: the encoded table if it is built in, or else raw X."""
        return table.X if table is not None and self.reads_raw_rows else table

    def combine(self, predictions: np.ndarray, table: PreparedTable | None) -> np.ndarray:
        if predictions.ndim == 3:
            return self.combiner.predict_proba(predictions, inputs=self.inputs(table))
        return np.ravel(self.combiner.predict(predictions, inputs=self.inputs(table)))

    def labels(self, predictions: np.ndarray, table: PreparedTable) -> np.ndarray:
        return self.combiner.predict(predictions, inputs=self.inputs(table))
