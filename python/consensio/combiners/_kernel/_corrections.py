"""LocalStack's two kinds of stack, and the local correction that suits each.

Both work on plain state, which `fit` returns: a dict with the stack's `weights` and `intercept`,
and the `experts` that the kernel step looks at.
"""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, special

from consensio._consensio_native import cobra as native
from consensio._core import as_native, thread_count
from consensio._smoothing import center_and_spread, fit_axes, place, subsample
from consensio.combiners._linear import fit_log_pool, floored_logs, least_squares, pool_logits
from consensio.factorization import Labels, expand_mixing, fit_mixing, mix

Stack = dict[str, Any]

# The local regression's cost grows as the square of this.
_MOST_EXPERTS = 8
# An expert this near to the stack, in standard deviations of the target, differs by rounding.
_SAME = 1e-7
# An F statistic. A needless intercept costs half a percent of the error at a hundred rows.
_CLEAR_BIAS = 10.0
_MIXING_ROWS = 20_000


def _leading_experts(stack_weights: np.ndarray, losses: np.ndarray) -> np.ndarray:
    return np.sort(np.lexsort((losses, -stack_weights))[:_MOST_EXPERTS])


def _non_negative_fit(
    design: np.ndarray, target: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Slopes for a centred target, and an intercept only if the experts are clearly biased."""
    shares = weights / weights.sum()
    plain = least_squares(design, target, weights, positive=True)
    means = shares @ design
    free = least_squares(design - means, target, weights, positive=True)
    bias = -float(means @ free)
    before, after = (shares @ (design @ w + b - target) ** 2 for w, b in [(plain, 0), (free, bias)])
    evidence = (1 / (shares @ shares) - np.count_nonzero(free) - 1) * (before - after)
    return (free, bias) if evidence > _CLEAR_BIAS * after + _SAME**2 else (plain, 0.0)


def _class_mixing(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Matrix scaling of the logits, if Akaike's criterion favours it."""
    basis = linalg.helmert(logits.shape[1])
    scores = logits @ basis.T
    mixing = fit_mixing(partial(expand_mixing, scores, Labels(y, weights, basis)), len(basis))
    if mixing is None:
        return None
    mixing = basis.T @ np.column_stack([mixing[:, :-1] @ basis, mixing[:, -1]])
    before, after = (special.log_softmax(each, axis=1) for each in (logits, mix(logits, mixing)))
    gain = weights @ (after - before)[np.arange(len(y)), y]
    price = len(basis) ** 2 * (weights @ weights) / weights.sum()
    return mixing if gain > price else None


class Regression:
    """Non-negative least squares, corrected by a ridge on the experts' differences from it."""

    distance = "sqeuclidean"
    prediction_bandwidths: tuple[float, ...] = (4.0, 16.0, 64.0)
    input_bandwidths: tuple[float, ...] = (5.0, 12.0)
    penalties: tuple[float, ...] = (10.0, 50.0, 250.0)

    def __init__(self, stack: Stack, predictions: np.ndarray) -> None:
        self.stack, self.predictions = stack, predictions
        self.offsets = np.einsum("nm,m->n", predictions - stack["center"], stack["weights"])
        self.offsets += stack["bias"]
        self.stacked = stack["center"] + self.offsets

    @classmethod
    def fit(cls, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Stack:
        center, unit = center_and_spread(y, weights)
        design = predictions - center
        # Columns of one size keep a wild expert from drowning the others in rounding.
        sizes = np.maximum(design.max(axis=0), -design.min(axis=0))
        unit = float(unit or sizes.max() or 1.0)
        # An expert this small would need a weight that overflows.
        sizes[sizes <= 1e-200 * unit] = np.inf
        design /= sizes
        slopes, bias = _non_negative_fit(design, (y - center) / unit, weights)
        slopes, bias = slopes * unit / sizes, bias * unit
        errors = np.einsum("n,nm->m", weights / weights.sum(), np.abs(predictions - y[:, None]))
        stack = {
            "center": float(center),
            "unit": unit,
            "weights": slopes,
            "bias": bias,
            "intercept": float(center * (1 - slopes.sum()) + bias),
            "experts": _leading_experts(slopes, errors),
        }
        differences = cls(stack, predictions).differences(slice(None))
        size = np.hypot(*center_and_spread(differences, weights))
        varies = size > _SAME * unit
        varies[size.argmax()] = True
        size = np.maximum(size, _SAME * unit)
        # A local slope says nothing about an expert that has strayed further than it ever did.
        return stack | {"features": fit_axes(differences, 0.0, size, varies, reach=0.0)}

    def differences(self, rows: Any) -> np.ndarray:
        chosen = self.predictions[rows][:, self.stack["experts"]]
        return chosen - self.stack["center"] - self.offsets[rows, None]

    def features(self, rows: Any) -> np.ndarray:
        """Each has mean square 1, so one penalty suits all."""
        placed = place(self.stack["features"], self.differences(rows))
        return as_native(np.column_stack([np.ones(len(placed)), placed]))

    def payload(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        features = self.features(rows)
        residuals = (y - self.stack["center"] - self.offsets[rows]) / self.stack["unit"]
        first, second = np.tril_indices(features.shape[1])
        return np.hstack([features[:, first] * features[:, second], features * residuals[:, None]])

    def corrected(self, rows: Any, sums: np.ndarray, penalty: float) -> np.ndarray:
        step = native.local_ridge(as_native(sums), self.features(rows), penalty, thread_count())
        return self.stacked[rows] + self.stack["unit"] * step

    def row_losses(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((predicted - y) / self.stack["unit"]) ** 2


class Classification:
    """The log pool, corrected by one damped Newton step on the neighbours' residuals."""

    distance = "euclidean"
    prediction_bandwidths: tuple[float, ...] = (2.0, 4.0, 8.0, 16.0, 32.0)
    input_bandwidths: tuple[float, ...] = ()
    penalties: tuple[float, ...] = (1.0, 10.0, 100.0)

    def __init__(self, stack: Stack, predictions: np.ndarray) -> None:
        self.logits = pool_logits(floored_logs(predictions), stack["weights"], stack["intercept"])
        if stack["mixing"] is not None:
            self.logits = mix(self.logits, stack["mixing"])
        self.stacked = special.softmax(self.logits, axis=1)

    @classmethod
    def fit(cls, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Stack:
        logs = floored_logs(predictions)
        pool, intercept = fit_log_pool(logs, y, weights)
        experts = _leading_experts(pool, -weights @ logs[np.arange(len(y)), :, y])
        rows = subsample(len(y), _MIXING_ROWS, np.random.default_rng(0))
        mixing = _class_mixing(pool_logits(logs[rows], pool, intercept), y[rows], weights[rows])
        return {"weights": pool, "intercept": intercept, "mixing": mixing, "experts": experts}

    def payload(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        pooled = self.stacked[rows]
        truth = y[:, None] == np.arange(pooled.shape[1])
        return np.hstack([truth - pooled, 4 * pooled * (1 - pooled)])

    def corrected(self, rows: Any, sums: np.ndarray, penalty: float) -> np.ndarray:
        residuals, curvature = np.hsplit(sums, 2)
        # Two classes move their logits apart, so each takes half the step.
        gain = 2 if residuals.shape[1] == 2 else 4
        return special.softmax(self.logits[rows] + gain * residuals / (curvature + penalty), axis=1)

    def row_losses(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(predicted[np.arange(len(y)), y], 1e-300))
