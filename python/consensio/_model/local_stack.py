"""A stack, and a kernel that corrects it from the residuals of nearby training rows."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from consensio._consensio_native import cobra as native
from consensio._core.estimator import part
from consensio._core.memory import batches
from consensio._core.numerics import as_native
from consensio._core.threads import thread_count
from consensio._model.kernel_sums import GAUSSIAN, Axes, Pairs, RankAxes, Term, place, place_ranks
from consensio._model.stacks import Combination, softmax
from consensio._model.table import PreparedTable

_BATCH = 8192
Selection = np.ndarray | slice


@part("stack_base")
class StackBase:
    """The stack, and what the correction needs to know of it."""

    stack: Any
    #: The experts that the correction looks at.
    experts: np.ndarray
    #: For regression, `features` scales the experts' differences from the stack, and `unit` is the
    #: scale of y.
    features: Axes | None = None
    unit: float = 1.0

    def needed(self) -> np.ndarray:
        return np.union1d(np.flatnonzero(self.stack.weights), self.experts)

    def take(self, needed: np.ndarray) -> Self:
        stack = replace(self.stack, weights=self.stack.weights[needed])
        return replace(self, stack=stack, experts=np.searchsorted(needed, self.experts))

    def chosen(self, predictions: np.ndarray) -> np.ndarray:
        """The predictions of the experts that the correction uses, as columns."""
        chosen = predictions[:, self.experts]
        # With two classes, the first probability is redundant.
        return chosen[:, :, 1] if chosen.shape[2:] == (2,) else chosen.reshape(len(chosen), -1)

    def points(
        self,
        predictions: np.ndarray,
        axes: Axes,
        inputs: np.ndarray | None,
        input_axes: RankAxes | None,
    ) -> np.ndarray:
        """The coordinates between which distances are taken."""
        points = place(axes, self.chosen(predictions))
        if inputs is None or input_axes is None:
            return points
        return np.hstack([points, place_ranks(input_axes, inputs)])


class StackedValues:
    """A stack's answers for some rows, corrected by a ridge on the experts' differences from it."""

    def __init__(self, base: StackBase, predictions: np.ndarray) -> None:
        self.base, self.stack, self.predictions = base, base.stack, predictions
        self.offsets = self.stack.offsets(predictions)
        self.stacked = self.stack.center + self.offsets

    def differences(self, rows: Selection) -> np.ndarray:
        chosen = self.predictions[rows][:, self.base.experts]
        return chosen - self.stack.center - self.offsets[rows, None]

    def features(self, rows: Selection) -> np.ndarray:
        """An intercept and the differences. Each has mean square 1, so one penalty suits all."""
        assert self.base.features is not None
        placed = place(self.base.features, self.differences(rows))
        return as_native(np.column_stack([np.ones(len(placed)), placed]))

    def corrected(self, rows: Selection, sums: np.ndarray, penalty: float) -> np.ndarray:
        step = native.local_ridge(as_native(sums), self.features(rows), penalty, thread_count())
        return self.stacked[rows] + self.base.unit * step


class StackedClasses:
    """A log pool's answers for some rows, corrected by one damped Newton step."""

    def __init__(self, base: StackBase, predictions: np.ndarray) -> None:
        self.logits = base.stack.logits(predictions)
        self.stacked = softmax(self.logits)

    def corrected(self, rows: Selection, sums: np.ndarray, penalty: float) -> np.ndarray:
        n_classes = self.logits.shape[1]
        residuals, curvature = sums[:, :n_classes], sums[:, n_classes:]
        # Two classes move their logits apart, so each takes half the step.
        gain = 2 if n_classes == 2 else 4
        return softmax(self.logits[rows] + gain * residuals / (curvature + penalty))


@part("local_stack")
class CorrectedStack(Combination):
    base: StackBase
    prediction_axes: Axes
    input_axes: RankAxes | None
    #: The reference rows' coordinates, and what each adds to a kernel's sums.
    points: np.ndarray
    payload: np.ndarray
    terms: list[Term]
    #: (kernels, terms).
    bandwidths: np.ndarray
    penalties: np.ndarray
    #: (kernels, penalties): the share of each correction in the average.
    shares: np.ndarray

    def combine(self, predictions: np.ndarray, table: PreparedTable | None) -> np.ndarray:
        stack = (StackedValues if predictions.ndim == 2 else StackedClasses)(self.base, predictions)
        inputs = None if table is None else table.values
        points = self.base.points(predictions, self.prediction_axes, inputs, self.input_axes)
        average = stack.stacked.copy()
        for rows in batches(len(points), _BATCH):
            reference = self.points, self.payload, self.terms, GAUSSIAN, self.bandwidths
            sums = Pairs(points[rows], *reference).sums()
            for kernel, penalty in zip(*self.shares.nonzero(), strict=True):
                corrected = stack.corrected(rows, sums[:, kernel], self.penalties[penalty])
                average[rows] += self.shares[kernel, penalty] * (corrected - stack.stacked[rows])
        return average if predictions.ndim == 2 else average.clip(0, 1)
