"""From a regression on class indicators to probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from consensio._core import serial_blas

# The ε of the ramp.
_SOFTNESS = 3e-4
# A ridge toward probabilities in proportion to the ramps, which matters only with few rows.
_PENALTY = 0.1
_PRIOR_SLOPES = (0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Calibration:
    """A predicted indicator s gives its class the logit a s + b log(s + √(s² + ε)) + c.

    The classes share the slopes a and b, and each has an intercept c.
    """

    slopes: np.ndarray
    intercepts: np.ndarray

    @classmethod
    @serial_blas
    def fit(cls, indicators: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Self:
        """Minimise the log loss of held-out `indicators`, which have a column for each class."""
        features, truth = _features(indicators), (np.arange(len(y)), y)
        start = np.r_[_PRIOR_SLOPES, np.zeros(indicators.shape[1])]

        def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            logs = special.log_softmax(cls(values[:2], values[2:])._logits(features), axis=1)
            residuals = np.exp(logs)
            residuals[truth] -= 1
            residuals *= weights[:, None]
            gradient = np.r_[np.tensordot(features, residuals), residuals.sum(axis=0)]
            pull = _PENALTY * (values - start)
            return pull @ (values - start) - weights @ logs[truth], gradient + 2 * pull

        # With no signal, a leave-one-out prediction falls as the row's own target rises. A negative
        # slope would exploit that.
        bounds = [(0, None)] * 2 + [(None, None)] * indicators.shape[1]
        best = optimize.minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-6).x
        return cls(best[:2], best[2:])

    def probabilities(self, indicators: np.ndarray) -> np.ndarray:
        return special.softmax(self._logits(_features(indicators)), axis=1)

    def _logits(self, features: np.ndarray) -> np.ndarray:
        return self.slopes[0] * features[0] + self.slopes[1] * features[1] + self.intercepts


def _features(indicators: np.ndarray) -> np.ndarray:
    """s, and the log of its ramp less a constant."""
    return np.stack([indicators, np.arcsinh(indicators / np.sqrt(_SOFTNESS))])
