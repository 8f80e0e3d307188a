"""Any scikit-learn estimator as a combiner."""

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from consensio._core import Table, class_probabilities, fit_arguments
from consensio.combiners._base import REGRESSION, Combiner, Sample


class Stacking(Combiner):
    """A final estimator whose inputs are the experts' predictions.

    Parameters
    ----------
    final_estimator : estimator, optional
        Linear or logistic regression by default. Of two classes it sees only the second's
        probabilities. Your own gets the weights that `fit` was given.
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" goes by the number of axes of the predictions.

    Attributes
    ----------
    final_estimator_ : estimator

    Examples
    --------
    >>> from consensio.combiners import Stacking
    >>> stack = Stacking().fit([[0, 4], [4, 0], [4, 4], [8, 4]], [1, 3, 4, 7])
    >>> stack.predict([[8, 8]]).round(2)
    array([8.])
    """

    _amplifies_differences = True

    def __init__(self, final_estimator: BaseEstimator | None = None, *, task: str = "auto") -> None:
        self.final_estimator = final_estimator
        self.task = task

    def _fit(self, sample: Sample) -> None:
        final = self.final_estimator
        if final is None:
            sample = sample.with_unit_weights()
            final = LogisticRegression(max_iter=1000) if sample.n_classes else LinearRegression()
        if (is_regressor if sample.n_classes else is_classifier)(final):
            raise ValueError(f"final_estimator={final!r} does not suit task={self.task_!r}.")
        if sample.n_classes and np.ptp(sample.y[sample.weights > 0]) == 0:
            final = DummyClassifier()
        weights = None if (sample.weights == 1).all() else sample.weights
        arguments = fit_arguments(final, weights, sample.groups)
        # LinearRegression squares residuals that it never uses; `predict` checks its own result.
        with np.errstate(over="ignore", invalid="ignore"):
            final = clone(final).fit(_flat(sample.predictions), sample.y, **arguments)
        self.final_estimator_ = final

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        if self.task_ == REGRESSION:
            return self.final_estimator_.predict(predictions)
        codes = np.arange(len(self.classes_))
        return class_probabilities(self.final_estimator_, _flat(predictions), codes)


def _flat(predictions: np.ndarray) -> np.ndarray:
    if predictions.shape[2:] == (2,):
        return predictions[:, :, 1]
    return predictions.reshape(len(predictions), -1)
