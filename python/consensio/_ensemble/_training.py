"""Checked training data, and its inner splits."""

import numbers
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.utils import check_random_state, indexable

from consensio._core import (
    check_count,
    count_rows,
    draw_seed,
    read_groups,
    read_labels,
    read_target,
    read_weights,
    seeded_splitter,
)

Split = tuple[np.ndarray, np.ndarray]


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Those rows, in the container that they came in."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


@dataclass(frozen=True)
class Training:
    X: Any
    #: float64, or each row's position in `classes`.
    y: np.ndarray
    #: None for regression.
    classes: np.ndarray | None
    weights: np.ndarray | None
    groups: np.ndarray | None
    random: np.random.RandomState

    @classmethod
    def read(
        cls, X: Any, y: Any, sample_weight: Any, groups: Any, *, classify: bool, random_state: Any
    ) -> Self:
        (X,) = indexable(X)
        n_rows = count_rows(X)
        if n_rows < 2:
            raise ValueError(f"Holding rows out needs 2 samples or more, got {n_rows} sample(s).")
        if classify:
            classes, target = read_labels(y, n_rows)
            if len(classes) < 2:
                raise ValueError(f"y has only one class, {classes.tolist()}. Give two or more.")
        else:
            classes, target = None, read_target(y, n_rows)
        weights = read_weights(sample_weight, n_rows)
        groups = read_groups(groups, n_rows)
        return cls(X, target, classes, weights, groups, check_random_state(random_state))

    def take(self, rows: np.ndarray) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        groups = None if self.groups is None else self.groups[rows]
        X = take_rows(self.X, rows)
        return type(self)(X, self.y[rows], self.classes, weights, groups, self.random)

    def splits(self, cv: Any) -> list[Split]:
        """Rows to fit on and rows to predict. A number means shuffled folds; None means five."""
        if cv is None or isinstance(cv, numbers.Number):
            return self._folds(5 if cv is None else check_count("cv", cv, low=2))
        splitter = seeded_splitter(model_selection.check_cv(cv), self.random)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            pairs = list(splitter.split(self.X, self.y, self.groups))
        rows = np.arange(len(self.y))
        try:
            splits = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in pairs]
        except IndexError as error:
            raise ValueError(f"cv must give non-empty sets of the rows of X ({error}).") from None
        if not splits or not all(len(train) and len(test) for train, test in splits):
            raise ValueError("cv gave no split, or one with an empty side.")
        if self.groups is not None and any(
            np.isin(self.groups[test], self.groups[train]).any() for train, test in splits
        ):
            raise ValueError(
                "cv puts a group on both sides of a split. Pass a number of folds, or a splitter "
                "that honours groups, such as GroupKFold or GroupShuffleSplit."
            )
        return splits

    def _folds(self, n_folds: int) -> list[Split]:
        """Folds that keep groups whole and balance classes. Rows with no weight are in none."""
        rows = np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)
        y, groups = self.y[rows], None if self.groups is None else self.groups[rows]
        n_units = len(rows) if groups is None else len(np.unique(groups))
        if n_units < 2:
            raise ValueError("Holding rows out needs two groups, or two rows, of positive weight.")
        n_folds = min(n_folds, n_units)
        stratify = self.classes is not None and np.bincount(y).max() >= n_folds
        if groups is None:
            kind = model_selection.StratifiedKFold if stratify else model_selection.KFold
        else:
            # StratifiedGroupKFold loops over groups in Python, and many groups balance by chance.
            stratify = stratify and n_units <= 1000
            kind = model_selection.StratifiedGroupKFold if stratify else model_selection.GroupKFold
        splitter = kind(n_folds, shuffle=True, random_state=draw_seed(self.random))
        with warnings.catch_warnings():
            # A class that a fold lacks gets probability 0 from that fold's experts.
            warnings.filterwarnings("ignore", "The least populated class")
            pairs = list(splitter.split(rows, y, groups))
        return [(rows[train], rows[test]) for train, test in pairs if len(train) and len(test)]
