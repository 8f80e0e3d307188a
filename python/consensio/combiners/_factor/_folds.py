"""Inner folds over the labelled rows."""

import numbers

import numpy as np
from sklearn.model_selection import GroupKFold, KFold

from consensio._core import TooFewRowsError, check_count, draw_seed, draw_splits
from consensio.combiners._base import Sample


def label_folds(
    cv: object, sample: Sample, random: np.random.RandomState
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Training and test rows, none of weight 0. A number of folds shrinks to fit the rows."""
    labeled = sample.weights > 0
    if isinstance(cv, numbers.Integral):
        rows = np.flatnonzero(labeled)
        groups = None if sample.groups is None else sample.groups[rows]
        n_units = len(rows) if groups is None else len(np.unique(groups))
        if n_units < 2:
            raise TooFewRowsError(
                "Learned confidence and rho='auto' need at least two labelled rows, in different "
                "groups. Label more rows, or fix `confidence` and `rho`."
            )
        kind = KFold if groups is None else GroupKFold
        n_folds = min(check_count("cv", cv, low=2), n_units)
        splitter = kind(n_folds, shuffle=True, random_state=draw_seed(random))
        return [(rows[train], rows[test]) for train, test in splitter.split(rows, groups=groups)]
    splits = draw_splits(cv, sample.y, sample.y, sample.groups, random)
    pairs = (map(np.asarray, pair) for pair in splits)
    folds = [(train[labeled[train]], test[labeled[test]]) for train, test in pairs]
    if not (folds and all(len(train) and len(test) for train, test in folds)):
        raise TooFewRowsError("cv gave a fold with no labelled rows on one side. Use fewer folds.")
    return folds
