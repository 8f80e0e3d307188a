"""Cross-validation trials: training rows as queries, against a reference set that lacks them."""

import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut

from consensio._core.checks import check_count
from consensio._core.folds import Split, TooFewRowsError, draw_splits, live_splitter
from consensio._core.numerics import subsample
from consensio._model.kernel_sums import Kernel, Pairs, Term
from consensio.combiners.base import Sample
from consensio.combiners.cobra.reference import TrainingRows

# Tuning holds out at most this many rows. More would barely change the chosen bandwidth, and would
# make the cost quadratic in the rows.
_MAX_QUERIES = 16_384
_MIN_QUERIES = 2048
_MAX_PAIRS = 2**29
_MIN_FOLDS = 10

#: Leave-one-out, a number of random folds, or the splits themselves.
Folds = int | Iterable[Split] | None


class Trial(NamedTuple):
    #: The training rows that are the queries.
    rows: np.ndarray
    pairs: Pairs


def is_splitter(cv: object) -> bool:
    # A subclass of these two may split in any way.
    leaves_one_out = type(live_splitter(cv)) in (LeaveOneOut, LeaveOneGroupOut)
    return not (leaves_one_out or isinstance(cv, numbers.Integral | None))


def read_folds(cv: object) -> int | None:
    """The number of folds, or None for leave-one-out."""
    return check_count("cv", cv, 2) if isinstance(cv, numbers.Integral) else None


def splits_among(rows: np.ndarray, cv: object, sample: Sample, seed: int) -> Iterator[Split]:
    """A splitter's splits of the whole sample, as positions in `rows`."""
    random = np.random.RandomState(seed)
    positions = np.full(len(sample.y), -1)
    positions[rows] = np.arange(len(rows))
    for split in draw_splits(cv, sample.predictions, sample.y, sample.groups, random):
        train, test = (positions[side] for side in split)
        yield train[train >= 0], test[test >= 0]


@dataclass(frozen=True)
class Tuning:
    """What a combiner tunes on."""

    sample: Sample
    training: TrainingRows
    folds: Folds
    random: np.random.Generator

    def trials(self, terms: list[Term], kernel: Kernel, *, brief: bool = False) -> list[Trial]:
        """Build trials in which no query sees its own row or group.

        `brief` trials have few queries: enough to report a loss, but not to compare bandwidths.
        """
        training, exact = self.training, self.training.cells is None
        budget = _MAX_PAIRS // len(training.points if exact else training.centers)
        budget = _MIN_QUERIES if brief else int(np.clip(budget, _MIN_QUERIES, _MAX_QUERIES))
        groups, splits = self._splits(budget)
        share = min(1.0, budget / max(1, sum(len(test) for _, test in splits)))
        trials, unset = [], np.zeros((1, len(terms)))
        for train, test in splits:
            test = test[subsample(len(test), int(np.ceil(share * len(test))), self.random)]
            if not exact and self.sample.groups is not None:
                train = train[~np.isin(groups[train], groups[test])]
            if len(train) and len(test):
                reference = training.reference(train)
                own = (groups[test].astype(float), groups[train].astype(float)) if exact else None
                points, payload = reference["points"], reference["payload"]
                pairs = Pairs(training.points[test], points, payload, terms, kernel, unset, own)
                trials.append(Trial(test, pairs))
        if not trials:
            raise TooFewRowsError(
                "cv gives no split with weighted rows of different groups on its two sides. "
                "Use cv=None to leave out one row or group at a time."
            )
        return trials

    def _splits(self, budget: int) -> tuple[np.ndarray, list[Split]]:
        """Each row's group, and the splits. Rows of one group never count as neighbours."""
        rows = groups = np.arange(len(self.sample.y))
        # A single group cannot be held out, so each row is then treated as its own group.
        if self.sample.groups is not None and np.ptp(self.sample.groups):
            groups = np.unique(self.sample.groups, return_inverse=True)[1]
        if isinstance(self.folds, Iterable):
            return groups, list(self.folds)
        if self.training.cells is None:
            return self._deal(groups, self.folds) if self.folds else groups, [(rows, rows)]
        # A cluster's sums cannot leave out one row, so use folds: only as many as the budget needs.
        folds = self._deal(groups, self.folds or max(_MIN_FOLDS, len(rows) // budget))
        sizes = np.bincount(folds)
        needed = np.flatnonzero(np.cumsum(sizes) - sizes < budget)
        return groups, [(rows[folds != fold], rows[folds == fold]) for fold in needed]

    def _deal(self, groups: np.ndarray, n_folds: int) -> np.ndarray:
        return (self.random.permutation(groups.max() + 1) % n_folds)[groups]


def held_out_rows(trials: list[Trial]) -> np.ndarray:
    return np.concatenate([trial.rows for trial in trials])
