"""Held-out trials: training rows as queries, against a reference set that lacks them."""

import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import LeaveOneGroupOut, LeaveOneOut, check_cv

from consensio._delegation import seeded_splitter
from consensio._validation import check_count
from consensio.combiners._base import Sample
from consensio.combiners._kernel._pairs import Kernel, Pairs, Term
from consensio.combiners._kernel._reference import TrainingRows, subsample

# More queries than this no longer move a bandwidth, and would make tuning quadratic in rows.
MOST_QUERIES = 16_384
_FEWEST_QUERIES = 2048
_MOST_PAIRS = 2**29
_FEWEST_FOLDS = 10

Split = tuple[np.ndarray, np.ndarray]


class Trial(NamedTuple):
    #: The training rows that are the queries.
    rows: np.ndarray
    pairs: Pairs


def held_out_trials(
    training: TrainingRows,
    sample: Sample,
    cv: Any,
    terms: list[Term],
    kernel: Kernel,
    random: np.random.Generator,
) -> list[Trial]:
    """Leave out each query's own row or group, or follow `cv`."""
    live = training.live
    if sample.groups is not None and np.ptp(sample.groups[live]) == 0:
        raise ValueError("Every row is in one group, so none can be held out. Drop `groups`.")
    groups = np.arange(len(sample.y)) if sample.groups is None else sample.groups
    exact = training.cells is None
    budget = MOST_QUERIES
    if exact:
        budget = int(np.clip(_MOST_PAIRS // len(live), _FEWEST_QUERIES, MOST_QUERIES))
    if isinstance(cv, numbers.Integral):
        splits = list(_random_folds(live, groups, check_count("cv", cv, 2), random))
    elif cv is not None and not isinstance(cv, LeaveOneOut | LeaveOneGroupOut):
        splits = list(_given_folds(cv, sample, random))
    elif exact:
        splits = [(live, live)]
    else:
        # A cell cannot leave out one row, so folds do, and only as many as the budget needs.
        n_folds = max(_FEWEST_FOLDS, len(live) // budget)
        splits = list(_random_folds(live, groups, n_folds, random, budget))
    share = min(1.0, budget / max(1, sum(len(test) for _, test in splits)))
    trials = []
    for train, test in splits:
        test = subsample(test, int(np.ceil(share * len(test))), random)
        if not exact and sample.groups is not None:
            train = train[~np.isin(groups[train], groups[test])]
        if len(train) and len(test):
            reference = training.reference(train)
            own = (groups[test].astype(float), groups[train].astype(float)) if exact else None
            points, payload = reference["points"], reference["payload"]
            unset = np.zeros((1, len(terms)))
            pairs = Pairs(training.points[test], points, payload, terms, kernel, unset, own)
            trials.append(Trial(test, pairs))
    if not trials:
        raise ValueError(
            f"cv={cv!r} gives no split with weighted rows of different groups on its two sides. "
            "Use cv=None to leave out one row or group at a time."
        )
    return trials


def _random_folds(
    live: np.ndarray,
    groups: np.ndarray,
    n_folds: int,
    random: np.random.Generator,
    enough: float = np.inf,
) -> Iterator[Split]:
    distinct, positions = np.unique(groups[live], return_inverse=True)
    folds = (random.permutation(len(distinct)) % n_folds)[positions]
    for fold in range(min(n_folds, len(distinct))):
        yield live[folds != fold], live[folds == fold]
        if np.count_nonzero(folds <= fold) >= enough:
            return


def _given_folds(cv: Any, sample: Sample, random: np.random.Generator) -> Iterator[Split]:
    splitter = seeded_splitter(check_cv(cv), np.random.RandomState(random.integers(2**31 - 1)))
    rows = np.arange(len(sample.y))
    for split in splitter.split(sample.predictions, sample.y, sample.groups):
        train, test = (rows[side] for side in split)
        yield train[sample.weights[train] > 0], test[sample.weights[test] > 0]


def scatter(trials: list[Trial], values: np.ndarray, n_rows: int) -> np.ndarray:
    """The trials' values in the order of the training rows, with NaN for rows never held out."""
    scattered = np.full(n_rows, np.nan)
    scattered[np.concatenate([trial.rows for trial in trials])] = values
    return scattered
