"""What an expert is asked to learn: some of the training rows, with a target of unit size."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio._core import Split, average_held_out
from consensio._ensemble import Training
from consensio._loss import Loss, Tweedie
from consensio._table import TargetScale, unit_weights

# An average of few rows can be zero, where a logarithmic loss is infinite.
_BASELINE_SHARE = 1e-3


@dataclass(frozen=True)
class Output:
    """From what a learner computes to predictions: values, or probabilities of classes."""

    #: In the units of the scaled target.
    loss: Loss
    #: The best constant score, of shape (outputs,).
    baseline: np.ndarray
    #: None for classes.
    scale: TargetScale | None

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        """`scores` are (rows, outputs) on the scale of the link, less the baseline."""
        return self._unscaled(self.loss.inverse_link(scores + self.baseline))

    def from_means(self, means: np.ndarray) -> np.ndarray:
        """`means` are (rows, outputs) local averages of `loss.targets`."""
        if self.scale is None:
            means = means.clip(0, 1)
            means = np.hstack([1 - means, means]) if means.shape[1] == 1 else means
            means = means / means.sum(axis=1, keepdims=True)
        elif isinstance(self.loss, Tweedie):
            means = means[:, 0]
        else:
            return self._unscaled(means[:, 0])
        constant = self.loss.inverse_link(self.baseline[None])
        return self._unscaled(means + _BASELINE_SHARE * (constant - means))

    def _unscaled(self, predictions: np.ndarray) -> np.ndarray:
        return predictions if self.scale is None else self.scale.to_values(predictions)


@dataclass(frozen=True)
class Task:
    training: Training
    #: The training rows in use, all of positive weight. The other arrays follow them.
    rows: np.ndarray
    #: Class numbers, or the scaled target.
    y: np.ndarray
    #: Their mean is 1.
    weights: np.ndarray
    output: Output

    @classmethod
    def of(cls, training: Training, most_rows: float, *, margin: float = 0.0) -> Self:
        """At most that many rows, but always the table's sample, on which the combiner learns.

        Regression stays within the range of the target, widened by `margin` times its width.
        """
        rows = training.draw_rows(most_rows)
        y, scale = training.y[rows], None
        weights = _rounded(unit_weights(training.unit_weights[rows], len(rows)))
        loss = training.loss
        if training.classes is None:
            scale = TargetScale.fit(y, weights, (y.min(), y.max()), clip=True)
            scale = replace(scale, bounds=widened(scale.bounds, margin))
            if isinstance(loss, Tweedie):
                scale = replace(scale, center=0.0, spread=scale.center or 1.0)
            y = scale.to_scores(y)
            loss = loss.scaled_to(y - np.median(y), weights)
        return cls(training, rows, y, weights, Output(loss, loss.baseline(y, weights), scale))

    @property
    def loss(self) -> Loss:
        return self.output.loss

    @property
    def groups(self) -> np.ndarray | None:
        return None if self.training.groups is None else self.training.groups[self.rows]

    @property
    def splits(self) -> list[Split]:
        """The training's splits, as positions in `rows`."""
        places = np.full(len(self.training.y), -1)
        places[self.rows] = np.arange(len(self.rows))
        pairs = [(places[train], places[test]) for train, test in self.training.splits]
        pairs = [(train[train >= 0], test[test >= 0]) for train, test in pairs]
        return [(train, test) for train, test in pairs if len(train) and len(test)]

    def held_out(self, parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """From (positions, predictions) pairs, a prediction or NaN for every training row."""
        in_table = [(self.rows[test], predictions) for test, predictions in parts]
        return average_held_out(len(self.training.y), in_table)


def _rounded(weights: np.ndarray) -> np.ndarray:
    """To 24 bits. The last bits depend on the weights' unit, and would decide ties in a tree."""
    fractions, exponents = np.frexp(weights)
    return np.ldexp(fractions.astype(np.float32).astype(float), exponents)


def widened(bounds: np.ndarray, margin: float) -> np.ndarray:
    """The least and greatest values, each moved outward by `margin` times their distance."""
    low, high = bounds
    with np.errstate(over="ignore"):
        reach = margin * high - margin * low
        return np.array([low - reach, high + reach])
