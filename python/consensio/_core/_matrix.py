"""Reading a matrix for the estimators that take numbers only."""

from collections.abc import Sequence

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from consensio._core._validation import Table

_CURE = "Drop it or turn it into numbers: only numeric columns can be used here."


def read_matrix(
    X: Table, dtypes: Sequence[type] = (np.float64,), *, accept_sparse: bool = True
) -> np.ndarray | sparse.csr_array:
    """`X` in one of `dtypes`, NaN and all. A column of dates or text is refused by its name."""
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
            # scikit-learn's checks expect a ValueError for complex numbers.
            if "complex" not in str(error):
                raise type(error)(f"Column {position} is not numeric ({error}). {_CURE}") from None
