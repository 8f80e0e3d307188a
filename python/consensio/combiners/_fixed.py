"""Combiners that treat every expert alike."""

import numpy as np

from consensio._core import Table
from consensio.combiners._base import CLASSIFICATION, Combiner, Sample
from consensio.combiners._predictions import from_labels


def _mean_of_answers(predictions: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    counts = (~np.isnan(predictions)).sum(axis=1, keepdims=True)
    # Dividing first keeps a sum of huge values finite.
    means = np.nansum(predictions / np.maximum(counts, 1), axis=1)
    return np.where(counts[:, 0] > 0, means, fallback)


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

    _allows_missing = True

    def __init__(self, *, task: str = "auto") -> None:
        self.task = task

    def _fit(self, sample: Sample) -> None:
        self.weights_ = np.full(self.n_features_in_, 1 / self.n_features_in_)
        self._fallback = sample.mean_target

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return _mean_of_answers(predictions, self._fallback)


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
        votes, voters = (chosen & answered).sum(axis=1), answered.sum(axis=1)
        return np.where(voters > 0, votes / np.maximum(voters, 1), self._fallback)
