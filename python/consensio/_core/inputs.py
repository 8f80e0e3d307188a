"""Rows and columns in the containers that users hold them in."""

import contextlib
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin
from sklearn.utils import check_array, indexable
from sklearn.utils.validation import validate_data

#: Rows as a user holds them: a data frame, an array, a list, or whatever their own experts read.
Table: TypeAlias = Any

_CURE = "Drop it or turn it into numbers: only numeric columns can be used here."


def count_rows(X: Table) -> int:
    try:
        return X.shape[0] if hasattr(X, "shape") else len(X)
    except (TypeError, IndexError):
        raise TypeError(f"Expected rows of data, got a {type(X).__name__}.") from None


def as_rows(X: Table) -> Table:
    """`X` in a container that `take_rows` can index. It keeps its own container if possible."""
    if type(X) in (np.ndarray, list) or nw.dependencies.is_pandas_dataframe(X):
        return X
    if isinstance(X, dict) and not sparse.issparse(X):
        raise TypeError("X is one dict. Pass a list with a dict for each row, or a data frame.")
    if isinstance(nw.from_native(X, pass_through=True), nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it first, or use consensio.dask.")
    return X if hasattr(X, "iloc") else indexable(X)[0]


def take_rows(X: Table, rows: np.ndarray) -> Table:
    """The given rows of X, in the same kind of container."""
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
    """X with Arrow's string views cast to plain strings, since Arrow cannot index the views."""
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
            X.isetitem(place, type(column.array)(column.array.__arrow_array__().cast(plain(kind))))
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
    # scikit-learn ignores column labels that are not strings, so their order is checked here.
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
    """Refuse a pandas object whose index is that of X in another order: rows pair by position."""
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
    """Renumber "row 3" in errors about a slice of X, so that it counts from the start of X."""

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


def read_matrix(
    X: Table, dtypes: Sequence[type] = (np.float64,), *, accept_sparse: bool = True
) -> np.ndarray | sparse.csr_array:
    """`X` in one of `dtypes`, with NaN allowed. A column of dates or text is refused by name."""
    frame = isinstance(X, np.ndarray) or nw.from_native(X, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        for name, dtype in frame.schema.items():
            if not (dtype.is_numeric() or dtype == nw.Boolean):
                _check_column(name, frame.get_column(name), dtype.is_temporal())
    try:
        return check_array(
            X, accept_sparse and "csr", dtype=list(dtypes), ensure_all_finite=False, input_name="X"
        )
    except (TypeError, ValueError):
        if isinstance(X, np.ndarray | list):
            _check_cells(np.asarray(X, dtype=object))
        raise


def _check_column(name: object, column: nw.Series, temporal: bool) -> None:
    if temporal:
        raise ValueError(f"Column {name!r} holds dates or times. {_CURE}")
    try:
        column.drop_nulls().to_numpy().astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} is not numeric ({error}). {_CURE}") from None


def _check_cells(cells: np.ndarray) -> None:
    for position, column in enumerate(cells.T if cells.ndim == 2 else []):
        try:
            column.astype(np.float64)
        except (TypeError, ValueError) as error:
            # Complex numbers keep the caller's ValueError, which scikit-learn's checks expect.
            if "complex" not in str(error):
                raise type(error)(f"Column {position} is not numeric ({error}). {_CURE}") from None
