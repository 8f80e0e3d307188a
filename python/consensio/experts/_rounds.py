"""The rounds of boosting: LightGBM grows the trees, on the gradients of our own losses.

The folds advance together, in stages, so that one held-out loss can stop them all.
"""

import math
import time
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from consensio._core import Deadline, Split, draw_seed
from consensio._loss import LogLoss, Loss, Pinball
from consensio.experts._task import Task
from consensio.experts._trees import Trees, from_lightgbm
from consensio.experts._workers import workers

if TYPE_CHECKING:
    from lightgbm import Dataset

_FIXED_OPTIONS = {
    "objective": "none",
    "metric": "none",
    "learning_rate": 1.0,
    # Each stage sets its own. A larger number here would only reserve histograms.
    "num_leaves": 2,
    "min_data_in_bin": 1,
    "feature_pre_filter": False,
    # One thread a fold gives the same bits on any number of cores, and keeps `fork` safe.
    "num_threads": 1,
    # LightGBM has one thread count for the process. Sparse bins size their buffers by it, and
    # overrun them if another thread raises it meanwhile.
    "is_enable_sparse": False,
    "force_col_wise": True,
    "deterministic": True,
    "verbosity": -1,
}
_STAGE_ROUNDS = 10
# The share of the held-out loss by which it must fall to count as progress.
_TOLERANCE = 5e-4
# The sum of the learning rates that most fits need.
_USUAL_TOTAL_RATE = 15.0
LARGEST_RATE = 0.5


class _Stage(NamedTuple):
    n_rounds: int
    rate: float
    n_leaves: int
    loss: Loss


@dataclass(frozen=True)
class Schedule:
    """Trees start small and grow, so that simple effects are fitted before interactions."""

    rate: float
    most_leaves: int
    most_rounds: int
    patience: int

    def stage(self, done: int, affordable: float, loss: Loss) -> _Stage:
        """The rounds that follow `done` others, in a fit that has time for `affordable` in all."""
        # The first stage is short, and tells how many rounds there is time for.
        wanted = _STAGE_ROUNDS if done else 2
        n_rounds = int(min(wanted, self.most_rounds - done, affordable - done))
        rate = max(self.rate, min(_USUAL_TOTAL_RATE / affordable, LARGEST_RATE))
        n_leaves = round(self.most_leaves * min(0.2 + done * rate / _USUAL_TOTAL_RATE, 1))
        return _Stage(n_rounds, rate, min(max(n_leaves, 4), self.most_leaves), loss)


class _Fold:
    """One fold's booster, and its scores for the rows that it holds out."""

    def __init__(
        self, task: Task, binned: "Dataset", options: dict[str, object], split: Split, seed: int
    ) -> None:
        import lightgbm

        train, self.test = np.sort(split[0]), np.sort(split[1])
        self.y, self.weights = task.y[train], task.weights[train, None]
        self.baseline = task.output.baseline
        self.booster = lightgbm.Booster(options | {"seed": seed}, binned.subset(train.tolist()))
        self.booster.add_valid(binned.subset(self.test.tolist()), "held_out")
        self.scores = np.zeros((len(self.test), task.loss.n_outputs))

    def boost(self, stage: _Stage, deadline: Deadline) -> None:
        self.booster.reset_parameter({"num_leaves": stage.n_leaves})
        for _ in range(stage.n_rounds):
            self.booster.update(fobj=partial(self._derivatives, stage))
            if deadline.passed:
                break
        self.booster.eval_valid(self._keep_scores)

    def _derivatives(
        self, stage: _Stage, scores: np.ndarray, _: object
    ) -> tuple[np.ndarray, np.ndarray]:
        """A leaf is -Σ gradient / (Σ Hessian + λ), so the gradient can carry the learning rate."""
        scores = scores.reshape(len(self.y), -1) + self.baseline
        gradient, hessian = stage.loss.derivatives(self.y, scores)
        weights = self.weights
        if isinstance(stage.loss, Pinball):
            # Rows at the corner have so much curvature that they would hold every leaf still.
            hessian = np.minimum(hessian, np.median(hessian))
        if not isinstance(stage.loss, LogLoss):
            # λ then counts rows, whatever the loss.
            weights = weights / np.mean(weights * hessian)
        return (gradient * (stage.rate * weights)).ravel("F"), (hessian * weights).ravel("F")

    def _keep_scores(self, scores: np.ndarray, _: object) -> tuple[str, float, bool]:
        self.scores = scores.reshape(self.scores.shape).copy()
        return "unused", 0.0, False


def boost(
    task: Task, inputs: np.ndarray, options: dict[str, object], schedule: Schedule
) -> tuple[Trees, np.ndarray, int]:
    """The mean of the folds' models, each row's held-out scores, and the number of rounds."""
    from lightgbm import Dataset

    options, splits = options | _FIXED_OPTIONS, task.splits
    seeds = [draw_seed(task.training.random) for _ in splits]
    # LightGBM keeps a verbosity for each thread, which any call with options sets.
    with workers(lambda: Dataset(np.eye(2), params=_FIXED_OPTIONS).construct()) as executor:
        binned = Dataset(inputs, np.zeros(len(inputs)), params=options)
        executor.submit(binned.construct).result()
        if not any(map(binned.feature_num_bin, range(inputs.shape[1]))):
            return Trees.none(task.loss.n_outputs), np.zeros((len(inputs), task.loss.n_outputs)), 0
        folds = list(executor.map(partial(_Fold, task, binned, options), splits, seeds))
        rounds, scores = _until_no_progress(task, folds, schedule, executor)
        parts = list(executor.map(from_lightgbm, [fold.booster for fold in folds], rounds))
    return Trees.mean(parts), scores, max(rounds)


def _until_no_progress(
    task: Task, folds: list[_Fold], schedule: Schedule, executor: Executor
) -> tuple[list[int], np.ndarray]:
    """Each fold's rounds at the least held-out loss, and all rows' held-out scores there."""
    loss, baseline, deadline = task.loss, task.output.baseline, task.training.deadline
    best = [0] * len(folds), np.zeros((len(task.y), loss.n_outputs))
    predictions = loss.inverse_link(best[1] + baseline)
    least = last_progress = np.mean(task.weights * loss.row_losses(task.y, predictions))
    done, progress_round, start = 0, 0, time.monotonic()
    affordable = math.inf
    while done + 1 <= min(schedule.most_rounds, progress_round + schedule.patience, affordable):
        scaled = loss if loss.n_classes else loss.scaled_to(task.y - predictions, task.weights)
        stage = schedule.stage(done, affordable, scaled)
        list(executor.map(partial(_Fold.boost, stage=stage, deadline=deadline), folds))
        done += stage.n_rounds
        affordable = done * (1 + deadline.remaining / (time.monotonic() - start + 1e-9))
        scores = np.zeros_like(best[1])
        for fold in folds:
            scores[fold.test] = fold.scores
        predictions = loss.inverse_link(scores + baseline)
        current = np.mean(task.weights * loss.row_losses(task.y, predictions))
        if current < least:
            least, best = current, ([fold.booster.current_iteration() for fold in folds], scores)
        if current < last_progress * (1 - _TOLERANCE):
            last_progress, progress_round = current, done
    return best
