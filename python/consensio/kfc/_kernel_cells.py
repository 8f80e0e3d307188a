"""Exact Gaussian processes in the cells of a learned space, and their held-out predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio._consensio_native import kfc_kernel as native
from consensio._core import draw_seed, progress, thread_count
from consensio._ensemble import Training
from consensio.kfc._kernel_metric import Metric, Sample, learn_metrics

_CELL_SIZE, _LEAST_CELL_SIZE = 1200, 200
# About what one thread solves, in cells of full size. A row's cost goes as the size squared.
_ROWS_PER_SECOND = 20_000
# The time to embed a row and find its cell, whatever the cells' size.
_SECONDS_TO_PLACE_A_ROW = 5e-6
# Under a time limit, rows are dropped before the cells shrink much below half their size.
_MOST_ROWS_PER_SECOND = 15_000


@dataclass(frozen=True, eq=False)
class Cells:
    """A tree of k-means centres, with a Gaussian process in each leaf."""

    smoothness: float
    #: The training rows in the learned space.
    points: np.ndarray
    #: A row for each node, the root first.
    centers: np.ndarray
    #: The children of node i are `children[i]` up to `children[i + 1]`.
    children: np.ndarray
    #: The rows of leaf i, with its halo, are `members[bounds[i]:bounds[i + 1]]`.
    bounds: np.ndarray
    members: np.ndarray
    #: K⁻¹Y, of shape (members, outputs).
    coefficients: np.ndarray

    def predict(self, points: np.ndarray) -> np.ndarray:
        return native.predict(self, points, thread_count())


@dataclass(frozen=True, eq=False)
class Plan:
    smoothness: float
    ridge: float
    #: The most rows in a cell, with its halo.
    cell_size: int
    #: Which rows need a held-out prediction.
    wanted: np.ndarray
    seed: int


def fit_cells(
    sample: Sample, plan: Plan, report: Callable[[int], object] = lambda _: None
) -> tuple[Cells, np.ndarray]:
    """The cells, and held-out predictions: NaN where unwanted, or a group is most of its cell."""
    centers, *tree, flat, held_out = native.fit_cells(sample, plan, report, thread_count())
    centers = centers.reshape(-1, sample.points.shape[1])
    coefficients = flat.reshape(-1, held_out.shape[1])
    children, bounds, members = tree
    cells = Cells(plan.smoothness, sample.points, centers, children, bounds, members, coefficients)
    return cells, held_out


def _hold_out_by_refitting(sample: Sample, plan: Plan, held_out: np.ndarray) -> None:
    """Fill in the wanted rows that `fit_cells` left, from cells fitted without their groups."""
    missed = plan.wanted & np.isnan(held_out[:, 0])
    if missed.any():
        rest = np.flatnonzero(~np.isin(sample.groups, sample.groups[missed]))
        cells, _ = fit_cells(sample.take(rest), replace(plan, wanted=np.zeros(len(rest), bool)))
        held_out[missed] = cells.predict(sample.points[missed])


@dataclass(frozen=True, eq=False)
class KernelModel:
    """The mean of two sets of cells. Each holds all rows, in a metric learned on half of them."""

    metrics: list[Metric]
    cells: list[Cells]

    @classmethod
    def fit(
        cls,
        training: Training,
        targets: np.ndarray,
        frequencies: np.ndarray | None = None,
        *,
        verbose: bool,
    ) -> tuple[Self, np.ndarray]:
        """Fit centred `targets` of shape (rows, outputs). Every row must have a positive weight.

        A row's held-out prediction comes from the metric that was learned on the other half.
        """
        n_rows = len(targets)
        groups = np.arange(n_rows) if training.groups is None else training.groups
        weights = np.maximum(training.unit_weights, 1e-30).astype(np.float32)
        sample = Sample(training.table.values, targets, weights, groups.astype(np.uint32))
        halves = training.with_splits(2).splits
        held_out, all_cells = np.empty_like(targets), []
        with progress(None, verbose=verbose, label="Solving cells", total=2 * n_rows) as bar:
            metrics = learn_metrics(training, sample, halves, frequencies)
            size = _affordable_cell_size(2 * n_rows, training.deadline.remaining)
            for metric, (_, unseen) in zip(metrics, halves, strict=True):
                wanted = np.bincount(unseen, minlength=n_rows) > 0
                plan = Plan(
                    metric.smoothness, metric.ridge, size, wanted, draw_seed(training.random)
                )
                embedded = sample._replace(points=metric.embed(sample.points))
                cells, predictions = fit_cells(embedded, plan, bar.update)
                _hold_out_by_refitting(embedded, plan, predictions)
                held_out[unseen] = predictions[unseen]
                all_cells.append(cells)
        return cls(metrics, all_cells), held_out

    def predict(self, values: np.ndarray) -> np.ndarray:
        pairs = zip(self.metrics, self.cells, strict=True)
        answers = [cells.predict(metric.embed(values)) for metric, cells in pairs]
        return np.mean(answers, axis=0, dtype=float)


def affordable_rows(seconds: float) -> float:
    """How many rows a fit can use in that time."""
    return seconds * _MOST_ROWS_PER_SECOND


def _affordable_cell_size(n_rows: int, seconds: float) -> int:
    solving = max(seconds - n_rows * _SECONDS_TO_PLACE_A_ROW, 0.0)
    share = min(solving * _ROWS_PER_SECOND * thread_count() / n_rows, 1.0)
    return max(int(_CELL_SIZE * share**0.5), _LEAST_CELL_SIZE)
