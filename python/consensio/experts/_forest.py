"""Extremely randomised trees (Geurts, Ernst and Wehenkel 2006), grown by scikit-learn."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from sklearn.tree import BaseDecisionTree, ExtraTreeClassifier, ExtraTreeRegressor

from consensio._core import (
    Seed,
    Split,
    check_count,
    check_number,
    draw_seed,
    make_folds,
    one_thread,
)
from consensio._ensemble import TableClassifier, TableModel, TableRegressor, Training
from consensio._explain import TreePart
from consensio._table import Kinds, PreparedTable
from consensio.experts._task import Task
from consensio.experts._trees import MOST_LEAVES, Trees, from_sklearn, tree_inputs
from consensio.experts._workers import workers

# Each tree leaves out one part in this many. Fewer parts give each row more trees to judge it.
_PARTS = 4
_MOST_ROWS, _ROWS_A_SECOND = 100_000, 10_000
# Leaves times classes of one tree, which bounds the memory that many classes take.
_MOST_VALUES = 2**18
_MOST_SPLIT_FEATURES = 32

_SHARED_DOC = """
    Each tree leaves out a random quarter of the rows or groups, which gives the held-out
    predictions. Beyond 100,000 rows, the forest learns from a sample.

    Parameters
    ----------
    n_estimators : int, default=64
    min_samples_leaf : int, optional
        By default it grows with the rows, which bounds the size of the model.
    max_features : float, optional
        The share of the features that each split chooses from. By default it is half of them, up
        to 32, and for classes the square root of their number.
    monotonic_cst : dict or array-like, optional
        1 for a column in which predictions never fall, and -1 for one in which they never rise.
    columns : dict, optional
        How to read the named columns.
    random_state : int or RandomState, optional
"""


class _Forest(TableModel):
    _relative_cost: ClassVar[float] = 1.5

    def __init__(
        self,
        *,
        n_estimators: int = 64,
        min_samples_leaf: int | None = None,
        max_features: float | None = None,
        monotonic_cst: object = None,
        columns: Kinds | None = None,
        random_state: Seed = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.min_samples_leaf = min_samples_leaf
        self.max_features = max_features
        self.monotonic_cst = monotonic_cst
        self.columns = columns
        self.random_state = random_state

    def _fit_prepared(self, training: Training) -> np.ndarray:
        n_trees = check_count("n_estimators", self.n_estimators, low=_PARTS)
        task = Task.of(training, min(_MOST_ROWS, training.deadline.remaining * _ROWS_A_SECOND))
        self._scaling, self._output = training.scaling(True), task.output
        inputs = np.asfortranarray(tree_inputs(training.table.values, self._scaling, task.rows))
        kind = ExtraTreeClassifier if task.loss.n_classes > 2 else ExtraTreeRegressor
        options = self._options(task, inputs.shape[1])
        grown = []
        sums, counts = np.zeros((len(task.y), task.loss.n_outputs)), np.zeros((len(task.y), 1))
        with workers() as executor:
            growing = []
            for split in _bags(task, n_trees):
                model = kind(**options, random_state=draw_seed(training.random))
                growing.append(executor.submit(_grow, model, split, task, inputs))
            for future in growing:
                tree, test, means = future.result()
                grown.append(tree)
                sums[test] += means
                counts[test] += 1
                if training.deadline.passed and counts.all():
                    break
        self._trees = Trees.mean(grown)
        return task.held_out([(np.arange(len(task.y)), task.output.from_means(sums / counts))])

    def _options(self, task: Task, n_features: int) -> dict[str, object]:
        n_rows, leaf_rows = len(task.y), self.min_samples_leaf
        leaf_rows = 1 + n_rows // 8000 if leaf_rows is None else leaf_rows
        leaf_rows = check_count("min_samples_leaf", leaf_rows)
        if self.max_features is not None:
            tried = n_features * check_number("max_features", self.max_features, 0, 1, above=True)
        elif task.loss.n_classes:
            tried = math.sqrt(n_features)
        else:
            tried = min(n_features / 2, _MOST_SPLIT_FEATURES)
        most_leaves = int(np.clip(_MOST_VALUES // task.loss.n_outputs, 2, MOST_LEAVES))
        return {
            "min_samples_leaf": leaf_rows,
            # A very light row must not get a leaf to itself.
            "min_weight_fraction_leaf": min(0.25 * leaf_rows / n_rows, 0.5),
            "max_features": max(round(tried), 1),
            "max_leaf_nodes": most_leaves if n_rows // leaf_rows > most_leaves else None,
            "monotonic_cst": task.training.monotonic,
        }

    def _inputs(self, table: PreparedTable) -> np.ndarray:
        return tree_inputs(table.values, self._scaling)

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._output.from_means(self._trees.predict(self._inputs(table)))

    def _tree_parts(self) -> list[TreePart]:
        return [TreePart(self._trees, self._inputs, self._output.from_means)]


def _bags(task: Task, n_trees: int) -> Iterator[Split]:
    """Each tree's rows. A run of trees shares one partition, and so holds out every row once."""
    stratify, random = task.loss.n_classes > 0, task.training.random
    while n_trees > 0:
        splits = make_folds(
            _PARTS, None, task.y, weights=None, groups=task.groups, stratify=stratify, random=random
        )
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
    tree = from_sklearn(model, task.loss.n_outputs)
    with one_thread():
        return tree, test, tree.predict(inputs[test])


class ForestRegressor(_Forest, TableRegressor):
    __doc__ = f"Extremely randomised trees for regression.\n{_SHARED_DOC}"


class ForestClassifier(_Forest, TableClassifier):
    __doc__ = f"Extremely randomised trees for classes.\n{_SHARED_DOC}"
