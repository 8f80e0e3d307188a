"""Symmetric intervals: a quantile of the held-out errors, times a kernel's mean of their sizes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from consensio._core import as_native
from consensio._intervals import Predicted
from consensio._smoothing import GAUSSIAN, Pairs, Term
from consensio._table import to_ranks


@dataclass(frozen=True, eq=False)
class _Axes:
    columns: np.ndarray
    center: np.ndarray
    unit: np.ndarray
    factors: np.ndarray
    bounds: np.ndarray
    #: Only for the inputs: which of them are ranked, and their rank table.
    inputs: np.ndarray | None = None
    knots: np.ndarray | None = None
    ranks: np.ndarray | None = None

    def place(self, values: np.ndarray) -> np.ndarray:
        if self.knots is not None and self.ranks is not None:
            values = to_ranks(values[:, self.inputs], (self.knots, self.ranks))
        with np.errstate(over="ignore"):
            points = (values[:, self.columns] - self.center) / self.unit * self.factors
        return points.clip(*self.bounds)


@dataclass(frozen=True, eq=False)
class SymmetricIntervals:
    """It answers as `Quantiles` does."""

    unit: float
    uses_experts: bool
    least_spread: float
    terms: list[Term]
    points: np.ndarray
    payload: np.ndarray
    bandwidths: np.ndarray
    shrinkage: float
    #: The rising errors over their scales, and the weighted count of rows up to each.
    scores: np.ndarray
    counts: np.ndarray
    summary_axes: _Axes
    input_axes: _Axes | None = None

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Self:
        axes: dict[str, Any] = {n: _Axes(**v) for n, v in saved.items() if n.endswith("_axes")}
        return cls(**saved | axes)

    @property
    def n_rows(self) -> int:
        return len(self.scores)

    def at(self, levels: np.ndarray, rows: Predicted) -> np.ndarray:
        points = self.summary_axes.place(self._summary(rows))
        if self.input_axes is not None:
            points = np.hstack([points, self.input_axes.place(rows.inputs)])
        reference = self.points, self.payload, self.terms, GAUSSIAN, self.bandwidths
        mass, errors = Pairs(as_native(points), *reference).sums()[:, 0].T
        scales = (errors + self.shrinkage) / (mass + self.shrinkage)
        ranks = np.abs(2 * levels - 1) * (self.n_rows + 1) - 1e-6
        scores = self.scores[np.searchsorted(self.counts, ranks).clip(max=self.n_rows - 1)]
        return (
            rows.prediction[:, None] + np.sign(levels - 0.5) * self.unit * scores * scales[:, None]
        )

    def _summary(self, rows: Predicted) -> np.ndarray:
        """The prediction, and the logarithm of how far the experts spread."""
        if not self.uses_experts or rows.experts is None:
            return rows.prediction[:, None]
        answers = as_native(rows.experts)
        mean = (answers / answers.shape[1]).sum(axis=1)
        spread = np.hypot.reduce(answers - mean[:, None], axis=1) / np.sqrt(answers.shape[1])
        return np.column_stack([rows.prediction, np.log(spread + self.least_spread)])
