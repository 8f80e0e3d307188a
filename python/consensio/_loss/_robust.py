"""Losses that grow linearly with a large error.

Their true Hessian is zero for most rows. `derivatives` gives in its place the curvature of the
quadratic that touches the objective from above, so that a Newton step is one of iteratively
reweighted least squares, and never raises the objective.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from consensio._loss._base import Loss

# Huber's threshold in standard deviations, for 95% efficiency under normal errors.
_HUBER_THRESHOLD = 1.345
_NORMAL_MAD = 0.6745
# The corner of the pinball loss is rounded over this share of a typical error.
_ROUNDING = 0.02


def weighted_quantile(values: NDArray, level: float, weights: NDArray | None = None) -> float:
    """The least value with at least this share of the weight at or below it."""
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def typical_error(residuals: NDArray, weights: NDArray | None) -> float:
    """The median absolute residual, or the mean where most are zero. It is always positive."""
    sizes = np.abs(residuals)
    return weighted_quantile(sizes, 0.5, weights) or float(np.average(sizes, weights=weights)) or 1


def _rounded_abs(residuals: NDArray, width: float) -> NDArray:
    """|r| - width / 2, with the parabola r² / (2 width) between -width and width."""
    inner = np.minimum(np.abs(residuals), width)
    return inner / width * inner / 2 + (np.abs(residuals) - inner)


@dataclass(frozen=True)
class Pinball(Loss):
    """max(q r, (q - 1) r) for r = y - prediction, which is least at the quantile q.

    The objective rounds the corner where |r| < `width`.
    """

    quantile: float = 0.5
    width: float = _ROUNDING

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        residuals = y - predictions
        return residuals * (self.quantile - (residuals < 0))

    def objective(self, y: NDArray, scores: NDArray) -> NDArray:
        residuals = y - scores[:, 0]
        return _rounded_abs(residuals, self.width) / 2 + (self.quantile - 0.5) * residuals

    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        residuals = y[:, None] - scores
        curvature = 0.5 / np.maximum(np.abs(residuals), self.width)
        return 0.5 - self.quantile - curvature * residuals, curvature

    def baseline(self, y: NDArray, weights: NDArray | None = None) -> NDArray:
        return np.array([weighted_quantile(y, self.quantile, weights)])

    def scaled_to(self, residuals: NDArray, weights: NDArray | None = None) -> Self:
        return replace(self, width=_ROUNDING * typical_error(residuals, weights))


@dataclass(frozen=True)
class AbsoluteError(Pinball):
    """|y - prediction|: twice the pinball loss of the median."""

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return np.abs(y - predictions)


@dataclass(frozen=True)
class Huber(Loss):
    """r² / 2 for an error up to `threshold`, and linear beyond it."""

    threshold: float = _HUBER_THRESHOLD

    @property
    def degree(self) -> float:
        return 2.0

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return self.threshold * _rounded_abs(y - predictions, self.threshold)

    def objective(self, y: NDArray, scores: NDArray) -> NDArray:
        return self.row_losses(y, scores[:, 0])

    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        residuals = y[:, None] - scores
        curvature = self.threshold / np.maximum(np.abs(residuals), self.threshold)
        return -curvature * residuals, curvature

    def baseline(self, y: NDArray, weights: NDArray | None = None) -> NDArray:
        """The median, and one reweighted step from it."""
        median = weighted_quantile(y, 0.5, weights)
        gradient, curvature = self.derivatives(y, np.full((len(y), 1), median))
        return median - np.average(gradient, 0, weights) / np.average(curvature, 0, weights)

    def scaled_to(self, residuals: NDArray, weights: NDArray | None = None) -> Self:
        deviation = typical_error(residuals, weights) / _NORMAL_MAD
        return replace(self, threshold=_HUBER_THRESHOLD * deviation)
