"""What every loss provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Loss(ABC):
    """A loss, with all that a learner needs to minimise it.

    `y` holds numbers or class indices, of shape (rows,). *Predictions* are values of shape (rows,)
    or probabilities of shape (rows, classes). *Scores* are predictions on the scale of the link,
    of shape (rows, outputs); two classes have one output, the log odds of the second.
    """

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
    def objective(self, y: NDArray, scores: NDArray) -> NDArray:
        """What learners minimise for each row: a multiple of its loss, with any corner smoothed."""

    @abstractmethod
    def derivatives(self, y: NDArray, scores: NDArray) -> tuple[NDArray, NDArray]:
        """The gradient of `objective` in the scores, and its Hessian's diagonal."""

    def summary(self, y: NDArray, predictions: NDArray, weights: NDArray | None = None) -> float:
        """The figure that users see: the weighted mean loss, unless a subclass says otherwise."""
        losses = self.row_losses(y, predictions)
        if weights is None:
            return float(losses.mean())
        counted = weights > 0
        return float((weights[counted] / weights.sum() * losses[counted]).sum())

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
        """`scaled_to` the errors of the best of (rows, experts), in which NaN is no answer."""
        errors = np.nan_to_num(np.abs(predictions - y[:, None]), nan=np.ptp(y))
        return self.scaled_to(errors[:, np.argmin(weights / weights.sum() @ errors)], weights)


def first_unless_beaten(losses: NDArray) -> int:
    """The best of (candidates, rows), when all but the first start one standard error behind."""
    excess = losses - losses[0]
    return int(np.argmin(excess.sum(axis=1) + np.hypot.reduce(excess, axis=1, initial=0)))
