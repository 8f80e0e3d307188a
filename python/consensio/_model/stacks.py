"""Fitted combiners: what turns the experts' predictions into one."""

import math
from abc import ABC, abstractmethod

import numpy as np

from consensio._core.estimator import part
from consensio._core.numerics import mix
from consensio._model.table import PreparedTable


class Combination(ABC):
    @abstractmethod
    def combine(self, predictions: np.ndarray, table: PreparedTable | None) -> np.ndarray:
        """Values from (rows, experts), or probabilities from (rows, experts, classes)."""

    @property
    def reads_raw_rows(self) -> bool:
        return False

    @property
    def allows_missing(self) -> bool:
        """Whether it reads NaN as an expert that gave no answer."""
        return False


@part("stack")
class Stack(Combination):
    """s = center + bias + Σ weight (prediction - center), and no less than `least`.

    Under the log link, negative predictions count as 0, and the result is mean (s / mean)^power.
    """

    weights: np.ndarray
    center: float = 0.0
    bias: float = 0.0
    least: float = -math.inf
    #: The mean and the power, or None under the identity link.
    log_link: tuple[float, float] | None = None

    @property
    def intercept(self) -> float:
        return float(self.center * (1 - self.weights.sum()) + self.bias)

    def offsets(self, predictions: np.ndarray) -> np.ndarray:
        """The sum s minus `center`. Zero weights are skipped, so pruning changes no rounding."""
        used = np.flatnonzero(self.weights)
        centered = predictions.take(used, axis=1) - self.center
        return np.einsum("nm...,m->n...", centered, self.weights[used]) + self.bias

    def combine(self, predictions: np.ndarray, table: PreparedTable | None) -> np.ndarray:
        predictions = predictions if self.log_link is None else np.maximum(predictions, 0)
        sums = np.maximum(self.center + self.offsets(predictions), self.least)
        mean, power = self.log_link or (1.0, 1.0)
        return sums if power == 1 else mean * (sums / mean) ** power


@part("anchored_sum")
class AnchoredSum(Combination):
    """The first expert's prediction, plus a weighted sum of the differences from it."""

    weights: np.ndarray

    def combine(self, predictions: np.ndarray, table: PreparedTable | None) -> np.ndarray:
        anchor = predictions[:, :1]
        return anchor[:, 0] + np.einsum("nm,m->n", predictions - anchor, self.weights)


@part("log_stack")
class LogStack(Combination):
    """A weighted sum of log-probabilities, which may then be calibrated."""

    weights: np.ndarray
    intercept: np.ndarray
    #: The least probability that an expert may give each class.
    floor: np.ndarray
    #: For three classes or more, a matrix and shifts that map the logits.
    mixing: np.ndarray | None = None
    #: (a, b) and the shifts c of the final logits a log p + 4 b p + c. The term in p lets
    #: probabilities level off short of 0 and 1, as they do when some labels are noise.
    calibration: tuple[np.ndarray, np.ndarray] | None = None

    def logits(self, predictions: np.ndarray) -> np.ndarray:
        used = np.flatnonzero(self.weights)
        logs = np.log(np.maximum(predictions.take(used, axis=1), self.floor))
        logits = mix(pool_logits(logs, self.weights[used], self.intercept), self.mixing)
        if self.calibration is None:
            return logits
        return pool_logits(stack_calibration_terms(logits), *self.calibration)

    def combine(self, predictions: np.ndarray, table: PreparedTable | None) -> np.ndarray:
        return softmax(self.logits(predictions))


def pool_logits(logs: np.ndarray, weights: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    return np.einsum("nmk,m->nk", logs, weights) + intercept


def stack_calibration_terms(logits: np.ndarray) -> np.ndarray:
    logs = logits - logits.max(axis=1, keepdims=True)
    odds = np.exp(logs)
    return np.stack([logs, 4 * odds / odds.sum(axis=1, keepdims=True)], axis=1)


def softmax(logits: np.ndarray) -> np.ndarray:
    """A plain softmax. On one row, SciPy's spends most of its time choosing an array library."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
