"""Losses that are negative log-likelihoods, and so are least at the conditional mean."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from consensio._loss._base import Loss

#: The floor under a probability whose logarithm is taken.
LEAST_PROBABILITY = 1e-15
# The exponential of a score within these bounds is positive and finite.
_LOG_RANGE = (-708.0, 709.0)


@dataclass(frozen=True)
class SquaredError(Loss):
    """(y - prediction)², summarised as the RMSE. The objective is half of it."""

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return (y - predictions) ** 2

    def objective(self, y: NDArray, scores: NDArray) -> NDArray:
        return self.row_losses(y, scores[:, 0]) / 2

    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        return scores - y[:, None], np.ones_like(scores)

    def summary(self, y: NDArray, predictions: NDArray, weights: NDArray | None = None) -> float:
        weights = np.ones(len(y)) if weights is None else weights
        counted = weights > 0
        scaled = np.sqrt(weights[counted] / weights.sum()) * (y - predictions)[counted]
        # SciPy's norm neither overflows nor underflows.
        return float(linalg.norm(scaled, check_finite=False))


@dataclass(frozen=True)
class Tweedie(Loss):
    """The deviance of a target whose variance is mean^power, under the log link.

    A power of 1 is Poisson and 2 is gamma. The objective is half the deviance. A prediction that
    is not positive has an infinite loss, unless the target is zero.
    """

    power: float

    @property
    def name(self) -> str:
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie")

    @property
    def degree(self) -> float:
        return 2 - self.power

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        a, b = 1 - self.power, 2 - self.power
        with np.errstate(all="ignore"):
            ratio = y / predictions
            if a == 0:
                half = special.xlogy(y, ratio) - y + predictions
            elif b == 0:
                half = ratio - np.log(ratio) - 1
            else:
                half = predictions**b * (ratio**b / (a * b) - ratio / a + 1 / b)
        return np.where(predictions <= 0, np.where(y > 0, np.inf, 0.0), 2 * half)

    def objective(self, y: NDArray, scores: NDArray) -> NDArray:
        return self.row_losses(y, self.inverse_link(scores)) / 2

    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        means = self.inverse_link(scores)[:, None]
        scale = means ** (1 - self.power)
        hessian = (2 - self.power) * means + (self.power - 1) * y[:, None]
        return scale * (means - y[:, None]), scale * hessian

    def link(self, predictions: NDArray) -> NDArray:
        return np.log(np.maximum(predictions, np.finfo(float).tiny))[:, None]

    def inverse_link(self, scores: NDArray) -> NDArray:
        return np.exp(scores[:, 0].clip(*_LOG_RANGE))

    def least_prediction(self, y: NDArray, weights: NDArray) -> float:
        """A thousandth of the mean target, or half the least positive one if that is lower."""
        return (
            float(min(1e-3 * (weights / weights.sum() @ y), y[y > 0].min(initial=np.inf) / 2))
            or 1e-3
        )

    def check_target(self, y: NDArray, weights: NDArray | None = None) -> None:
        y = y if weights is None else y[weights > 0]
        if self.power == 2 and (y <= 0).any():
            raise ValueError(
                f"loss='gamma' needs a positive y, but {(y <= 0).sum()} of its values are zero or "
                "negative. For a target with zeros, use loss='tweedie' with a power below 2."
            )
        if (y < 0).any():
            raise ValueError(
                f"loss={self.name!r} needs a non-negative y, but {(y < 0).sum()} of its values "
                "are negative. Mend them, or use loss='squared_error'."
            )
        if not y.any():
            raise ValueError(f"loss={self.name!r} needs some positive y, but every value is zero.")


@dataclass(frozen=True)
class LogLoss(Loss):
    """Minus the log probability of the true class, under the logit or softmax link."""

    n_classes: int = 2

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return -np.log(np.maximum(predictions[np.arange(len(y)), y], LEAST_PROBABILITY))

    def objective(self, y: NDArray, scores: NDArray) -> NDArray:
        if self.n_classes == 2:
            return np.logaddexp(0, np.where(y == 1, -scores[:, 0], scores[:, 0]))
        return special.logsumexp(scores, axis=1) - scores[np.arange(len(y)), y]

    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        probabilities = self.inverse_link(scores)[:, -self.n_outputs :]
        return probabilities - self.targets(y), probabilities * (1 - probabilities)

    def targets(self, y: NDArray) -> NDArray:
        """An indicator for each class, or only for the second of two."""
        return (y[:, None] == np.arange(self.n_classes == 2, self.n_classes)).astype(float)

    def link(self, predictions: NDArray) -> NDArray:
        logs = np.log(np.maximum(predictions, LEAST_PROBABILITY))
        return np.diff(logs) if self.n_classes == 2 else logs - logs.mean(axis=1, keepdims=True)

    def inverse_link(self, scores: NDArray) -> NDArray:
        if self.n_classes == 2:
            return special.expit(np.hstack([-scores, scores]))
        return special.softmax(scores, axis=1)

    def baseline(self, y: NDArray, weights: NDArray | None = None) -> NDArray:
        """The log frequencies. Half a row of every class keeps an absent one finite."""
        counts = 0.5 + np.bincount(y, weights, self.n_classes)
        return self.link(counts[None] / counts.sum())[0]
