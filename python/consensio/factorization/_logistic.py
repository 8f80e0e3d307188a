"""Penalised softmax regression whose weights are shared by the classes.

A design has shape (rows, layers, features). Each layer's score is its features times the weights
plus its own intercept, and a basis of shape (layers, classes) turns scores into logits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from consensio.factorization._blocks import add_up, chunks

_MOST_HALVINGS = 40
# Rounding hides any smaller gain, as a share of the loss.
_SETTLED = 1e-13


def log_softmax(scores: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Of shape (rows, classes), laid out class by class: NumPy is slow along a short axis."""
    logits = np.zeros((basis.shape[1], len(scores)))
    for layer, row in zip(scores.T, basis, strict=True):
        logits += row[:, None] * layer
    logits -= logits.max(axis=0)
    logits -= np.log(sum(np.exp(logits)))
    return logits.T


def probabilities_of(scores: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return np.exp(np.ascontiguousarray(log_softmax(scores, basis)))


@dataclass(frozen=True)
class Labels:
    """Classes with weights, under the log loss or, if `focal_gamma` is positive, the focal loss."""

    codes: np.ndarray
    weights: np.ndarray
    basis: np.ndarray
    focal_gamma: float = 0.0

    def __getitem__(self, rows: slice) -> "Labels":
        return replace(self, codes=self.codes[rows], weights=self.weights[rows])

    def loss(self, scores: np.ndarray) -> float:
        log_true = log_softmax(scores, self.basis)[self._true_class]
        return float(self.weights @ self._along_log_probability(log_true)[0])

    def slopes(self, scores: np.ndarray) -> np.ndarray:
        """The derivative of each row's unweighted loss by its scores."""
        logs = log_softmax(scores, self.basis)
        _, pull, _ = self._along_log_probability(logs[self._true_class])
        return pull[:, None] * (np.exp(logs) @ self.basis.T - self.basis.T[self.codes])

    def expand(self, design: np.ndarray, parameters: np.ndarray) -> tuple:
        """The loss with its gradient and Hessian by the weights, then the intercepts."""
        n_rows, n_layers, n_features = design.shape
        row_size = (n_layers + 1) * (n_layers + n_features)
        return add_up(
            self[rows]._expand(design[rows], parameters) for rows in chunks(n_rows, row_size)
        )

    def _expand(self, design: np.ndarray, parameters: np.ndarray) -> tuple:
        n_rows, n_layers, _ = design.shape
        intercepts = np.broadcast_to(np.eye(n_layers), (n_rows, n_layers, n_layers))
        design = np.concatenate([design, intercepts], axis=2)
        flat = design.reshape(-1, len(parameters))
        scores = (flat @ parameters).reshape(n_rows, n_layers)
        logs = log_softmax(scores, self.basis)
        losses, pull, bend = self._along_log_probability(logs[self._true_class])
        # The Hessian sums, over classes, a share times the square of how far the class's features
        # lie from their expectation.
        probabilities = np.exp(logs)
        shares = pull[:, None] * probabilities
        shares[self._true_class] += bend
        away = self.basis.T - (probabilities @ self.basis.T)[:, None]
        gradient = -((self.weights * pull)[:, None] * away[self._true_class]).ravel() @ flat
        away *= np.sqrt(self.weights[:, None] * shares)[:, :, None]
        roots = np.hypot(*away.transpose(1, 0, 2)) * flat if n_layers == 1 else away @ design
        roots = roots.reshape(-1, len(parameters))
        return self.weights @ losses, gradient, roots.T @ roots

    @property
    def _true_class(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self.codes)), self.codes

    def _along_log_probability(self, log_true: np.ndarray) -> tuple[np.ndarray, ...]:
        """The loss, minus its slope, and its curvature where that is positive."""
        if not (gamma := self.focal_gamma):
            return -log_true, np.ones_like(log_true), np.zeros_like(log_true)
        true, miss = np.exp(log_true), np.maximum(-np.expm1(log_true), 1e-100)
        focus, ratio = miss**gamma, -log_true / miss
        bend = gamma * true * focus / miss * (2 - ratio * (1 - gamma * true))
        return -focus * log_true, focus * (1 + gamma * true * ratio), np.maximum(bend, 0)


class Expansion(NamedTuple):
    """The unpenalised loss around some parameters."""

    parameters: np.ndarray
    loss: float
    gradient: np.ndarray
    hessian: np.ndarray


@dataclass(frozen=True)
class Penalty:
    """(parameters - centre)ᵀ matrix (parameters - centre)."""

    matrix: np.ndarray
    centre: np.ndarray

    def added_to(self, at: Expansion) -> Expansion:
        offset = at.parameters - self.centre
        pull = self.matrix @ offset
        hessian = at.hessian + 2 * self.matrix
        # Intercepts for every class, or for a class with no label, leave a flat direction.
        hessian += np.diag(1e-10 * hessian.diagonal() + 1e-150)
        return Expansion(at.parameters, at.loss + offset @ pull, at.gradient + 2 * pull, hessian)


def newton(
    expand: Callable[[np.ndarray], tuple],
    start: np.ndarray | Expansion,
    penalty: Penalty,
    most_steps: int = 100,
) -> Expansion:
    """Newton steps, halved whenever the penalised loss would rise.

    SciPy's minimisers cannot resume from a known expansion, and each costs a pass over the rows.
    """
    at = start if isinstance(start, Expansion) else Expansion(start, *expand(start))
    for _ in range(most_steps):
        _, loss, gradient, hessian = penalty.added_to(at)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step <= _SETTLED * loss:
            break
        for _ in range(_MOST_HALVINGS):
            trial = Expansion(at.parameters - step, *expand(at.parameters - step))
            if penalty.added_to(trial).loss <= loss:
                break
            step /= 2
        else:
            break
        at = trial
    return at
