"""Reading targets, weights and groups: one value for each row."""

import numbers

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array, column_or_1d

from consensio._core.inputs import as_array, check_length, find_missing
from consensio._core.numerics import as_native


def _read_column(name: str, values: ArrayLike | None, n_rows: int) -> np.ndarray:
    if values is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    column = as_array(values)
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        column = np.where(np.ma.getmaskarray(values), np.array(None), column)
    elif column.dtype.kind == "U" and isinstance(values, list | tuple):
        # NumPy has spelled any NaN among the strings as "nan".
        objects = np.array(values, object)
        column = objects if find_missing(objects).any() else column
    if column.ndim == 2 and column.shape[1] == 1:
        column = column_or_1d(column, warn=name == "y")
    if column.ndim != 1:
        raise ValueError(
            f"{name} should be a 1d array, one value a row, not of shape {column.shape}."
        )
    check_length(name, len(column), n_rows)
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real.")
    if (missing := find_missing(column)).any():
        raise ValueError(
            f"Input {name} contains NaN or a missing value, first in row {missing.argmax()}. "
            "Drop those rows or fill them in."
        )
    return column


def _read_numbers(name: str, values: ArrayLike | None, n_rows: int) -> np.ndarray:
    column = _read_column(name, values, n_rows)
    if column.dtype.kind in "mM":
        raise ValueError(f"{name} holds times. Convert them to numbers, such as days.")
    try:
        column = as_native(column)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numeric ({error}).") from None
    return check_array(column, ensure_2d=False, input_name=name)


def read_target(y: ArrayLike | None, n_rows: int) -> np.ndarray:
    """A regression target, as finite float64."""
    return _read_numbers("y", y, n_rows)


def read_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Sample weights as float64, or None if there are none."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = read_row_weights(sample_weight, n_rows)
    check_largest_weight(weights.max())
    return weights


def read_row_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    """Read the weights of a subset of the rows. Unlike in `read_weights`, all may be zero."""
    weights = _read_numbers("sample_weight", sample_weight, n_rows)
    if weights.min() < 0:
        raise ValueError(
            f"sample_weight is negative in row {(weights < 0).argmax()}. Use 0 to drop a row."
        )
    return weights


def check_largest_weight(largest: float) -> None:
    if not largest:
        raise ValueError("Every sample_weight is zero. At least one weight must be positive.")
    if not 1e-100 <= largest <= 1e100:
        raise ValueError(
            f"The largest sample_weight is {largest:g}, outside 1e-100 to 1e100. "
            "Divide the weights by their mean."
        )


def _number_distinct(name: str, column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    try:
        return np.unique(column, return_inverse=True)
    except TypeError:
        kinds = sorted({type(value).__name__ for value in column})
        raise ValueError(f"{name} mixes the types {kinds}. Convert it to one type.") from None


def read_groups(groups: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """Groups numbered from 0, or None if there are none."""
    if groups is None:
        return None
    return _number_distinct("groups", _read_column("groups", groups, n_rows))[1]


def distinct_labels(y: ArrayLike | None, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Like `read_labels`, without the test for a continuous target, which a subset could fail."""
    labels, codes = _number_distinct("y", _read_column("y", y, n_rows))
    blank = [isinstance(label, str | bytes) and not label.strip() for label in labels.tolist()]
    if any(blank):
        raise ValueError(
            f"Input y contains a blank label, first in row {np.array(blank)[codes].argmax()}, "
            "which is a missing target. Drop those rows or fill them in."
        )
    return labels, codes


def accuracy(y: ArrayLike, predicted: np.ndarray, sample_weight: ArrayLike | None) -> float:
    """The accuracy, for labels of any type. scikit-learn's `accuracy_score` refuses some types."""
    return float(
        np.average(are_right(y, predicted), weights=read_weights(sample_weight, len(predicted)))
    )


def are_right(y: ArrayLike, predicted: np.ndarray) -> np.ndarray:
    labels, codes = distinct_labels(y, len(predicted))
    if isinstance(labels[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y has labels such as {labels[0]!r}, but the classes are such as {predicted[0]!r}. "
            "Convert y to their type."
        )
    return labels[codes] == predicted


def read_labels(y: ArrayLike | None, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's position among them."""
    classes, codes = distinct_labels(y, n_rows)
    if classes.dtype == object and all(isinstance(c, numbers.Real | np.bool_) for c in classes):
        classes = np.array(classes.tolist())
    if classes.dtype.kind == "f":
        check_array(classes, ensure_2d=False, input_name="y")
    fractional = classes.dtype.kind == "f" and bool((classes != classes.round()).any())
    mostly_unique = len(classes) > max(20, n_rows / 2)
    mostly_rare = len(classes) > 100 and np.median(np.bincount(codes)) < 5
    if fractional or mostly_unique or mostly_rare:
        raise ValueError(
            f"Unknown label type: continuous. y has {len(classes)} distinct values in {n_rows} "
            "rows and looks like a regression target. Use a regressor, or give class labels."
        )
    return classes, codes
