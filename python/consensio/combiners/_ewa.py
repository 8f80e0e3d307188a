"""Exponentially weighted averaging."""

import numpy as np

from consensio._core import Table, check_number
from consensio._loss import LEAST_PROBABILITY
from consensio.combiners._base import Combiner, Sample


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

    def __init__(self, *, beta: float | None = None, task: str = "auto") -> None:
        self.beta = beta
        self.task = task

    def _fit(self, sample: Sample) -> None:
        live = np.flatnonzero(sample.weights)
        shares, y = sample.weights[live] / sample.weights.sum(), sample.y[live]
        # Both losses are functions of something linear in the experts' predictions.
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

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return np.einsum("nm...,m->n...", predictions, self.weights_)


def _weights(excess: np.ndarray, rate: float) -> np.ndarray:
    weights = np.exp(-rate * excess)
    return weights / weights.sum()


def _rates(excess: np.ndarray) -> np.ndarray:
    """From nearly equal weights to the best expert alone."""
    gaps = excess[excess > 0]
    if not len(gaps):
        return np.zeros(1)
    # Anchored at the smallest gap, so that a wild expert moves none of the rates that matter.
    halvings = min(np.log2(gaps.max()) - np.log2(gaps.min()) + 13, 64)
    return 50 / gaps.min() * 0.5 ** np.arange(0, halvings, 0.25)[::-1]
