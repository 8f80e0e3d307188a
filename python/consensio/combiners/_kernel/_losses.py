"""The losses that choose a bandwidth, each with its slope in the prediction."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from consensio._core import check_choice

#: From truth and prediction, both (rows, outputs), and a parameter: row losses and their slopes.
RowLoss = Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, np.ndarray]]

_LEAST_PROBABILITY = 1e-15


def _squared(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    return np.einsum("nk,nk->n", errors, errors), 2 * errors


def _absolute(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    return np.abs(errors).sum(axis=1), np.sign(errors)


def _huber(truth: np.ndarray, predicted: np.ndarray, delta: float) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    slopes = errors.clip(-delta, delta)
    return (slopes * (errors - slopes / 2)).sum(axis=1), slopes


def _pinball(
    truth: np.ndarray, predicted: np.ndarray, level: float
) -> tuple[np.ndarray, np.ndarray]:
    errors = predicted - truth
    slopes = (errors > 0) - level
    return (slopes * errors).sum(axis=1), slopes


def _log_loss(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    given = np.einsum("nk,nk->n", truth, predicted)
    floored = np.maximum(given, _LEAST_PROBABILITY)
    return -np.log(floored), truth * ((given > _LEAST_PROBABILITY) / -floored)[:, None]


def _hinge(truth: np.ndarray, predicted: np.ndarray, _: float) -> tuple[np.ndarray, np.ndarray]:
    """1 minus the lead of the true class over its strongest rival; a lead never exceeds 1."""
    rivals = (predicted - 2 * truth).argmax(axis=1)
    slopes = (rivals[:, None] == np.arange(truth.shape[1])) - truth
    return 1 + np.einsum("nk,nk->n", slopes, predicted), slopes


#: Each loss, and the power of the target's unit that it carries.
_EITHER_TASK: dict[str, tuple[RowLoss, int]] = {
    "mse": (_squared, 2),
    "squared_error": (_squared, 2),
    "mae": (_absolute, 1),
    "absolute_error": (_absolute, 1),
}
_REGRESSION = _EITHER_TASK | {"huber": (_huber, 2), "quantile": (_pinball, 1)}
_CLASSIFICATION = _EITHER_TASK | {"log_loss": (_log_loss, 0), "hinge": (_hinge, 0)}


def named_loss(name: str, classify: bool) -> tuple[RowLoss, int]:
    losses = _CLASSIFICATION if classify else _REGRESSION
    check_choice("loss", name, ["auto", *losses])
    return losses[("log_loss" if classify else "mse") if name == "auto" else name]


@dataclass(frozen=True)
class MeanLoss:
    """A named loss on the standardised target."""

    row_loss: RowLoss
    parameter: float
    truth: np.ndarray
    #: They sum to 1.
    shares: np.ndarray

    def value(self, predicted: np.ndarray) -> float:
        return float(self.shares @ self.row_loss(self.truth, predicted, self.parameter)[0])

    def slope(self, predicted: np.ndarray, direction: np.ndarray) -> float:
        slopes = self.row_loss(self.truth, predicted, self.parameter)[1]
        return float(np.einsum("n,nk,nk->", self.shares, slopes, direction))


@dataclass(frozen=True)
class OwnLoss:
    """A user's function, which sees the target as it was given."""

    function: Callable[..., float]
    truth: np.ndarray
    weights: np.ndarray
    #: From standardised predictions to the user's.
    restore: Callable[[np.ndarray], np.ndarray]

    def value(self, predicted: np.ndarray) -> float:
        extra = {"sample_weight": self.weights} if np.ptp(self.weights) else {}
        loss = self.function(self.truth, self.restore(predicted), **extra)
        if np.ndim(loss) or not np.isfinite(loss):
            raise ValueError(f"loss must return one finite number, but it returned {loss!r}.")
        return float(loss)

    def slope(self, predicted: np.ndarray, direction: np.ndarray) -> float:
        step = 1e-6
        ahead, behind = (self.value(predicted + side * direction) for side in (step, -step))
        return (ahead - behind) / (2 * step)
