"""The learned space of KFCKernel: each column is warped, and the columns are mixed linearly."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio._consensio_native import kernel_cells as native
from consensio._core import Split, as_native, draw_seed, serial_blas, thread_count
from consensio._ensemble import Training
from consensio._table import SAMPLE_ROWS, center_and_spread, sample_rows, to_ranks

_MOST_COLUMNS = 100
# The root mean square distance of a point from the centre, before learning.
_FIRST_RADIUS = 0.3
# The share of the variance that the dropped directions of the learned space may hold.
_NEGLIGIBLE_VARIANCE = 1e-4
_STEPS = 180
# The share of a time limit that learning may take.
_SHARE_OF_TIME = 0.5


class Sample(NamedTuple):
    """Rows as the native core takes them: float32, with uint32 groups."""

    points: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(part[rows] for part in self))


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some encoded columns, each taken to [0, 1] by a blend of its rank and its clipped z-score."""

    columns: np.ndarray
    #: The table that `to_ranks` interpolates in.
    knots: np.ndarray
    levels: np.ndarray

    @classmethod
    def fit(cls, training: Training, columns: np.ndarray) -> Self:
        scaling = training.scaling(clip=True)
        knots, ranks = scaling.knots[columns], scaling.ranks[columns]
        values = training.table.values[np.ix_(training.table.sample, columns)]
        weights = training.unit_weights[training.table.sample]
        levels = np.zeros_like(ranks)
        for part in (ranks, _clipped_scores(knots, values, weights)):
            spread = center_and_spread(to_ranks(values, (knots, part)), weights)[1]
            levels += (part - part[:, :1]) / np.maximum(spread, 1e-9)[:, None]
        return cls(columns, knots, levels / np.maximum(levels[:, -1:], 1e-9))

    def transform(self, values: np.ndarray) -> np.ndarray:
        inputs = to_ranks(values.take(self.columns, axis=1), (self.knots, self.levels))
        return as_native(inputs, np.float32)


def _clipped_scores(knots: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """z / √(9 + z²), for z the knots' distance from the median in interquartile ranges."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0, method="lower") / 2
    spread = np.where(low < high, high - low, center_and_spread(values, weights)[1])
    return np.sin(np.arctan2((knots / 2 - middle[:, None]) / 3, spread[:, None]))


@dataclass(frozen=True, eq=False)
class Metric:
    inputs: Inputs
    #: For each input, its warp's values at evenly spaced points from 0 to 1.
    warps: np.ndarray
    #: (inputs, dimensions of the learned space).
    map: np.ndarray
    #: The kernel's, from 0 (Laplace) to 1 (Matérn 3/2).
    smoothness: float
    #: The noise variance of a row of weight 1, as a multiple of the signal's.
    ridge: float

    def embed(self, values: np.ndarray) -> np.ndarray:
        """The points of encoded rows."""
        points = np.empty((len(values), self.map.shape[-1]), np.float32)
        for start in range(0, len(values), SAMPLE_ROWS):
            rows = slice(start, start + SAMPLE_ROWS)
            inputs = self.inputs.transform(values[rows])
            points[rows] = native.embed(inputs, self.warps, self.map, thread_count())
        return points

    @serial_blas
    def narrowed(self, inputs: np.ndarray) -> Self:
        """Without the principal axes along which the points of `inputs` barely vary."""
        points = native.embed(inputs, self.warps, self.map, thread_count()).astype(float)
        points -= points.mean(axis=0)
        variances, axes = np.linalg.eigh(points.T @ points)
        n_dropped = (np.cumsum(variances)[:-1] <= _NEGLIGIBLE_VARIANCE * variances.sum()).sum()
        return replace(self, map=as_native(self.map @ axes[:, n_dropped:], np.float32))


def learn_metrics(
    training: Training, sample: Sample, splits: list[Split], frequencies: np.ndarray | None
) -> list[Metric]:
    """For each split, a metric that is learned on one side and stopped early by the other.

    `sample` holds the encoded rows. `frequencies` are those of the classes, or None for regression.
    """
    sides = [[rows[sample_rows(len(rows))] for rows in split] for split in splits]
    n_columns = sample.points.shape[1]
    if n_columns <= _MOST_COLUMNS:
        all_inputs = [Inputs.fit(training, np.arange(n_columns))] * len(splits)
    else:
        # Columns that were chosen on all rows would make the held-out predictions too hopeful.
        rankings = [np.argsort(-training.take(rows).relevance, kind="stable") for rows, _ in sides]
        all_inputs = [Inputs.fit(training, np.sort(best[:_MOST_COLUMNS])) for best in rankings]

    problems = []
    for inputs, split in zip(all_inputs, sides, strict=True):
        parts = (sample.take(rows) for rows in split)
        fitting, judging = (part._replace(points=inputs.transform(part.points)) for part in parts)
        problems.append((fitting, judging, _first_rises(fitting.points, inputs)))
    seconds = _SHARE_OF_TIME * training.deadline.remaining
    seed = draw_seed(training.random)
    learned = native.learn(problems, frequencies, _STEPS, seconds, seed, thread_count())

    metrics = []
    for inputs, problem, (warps, mix, *kernel) in zip(all_inputs, problems, learned, strict=True):
        shape = len(inputs.columns), -1
        metric = Metric(
            inputs,
            np.array(warps, np.float32).reshape(shape),
            np.array(mix, np.float32).reshape(shape),
            *kernel,
        )
        metrics.append(metric.narrowed(problem[0].points))
    return metrics


def _first_rises(points: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Scales that give the inputs equal variance, except that a rare value must not lie far off."""
    binary = ((inputs.levels == 0) | (inputs.levels == 1)).all(axis=1)
    spreads = np.where(binary, 0.5, np.maximum(points.std(axis=0), 1 / 8))
    return _FIRST_RADIUS / np.sqrt(len(spreads)) / spreads
