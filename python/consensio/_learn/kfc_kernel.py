"""KFCKernel: learning a metric for each fold, and solving Gaussian processes in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from consensio._consensio_native import kfc_kernel as native
from consensio._core.checks import progress
from consensio._core.folds import Split, average_held_out
from consensio._core.memory import check_room
from consensio._core.numerics import as_native, center_and_spread
from consensio._core.threads import serial_blas, thread_count
from consensio._data.budget import Budget, Pace
from consensio._data.dataset import Dataset, sample_rows
from consensio._data.scaling import relevance
from consensio._data.validation import Validation
from consensio._learn.learner import Learned, Learner
from consensio._model.kfc_kernel import (
    Calibration,
    KernelModel,
    Metric,
    MetricInputs,
    Processes,
    calibration_terms,
)
from consensio._model.scaling import to_ranks
from consensio._objective.objective import Objective, TargetScale
from consensio.combiners.linear import fit_log_pool

_CELL_SIZE, _LEAST_CELL_SIZE = 1200, 200

# Under a log link no prediction is below this share of the mean.
_LEAST_SHARE_OF_MEAN = 0.02
# The calibration's ridge penalty and prior slopes. Under the prior, probabilities are proportional
# to the predicted class indicators, softly clipped at 0. It matters only with few rows.
_PENALTY = 0.1
_PRIOR_SLOPES = (0.0, 1.0)

_MAX_COLUMNS = 100
# The root mean square distance of a point from the centre, before learning.
_FIRST_RADIUS = 0.3
# The share of the variance that the dropped directions of the learned space may hold.
_NEGLIGIBLE_VARIANCE = 1e-4
# The minimum number of steps for learning a metric, by log10 of the rows. More rows support a
# longer search.
_STEPS_BY_LOG_ROWS = (2.0, 3.7, 4.7), (60, 160, 500)
# A metric that is learned on few rows is noisy, so small tables get four metrics and not two.
_MAX_ROWS_FOR_FOUR_METRICS = 15_000
# This share of the initial metric is spread evenly, since relevance misses pure interactions.
_EVEN_SHARE = 0.3
# The share of a time limit that learning may take.
_SHARE_OF_TIME = 0.5


class KernelRows(NamedTuple):
    """Rows as the native core takes them: float32, with uint32 groups."""

    points: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    groups: np.ndarray

    def take(self, rows: np.ndarray) -> "KernelRows":
        return KernelRows(*(part[rows] for part in self))


@dataclass(frozen=True, eq=False)
class ProcessPlan:
    smoothness: float
    ridge: float
    #: The most rows in a leaf of the cluster tree, counting its halo of nearby rows.
    cell_size: int
    #: Which rows need an out-of-fold prediction.
    wanted: np.ndarray
    seed: int


@dataclass(frozen=True, eq=False, kw_only=True)
class KFCKernelLearner(Learner):
    cost = 3.0
    n_folds = 2

    @property
    def resembles_kfc_boost(self) -> bool:
        return True

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        rows, n_rows = (
            dataset.draw_rows(budget.affords(Pace.KERNEL_ROWS), validation.random),
            len(dataset),
        )
        if len(rows) < n_rows:
            dataset, validation = dataset.encoded().take(rows), validation.take(rows)
        y, weights, objective = dataset.y, dataset.unit_weights, dataset.objective
        output: TargetScale | Calibration
        if objective.n_classes:
            check_room(
                10 * len(y) * objective.n_outputs,
                f"{objective.n_classes} classes",
                "Merge rare ones.",
            )
            # Floor the counts, since a class may be absent from one fold's rows.
            counts = np.maximum(np.bincount(y, weights, objective.n_classes), 1e-3)
            frequencies = counts / counts.sum()
            targets = objective.targets(y) - frequencies[-objective.n_outputs :]
            metrics, processes, scores = self._solve(
                dataset, validation, budget, targets, frequencies
            )
            few = dataset.table.sample
            output = _fit_calibration(frequencies, scores[few], y[few], weights[few])
        else:
            bounds = _target_bounds(y, weights, objective)
            y = y if objective.log_link else y.clip(*bounds)
            output = TargetScale.fit(y, weights, bounds, clip=True)
            # Clip the z-scores, since a row of negligible weight can have an arbitrarily large one.
            targets = output.to_scores(y).clip(-1e6, 1e6)[:, None]
            metrics, processes, scores = self._solve(dataset, validation, budget, targets, None)
        model = KernelModel(metrics, processes, output)
        return Learned(model, average_held_out(n_rows, [(rows, model.from_scores(scores))]))

    def _solve(
        self,
        dataset: Dataset,
        validation: Validation,
        budget: Budget,
        targets: np.ndarray,
        frequencies: np.ndarray | None,
    ) -> tuple[list[Metric], list[Processes], np.ndarray]:
        """Fit centred `targets` of shape (rows, outputs). `frequencies` are those of the classes.

        A row's out-of-fold score comes from the metrics that were learned without its fold.
        """
        n_rows, weights = len(targets), np.maximum(dataset.unit_weights, 1e-30).astype(np.float32)
        groups = validation.units.astype(np.uint32)
        sample = KernelRows(dataset.table.values, as_native(targets, np.float32), weights, groups)
        few_rows = n_rows <= min(_MAX_ROWS_FOR_FOUR_METRICS, budget.affords(Pace.KERNEL_ROWS) / 4)
        n_folds, metrics, solved, scores = 4 if few_rows else 2, [], [], []
        with progress(
            None,
            verbose=bool(self.verbose),
            label="Solving clusters",
            total=self.effort * n_folds * n_rows,
        ) as bar:
            for _ in budget.turns(self.effort):
                splits, seed = validation.folds(n_folds), validation.seed()
                learned = _learn_metrics(dataset, sample, splits, frequencies, budget, seed)
                size = _affordable_cell_size(len(splits) * n_rows, budget)
                scores.append(np.empty(targets.shape))
                for metric, (_, unseen) in zip(learned, splits, strict=True):
                    wanted, seed = np.bincount(unseen, minlength=n_rows) > 0, validation.seed()
                    plan = ProcessPlan(metric.smoothness, metric.ridge, size, wanted, seed)
                    embedded = sample._replace(points=metric.embed(sample.points))
                    processes, predictions = fit_processes(embedded, plan, bar.update)
                    _hold_out_by_refitting(embedded, plan, predictions)
                    scores[-1][unseen] = predictions[unseen]
                    solved.append(processes)
                metrics += learned
        return metrics, solved, np.mean(scores, axis=0)


def fit_processes(
    sample: KernelRows, plan: ProcessPlan, report: Callable[[int], object] = lambda _: None
) -> tuple[Processes, np.ndarray]:
    """Fit a Gaussian process in each leaf, and return the out-of-fold scores too.

    A score is NaN if it is not wanted, or if the row's group makes up most of its leaf.
    """
    centers, *tree, flat, held_out = native.fit_cells(sample, plan, report, thread_count())
    centers = centers.reshape(-1, sample.points.shape[1])
    coefficients = flat.reshape(-1, held_out.shape[1])
    children, bounds, members = tree
    cells = Processes(
        plan.smoothness, sample.points, centers, children, bounds, members, coefficients
    )
    return cells, held_out


def _hold_out_by_refitting(sample: KernelRows, plan: ProcessPlan, held_out: np.ndarray) -> None:
    """Fill the wanted scores that `fit_processes` left NaN, by refitting without their groups."""
    missed = plan.wanted & np.isnan(held_out[:, 0])
    if missed.any():
        rest = np.flatnonzero(~np.isin(sample.groups, sample.groups[missed]))
        cells, _ = fit_processes(sample.take(rest), replace(plan, wanted=np.zeros(len(rest), bool)))
        held_out[missed] = cells.predict(sample.points[missed])


def _affordable_cell_size(n_rows: int, budget: Budget) -> int:
    """The leaf size that fits the budget. A row's cost grows as the square of its leaf's size."""
    solving = budget.less(n_rows / Pace.KERNEL_EMBEDDED_ROWS).affords(Pace.KERNEL_SOLVED_ROWS)
    share = min(solving * thread_count() / n_rows, 1.0)
    return max(int(_CELL_SIZE * share**0.5), _LEAST_CELL_SIZE)


def _target_bounds(y: np.ndarray, weights: np.ndarray, loss: Objective) -> tuple[float, float]:
    """The least and greatest prediction. The model fits a mean, whatever an ensemble's loss."""
    least, most = y.min(), y.max()
    if loss.log_link:
        return max(least, _LEAST_SHARE_OF_MEAN * np.average(y, weights=weights)), most
    if loss.is_robust:
        # These losses are chosen where there are outliers, so the target is winsorised.
        low, high = np.quantile(y, [0.1, 0.9], weights=weights, method="inverted_cdf")
        if low < high:
            return max(least, 2 * low - high), min(most, 2 * high - low)
    return least, most


@serial_blas
def _fit_calibration(
    frequencies: np.ndarray, scores: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> Calibration:
    """Minimise the log loss of the out-of-fold `scores`."""
    indicators = Calibration(frequencies, np.empty(0), np.empty(0)).indicators(scores)
    terms = calibration_terms(indicators).swapaxes(0, 1)
    # With no signal, a leave-one-out prediction falls as the row's own target rises. `fit_log_pool`
    # keeps the slopes non-negative, so the calibration cannot exploit that leak.
    fitted = fit_log_pool(terms, y, weights, penalty=_PENALTY, prior=np.array(_PRIOR_SLOPES))
    return Calibration(frequencies, *fitted)


def _learn_metrics(
    dataset: Dataset,
    sample: KernelRows,
    splits: list[Split],
    frequencies: np.ndarray | None,
    budget: Budget,
    seed: int,
) -> list[Metric]:
    """For each split, a metric that is learned on one side and stopped early by the other.

    `sample` holds the encoded rows. `frequencies` are those of the classes, or None for regression.
    """
    every_input, all_inputs, problems = _fit_inputs(dataset), [], []
    for split in splits:
        fitting, judging = (_side(sample, rows) for rows in split)
        # Select columns on the training side only, or the out-of-fold loss would be optimistic.
        points = every_input.transform(fitting.points)
        shares = relevance(points, fitting.targets.astype(float), fitting.weights.astype(float))
        kept = np.sort(np.argsort(-shares, kind="stable")[:_MAX_COLUMNS])
        inputs = every_input if len(kept) == len(shares) else every_input.take(kept)
        fitting = fitting._replace(points=points.take(kept, axis=1))
        judging = judging._replace(points=inputs.transform(judging.points))
        all_inputs.append(inputs)
        problems.append((fitting, judging, _initial_scales(inputs, fitting.points, shares[kept])))
    n_steps = int(np.interp(np.log10(len(sample.weights)), *_STEPS_BY_LOG_ROWS))
    seconds = _SHARE_OF_TIME * budget.remaining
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
        metrics.append(_narrowed(metric, problem[0].points))
    return metrics


def _fit_inputs(dataset: Dataset) -> MetricInputs:
    scaling = dataset.table.scaling(clip=True)
    knots, ranks = scaling.knots, scaling.ranks
    values = dataset.table.values[dataset.table.sample]
    weights = dataset.unit_weights[dataset.table.sample]
    levels = np.zeros_like(ranks)
    for part in (ranks, _clipped_scores(knots, values, weights)):
        spread = center_and_spread(to_ranks(values, (knots, part)), weights)[1]
        levels += (part - part[:, :1]) / np.maximum(spread, 1e-9)[:, None]
    return MetricInputs(np.arange(len(knots)), knots, levels / np.maximum(levels[:, -1:], 1e-9))


def _clipped_scores(knots: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """z / √(9 + z²), for z the knots' distance from the median in interquartile ranges."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], axis=0, method="lower") / 2
    spread = np.where(low < high, high - low, center_and_spread(values, weights)[1])
    return np.sin(np.arctan2((knots / 2 - middle[:, None]) / 3, spread[:, None]))


def _side(sample: KernelRows, rows: np.ndarray) -> KernelRows:
    side = sample.take(rows[sample_rows(len(rows))])
    # Leaving out a group of nearly all the rows teaches nothing, so leave out single rows instead.
    if np.bincount(side.groups).max() > 0.8 * len(side.groups):
        return side._replace(groups=np.arange(len(side.groups), dtype=np.uint32))
    return side


def _initial_scales(inputs: MetricInputs, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Scales under which an input's variance grows with its share of the relevance."""
    variances = _EVEN_SHARE / len(shares) + (1 - _EVEN_SHARE) * shares / shares.sum()
    # Floor the spreads, since scaling to unit variance would put a rare value far from all others.
    binary = ((inputs.levels == 0) | (inputs.levels == 1)).all(axis=1)
    spreads = np.where(binary, 0.5, np.maximum(points.std(axis=0), 1 / 8))
    return _FIRST_RADIUS * np.sqrt(variances) / spreads


@serial_blas
def _narrowed(metric: Metric, inputs: np.ndarray) -> Metric:
    """Drop the metric's principal axes along which the embedded `inputs` barely vary."""
    points = native.embed(inputs, metric.warps, metric.map, thread_count()).astype(float)
    points -= points.mean(axis=0)
    variances, axes = np.linalg.eigh(points.T @ points / len(points))
    # Cap the total variance, or one long axis would hide short ones that matter to the kernel.
    negligible = _NEGLIGIBLE_VARIANCE * min(variances.sum(), 0.25)
    n_dropped = (np.cumsum(variances)[:-1] <= negligible).sum()
    return replace(metric, map=as_native(metric.map @ axes[:, n_dropped:], np.float32))
