"""Which rows belong together, and so how they may be held out. Every split comes from here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_random_state

from consensio._core.checks import Seed, draw_seed
from consensio._core.folds import Split, is_fold_count, make_folds
from consensio._core.inputs import Table
from consensio._core.targets import read_groups
from consensio._data.dataset import Dataset
from consensio._data.duplicates import find_duplicates, find_equal_inputs
from consensio._parsing.column import Column

# A user's split is left alone if under this share of its test rows have a duplicate in training.
_HARMLESS_DUPLICATES = 0.02
_MAX_FEATURE_FOLDS = 20
_PER_ROW = "y", "weights", "groups", "given_groups", "input_groups", "originals"


@dataclass(frozen=True)
class Validation:
    y: np.ndarray
    #: Whether `y` holds class numbers, which folds keep balanced.
    stratified: bool
    #: Rows of zero weight are in no fold.
    weights: np.ndarray | None
    #: The stream from which a fit draws its folds, and everything else that is random.
    random: np.random.RandomState
    #: Each row's group, numbered from 0. Rows of one group are held out together.
    groups: np.ndarray | None
    #: `groups` as the user gave them, before the duplicates of a row were joined.
    given_groups: np.ndarray | None
    #: These are `groups` with rows of equal inputs joined, or None if there are no such rows.
    input_groups: np.ndarray | None = None
    #: If there are duplicates, this is each row's first occurrence in the whole table.
    originals: np.ndarray | None = None
    n_folds: int = 5
    #: Splits that are fixed already. Without them, `splits` draws `n_folds` folds.
    fixed_splits: list[Split] | None = None

    @classmethod
    def of(cls, dataset: Dataset, groups: ArrayLike | None, random_state: Seed) -> Self:
        numbered, random = read_groups(groups, len(dataset)), check_random_state(random_state)
        return cls(
            dataset.y, dataset.classes is not None, dataset.weights, random, numbered, numbered
        )

    def seed(self) -> int:
        return draw_seed(self.random)

    def take(self, rows: np.ndarray) -> Self:
        """The validation of these rows, with folds of their own."""
        arrays = {name: vars(self)[name] for name in _PER_ROW}
        taken = {name: array[rows] for name, array in arrays.items() if array is not None}
        return replace(self, fixed_splits=None, **taken)

    @property
    def weighted_rows(self) -> np.ndarray:
        return np.arange(len(self.y)) if self.weights is None else np.flatnonzero(self.weights)

    @property
    def units(self) -> np.ndarray:
        """Each row's group, or the row's own number."""
        return np.arange(len(self.y)) if self.groups is None else self.groups

    @cached_property
    def splits(self) -> list[Split]:
        return self.fixed_splits or self.folds(self.n_folds)

    def folds(self, n_folds: object) -> list[Split]:
        """Fresh shuffled folds, which keep groups whole and classes balanced."""
        return self._draw(n_folds, None, self.groups)

    def redrawn(self, turn: int) -> Self:
        """The validation for one turn of a repeated fit. Turns after the first get new folds."""
        return replace(self, fixed_splits=None) if turn else self

    def _draw(self, cv: object, X: Table, groups: np.ndarray | None) -> list[Split]:
        options: Any = {"weights": self.weights, "stratify": self.stratified, "random": self.random}
        return make_folds(cv, X, self.y, groups=groups, **options)

    def with_cv(self, cv: object, X: Table) -> Self:
        """The validation with its splits fixed, from a number of folds or the user's splitter."""
        if is_fold_count(cv):
            return replace(self, fixed_splits=(folds := self.folds(cv)), n_folds=len(folds))
        splits = self._draw(cv, X, self.given_groups)
        return replace(self, fixed_splits=[self._with_duplicates_together(*one) for one in splits])

    def _with_duplicates_together(self, train: np.ndarray, test: np.ndarray) -> Split:
        """One of the user's splits, with each duplicate moved to the side of its original."""
        originals = self.originals
        if (
            originals is None
            or np.isin(originals[test], originals[train]).mean() < _HARMLESS_DUPLICATES
        ):
            return train, test
        moved = np.flatnonzero(np.isin(originals, train)), np.flatnonzero(np.isin(originals, test))
        return moved if all(map(len, moved)) else (train, test)

    def with_duplicates(self, columns: Iterable[Column]) -> Self:
        """Make each row's duplicates a group, joined with any group that the user put them in.

        Rows that are equal only in their inputs are joined likewise, in `input_groups`.
        """
        counted, grouped = self.weighted_rows, self
        inputs = [one if len(counted) == len(self.y) else one.take(counted) for one in columns]

        def among_all_rows(found: np.ndarray) -> np.ndarray:
            firsts = np.arange(len(self.y))
            firsts[counted] = counted[found]
            return firsts

        if (found := find_duplicates(inputs, self.y[counted])) is not None:
            originals = among_all_rows(found)
            if (groups := _joined(self.groups, originals)) is not None:
                grouped = replace(self, groups=groups, originals=originals)
        if (found := find_equal_inputs(inputs, len(counted))) is not None:
            return replace(grouped, input_groups=_joined(grouped.groups, among_all_rows(found)))
        return grouped

    def with_groups(self, groups: np.ndarray) -> Self:
        """The validation that also holds out these groups whole. They are numbered from 0."""

        def joined(own: np.ndarray | None) -> np.ndarray:
            if own is None:
                return groups
            _, firsts, sets = np.unique(own, return_index=True, return_inverse=True)
            return groups if (both := _joined(groups, firsts[sets])) is None else both

        equal = None if self.input_groups is None else joined(self.input_groups)
        given = joined(self.given_groups)
        return replace(self, groups=joined(self.groups), given_groups=given, input_groups=equal)

    @property
    def runs_forward(self) -> bool:
        """Whether the splits are fixed, and each learns only from rows before its test rows."""
        splits = self.fixed_splits or []
        return bool(splits) and all(len(a) and a.max() < b.min() for a, b in splits)

    def by_window(self) -> Self:
        """Make each forward split's test rows a group, since their errors are correlated."""
        if not self.runs_forward or len(self.splits) < 2 or self.given_groups is not None:
            return self
        windows = np.zeros(len(self.y), np.intp)
        for number, (_, test) in enumerate(self.splits, 1):
            windows[test] = number
        return replace(self, groups=windows, input_groups=None)

    def feature_folds(self) -> list[Split]:
        """Return the (train, test) folds on which features that use the target are cross-fitted.

        Rows are numbered among those of non-zero weight. The test sets are disjoint, and follow
        `splits`. Rows that those never test get extra folds, in time order if the splits are.
        """
        rows = self.weighted_rows
        splits = [tuple(np.flatnonzero(np.isin(rows, side)) for side in one) for one in self.splits]
        in_time = all(train.max(initial=-1) < test.min(initial=len(rows)) for train, test in splits)
        waiting, units, folds = np.ones(len(rows), bool), self.units[rows], []
        for train, test in splits if in_time or len(splits) <= _MAX_FEATURE_FOLDS else ():
            folds.append((train, test[waiting[test]]))
            waiting[test] = False
        if waiting.any():
            learned = np.unique(np.concatenate([train for train, _ in splits]))
            first_tested = min(test.min(initial=len(rows)) for _, test in splits)
            for test in _five_parts(
                np.flatnonzero(waiting), units, in_time and bool(waiting[first_tested:].any())
            ):
                # Rows before the first test row may learn from each other, as a final model's do.
                train = learned[learned < max(test[0], first_tested)] if in_time else learned
                folds.append((train[~np.isin(units[train], units[test])], test))
        return [(train, test) for train, test in folds if len(train) and len(test)]

    def large_equal_sets(self, values: np.ndarray) -> list[np.ndarray]:
        """The positions of each set of more than √n rows with equal encoded `values`.

        The leave-one-out predictions of equal rows differ only by the targets that were left out,
        which a combiner could recover. A kernel therefore leaves a small set out as a group. A
        large set cannot be left out, so its predictions are shuffled; one target matters little
        there.
        """
        sets = self.input_groups
        if self.given_groups is not None:
            # `input_groups` then also joins rows that differ, so the encoded rows are compared.
            if not (values := np.ascontiguousarray(values)).size:
                return []
            sets = np.unique(values.view(f"V{values[0].nbytes}").ravel(), return_inverse=True)[1]
        if sets is None:
            return []
        counted = self.weighted_rows
        sets = sets[counted]
        large = np.flatnonzero(np.bincount(sets) > np.sqrt(len(counted)))
        return [counted[sets == one] for one in large]

    def with_equal_inputs_joined(self, values: np.ndarray) -> Self:
        """The validation in which each small set of rows with equal inputs is a group."""
        if self.input_groups is None:
            return self
        if (large := self.large_equal_sets(values)) and self.given_groups is not None:
            return self
        groups = self.input_groups.copy()
        for members in large:
            groups[members] = -1 - self.units[members]
        return replace(self, groups=np.unique(groups, return_inverse=True)[1])


def group_folds(groups: np.ndarray, n_folds: int, random: np.random.Generator) -> list[Split]:
    """Quick folds of whole groups. A single group serves as both training and test rows."""
    folds = random.permutation(groups.max() + 1)[groups] % n_folds
    tests = [folds == fold for fold in np.unique(folds)]
    return [(np.flatnonzero(~test | test.all()), np.flatnonzero(test)) for test in tests]


def _five_parts(rows: np.ndarray, units: np.ndarray, in_time: bool) -> list[np.ndarray]:
    if in_time or np.ptp(units[rows]) == 0:
        return np.array_split(rows, min(5, len(rows)))
    among = Validation(rows, False, None, np.random.RandomState(0), units[rows], None)
    return [rows[test] for _, test in among.folds(5)]


def _joined(groups: np.ndarray | None, firsts: np.ndarray) -> np.ndarray | None:
    """Merge the groups of rows i and `firsts[i]`. None if that puts most rows in a single group."""
    given = firsts if groups is None else groups
    size = given.max() + 1
    links = sparse.coo_array((np.ones(len(given)), (given, given[firsts])), shape=(size, size))
    components = connected_components(links, directed=False)[1]
    joined = np.unique(components[given], return_inverse=True)[1]
    # Links can chain most of the user's groups into one, which would leave nothing to hold out.
    chained = np.bincount(joined).max() > max(len(joined) / 2, np.bincount(given).max())
    return None if chained else joined
