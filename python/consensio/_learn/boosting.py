"""Gradient-boosted trees: LightGBM grows them, on the gradients of our own losses.

The folds advance together, in stages, so that one out-of-fold loss can stop them all.
"""

import math
import re
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from consensio._core.checks import check_count, check_number
from consensio._core.folds import Split
from consensio._core.threads import workers
from consensio._data.budget import Budget, Pace
from consensio._data.dataset import Dataset
from consensio._data.validation import Validation
from consensio._learn.learner import Learned, Learner
from consensio._learn.task import Task, round_down
from consensio._model.experts import BoostedTrees
from consensio._model.trees import MAX_LEAVES, MISSING_GO_RIGHT, Trees
from consensio._objective.objective import Objective

# The limit on one fold's trees. With many classes, a tree for each soon costs more than it gives.
_MAX_TREES = 3000
# The limit on rows times outputs, which bounds the memory of the folds' gradients.
_MAX_SCORES = 1e7
# The limit on bins over all features. Every leaf of every fold holds and searches them all.
_MAX_BINS = 60_000

if TYPE_CHECKING:
    import lightgbm

_FIXED_OPTIONS = {
    "objective": "none",
    "metric": "none",
    "learning_rate": 1.0,
    # Each stage sets its own number. A larger number here would only reserve histograms.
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
# Every other repeated fit multiplies the minimum leaf size and the L2 penalty by this factor.
_FIRMNESS = 5
_STAGE_ROUNDS = 10
# The out-of-fold loss must fall by this share to count as progress.
_TOLERANCE = 5e-4
# The sum of the learning rates that most fits need.
_USUAL_TOTAL_RATE = 15.0
LARGEST_RATE = 0.5


class _Stage(NamedTuple):
    n_rounds: int
    rate: float
    n_leaves: int
    loss: Objective


@dataclass(frozen=True)
class Schedule:
    """Trees start small and grow, so that simple effects are fitted before interactions."""

    rate: float
    most_leaves: int
    most_rounds: int
    patience: int

    def stage(self, done: int, affordable: float, loss: Objective) -> _Stage:
        """Plan the next stage, after `done` rounds of the `affordable` total that time allows."""
        # The first stage is short, and tells how many rounds there is time for.
        wanted = _STAGE_ROUNDS if done else 2
        n_rounds = int(min(wanted, self.most_rounds - done, affordable - done))
        rate = max(self.rate, min(_USUAL_TOTAL_RATE / affordable, LARGEST_RATE))
        n_leaves = round(self.most_leaves * min(0.2 + done * rate / _USUAL_TOTAL_RATE, 1))
        return _Stage(n_rounds, rate, min(max(n_leaves, 4), self.most_leaves), loss)


class _Fold:
    """One fold's booster, and its scores for the rows that it holds out."""

    def __init__(
        self,
        task: Task,
        binned: "lightgbm.Dataset",
        options: dict[str, object],
        split: Split,
        seed: int,
    ) -> None:
        import lightgbm

        train, self.test = np.sort(split[0]), np.sort(split[1])
        self.y, self.weights = task.y[train], task.weights[train, None]
        self.baseline = task.output.baseline
        self.booster = lightgbm.Booster(options | {"seed": seed}, binned.subset(train.tolist()))
        self.booster.add_valid(binned.subset(self.test.tolist()), "held_out")
        self.scores = np.zeros((len(self.test), task.objective.n_outputs))

    def boost(self, stage: _Stage, budget: Budget) -> None:
        self.booster.reset_parameter({"num_leaves": stage.n_leaves})
        for _ in range(stage.n_rounds):
            self.booster.update(fobj=partial(self._derivatives, stage))
            if budget.passed:
                break
        self.booster.eval_valid(self._keep_scores)

    def _derivatives(
        self, stage: _Stage, scores: np.ndarray, _: object
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weighted gradient and Hessian, with the learning rate in the gradient.

        A leaf's value is -Σ gradient / (Σ Hessian + λ), so this scales every leaf by the rate.
        """
        scores = scores.reshape(len(self.y), -1) + self.baseline
        gradient, hessian = stage.loss.derivatives(self.y, scores)
        weights = self.weights
        if stage.loss.has_corner:
            # Cap the Hessian, since rows at the loss's kink would shrink every leaf to nearly 0.
            hessian = np.minimum(hessian, np.median(hessian))
        if not stage.loss.n_classes:
            # Scale the Hessians to average 1, so that the L2 penalty weighs as λ rows in any loss.
            weights = weights / np.mean(weights * hessian)
        return (gradient * (stage.rate * weights)).ravel("F"), (hessian * weights).ravel("F")

    def _keep_scores(self, scores: np.ndarray, _: object) -> tuple[str, float, bool]:
        self.scores = scores.reshape(self.scores.shape).copy()
        return "unused", 0.0, False


class _Flags(NamedTuple):
    """The low and the high rank of each indicator feature, and zeros for other features.

    LightGBM bundles features that are never non-zero together, which makes it up to four times as
    fast on categories. So it is shown the indicators less their lower rank.
    """

    lows: np.ndarray
    highs: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        encoder, ranks = dataset.table.encoder, dataset.table.scaling(clip=True).ranks
        assert encoder is not None
        return cls(*ranks[:, [0, -1]].T.astype(np.float32) * (encoder.roles == "indicator"))

    def restored(self, trees: Trees) -> Trees:
        """The same trees, with thresholds that apply to the unshifted ranks."""
        middles = ((self.lows + self.highs) / 2)[trees.features % MISSING_GO_RIGHT]
        return replace(trees, thresholds=np.where(middles > 0, middles, trees.thresholds))


def _boost_trees(
    task: Task, inputs: np.ndarray, options: dict[str, object], schedule: Schedule, budget: Budget
) -> tuple[Trees, np.ndarray, int]:
    """The mean of the folds' models, each row's out-of-fold scores, and the number of rounds."""
    import lightgbm

    options, splits = options | _FIXED_OPTIONS, task.splits
    seeds = [task.validation.seed() for _ in splits]
    # LightGBM's verbosity is per thread, so each worker silences it by building a tiny dataset.
    with workers(
        lambda: lightgbm.Dataset(np.eye(2), params=_FIXED_OPTIONS).construct()
    ) as executor:
        binned = lightgbm.Dataset(inputs, np.zeros(len(inputs)), params=options)
        executor.submit(binned.construct).result()
        if not any(map(binned.feature_num_bin, range(inputs.shape[1]))):
            return (
                Trees.none(task.objective.n_outputs),
                np.zeros((len(inputs), task.objective.n_outputs)),
                0,
            )
        folds = list(executor.map(partial(_Fold, task, binned, options), splits, seeds))
        rounds, scores = _until_no_progress(task, folds, schedule, budget, executor)
        parts = list(executor.map(from_lightgbm, [fold.booster for fold in folds], rounds))
    return Trees.mean(parts), scores, max(rounds)


def _until_no_progress(
    task: Task, folds: list[_Fold], schedule: Schedule, budget: Budget, executor: Executor
) -> tuple[list[int], np.ndarray]:
    """Boost until progress stops. Return each fold's best round and the out-of-fold scores."""
    loss, baseline = task.objective, task.output.baseline
    best = [0] * len(folds), np.zeros((len(task.y), loss.n_outputs))
    predictions = loss.inverse_link(best[1] + baseline)
    least = last_progress = np.mean(task.weights * loss.row_losses(task.y, predictions))
    done, progress_round, start = 0, 0, time.monotonic()
    affordable = math.inf
    while done + 1 <= min(schedule.most_rounds, progress_round + schedule.patience, affordable):
        scaled = loss if loss.n_classes else loss.scaled_to(task.y - predictions, task.weights)
        stage = schedule.stage(done, affordable, scaled)
        list(executor.map(partial(_Fold.boost, stage=stage, budget=budget), folds))
        done += stage.n_rounds
        affordable = done * (1 + budget.remaining / (time.monotonic() - start + 1e-9))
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


def from_lightgbm(booster: "lightgbm.Booster", n_rounds: int) -> Trees:
    """The first rounds of a model with numeric splits, as raw scores."""
    if not n_rounds:
        return Trees.none(booster.num_model_per_iteration())
    text = booster.model_to_string(num_iteration=n_rounds)

    def field(name: str, dtype: type) -> np.ndarray:
        return np.array(" ".join(_lines_of(text, name)).split(), dtype)

    n_leaves, n_outputs = field("num_leaves", np.int64), booster.num_model_per_iteration()
    n_splits = n_leaves - 1
    children = np.column_stack([field("left_child", np.int64), field("right_child", np.int64)])
    # LightGBM writes leaf i as ~i.
    children = np.where(children < 0, np.repeat(n_splits, n_splits)[:, None] + ~children, children)
    thresholds, decisions = field("threshold", np.float64), field("decision_type", np.uint8)
    # Bit 1 sends NaN left. A feature with no NaN in training (bit 3 clear) reads NaN as zero.
    missing_go_left = np.where(decisions & 8, decisions & 2, thresholds >= 0)
    outputs = np.arange(len(n_leaves)) % n_outputs
    return Trees(
        np.column_stack([n_splits, n_leaves, outputs]).astype(np.uint32),
        field("split_feature", np.uint16) | np.uint16(MISSING_GO_RIGHT) * (missing_go_left == 0),
        round_down(thresholds),
        children.astype(np.uint16),
        field("leaf_value", np.float32)[:, None],
        n_outputs,
    )


def _lines_of(text: str, name: str) -> Iterator[str]:
    """Each tree's entry for one field of LightGBM's text format."""
    key = f"\n{name}="
    start = text.find(key)
    while start >= 0:
        end = text.index("\n", start + 1)
        yield text[start + len(key) : end]
        start = text.find(key, end)


@dataclass(frozen=True, eq=False, kw_only=True)
class BoostingLearner(Learner):
    cost = 3.5

    learning_rate: float | None
    max_iter: int
    n_iter_no_change: int
    max_leaf_nodes: int | None
    min_samples_leaf: int
    max_features: float
    l2_regularization: float

    def check(self) -> None:
        try:
            import lightgbm  # noqa: F401
        except OSError as error:
            if not re.search(r"lib[gi]?omp", str(error)):
                raise
            raise ImportError(
                "The boosting expert needs LightGBM, which cannot load the system's OpenMP "
                "library. Install it with `apt-get install libgomp1` (Debian, Ubuntu), `dnf "
                "install libgomp` (Fedora, Red Hat) or `brew install libomp` (macOS). A Consensus "
                "model can also go without this expert: set_params(boosting='drop')."
            ) from error

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        in_time = budget.affords(Pace.BOOSTING_VALUES) / dataset.table.values.shape[1]
        task = Task.of(dataset, validation, min(in_time, _MAX_SCORES) / dataset.objective.n_outputs)
        schedule = self._schedule(task)
        inputs, flags = task.tree_inputs(blank_missing=True), _Flags.of(dataset)
        inputs -= flags.lows
        parts, scores, rounds = zip(
            *(
                _boost_trees(
                    replace(task, validation=validation.redrawn(turn)),
                    inputs,
                    self._options(task, _FIRMNESS if turn % 2 else 1),
                    schedule,
                    budget,
                )
                for turn in budget.turns(self.effort)
            ),
            strict=True,
        )
        trees = flags.restored(Trees.mean(parts))
        model = BoostedTrees(dataset.table.scaling(clip=True), trees, task.output, max(rounds))
        every_row = np.arange(len(task.y)), task.output.from_scores(np.mean(scores, axis=0))
        return Learned(model, task.out_of_fold([every_row]))

    def _options(self, task: Task, firmness: int) -> dict[str, object]:
        """The checked parameters, under LightGBM's names."""
        leaf_rows = check_count("min_samples_leaf", self.min_samples_leaf)
        share = check_number("max_features", self.max_features, 0, 1, above=True)
        signs, n_features = self.encoded_signs(task.dataset), task.dataset.table.values.shape[1]
        return {
            "max_bin": int(np.clip(_MAX_BINS // n_features, 15, 255)),
            "num_class": task.objective.n_outputs,
            "min_data_in_leaf": max(leaf_rows, min(firmness * leaf_rows, len(task.y) // 25)),
            "feature_fraction_bynode": share,
            "lambda_l2": firmness * check_number("l2_regularization", self.l2_regularization),
            # Cap the leaf values under the log link, where one huge target could cause overflow.
            "max_delta_step": 1.0 if task.objective.log_link else 0.0,
            "monotone_constraints": None if signs is None else signs.tolist(),
        }

    def _schedule(self, task: Task) -> Schedule:
        leaves = self.max_leaf_nodes
        if leaves is None:
            leaves = int(np.clip(math.sqrt(len(task.y)) / 2, 4, 255))
        return Schedule(
            self._rate(task),
            check_count("max_leaf_nodes", leaves, 2, MAX_LEAVES),
            min(check_count("max_iter", self.max_iter), -(-_MAX_TREES // task.objective.n_outputs)),
            check_count("n_iter_no_change", self.n_iter_no_change),
        )

    def _rate(self, task: Task) -> float:
        if self.learning_rate is not None:
            return check_number("learning_rate", self.learning_rate, 0, 1, above=True)
        size = max(len(task.y) / 5000, 1) ** 0.15 * task.objective.n_outputs**0.3
        return min(0.08 * size, LARGEST_RATE)
