"""The distillation loss, the targets that it implies for any student, and the built-in student.

The loss is alpha T² KL(softmax(teacher / T) ‖ softmax(student / T)) plus (1 - alpha) times the
student's log loss on the labels. The built-in student, a linear softmax model, minimises it
directly. Any other student is fitted to the probabilities that minimise each row's loss.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, sparse, special
from sklearn.base import BaseEstimator
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._core.memory import chunks
from consensio._core.numerics import rebuild
from consensio._core.threads import serial_blas
from consensio._data.encoding import strict_encoder

_MAX_TARGET_STEPS = 2000
_SETTLED = 1e-9
_TINY = np.finfo(float).tiny
_MAX_STEPS = 200
# Standardised inputs are clipped to this size, so that an extreme row still gets finite logits.
_FARTHEST = 1e100


@dataclass(frozen=True)
class DistillationLoss:
    """Two cross-entropies: with `soft` at the temperature, and with `hard` at 1.

    The targets have shape (classes, rows), since NumPy is slow along a short axis. Each row's
    targets are already multiplied by its weight in that term.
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
        """Build the loss from the teacher's probabilities. Rows beyond `codes` are unlabelled."""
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
        for _ in range(_MAX_TARGET_STEPS):
            before, probabilities = probabilities, special.softmax(logits, axis=0)
            if np.abs(probabilities - before).max() < _SETTLED * probabilities.min().clip(1e-3):
                break
            softened = special.softmax(logits / temperature, axis=0)
            given = soft.sum(axis=0) * softened + hard.sum(axis=0) * probabilities
            logits += min(temperature, 1) * (wanted - np.log(given + _TINY))
        return probabilities


@estimator("SoftmaxStudent")
class SoftmaxStudent(BaseEstimator):
    """A linear softmax model of the encoded and standardised columns.

    Attributes
    ----------
    coef_ : ndarray of shape (classes, encoded columns)
    intercept_ : ndarray of shape (classes,)
    """

    @serial_blas
    def _learn(self, X: Table, loss: DistillationLoss, ridge: float) -> Self:
        self._encoder = None if sparse.issparse(X) else strict_encoder(X)
        numbers = _as_sparse(X) if self._encoder is None else self._encoder.transform(X)
        largest = abs(numbers).max(axis=0)
        largest = largest.toarray().ravel() if self._encoder is None else largest
        # Dividing by a power of two is exact, and keeps squares finite.
        self._units = np.ldexp(1.0, np.frexp(largest)[1].clip(-1000) - 1)
        self._center, self._spread = np.zeros_like(largest), np.ones_like(largest)
        if self._encoder is not None:
            scaler = StandardScaler().fit(numbers / self._units, sample_weight=loss.weights)
            self._center, self._spread = scaler.mean_, scaler.scale_
        parameters = _minimize(self._standardize(numbers), loss, ridge)
        self.coef_, self.intercept_ = parameters[:, :-1].copy(), parameters[:, -1].copy()
        return self

    @np.errstate(over="ignore")
    def _standardize(self, numbers: Table) -> Table:
        if self._encoder is not None:
            features = (numbers / self._units - self._center) / self._spread
            return features.clip(-_FARTHEST, _FARTHEST, out=features)
        data = (numbers.data / self._units[numbers.indices]).clip(-_FARTHEST, _FARTHEST)
        return sparse.csr_array((data, numbers.indices, numbers.indptr), shape=numbers.shape)

    def predict_proba(self, X: Table) -> np.ndarray:
        """Probabilities of shape (rows, classes)."""
        if self._encoder is None:
            logits = self._standardize(_as_sparse(X)) @ self.coef_.T
        else:
            logits = rebuild(self._standardize(self._encoder.transform(X)), self.coef_)
        return special.softmax(logits + self.intercept_, axis=1)


def _as_sparse(X: Table) -> sparse.csr_array:
    return sparse.csr_array(check_array(X, "csr", dtype=np.float64, input_name="X"))


def _minimize(features: Table, loss: DistillationLoss, ridge: float) -> np.ndarray:
    """Each class's coefficients, with its intercept last, by Newton's method in a trust region."""
    shape, total = (len(loss.soft), features.shape[1] + 1), loss.weights.sum()
    penalty = np.broadcast_to(np.append(np.full(shape[1] - 1, 2 * ridge), 0), shape).ravel()
    latest: dict[bytes, tuple] = {}

    def logits(flat: np.ndarray) -> np.ndarray:
        parameters = flat.reshape(shape)
        return np.add(parameters[:, :-1] @ features.T, parameters[:, -1:], order="C")

    def pull_back(by_logits: np.ndarray, flat: np.ndarray) -> np.ndarray:
        by_parameters = np.column_stack([by_logits @ features, by_logits.sum(axis=1)])
        return (by_parameters.ravel() + penalty * flat) / total

    def expand(flat: np.ndarray) -> tuple:
        # Cache the latest point's result, since the solver takes many Hessian products there.
        if (key := flat.tobytes()) not in latest:
            latest.clear()
            latest[key] = loss.expand(logits(flat))
        return latest[key]

    return optimize.minimize(
        lambda flat: (expand(flat)[0] + penalty @ flat**2 / 2) / total,
        np.zeros(len(penalty)),
        method="trust-ncg",
        jac=lambda flat: pull_back(expand(flat)[1], flat),
        hessp=lambda flat, step: pull_back(expand(flat)[2](logits(step)), step),
        options={"gtol": 1e-11, "maxiter": _MAX_STEPS},
    ).x.reshape(shape)
