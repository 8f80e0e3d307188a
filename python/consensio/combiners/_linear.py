"""Combiners with one learned weight an expert: on values, or on log-probabilities."""

import numpy as np
from scipy import linalg, optimize, special

from consensio._core import Table, check_flag
from consensio.combiners._base import CLASSIFICATION, REGRESSION, Sample, WeightedCombiner


def least_squares(
    design: np.ndarray, target: np.ndarray, weights: np.ndarray, *, positive: bool
) -> np.ndarray:
    """Weighted least squares with no intercept; of equal fits, the shortest or a sparse one."""
    system = np.empty((len(target), design.shape[1] + 1), order="F")
    system[:, :-1], system[:, -1] = design, target
    system /= max(system.max(), -system.min()) or 1.0
    system *= np.sqrt(weights / weights.max())[:, None]
    # The triangle poses the same problem in as many rows as there are columns.
    _, triangle = linalg.qr(system, mode="raw", overwrite_a=True)
    if positive:
        return optimize.nnls(triangle[:, :-1], triangle[:, -1], maxiter=100 * system.shape[1])[0]
    return linalg.lstsq(triangle[:, :-1], triangle[:, -1], cond=1e-12)[0]


def floored_logs(probabilities: np.ndarray) -> np.ndarray:
    """The floor keeps one overconfident expert from vetoing a class."""
    return np.log(np.maximum(probabilities, 0.005))


def pool_logits(logs: np.ndarray, weights: np.ndarray, intercept: np.ndarray) -> np.ndarray:
    return np.einsum("nmk,m->nk", logs, weights) + intercept


def fit_log_pool(
    logs: np.ndarray,
    y: np.ndarray,
    sample_weights: np.ndarray,
    *,
    offset: np.ndarray | None = None,
    penalty: float = 5.0,
    prior: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Weights w ≥ 0 and intercept b for the summed log loss + penalty (‖w - prior‖² + ‖b‖²).

    The default prior is equal shares of 1.
    `offset`, of shape (rows, classes), is added to the logits.
    """
    n_rows, n_experts, n_classes = logs.shape
    start = np.zeros(n_experts + n_classes)
    start[:n_experts] = 1 / max(n_experts, 1) if prior is None else prior
    # Classes first: NumPy reduces over a short last axis slowly.
    design = np.ascontiguousarray(logs.transpose(1, 2, 0)).reshape(n_experts, n_classes * n_rows)
    fixed = 0.0 if offset is None else np.ascontiguousarray(offset.T)
    true_class = (y, np.arange(n_rows))
    total = sample_weights.sum() + penalty

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (parameters[:n_experts] @ design).reshape(n_classes, n_rows) + fixed
        log_pooled = special.log_softmax(logits + parameters[n_experts:, None], axis=0)
        errors = np.exp(log_pooled)
        errors[true_class] -= 1
        errors *= sample_weights
        drift = parameters - start
        loss = penalty * drift @ drift - sample_weights @ log_pooled[true_class]
        slope = np.concatenate([design @ errors.ravel(), errors.sum(axis=1)]) + 2 * penalty * drift
        return loss / total, slope / total

    best = optimize.minimize(
        objective,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * n_experts + [(None, None)] * n_classes,
        options={"ftol": 1e-13, "gtol": 1e-8, "maxiter": 500, "maxcor": 30},
    ).x
    return best[:n_experts], best[n_experts:]


class WeightedMean(WeightedCombiner):
    """A weighted sum of the experts, fitted by least squares.

    Parameters
    ----------
    fit_intercept : bool, default=True
    positive : bool, default=False
        Whether to keep the weights from being negative.

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
    intercept_ : float

    Examples
    --------
    >>> from consensio.combiners import WeightedMean
    >>> predictions = [[0, 4], [4, 0], [4, 4], [8, 4]]
    >>> WeightedMean().fit(predictions, [1, 3, 4, 7]).weights_.round(2)
    array([0.75, 0.25])
    """

    _tasks = (REGRESSION,)
    _amplifies_differences = True

    def __init__(self, *, fit_intercept: bool = True, positive: bool = False) -> None:
        self.fit_intercept = fit_intercept
        self.positive = positive

    def _fit(self, sample: Sample) -> None:
        design, target = sample.predictions, sample.y
        means, mean_target = np.zeros(design.shape[1]), 0.0
        if check_flag("fit_intercept", self.fit_intercept):
            # Measured from a row, a constant column centres to exactly zero.
            anchor = design[sample.weights.argmax()]
            means = anchor + sample.weights / sample.weights.sum() @ (design - anchor)
            mean_target = float(sample.mean_target)
        positive = check_flag("positive", self.positive)
        self.weights_ = least_squares(
            design - means, target - mean_target, sample.weights, positive=positive
        )
        self.intercept_ = float(mean_target - means @ self.weights_)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return np.einsum("nm,m->n", predictions, self.weights_) + self.intercept_


class LogPool(WeightedCombiner):
    """A weighted geometric mean of the experts' probabilities, with an intercept.

    The weights are non-negative and drawn toward equal ones. They need not sum to 1, so the pool
    can sharpen or soften its experts. A row of weight 2 counts as two rows against that penalty, as
    in scikit-learn's `LogisticRegression`.

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
    intercept_ : ndarray of shape (classes,)

    Examples
    --------
    >>> from consensio.combiners import LogPool
    >>> probabilities = [[0.1, 0.6], [0.9, 0.4], [0.2, 0.5], [0.8, 0.5]] * 10
    >>> pool = LogPool().fit(probabilities, ["no", "yes"] * 20)
    >>> bool(pool.weights_[0] > pool.weights_[1])
    True
    """

    _tasks = (CLASSIFICATION,)

    def _fit(self, sample: Sample) -> None:
        logs = floored_logs(sample.predictions)
        self.weights_, self.intercept_ = fit_log_pool(logs, sample.y, sample.weights)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        logits = pool_logits(floored_logs(predictions), self.weights_, self.intercept_)
        return special.softmax(logits, axis=1)
