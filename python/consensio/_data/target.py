"""The target as an encoder sees it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from consensio._core.folds import Split
from consensio._core.numerics import center_and_spread
from consensio._data.blocks import FittedBlock
from consensio._model.blocks import Batch, Block
from consensio._model.categories import Levels
from consensio._parsing.column import Column

_MAX_OUTPUTS = 12
# A feature must lower the out-of-fold loss by this many standard errors.
_SIGNIFICANT = 2.0
# The z-score that a correlation must reach.
_CORRELATED = 3.3


@dataclass(frozen=True)
class Target:
    """The target of the rows with non-zero weight."""

    #: Numbers, or class positions if `n_classes` is not zero.
    y: np.ndarray
    n_classes: int
    #: The sample weights, with a mean of 1.
    weights: np.ndarray
    groups: np.ndarray | None
    #: This returns `Validation.feature_folds`. It is called lazily, as most tables need no folds.
    get_folds: Callable[[], list[Split]]
    #: The whole table, if these rows are a sample of it.
    population: "AllRows | None" = None
    #: Whether a number may also be read through a curve that follows the target.
    allows_curves: bool = False

    @cached_property
    def to_outputs(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from y to the (rows, outputs) to average: z-scores or class indicators."""
        if not self.n_classes:
            return partial(standard_scores, *center_and_spread(self.y, self.weights))
        codes = np.eye(self.n_classes)[:, int(self.n_classes == 2) :]
        if self.n_classes > _MAX_OUTPUTS:
            # Error-correcting output codes: a few random halves of the classes tell them all apart.
            halves = np.tile(np.arange(self.n_classes)[:, None] % 2.0, _MAX_OUTPUTS)
            codes = np.random.default_rng(0).permuted(halves, axis=0)
        return partial(np.take, codes, axis=0)

    @cached_property
    def outputs(self) -> np.ndarray:
        return self.to_outputs(self.y)

    @cached_property
    def folds(self) -> list[Split]:
        return self.get_folds()

    def mean(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.average(self.outputs[rows], axis=0, weights=self.weights[rows])

    @cached_property
    def residuals(self) -> np.ndarray:
        """The outputs less the mean of their fold's training rows; zero for rows in no fold."""
        residuals = np.zeros_like(self.outputs)
        for train, test in self.folds:
            residuals[test] = self.outputs[test] - self.mean(train)
        return residuals

    def gains(self, predicted: np.ndarray, residuals: np.ndarray | None = None) -> np.ndarray:
        """How much each row's weighted squared residual falls when `predicted` is taken off."""
        residuals = self.residuals if residuals is None else residuals
        return self.weights * np.einsum("no,no->n", predicted, 2 * residuals - predicted)

    def follows(self, feature: np.ndarray) -> bool:
        """Whether the outputs correlate with the feature by more than chance would have it."""
        centered = self.weights * (feature - np.average(feature, weights=self.weights))
        products = centered[:, None] * (self.outputs - self.mean(slice(None)))
        spread = np.sqrt((products**2).sum(axis=0))
        return bool(np.ptp(feature) and (abs(products.sum(axis=0)) > _CORRELATED * spread).any())

    def varies_with(self, values: np.ndarray) -> bool:
        """Whether the outputs correlate with the values, or autocorrelate in their order."""
        order, previous = np.argsort(values, kind="stable"), np.empty_like(self.outputs)
        previous[order] = np.roll(self.outputs[order], 1, axis=0)
        return any(map(self.follows, [values, *previous.T]))

    def is_significant(self, gains: np.ndarray) -> bool:
        gains = gains if self.groups is None else np.bincount(self.groups, gains)
        return bool(gains.sum() > _SIGNIFICANT * np.sqrt(len(gains)) * gains.std())


def standard_scores(center: np.ndarray, spread: np.ndarray, y: np.ndarray) -> np.ndarray:
    # Scores are clipped, so that one outlier does not decide how every level is shrunk.
    return (y / (spread or 1.0) - center / (spread or 1.0)).clip(-6, 6)[:, None]


class Tally(Protocol):
    """The target statistics of a category, or of a pair."""

    sources: tuple[int, ...]
    #: The out-of-fold statistics, as (rows, outputs).
    held_out: np.ndarray
    useful: bool

    def fitted(self) -> FittedBlock: ...


class AllRows(Protocol):
    """Statistics of a whole Dask table, for an encoder that is fitted on a sample of its rows."""

    @property
    def n_rows(self) -> int: ...
    def fit_levels(
        self, samples: dict[int, Column], apart: dict[int, set[str]]
    ) -> dict[int, Levels]: ...
    def tally(
        self, wanted: list[tuple[int, ...]], batch: Batch, target: Target
    ) -> Iterator[Tally]: ...
    def cross_fit(self, block: Block, by_fold: list[Block]) -> None: ...
