"""What every objective provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from consensio._core.estimator import part
from consensio._core.numerics import center_and_spread, power_of_two_near


@part("target_scale")
class TargetScale:
    """A regression target's standard *scores*: (y / unit - center) / spread."""

    unit: float
    center: float
    spread: float
    #: The least and greatest prediction.
    bounds: np.ndarray

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray, bounds: ArrayLike, *, clip: bool) -> Self:
        """Fit to `y`, whose range is `bounds`. With `clip`, predictions stay within that range."""
        unit = power_of_two_near(np.asarray(bounds))
        center, spread = center_and_spread(y / unit, weights)
        bounds = np.array(bounds if clip else [-np.inf, np.inf], dtype=float)
        return cls(float(unit), float(center), float(spread) or 1.0, bounds)

    def to_scores(self, y: np.ndarray) -> np.ndarray:
        return (y / self.unit - self.center) / self.spread

    def to_values(self, scores: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = (scores * self.spread + self.center) * self.unit
        values = values.clip(*self.bounds)
        if np.isinf(values).any():
            raise ValueError("A prediction overflows. Rescale y, or keep clip=True.")
        return values


@dataclass(frozen=True)
class Objective(ABC):
    """A loss, with all that a learner needs to minimise it. Test its flags, not its class.

    `y` holds numbers or class indices, of shape (rows,). *Predictions* are values of shape (rows,)
    or probabilities of shape (rows, classes). *Scores* are predictions on the scale of the link,
    of shape (rows, outputs); two classes have one output, the log odds of the second.
    """

    #: Whether scores are logarithms of a positive mean.
    log_link: ClassVar[bool] = False
    #: Whether it is the squared error or the log loss, which any regressor or classifier aims at.
    is_standard: ClassVar[bool] = False
    #: Whether least squares minimises it.
    is_quadratic: ClassVar[bool] = False
    #: Whether it grows linearly with a large error. It then has a kink at zero (`has_corner`), as
    #: the pinball loss does, or a threshold, as Huber's does.
    is_robust: ClassVar[bool] = False
    has_corner: ClassVar[bool] = False

    @property
    @abstractmethod
    def native(self) -> tuple[str, float]:
        """Its name and its one parameter in the native core."""

    @property
    def n_classes(self) -> int:
        """Zero for regression."""
        return 0

    @property
    def degree(self) -> float:
        """Multiplying the target by c multiplies a regression's `summary` by c to this power."""
        return 1.0

    @property
    def n_outputs(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @abstractmethod
    def row_losses(self, y: NDArray, predictions: NDArray) -> NDArray:
        """Each row's loss, on the scale of scikit-learn's metric."""

    @abstractmethod
    def smoothed(self, y: NDArray, scores: NDArray) -> NDArray:
        """What learners minimise for each row: a multiple of its loss, with any corner smoothed."""

    @abstractmethod
    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        """The gradient of `smoothed` in the scores, and its Hessian's diagonal."""

    def summary(self, y: NDArray, predictions: NDArray, weights: NDArray | None = None) -> float:
        """The figure that users see: the weighted mean loss, unless a subclass says otherwise."""
        losses = self.row_losses(y, predictions)
        if weights is None:
            return float(losses.mean())
        counted = weights > 0
        return float((weights[counted] / weights.sum() * losses[counted]).sum())

    def unit_of(self, y: NDArray) -> float:
        """A power of two that brings values near 1, so that their losses stay finite."""
        return 1 if self.n_classes else float(power_of_two_near(y))

    def targets(self, y: NDArray) -> NDArray:
        """What a least-squares learner regresses on, as (rows, outputs)."""
        return np.asarray(y, float)[:, None]

    def link(self, predictions: NDArray) -> NDArray:
        """From predictions to scores."""
        return predictions[:, None]

    def inverse_link(self, scores: NDArray) -> NDArray:
        """From scores to predictions."""
        return scores[:, 0]

    def baseline(self, y: NDArray, weights: NDArray | None = None) -> NDArray:
        """The best constant score, of shape (outputs,)."""
        return self.link(np.array([np.average(y, weights=weights)]))[0]

    def check_target(self, y: NDArray, weights: NDArray | None = None) -> None:
        """Refuse a target outside the loss's domain."""
        return None

    def scaled_to(self, residuals: NDArray, weights: NDArray | None = None) -> Self:
        """The same loss, with its threshold (if it has one) suited to errors of this size."""
        return self

    def scaled_to_best(self, predictions: NDArray, y: NDArray, weights: NDArray) -> Self:
        """Apply `scaled_to` to the errors of the best expert.

        `predictions` is (rows, experts). A NaN counts as an error as large as the range of `y`.
        """
        errors = np.nan_to_num(np.abs(predictions - y[:, None]), nan=np.ptp(y))
        return self.scaled_to(errors[:, np.argmin(weights / weights.sum() @ errors)], weights)

    def least_prediction(self, y: NDArray, weights: NDArray) -> float:
        """A floor for predictions of a target that is never negative."""
        return 0.0

    def target_scale(self, y: NDArray, weights: NDArray, *, clip: bool) -> TargetScale:
        """A scale that standardises the target or, under the log link, gives it a mean of 1."""
        scale = TargetScale.fit(y, weights, (y.min(), y.max()), clip=clip)
        return replace(scale, center=0.0, spread=scale.center or 1.0) if self.log_link else scale

    def from_native(self, mean_losses: NDArray) -> NDArray:
        """The native core's mean losses on the scale of `summary`."""
        return mean_losses
