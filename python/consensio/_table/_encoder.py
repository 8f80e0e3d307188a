"""The one step that takes a raw table to a finite matrix."""

from collections import Counter
from typing import Any, Self

import numpy as np
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.validation import validate_data

from consensio._core import Estimator, as_native, check_columns, count_rows
from consensio._table._columns import as_text, calendar, columns_of, read_column, read_table

# Rarer categories share one column, so that an identifier cannot explode the width.
_USUAL_CATEGORIES, _FEWEST_ROWS = 32, 2
# More are kept only if each has rows enough to learn from, and the indicators stay small.
_MOST_CATEGORIES, _AMPLE_ROWS, _MOST_CELLS = 200, 5, 10**7

_KINDS = {"f": "numbers", "M": "dates", "O": "text"}


class TableEncoder(Estimator):
    """Numbers stay, dates become calendar numbers, and text becomes indicators.

    A gap takes its column's median, and a column with gaps in training gains an indicator of them.
    An unseen category counts as a rare one.

    Attributes
    ----------
    sources_ : ndarray of shape (n_encoded,)
        The input column that each encoded column comes from.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        table = read_table(X)
        check_columns(self, X, reset=True)
        columns = [(name, _read(name, column)) for name, column in columns_of(table)]
        self._plans = [_plan(column) for _, column in columns]
        self._plain = all(plan["kind"] == "numbers" and not plan["gaps"] for plan in self._plans)
        blocks = [_encode(*column, plan) for column, plan in zip(columns, self._plans, strict=True)]
        self.sources_ = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return as_native(table if self._is_clean(table) else np.hstack(blocks))

    def transform(self, X: Any) -> np.ndarray:
        """A finite float64 matrix in C order, which may be `X` itself."""
        # The full checks would take most of the time of a one-row prediction.
        if self._is_as_in_fit(X) and self._is_clean(X):
            return as_native(X)
        table = read_table(X)
        check_columns(self, X, reset=False)
        if self._is_clean(table):
            return as_native(table)
        pairs = zip(columns_of(table), self._plans, strict=True)
        blocks = [_encode(name, _read(name, column), plan) for (name, column), plan in pairs]
        return as_native(np.hstack(blocks))

    def _is_as_in_fit(self, X: Any) -> bool:
        matrix = type(X) is np.ndarray and X.size > 0 and X.shape[1:] == (len(self._plans),)
        return matrix and not hasattr(self, "feature_names_in_")

    def _is_clean(self, table: Any) -> bool:
        numeric = isinstance(table, np.ndarray) and table.dtype.kind in "biuf"
        return self._plain and numeric and bool(np.isfinite(table).all())


def _read(name: Any, column: Any) -> np.ndarray:
    try:
        return read_column(column)
    except TypeError as error:
        raise TypeError(f"Cannot read column {name!r}: {error}. Drop it or flatten it.") from None


def _as_numbers(column: np.ndarray) -> np.ndarray:
    return calendar(column) if column.dtype.kind == "M" else column[:, None]


def _count_categories(column: np.ndarray) -> int:
    n_ample = sum(count >= _AMPLE_ROWS for count in Counter(column).values())
    return max(_USUAL_CATEGORIES, min(n_ample + 1, _MOST_CATEGORIES, _MOST_CELLS // len(column)))


def _plan(column: np.ndarray) -> dict[str, Any]:
    kind = _KINDS[column.dtype.kind]
    if kind == "text":
        encoder = OneHotEncoder(
            handle_unknown="infrequent_if_exist",
            min_frequency=_FEWEST_ROWS,
            max_categories=_count_categories(column),
            sparse_output=False,
        )
        encoder.set_output(transform="default").fit(column[:, None])
        # The second of two indicators says all that the first does.
        return {
            "kind": kind,
            "encoder": encoder,
            "skip": int(len(encoder.get_feature_names_out()) == 2),
        }
    values = _as_numbers(column)
    present = values[~np.isnan(values[:, 0])]
    if not len(present):
        return {"kind": "empty"}
    varies = present.min(axis=0) < present.max(axis=0)
    varies[0] = True
    medians = np.quantile(present[:, varies], 0.5, axis=0, method="lower")
    return {"kind": kind, "parts": varies, "medians": medians, "gaps": len(present) < len(values)}


def _encode(name: Any, column: np.ndarray, plan: dict[str, Any]) -> np.ndarray:
    if plan["kind"] == "empty":
        return np.zeros((count_rows(column), 1))
    if plan["kind"] == "text":
        text = column if column.dtype == object else as_text(column)
        return plan["encoder"].transform(text[:, None])[:, plan["skip"] :]
    values = _as_numbers(_of_kind(name, column, plan["kind"]))
    if np.isinf(values).any():
        raise ValueError(
            f"Column {name!r} contains infinity, first in row {np.isinf(values[:, 0]).argmax()}. "
            "Replace it with a finite value, or with NaN if it is unknown."
        )
    gaps = np.isnan(values[:, :1])
    if values.shape[1] > 1:
        values = values[:, plan["parts"]]
    if gaps.any():
        values = np.where(gaps, plan["medians"], values)
    return np.hstack([values, gaps]) if plan["gaps"] else values


def _of_kind(name: Any, column: np.ndarray, kind: str) -> np.ndarray:
    found = _KINDS[column.dtype.kind]
    if found == kind:
        return column
    # A batch in which a column is all gaps may give it any type.
    if (as_text(column) == as_text(np.array([None]))).all():
        return np.full(len(column), None, dtype="datetime64[s]" if kind == "dates" else float)
    raise ValueError(f"Column {name!r} held {kind} in fit and now holds {found}. Convert it back.")


class Encoded(TableEncoder):
    """Stands in for an encoder that has run already, as in the last step of a pipeline."""

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder, self.n_features_in_ = encoder, len(encoder.sources_)
        self.sources_ = np.arange(self.n_features_in_)

    def transform(self, X: Any) -> np.ndarray:
        return as_native(validate_data(self, X, reset=False))
