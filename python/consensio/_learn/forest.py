"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006), grown by scikit-learn."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.tree import BaseDecisionTree, ExtraTreeClassifier, ExtraTreeRegressor

from consensio._core.checks import check_count, check_number
from consensio._core.folds import Split
from consensio._core.threads import one_thread, workers
from consensio._data.budget import Budget, Pace
from consensio._data.dataset import Dataset
from consensio._data.validation import Validation
from consensio._learn.learner import Learned, Learner
from consensio._learn.task import Task, round_down
from consensio._model.experts import Forest
from consensio._model.trees import MAX_LEAVES, Trees

# Each tree leaves out one part in this many. Fewer parts give each row more out-of-bag trees.
_PARTS = 4
_MAX_ROWS = 100_000
# On more rows the forest has little weight, and half the trees give the ensemble the same loss.
_MAX_ROWS_FOR_MANY_TREES = 10_000
# The limit on one tree's leaves times classes, which bounds the memory that many classes take.
_MAX_VALUES = 2**18
_MAX_SPLIT_FEATURES = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class ForestLearner(Learner):
    cost = 1.5

    n_estimators: int | None
    min_samples_leaf: int | None
    max_features: float | None

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        usual = 64 if len(validation.weighted_rows) <= _MAX_ROWS_FOR_MANY_TREES else 32
        n_trees = usual if self.n_estimators is None else self.n_estimators
        n_trees = check_count("n_estimators", n_trees, low=_PARTS)
        task = Task.of(dataset, validation, min(_MAX_ROWS, budget.affords(Pace.FOREST_ROWS)))
        inputs = np.asfortranarray(task.tree_inputs(blank_missing=False))
        kind = ExtraTreeClassifier if task.objective.n_classes > 2 else ExtraTreeRegressor
        options, grown = self._options(task, inputs.shape[1]), []
        sums, counts = np.zeros((len(task.y), task.objective.n_outputs)), np.zeros((len(task.y), 1))
        with workers() as executor:
            for _ in budget.turns(self.effort):
                growing = []
                for split in _bags(validation.take(task.rows), n_trees):
                    model = kind(**options, random_state=validation.seed())
                    growing.append(executor.submit(_grow, model, split, task, inputs))
                for future in growing:
                    tree, test, means = future.result()
                    grown.append(tree)
                    sums[test] += means
                    counts[test] += 1
                    if budget.passed and counts.all():
                        break
        forest = Forest(dataset.table.scaling(clip=True), Trees.mean(grown), task.output)
        every_row = np.arange(len(task.y)), task.output.from_means(sums / counts)
        return Learned(forest, task.out_of_fold([every_row]))

    def _options(self, task: Task, n_features: int) -> dict[str, object]:
        n_rows, leaf_rows = len(task.y), self.min_samples_leaf
        leaf_rows = 1 + n_rows // 8000 if leaf_rows is None else leaf_rows
        leaf_rows = check_count("min_samples_leaf", leaf_rows)
        if self.max_features is not None:
            tried = n_features * check_number("max_features", self.max_features, 0, 1, above=True)
        elif task.objective.n_classes:
            tried = math.sqrt(n_features)
        else:
            tried = min(n_features / 2, _MAX_SPLIT_FEATURES)
        most_leaves = int(np.clip(_MAX_VALUES // task.objective.n_outputs, 2, MAX_LEAVES))
        return {
            "min_samples_leaf": leaf_rows,
            # A very light row must not get a leaf to itself.
            "min_weight_fraction_leaf": min(0.25 * leaf_rows / n_rows, 0.5),
            "max_features": max(round(tried), 1),
            "max_leaf_nodes": most_leaves if n_rows // leaf_rows > most_leaves else None,
            "monotonic_cst": self.encoded_signs(task.dataset),
        }


def _bags(validation: Validation, n_trees: int) -> Iterator[Split]:
    """Each tree's split. Consecutive trees share one partition, and so hold out every row once."""
    while n_trees > 0:
        splits = validation.folds(_PARTS)
        yield from splits[:n_trees]
        n_trees -= len(splits)


def _grow(
    model: BaseDecisionTree, split: Split, task: Task, inputs: np.ndarray
) -> tuple[Trees, np.ndarray, np.ndarray]:
    """A tree, the rows that it left out, and its predictions for them."""
    train, test = split
    weights = np.zeros(len(task.y))
    weights[train] = task.weights[train]
    # For two classes, the squared error of an indicator is the Gini impurity.
    model.fit(inputs, task.y, weights, check_input=False)
    tree = from_sklearn(model, task.objective.n_outputs)
    with one_thread():
        return tree, test, tree.predict(inputs[test])


def from_sklearn(model: BaseDecisionTree, n_outputs: int) -> Trees:
    """One tree, grown without NaN. A classifier's classes are the numbers of its outputs."""
    tree = model.tree_
    is_split = tree.children_left >= 0
    n_splits = int(is_split.sum())
    values = np.zeros((tree.node_count - n_splits, n_outputs), np.float32)
    values[:, getattr(model, "classes_", [0])] = tree.value[~is_split, 0]
    # Most leaves of a classification tree are pure, so store each distinct leaf value only once.
    as_bytes = values.view(f"V{values.strides[0]}").ravel()
    _, distinct, leaves = np.unique(as_bytes, return_index=True, return_inverse=True)
    numbers = np.cumsum(is_split) - 1
    numbers[~is_split] = n_splits + leaves
    children = np.column_stack([tree.children_left, tree.children_right])[is_split]
    return Trees(
        np.array([[n_splits, len(distinct), 0]], np.uint32),
        tree.feature[is_split].astype(np.uint16),
        round_down(tree.threshold[is_split]),
        numbers[children].astype(np.uint16),
        values[distinct],
        n_outputs,
    )
