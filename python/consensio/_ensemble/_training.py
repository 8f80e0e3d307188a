"""What a fit is given, checked and read once."""

import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_random_state

from consensio._core import (
    Deadline,
    Seed,
    Split,
    Table,
    as_rows,
    check_choice,
    check_number,
    check_same_order,
    count_rows,
    draw_seed,
    is_fold_count,
    make_folds,
    read_groups,
    read_labels,
    read_target,
    read_weights,
    take_rows,
)
from consensio._loss import LogLoss, Loss, SquaredError
from consensio._table import PreparedTable, Scaling, TrainingTable, unit_weights

ClassWeight = dict[object, float] | str | None
_PER_ROW = "y", "weights", "groups", "given_groups", "input_groups", "originals", "positions"
# The user's splits are left alone if under this share of test rows have a copy in the training set.
_HARMLESS_COPIES = 0.02
_MIN_DRAWN_ROWS = 500


@dataclass(frozen=True)
class Training:
    #: The rows as they came.
    X: Table
    #: float64, or each row's position in `classes`.
    y: np.ndarray
    #: None for regression.
    classes: np.ndarray | None
    loss: Loss
    weights: np.ndarray | None
    #: Numbered from 0. Rows of one group are held out together.
    groups: np.ndarray | None
    random: np.random.RandomState
    deadline: Deadline = field(default_factory=Deadline)
    n_folds: int = 5
    #: Splits that are fixed already. Without them, `splits` draws `n_folds` folds.
    fixed_splits: list[Split] | None = None
    prepared: TrainingTable | None = None
    #: For each encoded column, 1 if predictions may not fall as it rises, -1 if they may not rise,
    #: and otherwise 0. None without constraints.
    monotonic: np.ndarray | None = None
    #: Whether `weights` come from `class_weight` alone. An expert may then go without them.
    only_class_weights: bool = False
    #: Whether the model is one expert of an ensemble. Its own intervals must then cost little.
    as_expert: bool = False
    #: `groups` as the user gave them, before copies of a row were joined.
    given_groups: np.ndarray | None = None
    #: If rows share their inputs: `groups`, with those rows joined.
    input_groups: np.ndarray | None = None
    #: If there are copies: each row's first copy, by its position in the whole table.
    originals: np.ndarray | None = None
    #: If only some of the user's rows are left: where each stood among them.
    positions: np.ndarray | None = None

    @classmethod
    def read(
        cls,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        *,
        classify: bool,
        random_state: Seed,
    ) -> Self:
        X = as_rows(X)
        check_same_order(X, y=y, sample_weight=sample_weight, groups=groups)
        n_rows = count_rows(X)
        if n_rows < 2:
            raise ValueError(f"Holding rows out needs 2 samples or more, got {n_rows} sample(s).")
        if classify:
            classes, target = read_labels(y, n_rows)
            if len(classes) < 2:
                raise ValueError(f"y has only one class, {classes.tolist()}. Give two or more.")
        else:
            classes, target = None, read_target(y, n_rows)
        loss = SquaredError() if classes is None else LogLoss(len(classes))
        weights, groups = read_weights(sample_weight, n_rows), read_groups(groups, n_rows)
        random = check_random_state(random_state)
        return cls(X, target, classes, loss, weights, groups, random, given_groups=groups)

    def with_loss(self, loss: Loss) -> Self:
        loss.check_target(self.y, self.weights)
        return replace(self, loss=loss)

    def with_class_weight(self, class_weight: ClassWeight) -> Self:
        """Each row's weight multiplied by its class's, as scikit-learn reads `class_weight`."""
        assert self.classes is not None
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        if isinstance(class_weight, dict):
            labels = self.classes.tolist()
            # A part of the rows, as in cross-validation, may lack a class that has a weight.
            if class_weight.keys() - labels and labels - class_weight.keys():
                raise ValueError(
                    f"class_weight names {list(class_weight)}, but the classes are {labels}."
                )
            factors = np.array(
                [check_number("A class_weight", class_weight.get(label, 1)) for label in labels]
            )
        else:
            check_choice("class_weight, if not a dict,", class_weight, ("balanced",))
            totals = np.bincount(self.y, weights, len(self.classes))
            factors = totals.mean() / np.where(totals > 0, totals, np.inf)
        product = read_weights(weights * factors[self.y], len(self.y))
        return replace(self, weights=product, only_class_weights=self.weights is None)

    def with_splits(self, cv: object) -> Self:
        """A number means shuffled folds that keep groups whole and classes balanced."""
        splits = self._make_folds(cv)
        return replace(self, fixed_splits=splits, n_folds=len(splits) if is_fold_count(cv) else 5)

    def with_table(self, table: PreparedTable) -> Self:
        prepared = TrainingTable(table, self.loss.targets, self.y, self.weights)
        return replace(self, X=table.X, prepared=prepared)

    def encoded(self) -> Self:
        """With the encoded columns as X, for estimators that need numbers."""
        table = copy.copy(self.table)
        table.X = table.values
        return replace(self, X=table.X, prepared=table)

    def take(self, rows: np.ndarray) -> Self:
        """Those rows, with folds, scales and relevance of their own."""
        arrays = {name: getattr(self, name) for name in _PER_ROW}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        part = replace(self, fixed_splits=None, **taken)
        if self.prepared is None:
            return replace(part, X=take_rows(self.X, rows))
        return part.with_table(self.prepared.take(rows))

    def at_most(self, n_rows: float) -> Self:
        """With a draw of about that many rows, if more have weight."""
        rows = np.arange(len(self.y))
        if (kept := self.draw_among(rows, n_rows)) is None:
            return self
        return replace(self, positions=rows if self.positions is None else self.positions).take(
            kept
        )

    def draw_among(self, rows: np.ndarray, most: float) -> np.ndarray | None:
        """Places in `rows` of about `most` that have weight, or None if no more have any."""
        most = max(most, _MIN_DRAWN_ROWS)
        if len(rows) <= most or len(places := np.flatnonzero(self.unit_weights[rows])) <= most:
            return None
        random = np.random.default_rng(draw_seed(self.random))
        kept = random.choice(places, int(most), replace=False)
        if self.classes is not None:
            # A class that the draw missed gets one row, so that it stays possible.
            y = self.y[rows]
            missed = places[np.bincount(y[kept], minlength=len(self.classes))[y[places]] == 0]
            kept = np.append(kept, missed[np.unique(y[missed], return_index=True)[1]])
        return np.sort(kept)

    def draw_rows(self, most: float) -> np.ndarray:
        """At most that many rows of positive weight, but always the table's sample."""
        rows, sample = np.flatnonzero(self.unit_weights), self.table.sample
        if len(rows) <= max(most, len(sample)):
            return rows
        others = np.setdiff1d(rows, sample, assume_unique=True)
        random = np.random.default_rng(draw_seed(self.random))
        return np.union1d(sample, random.choice(others, max(int(most) - len(sample), 0), False))

    def _make_folds(self, cv: object) -> list[Split]:
        splits = make_folds(
            cv,
            self.X,
            self.y,
            weights=self.weights,
            groups=self.groups if is_fold_count(cv) else self.given_groups,
            stratify=self.classes is not None,
            random=self.random,
        )
        if self.originals is None or is_fold_count(cv):
            return splits
        return [self._with_copies_together(*split) for split in splits]

    def _with_copies_together(self, train: np.ndarray, test: np.ndarray) -> Split:
        """One of the user's splits, with each copy moved to the side of its original."""
        originals = np.asarray(self.originals)
        if np.isin(originals[test], originals[train]).mean() < _HARMLESS_COPIES:
            return train, test
        moved = np.flatnonzero(np.isin(originals, train)), np.flatnonzero(np.isin(originals, test))
        return moved if all(map(len, moved)) else (train, test)

    @cached_property
    def splits(self) -> list[Split]:
        return self.fixed_splits or self._make_folds(self.n_folds)

    @property
    def table(self) -> TrainingTable:
        assert self.prepared is not None
        return self.prepared

    @cached_property
    def unit_weights(self) -> np.ndarray:
        return unit_weights(self.weights, len(self.y))

    def scaling(self, clip: bool) -> Scaling:
        return self.table.scaling(bool(clip))

    @property
    def relevance(self) -> np.ndarray:
        return self.table.relevance
