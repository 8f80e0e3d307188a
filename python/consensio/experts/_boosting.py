"""Gradient-boosted trees."""

import math
import re
from typing import ClassVar

import numpy as np

from consensio._core import Seed, check_count, check_number
from consensio._ensemble import TableClassifier, TableModel, TableRegressor, Training
from consensio._explain import TreePart
from consensio._loss import Tweedie
from consensio._table import Kinds, PreparedTable
from consensio.experts._rounds import LARGEST_RATE, Schedule, boost
from consensio.experts._task import Task
from consensio.experts._trees import MOST_LEAVES, tree_inputs

# For each fold. With many classes, a tree for each soon costs more than it gives.
_MOST_TREES = 3000
# Rows times outputs, which bounds the memory of the folds' gradients.
_MOST_SCORES = 1e7
# Over all features. Every leaf of every fold holds a histogram of them, and searches it.
_MOST_BINS = 60_000
# Rows times features times outputs that a second of a time limit can boost to a useful length.
_CELLS_A_SECOND = 1e5

_SHARED_DOC = """
    One model is boosted for each fold. Their held-out loss stops them, and their mean is kept.

    Parameters
    ----------
    learning_rate : float, optional
        The share of each tree that is added. By default it is 0.08, and more for many rows or
        classes. A short time limit raises it.
    max_iter : int, default=600
        The most rounds. Several classes get at most 3,000 trees a fold, one a class in each round.
    n_iter_no_change : int, default=30
        Stop once the held-out loss has not fallen for this many rounds.
    max_leaf_nodes : int, optional
        The size that trees grow to, from a fifth of it. By default it is half the square root of
        the rows, up to 255.
    min_samples_leaf : int, default=4
    max_features : float, default=0.4
        The share of the features that each split chooses from.
    l2_regularization : float, default=1.0
    monotonic_cst : dict or array-like, optional
        1 for a column in which predictions never fall, and -1 for one in which they never rise.
    columns : dict, optional
        How to read the named columns.
    random_state : int or RandomState, optional

    Attributes
    ----------
    n_iter_ : int
        The rounds kept.
"""


class _Boosting(TableModel):
    _relative_cost: ClassVar[float] = 4.0

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        max_iter: int = 600,
        n_iter_no_change: int = 30,
        max_leaf_nodes: int | None = None,
        min_samples_leaf: int = 4,
        max_features: float = 0.4,
        l2_regularization: float = 1.0,
        monotonic_cst: object = None,
        columns: Kinds | None = None,
        random_state: Seed = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.max_leaf_nodes = max_leaf_nodes
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.l2_regularization = l2_regularization
        self.monotonic_cst = monotonic_cst
        self.columns = columns
        self.random_state = random_state

    def _load_libraries(self) -> None:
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

    def _prepare_training(self, training: Training) -> Training:
        self._load_libraries()
        return super()._prepare_training(training)

    def _fit_prepared(self, training: Training) -> np.ndarray:
        n_features = training.table.values.shape[1]
        in_time = training.deadline.remaining * _CELLS_A_SECOND / n_features
        task = Task.of(training, min(in_time, _MOST_SCORES) / training.loss.n_outputs)
        self._scaling, self._output = training.scaling(True), task.output
        options, schedule = self._options(task), self._schedule(task)
        inputs = tree_inputs(training.table.with_gaps, self._scaling, task.rows)
        self._trees, scores, self.n_iter_ = boost(task, inputs, options, schedule)
        return task.held_out([(np.arange(len(scores)), task.output.from_scores(scores))])

    def _options(self, task: Task) -> dict[str, object]:
        """Under LightGBM's names."""
        share = check_number("max_features", self.max_features, 0, 1, above=True)
        signs, n_features = task.training.monotonic, task.training.table.values.shape[1]
        return {
            "max_bin": int(np.clip(_MOST_BINS // n_features, 15, 255)),
            "num_class": task.loss.n_outputs,
            "min_data_in_leaf": check_count("min_samples_leaf", self.min_samples_leaf),
            "feature_fraction_bynode": share,
            "lambda_l2": check_number("l2_regularization", self.l2_regularization),
            # Under the log link, one huge target would otherwise overflow its leaf.
            "max_delta_step": 1.0 if isinstance(task.loss, Tweedie) else 0.0,
            "monotone_constraints": None if signs is None else signs.tolist(),
        }

    def _schedule(self, task: Task) -> Schedule:
        leaves = self.max_leaf_nodes
        if leaves is None:
            leaves = int(np.clip(math.sqrt(len(task.y)) / 2, 4, 255))
        return Schedule(
            self._rate(task),
            check_count("max_leaf_nodes", leaves, 2, MOST_LEAVES),
            min(check_count("max_iter", self.max_iter), -(-_MOST_TREES // task.loss.n_outputs)),
            check_count("n_iter_no_change", self.n_iter_no_change),
        )

    def _rate(self, task: Task) -> float:
        if self.learning_rate is not None:
            return check_number("learning_rate", self.learning_rate, 0, 1, above=True)
        size = max(len(task.y) / 5000, 1) ** 0.15 * task.loss.n_outputs**0.3
        return min(0.08 * size, LARGEST_RATE)

    def _inputs(self, table: PreparedTable) -> np.ndarray:
        return tree_inputs(table.with_gaps, self._scaling)

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._output.from_scores(self._trees.predict(self._inputs(table)))

    def _tree_parts(self) -> list[TreePart]:
        return [TreePart(self._trees, self._inputs, self._output.from_scores)]


class BoostingRegressor(_Boosting, TableRegressor):
    __doc__ = f"Gradient-boosted trees for regression.\n{_SHARED_DOC}"


class BoostingClassifier(_Boosting, TableClassifier):
    __doc__ = f"Gradient-boosted trees for classes.\n{_SHARED_DOC}"
