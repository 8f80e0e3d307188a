"""Checks of parameters and data, with messages that name the cause and the cure."""

import contextlib
import math
import numbers
import re
from collections.abc import Collection, Hashable, Iterator
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import check_array, check_random_state, column_or_1d, indexable
from sklearn.utils.validation import validate_data

#: Rows as a user holds them: a data frame, an array, a list, or whatever their own experts read.
Table: TypeAlias = Any
#: What scikit-learn takes as `random_state`.
Seed: TypeAlias = int | np.random.RandomState | None


def check_choice(name: str, value: object, options: Collection[str | None]) -> None:
    if not (isinstance(value, str | None) and value in options):
        raise ValueError(f"{name}={value!r} is unknown. Use one of {list(options)}.")


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_count(name: str, value: object, low: int = 1, high: int = 2**31 - 1) -> int:
    """A whole number from `low` to `high`."""
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Integral) and low <= int(value) <= high
    ):
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")
    return int(value)


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, above: bool = False
) -> float:
    """A finite number from `low` (or `above` it) to `high`."""
    finite = isinstance(value, numbers.Real) and math.isfinite(value)
    if not (finite and (low < value if above else low <= value) and value <= high):
        start = f"above {low:g}" if above else f"of at least {low:g}"
        end = f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a finite number {start}{end}, not {value!r}.")
    return float(value)


def check_fraction(name: str, value: object) -> float:
    """A number above 0 and below 1."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be above 0 and below 1, such as 0.9 for 90%, not {value!r}.")
    return float(value)


def draw_seed(random_state: Seed) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def as_native(values: ArrayLike, dtype: DTypeLike = np.float64) -> np.ndarray:
    """`values` as the native core takes them, copied only if they must be."""
    array = np.asarray(values, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def count_rows(X: Table) -> int:
    try:
        return X.shape[0] if hasattr(X, "shape") else len(X)
    except (TypeError, IndexError):
        raise TypeError(f"Expected rows of data, got a {type(X).__name__}.") from None


def as_rows(X: Table) -> Table:
    """`X` in a container that `take_rows` can index: its own, wherever that will do."""
    if type(X) in (np.ndarray, list) or nw.dependencies.is_pandas_dataframe(X):
        return X
    if isinstance(X, dict) and not sparse.issparse(X):
        raise TypeError("X is one dict. Pass a list with a dict for each row, or a data frame.")
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first, or use consensio.dask.")
    return X if hasattr(X, "iloc") else indexable(X)[0]


def take_rows(X: Table, rows: np.ndarray) -> Table:
    """Those rows, in the container that they came in."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    try:
        return _take_rows(X, rows)
    except NotImplementedError:
        return _take_rows(_without_arrow_views(X), rows)


def _take_rows(X: Table, rows: np.ndarray) -> Table:
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    frame = nw.from_native(X, allow_series=True, pass_through=True)
    return X[rows] if frame is X else frame[rows].to_native()


def _without_arrow_views(X: Table) -> Table:
    """Arrow cannot take rows from its views of strings, so they become plain strings."""
    arrow = nw.Implementation.PYARROW.to_native_namespace()

    def plain(kind: Any) -> Any:
        if arrow.types.is_list(kind) or arrow.types.is_large_list(kind):
            return arrow.large_list(plain(kind.value_type))
        views = {"string_view": arrow.large_string(), "binary_view": arrow.large_binary()}
        return views.get(str(kind), kind)

    if not hasattr(X, "iloc"):
        return X.cast(arrow.schema([(field.name, plain(field.type)) for field in X.schema]))
    X = X.copy(deep=False)
    for place, (_, column) in enumerate(X.items()):
        if kind := getattr(column.dtype, "pyarrow_dtype", None):
            X.isetitem(place, type(column.array)(arrow.chunked_array(column).cast(plain(kind))))
    return X


def frame_labels(X: Table) -> list[Hashable] | None:
    """The labels of a data frame's columns, of any type. None for anything else."""
    if type(X) in (np.ndarray, list):
        return None
    if nw.dependencies.is_pandas_dataframe(X):
        return X.columns.tolist()
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return list(frame.columns) if isinstance(frame, nw.DataFrame) else None


def check_columns(estimator: BaseEstimator, X: Table, *, reset: bool) -> None:
    """Record the number and labels of the columns of `X`, or check them against the record."""
    names = frame_labels(X) or []
    # Names are read here, since scikit-learn 1.8 does not see those of a recent polars.
    named = bool(names) and all(type(name) is str for name in names)
    if named and not reset and hasattr(estimator, "feature_names_in_"):
        _check_names(names, list(estimator.feature_names_in_))
        return
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    if named and reset:
        estimator.feature_names_in_ = np.array(names, dtype=object)
    # scikit-learn ignores labels that are not strings, and would read moved columns by position.
    if reset:
        estimator._other_labels = [] if named else list(map(str, names))
    elif names and sorted(map(str, names)) == sorted(getattr(estimator, "_other_labels", ())):
        _check_names(list(map(str, names)), estimator._other_labels)


def unmatched_columns(unseen: Collection[Hashable], absent: Collection[Hashable]) -> str:
    """The start of a message, in the wording that scikit-learn's checks look for."""
    message = "The feature names should match those that were passed during fit.\n"
    faults = {"unseen at fit time": unseen, "seen at fit time, yet now missing": absent}
    for fault, columns in faults.items():
        if shown := sorted(map(str, columns))[:20]:
            message += f"Feature names {fault}:\n" + "".join(f"- {name}\n" for name in shown)
    return message


def _check_names(names: list[Any], fitted: list[Any]) -> None:
    if names == fitted:
        return
    message = unmatched_columns(set(names) - set(fitted), set(fitted) - set(names))
    if set(names) == set(fitted):
        moved = [name for name, due in zip(names, fitted, strict=False) if name != due]
        message += (
            "Feature names must be in the same order as they were in fit.\n"
            f"Columns {moved} have moved. Select them in that order."
        )
    raise ValueError(message)


def check_same_order(X: Table, **per_row: Any) -> None:
    """Refuse pandas objects with the index labels of X in another order. Rows pair by position."""
    for name, values in per_row.items() if hasattr(X, "iloc") else ():
        ours, theirs = X.index, values.index if hasattr(values, "iloc") else X.index
        if len(ours) != len(theirs) or ours.nlevels != theirs.nlevels or ours.equals(theirs):
            continue
        if ours.isin(theirs).all() and theirs.isin(ours).all():
            raise ValueError(
                f"X and {name} have the same index labels in different orders, so their rows may "
                f"be mismatched. To pair them by label, pass {name}.loc[X.index]; to pair them by "
                f"position, pass {name}.to_numpy()."
            )


def check_input_features(estimator: BaseEstimator, input_features: ArrayLike | None) -> None:
    """Check the argument of `get_feature_names_out` against the columns of `fit`."""
    if input_features is not None:
        OneToOneFeatureMixin.get_feature_names_out(estimator, input_features)


def is_missing(value: object) -> bool:
    """Whether one object is None, NaN, NaT or pandas' NA."""
    differs = value != value
    return value is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def find_missing(values: np.ndarray) -> np.ndarray:
    if values.dtype == object:
        return np.vectorize(is_missing, otypes=[bool])(values)
    return values != values


def check_length(name: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {name} has {length} values for {n_rows} rows. "
            "Give one value a row."
        )


@contextlib.contextmanager
def rows_counted_from(first_row: int | None) -> Iterator[None]:
    """Around work on a part of X: make a message's "row 3" count from the start of all of it."""

    def renumber(match: re.Match[str]) -> str:
        row = int(match[1])
        return f"row {row} of a partition" if first_row is None else f"row {first_row + row}"

    try:
        yield
    except ValueError as error:
        error.args = (re.sub(r"\brow (\d+)", renumber, str(error)),)
        raise


def as_array(values: Any) -> np.ndarray:
    """`np.asarray`, but it keeps the nulls of an Arrow dictionary, and gives strings as objects."""
    kind = getattr(getattr(values, "dtype", None), "pyarrow_dtype", getattr(values, "type", None))
    if hasattr(kind, "index_type"):
        decoded = values.to_pylist() if hasattr(values, "to_pylist") else values.tolist()
        return np.fromiter(decoded, object, len(decoded))
    array = np.asarray(values)
    return array.astype(object) if array.dtype.kind == "T" else array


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
    """The weights of some of the rows, which may all be zero."""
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
    """As `read_labels`, for some of the rows, which cannot show whether they are classes."""
    labels, codes = _number_distinct("y", _read_column("y", y, n_rows))
    blank = [isinstance(label, str | bytes) and not label.strip() for label in labels.tolist()]
    if any(blank):
        raise ValueError(
            f"Input y contains a blank label, first in row {np.array(blank)[codes].argmax()}, "
            "which is a missing target. Drop those rows or fill them in."
        )
    return labels, codes


def accuracy(y: ArrayLike, predicted: np.ndarray, sample_weight: ArrayLike | None) -> float:
    """For labels of any type, of which scikit-learn's `accuracy_score` takes only some."""
    labels, codes = distinct_labels(y, len(predicted))
    if isinstance(labels[0], str) != isinstance(predicted[0], str):
        raise ValueError(
            f"y has labels such as {labels[0]!r}, but the classes are such as {predicted[0]!r}. "
            "Convert y to their type."
        )
    weights = read_weights(sample_weight, len(predicted))
    return float(np.average(labels[codes] == predicted, weights=weights))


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
