"""Metrics whose best convex weights can be solved for."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import optimize, special

from consensio.combiners._linear import least_squares

#: A blend's score. Higher is better.
Score = Callable[[np.ndarray], float]

# An expert whose errors are this many times the best one's gets no weight.
_HOPELESS = 1e6
_N_PAIRS = 300_000


class Metric(ABC):
    """Takes predictions of shape (rows, experts[, classes]), the target and positive weights."""

    #: (experts, values): what the metric needs of each expert. A blend is their weighted mean.
    experts: np.ndarray

    def __init__(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        self._y, self._shares = y, weights / weights.sum()
        self.experts = np.ascontiguousarray(self._reduce(predictions).T)

    @abstractmethod
    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        """`experts`, transposed."""

    @abstractmethod
    def score(self, blend: np.ndarray) -> float: ...

    @abstractmethod
    def solve(self) -> np.ndarray:
        """The weights."""


def _minimize(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
    experts: np.ndarray,
    start: np.ndarray,
) -> np.ndarray:
    """L-BFGS over weights v / Σv with v ≥ 0. `objective` gives a blend's loss and gradient."""

    def of_weights(raw: np.ndarray) -> tuple[float, np.ndarray]:
        total = raw.sum() or 1.0
        loss, gradient = objective(raw / total @ experts)
        slopes = experts @ gradient
        return loss, (slopes - raw / total @ slopes) / total

    bounds, options = [(0, None)] * len(start), {"maxfun": 80, "ftol": 1e-10, "gtol": 1e-8}
    raw = optimize.minimize(of_weights, start, jac=True, bounds=bounds, options=options).x
    return raw / raw.sum() if raw.any() else start


class SquaredError(Metric):
    """For classes it is the Brier score."""

    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        """The errors, in units of the least of the experts' largest."""
        if predictions.ndim == 2:
            errors = predictions / 2 - self._y[:, None] / 2
        else:
            errors = predictions - np.eye(predictions.shape[2])[self._y][:, None]
            errors = errors[:, :, int(predictions.shape[2] == 2) :].transpose(0, 2, 1)
            self._shares = np.repeat(self._shares, errors.shape[1])
            errors = errors.reshape(len(self._shares), -1)
        sizes = np.abs(errors).max(axis=0)
        unit = sizes[sizes > 0].min(initial=np.inf)
        self._usable = sizes / _HOPELESS <= unit
        return np.where(self._usable, errors / np.where(self._usable, unit, np.inf), _HOPELESS)

    def score(self, blend: np.ndarray) -> float:
        return -float(self._shares @ blend**2)

    def solve(self) -> np.ndarray:
        # The v ≥ 0 of least ‖Ev‖² + (1 - Σv)² is a multiple of the best convex weights.
        design = np.vstack([self.experts[self._usable].T, np.ones(self._usable.sum())])
        target, weights = np.append(np.zeros_like(self._shares), 1), np.zeros(len(self.experts))
        weights[self._usable] = least_squares(
            design, target, np.append(self._shares, 1), positive=True
        )
        return weights / weights.sum()


class AbsoluteError(SquaredError):
    def score(self, blend: np.ndarray) -> float:
        return -float(self._shares @ np.abs(blend))

    def solve(self) -> np.ndarray:
        """Minimises √(error² + δ²), which rounds the corner at a twentieth of the mean error."""
        weights = super().solve()
        if typical := -self.score(weights @ self.experts):

            def objective(errors: np.ndarray) -> tuple[float, np.ndarray]:
                sizes = np.sqrt(errors**2 + (typical / 20) ** 2)
                return self._shares @ sizes / typical, self._shares * errors / sizes / typical

            usable = self._usable
            weights[usable] = _minimize(objective, self.experts[usable], weights[usable])
        return weights


class LogLoss(Metric):
    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[np.arange(len(self._y)), :, self._y]

    def score(self, blend: np.ndarray) -> float:
        return float(self._shares @ np.log(np.maximum(blend, np.finfo(float).eps)))

    def solve(self) -> np.ndarray:
        def objective(blend: np.ndarray) -> tuple[float, np.ndarray]:
            return -self._shares @ np.log(blend + 1e-12), -self._shares / (blend + 1e-12)

        return _minimize(objective, self.experts, np.full(len(self.experts), 1 / len(self.experts)))


class AreaUnderCurve(Metric):
    def _reduce(self, predictions: np.ndarray) -> np.ndarray:
        return predictions[:, :, 1]

    def score(self, blend: np.ndarray) -> float:
        """In proportion to the AUC: the weight of the pairs in order, and half that of the ties."""
        ranks = np.unique(blend, return_inverse=True)[1]
        negative, positive = (np.bincount(ranks, self._shares * (self._y == k)) for k in (0, 1))
        return float(positive @ (np.cumsum(negative) - negative / 2))

    def solve(self) -> np.ndarray:
        """Minimises a sigmoid of the gap in random pairs of a positive and a negative row."""
        random, n_rows = np.random.default_rng(0), len(self._y)
        masses = (self._shares * (self._y == k) for k in (0, 1))
        low, high = (
            random.choice(n_rows, min(_N_PAIRS, 50 * n_rows), p=m / m.sum()) for m in masses
        )

        def objective(blend: np.ndarray) -> tuple[float, np.ndarray]:
            # In the blend's own spread, since the AUC does not depend on its scale.
            centered = blend - self._shares @ blend
            spread = np.sqrt(self._shares @ centered**2) + 1e-12
            gaps = (blend[low] - blend[high]) / (0.15 * spread)
            wrong = special.expit(gaps)
            slopes = wrong * (1 - wrong) / len(gaps)
            direct = np.bincount(low, slopes, n_rows) - np.bincount(high, slopes, n_rows)
            through_spread = slopes @ gaps * self._shares * centered / spread**2
            return wrong.mean(), direct / (0.15 * spread) - through_spread

        return _minimize(objective, self.experts, np.full(len(self.experts), 1 / len(self.experts)))


_OF_VALUES = {
    "neg_mean_squared_error": SquaredError,
    "neg_root_mean_squared_error": SquaredError,
    "r2": SquaredError,
    "neg_mean_absolute_error": AbsoluteError,
}
_OF_CLASSES = {"neg_log_loss": LogLoss, "neg_brier_score": SquaredError}


def usual_metric(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Metric:
    return (SquaredError if predictions.ndim == 2 else LogLoss)(predictions, y, weights)


def known_metric(
    scoring: object, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> Metric | None:
    """The metric that `scoring` names, if it has a solver."""
    if scoring is None:
        return usual_metric(predictions, y, weights)
    kinds: dict[str, type[Metric]] = dict(_OF_VALUES if predictions.ndim == 2 else _OF_CLASSES)
    if predictions.shape[2:] == (2,) and np.ptp(y):
        kinds["roc_auc"] = AreaUnderCurve
    return (
        kinds[scoring](predictions, y, weights)
        if isinstance(scoring, str) and scoring in kinds
        else None
    )
