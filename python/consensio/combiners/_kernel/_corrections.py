"""LocalStack's two kinds of local correction. Each holds the stack's answers for some rows."""

from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from consensio._consensio_native import cobra as native
from consensio._core import as_native, thread_count
from consensio._smoothing import Axes, fit_axes, place
from consensio._table import center_and_spread
from consensio.combiners._kernel._stacks import SAME, LinearStack, LogStack

Rows = np.ndarray | slice
_Stack = TypeVar("_Stack", LinearStack, LogStack)

# The local regression's cost grows as the square of this.
_MOST_EXPERTS = 8


@dataclass(frozen=True)
class StackBase(Generic[_Stack]):
    """The fitted stack, and what the correction needs to know of it."""

    stack: _Stack
    #: The experts that the correction looks at.
    experts: np.ndarray
    #: For regression, the scales of those experts' differences from the stack.
    features: Axes | None = None

    def needed(self) -> np.ndarray:
        return np.union1d(np.flatnonzero(self.stack.weights), self.experts)

    def take(self, needed: np.ndarray) -> Self:
        stack = replace(self.stack, weights=self.stack.weights[needed])
        return replace(self, stack=stack, experts=np.searchsorted(needed, self.experts))


def _leading_experts(stack_weights: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """Those of most weight, or the best one if none has any."""
    count = np.clip(np.count_nonzero(stack_weights), 1, _MOST_EXPERTS)
    return np.sort(np.lexsort((losses, -stack_weights))[:count])


class Regression:
    """Non-negative least squares, corrected by a ridge on the experts' differences from it."""

    distance = "sqeuclidean"
    prediction_bandwidths: tuple[float, ...] = (4.0, 16.0, 64.0)
    input_bandwidths: tuple[float, ...] = (5.0, 12.0)
    penalties: tuple[float, ...] = (10.0, 50.0, 250.0)

    def __init__(self, base: StackBase, predictions: np.ndarray) -> None:
        self.base, self.stack, self.predictions = base, base.stack, predictions
        self.offsets = self.stack.offsets(predictions)
        self.stacked = self.stack.center + self.offsets

    @classmethod
    def fit(cls, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> StackBase:
        stack = LinearStack.fit(predictions, y, weights)
        errors = np.einsum("n,nm->m", weights / weights.sum(), np.abs(predictions - y[:, None]))
        base = StackBase(stack, _leading_experts(stack.weights, errors))
        differences = cls(base, predictions).differences(slice(None))
        size = np.hypot(*center_and_spread(differences, weights))
        varies = size > SAME * stack.unit
        varies[size.argmax()] = True
        size = np.maximum(size, SAME * stack.unit)
        # A local slope says nothing about an expert that has strayed further than it ever did.
        return replace(base, features=fit_axes(differences, 0.0, size, varies, reach=0.0))

    def differences(self, rows: Rows) -> np.ndarray:
        chosen = self.predictions[rows][:, self.base.experts]
        return chosen - self.stack.center - self.offsets[rows, None]

    def features(self, rows: Rows) -> np.ndarray:
        """Each has mean square 1, so one penalty suits all."""
        assert self.base.features is not None
        placed = place(self.base.features, self.differences(rows))
        return as_native(np.column_stack([np.ones(len(placed)), placed]))

    def payload(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        features = self.features(rows)
        residuals = (y - self.stack.center - self.offsets[rows]) / self.stack.unit
        first, second = np.tril_indices(features.shape[1])
        return np.hstack([features[:, first] * features[:, second], features * residuals[:, None]])

    def corrected(self, rows: Rows, sums: np.ndarray, penalty: float) -> np.ndarray:
        step = native.local_ridge(as_native(sums), self.features(rows), penalty, thread_count())
        return self.stacked[rows] + self.stack.unit * step

    def row_losses(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((predicted - y) / self.stack.unit) ** 2


def _softmax(logits: np.ndarray) -> np.ndarray:
    """For one row, SciPy's spends most of its time on choosing an array library."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


class Classification:
    """The log pool, corrected by one damped Newton step on the neighbours' residuals."""

    distance = "euclidean"
    prediction_bandwidths: tuple[float, ...] = (2.0, 4.0, 8.0, 16.0, 32.0)
    input_bandwidths: tuple[float, ...] = ()
    penalties: tuple[float, ...] = (1.0, 10.0, 100.0)

    def __init__(self, base: StackBase, predictions: np.ndarray) -> None:
        self.logits = base.stack.logits(predictions)
        self.stacked = _softmax(self.logits)

    @classmethod
    def fit(cls, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> StackBase:
        stack = LogStack.fit(predictions, y, weights)
        errors = weights @ (1 - predictions[np.arange(len(y)), :, y])
        return StackBase(stack, _leading_experts(stack.weights, errors))

    def payload(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        pooled = self.stacked[rows]
        truth = y[:, None] == np.arange(pooled.shape[1])
        return np.hstack([truth - pooled, 4 * pooled * (1 - pooled)])

    def corrected(self, rows: Rows, sums: np.ndarray, penalty: float) -> np.ndarray:
        n_classes = self.logits.shape[1]
        residuals, curvature = sums[:, :n_classes], sums[:, n_classes:]
        # Two classes move their logits apart, so each takes half the step.
        gain = 2 if n_classes == 2 else 4
        return _softmax(self.logits[rows] + gain * residuals / (curvature + penalty))

    def row_losses(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(predicted[np.arange(len(y)), y], 1e-300))
