"""Inner splits of the training rows, and the splitters that users pass as `cv`."""

import copy
import inspect
import numbers
import warnings
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit, check_cv

from consensio._core.checks import check_count, draw_seed
from consensio._core.estimator import part

#: A split holds the training rows and the test rows.
Split = tuple[np.ndarray, np.ndarray]

SPLITTERS = {
    kind.__name__: kind
    for kind in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.KFold,
        model_selection.LeaveOneGroupOut,
        model_selection.LeaveOneOut,
        model_selection.PredefinedSplit,
        model_selection.ShuffleSplit,
        model_selection.StratifiedGroupKFold,
        model_selection.StratifiedKFold,
        model_selection.StratifiedShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}


@part("splitter")
class SavedSplitter:
    """A splitter in a model file. It is built only if a loaded model is fitted again."""

    name: str
    arguments: dict[str, object]

    @classmethod
    def of(cls, splitter: object) -> Self:
        names = inspect.signature(type(splitter)).parameters
        return cls(type(splitter).__name__, {name: getattr(splitter, name) for name in names})

    def build(self) -> model_selection.BaseCrossValidator:
        return SPLITTERS[self.name](**self.arguments)


def live_splitter(cv: object) -> object:
    """`cv`, built again if it came from a model file."""
    return cv.build() if isinstance(cv, SavedSplitter) else cv


def seeded_splitter(cv: object, random: np.random.RandomState) -> BaseCrossValidator:
    """The splitter that `cv` stands for. An unseeded one that shuffles is copied and seeded."""
    splitter = check_cv(live_splitter(cv))
    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter = copy.copy(splitter)
        splitter.random_state = draw_seed(random)
    return splitter


class TooFewRowsError(ValueError):
    """The rows or groups are too few for a fit, or to hold some of them out.

    A combiner of your own may raise it. If it does so only for a part of the rows, the ensemble
    still fits, with NaN as `held_out_loss_` and intervals from the combiner's training errors.
    """


def is_fold_count(cv: object) -> bool:
    """Whether `cv` leaves the choice of rows to us, unlike a splitter or a list of splits."""
    return cv is None or isinstance(cv, numbers.Number)


def may_number_rows(cv: object) -> bool:
    """Whether `cv` may hold row positions, which are valid only for the table they came from."""
    cv = live_splitter(cv)
    if hasattr(cv, "split") and not isinstance(cv, str):
        return isinstance(cv, PredefinedSplit) or not _is_from_sklearn(cv)
    return np.iterable(cv) and not isinstance(cv, str)


def make_folds(
    cv: object,
    X: object,
    y: np.ndarray,
    *,
    weights: np.ndarray | None,
    groups: np.ndarray | None,
    stratify: bool,
    random: np.random.RandomState,
) -> list[Split]:
    """The splits that `cv` stands for. With `stratify`, `y` holds class numbers.

    A number (five, for None) means shuffled folds that keep groups whole and leave out rows of no
    weight. There are fewer if the rows or groups run out.
    """
    if not is_fold_count(cv):
        return _checked_splits(cv, X, y, groups, random)
    n_folds = 5 if cv is None else check_count("cv", cv, low=2)
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    units = np.arange(len(rows))
    if groups is not None:
        units = np.unique(groups[rows], return_inverse=True)[1]
    if not units.any():
        raise TooFewRowsError("Holding rows out needs two groups, or two rows, of positive weight.")
    folds = _deal(units, y[rows] if stratify else None, n_folds, random)
    return [(rows[folds != fold], rows[folds == fold]) for fold in np.unique(folds)]


def _deal(
    units: np.ndarray, classes: np.ndarray | None, n_folds: int, random: np.random.RandomState
) -> np.ndarray:
    """Assign folds in rotation to the units (rows or groups), sorted by class and then size."""
    sizes = np.bincount(units)
    keys = [np.random.default_rng(draw_seed(random)).permutation(len(sizes))]
    # Sizes are rounded to powers of two, so that units of similar size stay shuffled.
    keys.append(-np.frexp(sizes)[1])
    if classes is not None:
        # A group is stratified by its rarest class, since a fold is most likely to lack that one.
        rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
        keys.append(np.full(len(sizes), len(rarity)))
        np.minimum.at(keys[-1], units, rarity[classes])
    folds = np.empty(len(sizes), np.intp)
    folds[np.lexsort(keys)] = np.arange(len(sizes)) % n_folds
    return folds[units]


def _checked_splits(
    cv: object, X: object, y: np.ndarray, groups: np.ndarray | None, random: np.random.RandomState
) -> list[Split]:
    pairs = list(draw_splits(cv, X, y, groups, random))
    rows = np.arange(len(y))
    try:
        splits = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in pairs]
    except IndexError as error:
        raise ValueError(f"cv must give non-empty sets of the rows of X ({error}).") from None
    if not splits or not all(len(train) and len(test) for train, test in splits):
        raise ValueError("cv gave no split, or one with an empty side.")
    if groups is not None and any(
        np.isin(groups[test], groups[train]).any() for train, test in splits
    ):
        raise ValueError(
            "cv puts a group on both sides of a split. Pass a number of folds, or a splitter "
            "that honours groups, such as GroupKFold or GroupShuffleSplit."
        )
    return splits


def draw_splits(
    cv: object, X: object, y: np.ndarray, groups: np.ndarray | None, random: np.random.RandomState
) -> Iterator[Split]:
    """The splits of a splitter or a list. A splitter of the user's own always gets the groups."""
    splitter = seeded_splitter(cv, random)
    if not (_is_from_sklearn(splitter) or is_fold_count(cv)):
        with warnings.catch_warnings():
            # A subclass of KFold warns that it ignores groups, although its methods receive them.
            warnings.filterwarnings("ignore", "The groups parameter is ignored")
            splits = splitter.split(X, y, groups)
        yield from splits
        return
    takes_groups = splitter.get_metadata_routing().consumes("split", ["groups"])
    try:
        yield from splitter.split(X, y, groups if takes_groups else None)
    except ValueError as error:
        # A splitter that accepts the whole table can refuse a subset only because it is too small.
        raise TooFewRowsError(f"cv cannot split these rows: {error}") from error


def _is_from_sklearn(splitter: object) -> bool:
    return type(splitter) is vars(model_selection).get(type(splitter).__name__)


def average_held_out(n_rows: int, parts: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each row's mean out-of-fold prediction from (test rows, predictions) pairs, or NaN."""
    parts = list(parts)
    counts = np.bincount(np.concatenate([rows for rows, _ in parts]), minlength=n_rows)
    means = np.zeros((n_rows, *parts[0][1].shape[1:]))
    for rows, predictions in parts:
        np.add.at(means, rows, (predictions.T / counts[rows]).T)
    means[counts == 0] = np.nan
    return means
