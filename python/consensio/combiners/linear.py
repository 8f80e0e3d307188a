"""Combiners with one learned weight an expert: on values, or on log-probabilities."""

import numpy as np
from scipy import linalg, optimize, special

from consensio._core.checks import check_flag
from consensio._core.estimator import estimator
from consensio._model.stacks import AnchoredSum, Combination, LogStack, Stack
from consensio.combiners.base import CLASSIFICATION, REGRESSION, Sample, WeightedCombiner

# The floor keeps one overconfident expert from vetoing a class.
_POOL_FLOOR = 0.005

# The ridge penalties that pull AnchoredStack's correction weights toward equal shares.
_REGRESSION_PENALTY = 30.0
_CLASSIFICATION_PENALTY = 15.0
# AnchoredStack's floor is low, since a higher one would erase differences between small
# probabilities, and those differences are its corrections.
_LEAST_PROBABILITY = 1e-8


def least_squares(
    design: np.ndarray, target: np.ndarray, weights: np.ndarray, *, positive: bool
) -> np.ndarray:
    """Weighted least squares with no intercept.

    If the solution is not unique, return the one of least norm, or a sparse one if `positive`.
    """
    system = np.empty((len(target), design.shape[1] + 1), order="F")
    system[:, :-1], system[:, -1] = design, target
    system /= max(system.max(), -system.min()) or 1.0
    system *= np.sqrt(weights / weights.max())[:, None]
    # The QR factor R has the same least-squares solution as the data, in far fewer rows.
    _, triangle = linalg.qr(system, mode="raw", overwrite_a=True)
    if positive:
        return optimize.nnls(triangle[:, :-1], triangle[:, -1], maxiter=100 * system.shape[1])[0]
    return linalg.lstsq(triangle[:, :-1], triangle[:, -1], cond=1e-12)[0]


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


@estimator("combiners.WeightedMean")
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

    fit_intercept: bool = True
    positive: bool = False

    def _fit(self, sample: Sample) -> None:
        design, target = sample.predictions, sample.y
        means, mean_target = np.zeros(design.shape[1]), 0.0
        if check_flag("fit_intercept", self.fit_intercept):
            # Subtract one row before averaging, so that a constant column centres to exactly 0.
            anchor = design[sample.weights.argmax()]
            means = anchor + sample.weights / sample.weights.sum() @ (design - anchor)
            mean_target = float(sample.mean_target)
        positive = check_flag("positive", self.positive)
        self.weights_ = least_squares(
            design - means, target - mean_target, sample.weights, positive=positive
        )
        self.intercept_ = float(mean_target - means @ self.weights_)

    def _combination(self) -> Stack:
        return Stack(self.weights_, bias=self.intercept_)

    def _is_monotonic(self) -> bool:
        return bool(self.positive)

    def _linear_form(self) -> tuple[np.ndarray, np.ndarray]:
        return self.weights_, np.array(self.intercept_)


@estimator("combiners.LogPool")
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
        logs = np.log(np.maximum(sample.predictions, _POOL_FLOOR))
        self.weights_, self.intercept_ = fit_log_pool(logs, sample.y, sample.weights)

    def _combination(self) -> LogStack:
        return LogStack(self.weights_, self.intercept_, np.array(_POOL_FLOOR))

    def _is_monotonic(self) -> bool:
        return True


@estimator("combiners.AnchoredStack")
class AnchoredStack(WeightedCombiner):
    r"""Expert 0, plus a non-negative sum of the other experts' differences from it.

    It predicts $p_0 + \sum_j a_j (p_j - p_0)$ with $a \ge 0$. The $a_j$ are drawn toward equal
    shares but need not sum to 1, so many small corrections can add up to a large one. For classes
    the $p_j$ are log-probabilities, and there is an intercept.

    Parameters
    ----------
    task : {"auto", "regression", "classification"}, default="auto"

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
        The $a_j$, after expert 0's own weight, which brings their sum to 1 and may be negative.
    intercept_ : ndarray of shape (classes,)
        Only for classes.

    Examples
    --------
    >>> import numpy as np
    >>> from consensio.combiners import AnchoredStack
    >>> y = np.linspace(-1, 1, 2000)
    >>> anchor, halfway, wrong = 0 * y, y / 2, -y / 2
    >>> stack = AnchoredStack().fit(np.column_stack([anchor, halfway, wrong]), y)
    >>> bool(stack.weights_[1] > 1), float(stack.weights_[2])
    (True, 0.0)
    """

    _is_anchored = True

    task: str = "auto"

    def _fit(self, sample: Sample) -> None:
        sample = sample.with_unit_weights()
        if self.task_ == REGRESSION:
            shares = _fit_values(sample)
        else:
            shares, self.intercept_ = _fit_classes(sample)
        self.weights_ = np.append(1 - shares.sum(), shares)

    def _combination(self) -> Combination:
        if self.task_ == REGRESSION:
            return AnchoredSum(self.weights_)
        return LogStack(self.weights_, self.intercept_, np.array(_LEAST_PROBABILITY))

    def _linear_form(self) -> tuple[np.ndarray, np.ndarray]:
        return self.weights_, np.zeros(()) if self.task_ == REGRESSION else self.intercept_

    def _needed(self) -> np.ndarray:
        """The anchor and the experts with non-zero weight, or expert 1 if no other has any."""
        needed = self.weights_ > 0
        needed[: 1 if needed[1:].any() else 2] = True
        return np.flatnonzero(needed)


def _fit_values(sample: Sample) -> np.ndarray:
    anchor = sample.predictions[:, 0]
    differences, target = sample.predictions[:, 1:] - anchor[:, None], sample.y - anchor
    n_others = differences.shape[1]
    if not n_others:
        return np.empty(0)
    unit = max(np.abs(differences).max(), np.abs(target).max()) or 1.0
    differences, target = differences / unit, target / unit
    error = np.average((target - differences.mean(axis=1)) ** 2, weights=sample.weights)
    # Ridge toward 1/m, written as one extra least-squares row per weight.
    return least_squares(
        np.vstack([differences, np.eye(n_others)]),
        np.append(target, np.full(n_others, 1 / n_others)),
        np.append(sample.weights, np.full(n_others, _REGRESSION_PENALTY * error)),
        positive=True,
    )


def _fit_classes(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    logs = np.log(np.maximum(sample.predictions, _LEAST_PROBABILITY))
    anchor = logs[:, :1]
    return fit_log_pool(
        logs[:, 1:] - anchor,
        sample.y,
        sample.weights,
        offset=anchor[:, 0],
        penalty=_CLASSIFICATION_PENALTY,
    )
