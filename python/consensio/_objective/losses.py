"""The losses: negative log-likelihoods, which are least at the conditional mean, and robust ones.

A robust loss has a Hessian of zero for most rows. `derivatives` gives in its place the curvature of
the quadratic that touches the loss from above, so that a Newton step is one of iteratively
reweighted least squares, and never raises the loss.
"""

from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from consensio._core.checks import check_choice, check_fraction, check_number
from consensio._core.estimator import part
from consensio._core.numerics import typical_error, weighted_quantile
from consensio._objective.objective import Objective

#: The floor under a probability whose logarithm is taken.
LEAST_PROBABILITY = 1e-15
# The exponential of a score within these bounds is positive and finite.
LOG_RANGE = (-708.0, 709.0)

# Huber's threshold in standard deviations, for 95% efficiency under normal errors.
_HUBER_THRESHOLD = 1.345
_NORMAL_MAD = 0.6745
# The corner of the pinball loss is rounded over this share of a typical error.
_ROUNDING = 0.02


@part("squared_error", eq=True)
class SquaredError(Objective):
    """(y - prediction)², summarised as the RMSE. Learners minimise half of it."""

    is_standard = is_quadratic = True

    @property
    def native(self) -> tuple[str, float]:
        return "squared", 0.0

    def from_native(self, mean_losses: NDArray) -> NDArray:
        return np.sqrt(mean_losses)

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return (y - predictions) ** 2

    def smoothed(self, y: NDArray, scores: NDArray) -> NDArray:
        return self.row_losses(y, scores[:, 0]) / 2

    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        return scores - y[:, None], np.ones_like(scores)

    def summary(self, y: NDArray, predictions: NDArray, weights: NDArray | None = None) -> float:
        weights = np.ones(len(y)) if weights is None else weights
        counted = weights > 0
        scaled = np.sqrt(weights[counted] / weights.sum()) * (y - predictions)[counted]
        # SciPy's norm neither overflows nor underflows.
        return float(linalg.norm(scaled, check_finite=False))


@part("tweedie", eq=True)
class Tweedie(Objective):
    """The deviance of a target whose variance is mean^power, under the log link.

    A power of 1 is Poisson and 2 is gamma. Learners minimise half the deviance. A prediction that
    is not positive has an infinite loss, unless the target is zero.
    """

    power: float
    log_link = True

    @property
    def native(self) -> tuple[str, float]:
        return "tweedie", self.power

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

    def smoothed(self, y: NDArray, scores: NDArray) -> NDArray:
        return self.row_losses(y, self.inverse_link(scores)) / 2

    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        means = self.inverse_link(scores)[:, None]
        scale = means ** (1 - self.power)
        hessian = (2 - self.power) * means + (self.power - 1) * y[:, None]
        return scale * (means - y[:, None]), scale * hessian

    def link(self, predictions: NDArray) -> NDArray:
        return np.log(np.maximum(predictions, np.finfo(float).tiny))[:, None]

    def inverse_link(self, scores: NDArray) -> NDArray:
        return np.exp(scores[:, 0].clip(*LOG_RANGE))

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


@part("log_loss", eq=True)
class LogLoss(Objective):
    """Minus the log probability of the true class, under the logit or softmax link."""

    n_classes: int = 2
    is_standard = True

    @property
    def native(self) -> tuple[str, float]:
        return "log", self.n_classes

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return -np.log(np.maximum(predictions[np.arange(len(y)), y], LEAST_PROBABILITY))

    def smoothed(self, y: NDArray, scores: NDArray) -> NDArray:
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
        """The scores of the class frequencies. Adding 0.5 to each count keeps them finite."""
        counts = 0.5 + np.bincount(y, weights, self.n_classes)
        return self.link(counts[None] / counts.sum())[0]


def _rounded_abs(residuals: NDArray, width: float) -> NDArray:
    """|r| - width / 2, with the parabola r² / (2 width) between -width and width."""
    inner = np.minimum(np.abs(residuals), width)
    return inner / width * inner / 2 + (np.abs(residuals) - inner)


@part("pinball", eq=True)
class Pinball(Objective):
    """max(q r, (q - 1) r) for r = y - prediction, which is least at the quantile q.

    Learners round the corner where |r| < `width`.
    """

    quantile: float = 0.5
    width: float = _ROUNDING
    is_robust = has_corner = True

    @property
    def native(self) -> tuple[str, float]:
        return "pinball", self.quantile

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        residuals = y - predictions
        return residuals * (self.quantile - (residuals < 0))

    def smoothed(self, y: NDArray, scores: NDArray) -> NDArray:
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


@part("absolute_error", eq=True)
class AbsoluteError(Pinball):
    """|y - prediction|: twice the pinball loss of the median."""

    def from_native(self, mean_losses: NDArray) -> NDArray:
        return 2 * mean_losses

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return np.abs(y - predictions)


@part("huber", eq=True)
class Huber(Objective):
    """r² / 2 for an error up to `threshold`, and linear beyond it."""

    threshold: float = _HUBER_THRESHOLD
    is_robust = True

    @property
    def native(self) -> tuple[str, float]:
        return "huber", self.threshold

    @property
    def degree(self) -> float:
        return 2.0

    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        return self.threshold * _rounded_abs(y - predictions, self.threshold)

    def smoothed(self, y: NDArray, scores: NDArray) -> NDArray:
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


_WITHOUT_PARAMETERS = {
    "squared_error": SquaredError(),
    "absolute_error": AbsoluteError(),
    "huber": Huber(),
    "poisson": Tweedie(1.0),
    "gamma": Tweedie(2.0),
}
LOSSES = (*_WITHOUT_PARAMETERS, "quantile", "tweedie")
#: The name of what `Objective.summary` reports under each loss.
LOSS_TITLES = {
    "squared_error": "RMSE",
    "absolute_error": "mean absolute error",
    "huber": "Huber loss",
    "quantile": "pinball loss",
    "poisson": "Poisson deviance",
    "gamma": "gamma deviance",
    "tweedie": "Tweedie deviance",
}


def regression_loss(name: str, quantile: float = 0.5, power: float = 1.5) -> Objective:
    """The named loss. Only `"quantile"` reads `quantile`, and only `"tweedie"` reads `power`."""
    check_choice("loss", name, LOSSES)
    if name == "tweedie":
        return Tweedie(check_number("power", power, 1, 2))
    if name == "quantile":
        return Pinball(check_fraction("quantile", quantile))
    return _WITHOUT_PARAMETERS[name]
