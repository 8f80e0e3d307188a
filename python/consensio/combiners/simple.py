"""The mean, the vote, exponential weights, and any scikit-learn estimator as a combiner."""

from dataclasses import KW_ONLY

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from consensio._core.checks import check_number
from consensio._core.delegation import class_probabilities, fit_arguments
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._model.stacks import Stack
from consensio._objective.losses import LEAST_PROBABILITY
from consensio.combiners.base import CLASSIFICATION, REGRESSION, Combiner, Sample
from consensio.combiners.predictions import from_labels


def _mean_of_answers(predictions: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(predictions)).sum(axis=1, keepdims=True)
    # Dividing first keeps a sum of huge values finite.
    means = np.nansum(predictions / np.maximum(counts, 1), axis=1)
    return np.where(counts[:, 0] > 0, means, fallback)


@estimator("combiners.Mean")
class Mean(Combiner):
    """The plain mean of the experts that answered.

    A row with no answer gets the mean target, or the class frequencies.

    Parameters
    ----------
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" goes by the number of axes of the predictions.

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
        Equal weights.

    Examples
    --------
    >>> from consensio.combiners import Mean
    >>> mean = Mean().fit([[1, 2], [2, 3], [4, 4]], [1, 2, 4])
    >>> mean.predict([[1, 3], [5, float("nan")]])
    array([2., 5.])
    """

    _allows_missing = _is_weighted_mean = True

    task: str = "auto"

    def _fit(self, sample: Sample) -> None:
        self.weights_ = np.full(self.n_features_in_, 1 / self.n_features_in_)
        self._fallback = sample.mean_target

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return _mean_of_answers(predictions, self._fallback)


@estimator("combiners.Vote")
class Vote(Combiner):
    """The class that most experts chose, ties going to the first in sorted order.

    Two-axis predictions are labels. `predict_proba` gives each class's share of the votes, and
    the class frequencies to a row with no answer.

    Examples
    --------
    >>> from consensio.combiners import Vote
    >>> vote = Vote().fit([["cat", "cat", "dog"], ["dog", "dog", "dog"]], ["cat", "dog"])
    >>> vote.predict([["dog", "cat", "dog"], ["dog", None, "cat"]]).tolist()
    ['dog', 'cat']
    """

    _tasks = (CLASSIFICATION,)
    _allows_missing = True

    def _read_probabilities(self, values: np.ndarray) -> np.ndarray:
        if values.ndim == 2:
            return from_labels(values, self.classes_)
        return super()._read_probabilities(values)

    def _fit(self, sample: Sample) -> None:
        self._fallback = sample.mean_target

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        answered = ~np.isnan(predictions[:, :, :1])
        chosen = predictions.argmax(axis=2)[..., None] == np.arange(len(self.classes_))
        votes, counts = (chosen & answered).sum(axis=1), answered.sum(axis=1)
        return np.where(counts > 0, votes / np.maximum(counts, 1), self._fallback)


@estimator("combiners.Ewa")
class Ewa(Combiner):
    """A mean of the experts with weights in proportion to ``exp(-beta * mean loss)``.

    The loss is squared error, or log loss for classes.

    Parameters
    ----------
    beta : float, optional
        0 gives the plain mean, and a large value the best expert alone. By default it is the value
        on a logarithmic scale whose average has the least loss.
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" goes by the number of axes of the predictions.

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
    beta_ : float

    Examples
    --------
    >>> from consensio.combiners import Ewa
    >>> Ewa(beta=1.0).fit([[1, 2], [2, 3], [3, 4]], [1, 2, 3]).weights_.round(3)
    array([0.731, 0.269])
    """

    _is_weighted_mean = True

    beta: float | None = None
    task: str = "auto"

    def _fit(self, sample: Sample) -> None:
        live = np.flatnonzero(sample.weights)
        shares, y = sample.weights[live] / sample.weights.sum(), sample.y[live]
        # Keep only what the loss needs: the true class's probability, or the error. Both are linear
        # in the predictions, so a weighted mean of them scores that mean of the experts.
        if sample.n_classes:
            outcomes, unit = sample.predictions[live, :, y], 1.0
        else:
            errors = sample.predictions[live] - y[:, None]
            sizes = np.abs(errors).max(axis=0)
            unit = sizes[sizes > 0].min() if sizes.any() else 1.0
            with np.errstate(over="ignore"):
                outcomes = (errors / unit).clip(-1e140, 1e140)

        def mean_loss(values: np.ndarray) -> np.ndarray:
            if sample.n_classes:
                return -shares @ np.log(np.maximum(values, LEAST_PROBABILITY))
            return shares @ values**2

        losses = mean_loss(outcomes)
        excess = losses - losses.min()
        with np.errstate(over="ignore"):
            if self.beta is None:
                rate = min(_rates(excess), key=lambda r: mean_loss(outcomes @ _weights(excess, r)))
                self.beta_ = float(rate / unit / unit)
            else:
                self.beta_ = check_number("beta", self.beta)
                rate = min(self.beta_ * np.float64(unit) * unit, np.finfo(float).max)
            self.weights_ = _weights(excess, rate)

    def _combination(self) -> Stack:
        return Stack(self.weights_)


def _weights(excess: np.ndarray, rate: float) -> np.ndarray:
    weights = np.exp(-rate * excess)
    return weights / weights.sum()


def _rates(excess: np.ndarray) -> np.ndarray:
    """Candidate values of beta, from nearly equal weights to the best expert alone."""
    gaps = excess[excess > 0]
    if not len(gaps):
        return np.zeros(1)
    # The grid starts from the smallest excess loss, so a very bad expert does not shift it.
    halvings = min(np.log2(gaps.max()) - np.log2(gaps.min()) + 13, 64)
    return 50 / gaps.min() * 0.5 ** np.arange(0, halvings, 0.25)[::-1]


@estimator("combiners.Stacking")
class Stacking(Combiner):
    """A final estimator whose inputs are the experts' predictions.

    Parameters
    ----------
    final_estimator : estimator, optional
        Linear or logistic regression by default. With two classes it sees only the second class's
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

    final_estimator: BaseEstimator | None = None
    _: KW_ONLY
    task: str = "auto"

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
        # LinearRegression can overflow when it squares residuals that it never uses. The warning is
        # silenced, since `predict` checks its own result.
        with np.errstate(over="ignore", invalid="ignore"):
            final = clone(final).fit(_flat(sample.predictions), sample.y, **arguments)
        self.final_estimator_ = final

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        if self.task_ == REGRESSION:
            return self.final_estimator_.predict(predictions)
        codes = np.arange(len(self.classes_))
        return class_probabilities(self.final_estimator_, _flat(predictions), codes)

    def _linear_form(self) -> tuple[np.ndarray, np.ndarray] | None:
        if self.task_ != REGRESSION or self.final_estimator is not None:
            return None
        return self.final_estimator_.coef_, np.array(self.final_estimator_.intercept_)


def _flat(predictions: np.ndarray) -> np.ndarray:
    if predictions.shape[2:] == (2,):
        return predictions[:, :, 1]
    return predictions.reshape(len(predictions), -1)
