"""The learned space of KFCKernel: each column is warped, and the columns are mixed linearly."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from consensio._consensio_native import kfc_kernel as native
from consensio._core import Split, as_native, draw_seed, serial_blas, thread_count
from consensio._ensemble import Training
from consensio._table import SAMPLE_ROWS, center_and_spread, relevance, sample_rows, to_ranks

_MOST_COLUMNS = 100
# The root mean square distance of a point from the centre, before learning.
_FIRST_RADIUS = 0.3
# The share of the variance that the dropped directions of the learned space may hold.
_NEGLIGIBLE_VARIANCE = 1e-4
# More rows support a longer search.
_STEPS_BY_LOG_ROWS = (2.0, 3.7, 4.7), (60, 160, 500)
# The share of the first metric that ignores relevance, which is blind to pure interactions.
_EVEN_SHARE = 0.3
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
    def fit(cls, training: Training) -> Self:
        scaling = training.scaling(clip=True)
        knots, ranks = scaling.knots, scaling.ranks
        values = training.table.values[training.table.sample]
        weights = training.unit_weights[training.table.sample]
        levels = np.zeros_like(ranks)
        for part in (ranks, _clipped_scores(knots, values, weights)):
            spread = center_and_spread(to_ranks(values, (knots, part)), weights)[1]
            levels += (part - part[:, :1]) / np.maximum(spread, 1e-9)[:, None]
        return cls(np.arange(len(knots)), knots, levels / np.maximum(levels[:, -1:], 1e-9))

    def take(self, kept: np.ndarray) -> Self:
        return type(self)(self.columns[kept], self.knots[kept], self.levels[kept])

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
        variances, axes = np.linalg.eigh(points.T @ points / len(points))
        # The kernel sees short distances only, so one long axis must not make the rest negligible.
        negligible = _NEGLIGIBLE_VARIANCE * min(variances.sum(), 0.25)
        n_dropped = (np.cumsum(variances)[:-1] <= negligible).sum()
        return replace(self, map=as_native(self.map @ axes[:, n_dropped:], np.float32))


def learn_metrics(
    training: Training, sample: Sample, splits: list[Split], frequencies: np.ndarray | None
) -> list[Metric]:
    """For each split, a metric that is learned on one side and stopped early by the other.

    `sample` holds the encoded rows. `frequencies` are those of the classes, or None for regression.
    """
    every_input, all_inputs, problems = Inputs.fit(training), [], []
    for split in splits:
        fitting, judging = (_side(sample, rows) for rows in split)
        # Relevance on all rows would make the held-out predictions too hopeful.
        points = every_input.transform(fitting.points)
        shares = relevance(points, fitting.targets.astype(float), fitting.weights.astype(float))
        kept = np.sort(np.argsort(-shares, kind="stable")[:_MOST_COLUMNS])
        inputs = every_input if len(kept) == len(shares) else every_input.take(kept)
        fitting = fitting._replace(points=points.take(kept, axis=1))
        judging = judging._replace(points=inputs.transform(judging.points))
        all_inputs.append(inputs)
        problems.append((fitting, judging, _initial_scales(inputs, fitting.points, shares[kept])))
    n_steps = int(np.interp(np.log10(len(sample.weights)), *_STEPS_BY_LOG_ROWS))
    seconds, seed = _SHARE_OF_TIME * training.deadline.remaining, draw_seed(training.random)
    learned = native.learn(problems, frequencies, n_steps, seconds, seed, thread_count())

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


def _side(sample: Sample, rows: np.ndarray) -> Sample:
    side = sample.take(rows[sample_rows(len(rows))])
    # Leaving out nearly all rows at once would teach nothing, so they then leave one by one.
    if np.bincount(side.groups).max() > 0.8 * len(side.groups):
        return side._replace(groups=np.arange(len(side.groups), dtype=np.uint32))
    return side


def _initial_scales(inputs: Inputs, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Scales under which an input's variance grows with its share of the relevance."""
    variances = _EVEN_SHARE / len(shares) + (1 - _EVEN_SHARE) * shares / shares.sum()
    # At unit variance a rare value would lie far from all others.
    binary = ((inputs.levels == 0) | (inputs.levels == 1)).all(axis=1)
    spreads = np.where(binary, 0.5, np.maximum(points.std(axis=0), 1 / 8))
    return _FIRST_RADIUS * np.sqrt(variances) / spreads
