"""The distillation loss.

alpha T² KL(softmax(teacher / T) ‖ softmax(student / T)) + (1 - alpha) CE(labels, student)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from consensio._core.memory import chunks

_MAX_STEPS = 2000
_SETTLED = 1e-9
_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class DistillationLoss:
    """Two cross-entropies: with `soft` at the temperature, and with `hard` at 1.

    The targets have shape (classes, rows), since NumPy is slow along a short axis. Each row's
    are already multiplied by its weight in that term.
    """

    soft: np.ndarray
    hard: np.ndarray
    temperature: float

    @classmethod
    def of(
        cls,
        teacher: np.ndarray,
        codes: np.ndarray,
        weights: np.ndarray,
        temperature: float,
        alpha: float,
    ) -> Self:
        """The rows of `teacher` beyond those of `codes` are unlabelled."""
        with np.errstate(divide="ignore"):
            softened = special.softmax(np.log(teacher.T, order="C") / temperature, axis=0)
        hard = np.zeros_like(softened)
        hard[codes, np.arange(len(codes))] = 1 - alpha
        return cls(alpha * weights * softened, weights * hard, temperature)

    def __getitem__(self, rows: slice | np.ndarray) -> Self:
        return type(self)(self.soft[:, rows], self.hard[:, rows], self.temperature)

    @property
    def weights(self) -> np.ndarray:
        return (self.soft + self.hard).sum(axis=0)

    def expand(self, logits: np.ndarray) -> tuple[float, np.ndarray, Callable]:
        """The loss less a constant, its gradient, and a function that applies its Hessian."""
        loss, gradient, terms = 0.0, np.zeros_like(logits), []
        for targets, temperature in ((self.soft, self.temperature), (self.hard, 1.0)):
            logs = special.log_softmax(logits / temperature, axis=0)
            probabilities = np.exp(logs)
            expected = targets.sum(axis=0) * probabilities
            loss -= temperature**2 * float(np.vdot(targets, logs))
            gradient += temperature * (expected - targets)
            terms.append((probabilities, expected))

        def curve(step: np.ndarray) -> np.ndarray:
            return np.add(*(expected * (step - (p * step).sum(axis=0)) for p, expected in terms))

        return loss, gradient, curve

    def best_probabilities(self) -> np.ndarray:
        """What a student that was free to fit each row on its own would predict for it."""
        parts = chunks(self.soft.shape[1], len(self.soft))
        return np.hstack([self[rows]._scale_iteratively() for rows in parts])

    def _scale_iteratively(self) -> np.ndarray:
        """Generalised iterative scaling: no step raises the loss, and none needs a Hessian."""
        temperature, weights = self.temperature, self.weights
        soft, hard = temperature * self.soft / weights, self.hard / weights
        wanted = np.log(soft + hard + _TINY)
        logits, probabilities = temperature * wanted, np.zeros_like(wanted)
        for _ in range(_MAX_STEPS):
            before, probabilities = probabilities, special.softmax(logits, axis=0)
            if np.abs(probabilities - before).max() < _SETTLED * probabilities.min().clip(1e-3):
                break
            softened = special.softmax(logits / temperature, axis=0)
            given = soft.sum(axis=0) * softened + hard.sum(axis=0) * probabilities
            logits += min(temperature, 1) * (wanted - np.log(given + _TINY))
        return probabilities
