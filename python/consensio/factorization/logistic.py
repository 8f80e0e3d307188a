"""Penalised softmax regression whose weights are shared by the classes.

A design has shape (rows, layers, features). Each layer's score is its features times the weights
plus its own intercept, and a basis of shape (layers, classes) turns scores into logits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from consensio._core.memory import add_up, chunks
from consensio._core.numerics import rebuild

_RIDGE_TOWARD_IDENTITY = 5.0
# Matrix scaling is skipped above this many layers, since a Newton step costs their fifth power.
_MAX_LAYERS = 12

_MAX_HALVINGS = 40
# Newton's method stops when the predicted gain is below this share of the loss: rounding error.
_SETTLED = 1e-13


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    """Log-softmax in place. `logits` is (classes, rows) for speed; the result is transposed."""
    logits -= logits.max(axis=0)
    logits -= np.log(sum(np.exp(logits)))
    return logits.T


def probabilities_of(scores: np.ndarray, basis: np.ndarray) -> np.ndarray:
    logs = _log_softmax(rebuild(scores, basis.T).T.copy())
    return np.exp(np.ascontiguousarray(logs))


@dataclass(frozen=True)
class Labels:
    """Classes with weights, under the log loss or, if `focal_gamma` is positive, the focal loss."""

    codes: np.ndarray
    weights: np.ndarray
    basis: np.ndarray
    focal_gamma: float = 0.0

    def __getitem__(self, rows: slice) -> "Labels":
        return replace(self, codes=self.codes[rows], weights=self.weights[rows])

    def slopes(self, scores: np.ndarray) -> np.ndarray:
        """The derivative of each row's unweighted loss by its scores."""
        if self._is_logistic:
            signs = self._signs()
            return (signs * (np.tanh(signs * scores[:, 0] / 2) - 1) / 2)[:, None]
        logs = _log_softmax(self.basis.T @ scores.T)
        _, pull, _ = self._along_log_probability(logs[self._true_class])
        return pull[:, None] * (np.exp(logs) @ self.basis.T - self.basis.T[self.codes])

    def expand(self, design: np.ndarray, parameters: np.ndarray) -> tuple:
        """The loss with its gradient and Hessian by the weights, then the intercepts."""
        n_rows, n_layers, n_features = design.shape
        row_size = n_layers * (n_features + 1)
        return add_up(
            self[rows]._expand(design[rows], parameters) for rows in chunks(n_rows, row_size)
        )

    def _expand(self, design: np.ndarray, parameters: np.ndarray) -> tuple:
        n_rows, n_layers, n_features = design.shape
        flat = design.reshape(-1, n_features)
        weights, intercepts = np.split(parameters, [n_features])
        scores = (flat @ weights).reshape(n_rows, n_layers) + intercepts
        if self._is_logistic:
            return self._expand_logistic(flat, scores[:, 0])
        logs = _log_softmax(self.basis.T @ scores.T)
        losses, pull, bend = self._along_log_probability(logs[self._true_class])
        probabilities = np.exp(logs)
        expected = probabilities @ self.basis.T
        slopes = (self.weights * pull)[:, None] * (expected - self.basis.T[self.codes])
        shares = (self.weights * pull)[:, None] * probabilities
        shares[self._true_class] += self.weights * bend
        gradient = np.append(slopes.ravel() @ flat, slopes.sum(axis=0))
        return self.weights @ losses, gradient, _hessian(design, self.basis, shares, expected)

    @property
    def _is_logistic(self) -> bool:
        """Two classes under the log loss, for which one exponential a row is enough."""
        return len(self.basis) == 1 and not self.focal_gamma

    def _signs(self) -> np.ndarray:
        """The factor that turns a score into the log odds of the row's own class."""
        rise = self.basis[0, 1] - self.basis[0, 0]
        return np.array([-rise, rise])[self.codes]

    def _expand_logistic(self, design: np.ndarray, scores: np.ndarray) -> tuple:
        margins = (signs := self._signs()) * scores
        odds = np.exp(-np.abs(margins))
        pulls = self.weights * signs / (totals := 1 + odds)
        loss = self.weights @ (np.log(totals) - np.minimum(margins, 0))
        slopes, curvature = -pulls * np.maximum(odds, margins < 0), pulls * signs * odds / totals
        sides = np.empty((len(design.T) + 2, len(design)))
        np.multiply(design.T, curvature, out=sides[:-2])
        sides[-2], sides[-1] = curvature, slopes
        sums = np.column_stack([sides @ design, sides.sum(axis=1)])
        return loss, sums[-1], sums[:-1]

    @property
    def _true_class(self) -> tuple[np.ndarray, np.ndarray]:
        return np.arange(len(self.codes)), self.codes

    def _along_log_probability(self, log_true: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each row's loss, with its negated first and its second derivative by `log_true`.

        The second derivative is clipped at 0, which keeps the Hessian positive semi-definite.
        """
        if not (gamma := self.focal_gamma):
            return -log_true, np.ones_like(log_true), np.zeros_like(log_true)
        true, miss = np.exp(log_true), np.maximum(-np.expm1(log_true), 1e-100)
        focus, ratio = miss**gamma, -log_true / miss
        bend = gamma * true * focus / miss * (2 - ratio * (1 - gamma * true))
        return -focus * log_true, focus * (1 + gamma * true * ratio), np.maximum(bend, 0)


def _hessian(
    design: np.ndarray, basis: np.ndarray, shares: np.ndarray, expected: np.ndarray
) -> np.ndarray:
    """The Hessian: the outer products of the centred features, weighted by `shares` and summed.

    A class's features are its column of the basis times the design, then that column itself.
    """
    n_rows, n_layers, n_features = design.shape
    if n_layers == 1:
        curvature = sum(shares.T * (basis.T - expected.T) ** 2)
        roots = np.sqrt(curvature)[:, None] * np.column_stack([design[:, 0], np.ones(n_rows)])
        return roots.T @ roots
    away = basis.T @ design - expected[:, None] @ design
    pulled = shares[:, :, None] * away
    weights = pulled.reshape(-1, n_features).T @ away.reshape(-1, n_features)
    both = basis @ pulled.sum(axis=0) - expected.T @ np.einsum("nkf->nf", pulled)
    cross = basis @ shares.T @ expected
    squares = (basis * shares.sum(axis=0)) @ basis.T + (expected.T * shares.sum(axis=1)) @ expected
    # Cancellation can leave the Hessian slightly indefinite, so a tiny ridge is added.
    intercepts = squares - cross - cross.T + np.diag(1e-13 * squares.diagonal())
    return np.block([[weights, both.T], [both, intercepts]])


class Expansion(NamedTuple):
    """The unpenalised loss at some parameters, with its gradient and Hessian."""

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
        # The Hessian can be singular, if every class has an intercept or a class has no rows, so a
        # tiny ridge is added.
        hessian += np.diag(1e-10 * hessian.diagonal() + 1e-150)
        return Expansion(at.parameters, at.loss + offset @ pull, at.gradient + 2 * pull, hessian)


def newton(
    expand: Callable[[np.ndarray], tuple],
    start: np.ndarray | Expansion,
    penalty: Penalty,
    most_steps: int = 100,
) -> Expansion:
    """Newton steps, halved whenever the penalised loss would rise.

    SciPy's minimisers are not used because they cannot start from a known loss, gradient and
    Hessian, and computing those again costs a pass over the rows.
    """
    at = start if isinstance(start, Expansion) else Expansion(start, *expand(start))
    for _ in range(most_steps):
        _, loss, gradient, hessian = penalty.added_to(at)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step <= _SETTLED * loss:
            break
        for _ in range(_MAX_HALVINGS):
            trial = Expansion(at.parameters - step, *expand(at.parameters - step))
            if penalty.added_to(trial).loss <= loss:
                break
            step /= 2
        else:
            break
        at = trial
    return at


def contrasts(scores: np.ndarray) -> np.ndarray:
    """Centre each row's class scores, since softmax ignores a shift. A lone score is kept."""
    return scores - scores.mean(axis=1, keepdims=True) if scores.shape[1] > 1 else scores


def expand_mixing(scores: np.ndarray, labels: Labels, parameters: np.ndarray) -> tuple:
    """As `Labels.expand`, for the parameters of matrix scaling: the matrix, then the shifts."""
    n_rows, n_layers = scores.shape
    return add_up(
        labels[rows].expand(np.kron(np.eye(n_layers), scores[rows, None]), parameters)
        for rows in chunks(n_rows, n_layers**3)
    )


def fit_mixing(expand: Callable[[np.ndarray], tuple], n_layers: int) -> np.ndarray | None:
    """Matrix scaling of three or more classes' scores, with the shifts as a last column, or None.

    Weights that all classes share cannot say that one class's score needs a steeper slope, or that
    it is evidence for another class.
    """
    if not 1 < n_layers <= _MAX_LAYERS:
        return None
    identity = np.append(np.eye(n_layers), np.zeros(n_layers))
    penalty = Penalty(_RIDGE_TOWARD_IDENTITY * np.eye(len(identity)), identity)
    matrix, shifts = np.split(newton(expand, identity, penalty).parameters, [n_layers**2])
    return np.column_stack([matrix.reshape(n_layers, n_layers), shifts])
