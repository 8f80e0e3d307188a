"""A fitted model's methods and scores, applied to each partition where it is."""

import copy
import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from consensio._core.inputs import Table
from consensio._core.numerics import center_and_spread
from consensio._core.targets import distinct_labels, read_target
from consensio.dask.blocks import (
    ROW_WISE,
    Collection,
    Output,
    Part,
    PerRow,
    by_rows,
    is_frame,
    map_together,
    run_on_block,
)
from consensio.dask.pairing import check_sources, fitted_columns, in_memory, pair, split_named
from consensio.dask.partitions import RowBlock, with_target


def predict(model: BaseEstimator, X: Table, *, inputs: PerRow | None = None) -> Output:
    """`model.predict` on every partition, computed lazily.

    A Dask array gives a Dask array, and a Dask frame gives a Series with its index. `model` is any
    fitted estimator or combiner of consensio, and `inputs` is for the combiners. With a frame,
    `inputs` is columns of the frame that X was selected from, or a list of names of X's columns.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio import BregmanKMeans, dask
    >>> model = BregmanKMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [9]])
    >>> dask.predict(model, da.from_array([[2], [7], [3]], chunks=2)).compute().tolist()
    [0, 1, 0]
    """
    return lazily(model.predict, X, inputs=inputs)


def predict_proba(model: BaseEstimator, X: Table, *, inputs: PerRow | None = None) -> Output:
    """As `predict`, for `model.predict_proba`. A frame's result has a column for each class."""
    return lazily(model.predict_proba, X, inputs=inputs)


def transform(model: BaseEstimator, X: Table) -> Output:
    """As `predict`, for `model.transform`. A frame's result has `get_feature_names_out`."""
    return lazily(model.transform, X)


@dataclass(frozen=True)
class _Method:
    model: BaseEstimator
    name: str
    #: The result for no rows, and the names of its columns.
    empty: np.ndarray
    columns: Sequence[object] | None
    options: dict[str, object]

    def on_block(self, first_row: int | None, X: Part, **row_arrays: Part) -> Part:
        result = self.empty
        if X.shape[0]:
            method, keywords = getattr(self.model, self.name), self.options | row_arrays
            result = np.asarray(
                run_on_block(lambda: method(X, **keywords), first_row), result.dtype
            )
        if not isinstance(X, pd.DataFrame | pd.Series):
            return result
        if result.ndim == 1:
            return pd.Series(result, X.index, name=self.name)
        return pd.DataFrame(result, X.index, self.columns)


def lazily(
    method: Callable[..., np.ndarray],
    X: Table,
    empty: np.ndarray | None = None,
    options: dict[str, object] | None = None,
    columns: Sequence[object] | None = None,
    /,
    **row_arrays: PerRow | None,
) -> Output:
    """A lazy result for Dask input, and the bound `method`'s own result for any other.

    `empty` is its result for no rows, needed only if the method is not `predict`, `predict_proba`
    or `transform`, and `columns` names that result's columns. `options` are keywords that all
    blocks share.
    """
    X, row_arrays = split_named(X, **row_arrays)
    if not dask.is_dask_collection(X):
        return method(X, **(options or {}), **row_arrays)
    assert isinstance(method, MethodType)
    check_is_fitted(method.__self__)
    X = by_rows(X)
    empty, columns = _empty_result(method, X) if empty is None else (empty, columns)
    # The copy keeps a later fit from changing the result, and goes to each worker once.
    call = _Method(copy.copy(method.__self__), method.__name__, empty, columns, options or {})
    shared = dask.delayed(call, traverse=False)
    if is_frame(X):
        meta = call.on_block(None, X._meta)
        # As part of X's own query, the result can be assigned to the frame that X came from.
        apply = partial(_on_partition, tuple(row_arrays))
        if not row_arrays:
            return X.map_partitions(
                apply, shared, meta=meta, enforce_metadata=False, token=ROW_WISE
            )
        check_sources(X, row_arrays)
        return map_together(apply, [X, *row_arrays.values()], shared, meta=meta)
    paired, parts, first_row = pair(X, row_arrays), [], 0
    for block, length in zip(paired.blocks, paired.lengths or X.chunks[0], strict=True):
        task = dask.delayed(_on_block)(block, shared, None if np.isnan(first_row) else first_row)
        parts.append(da.from_delayed(task, (length, *empty.shape[1:]), meta=empty))
        first_row += length
    return da.concatenate(parts)


def _on_partition(names: tuple[str, ...], X: Part, *others: Any) -> Part:
    *row_arrays, call = others
    return call.on_block(None, X, **dict(zip(names, row_arrays, strict=True)))


def _on_block(block: dict[str, Part], call: _Method, first_row: int | None) -> Part:
    return call.on_block(first_row, **block)


def _empty_result(method: MethodType, X: Collection) -> tuple[np.ndarray, list[object] | None]:
    """The method's result for no rows, and the names of its columns.

    Both come from the model's attributes, since a trial row of zeros is outside the domain of
    some divergences.
    """
    model: BaseEstimator = method.__self__
    tags = get_tags(model)
    if method.__name__ == "predict_proba":
        return np.empty((0, len(model.classes_))), list(model.classes_)
    if method.__name__ == "transform":
        dtypes = set(X.dtypes) if isinstance(X, dd.DataFrame) else {X.dtype}
        single = dtypes == {np.dtype("float32")}
        kept = single and "float32" in tags.transformer_tags.preserves_dtype
        names = list(model.get_feature_names_out())
        return np.empty((0, len(names)), "float32" if kept else "float64"), names
    if hasattr(model, "classes_"):
        return np.asarray(model.classes_)[:0], None
    return np.empty(0, np.int32 if tags.estimator_type == "clusterer" else np.float64), None


def lazy(method: Callable[..., np.ndarray]) -> Any:
    """An estimator's method that reads only its first argument, made lazy for Dask input."""

    @functools.wraps(method)
    def on_partitions(*arguments: Any, **options: Any) -> Output:
        self, X = inspect.signature(method).bind(*arguments, **options).args
        return lazily(MethodType(method, self), fitted_columns(self, X))

    return on_partitions


def computed(method: Callable[..., Any]) -> Any:
    """Wrap a method whose result has no index, so that Dask input is computed first."""

    @functools.wraps(method)
    def on_driver(*arguments: Any, **options: Any) -> Any:
        bound = inspect.signature(method).bind(*arguments, **options)
        self, X, *others = bound.args
        return method(self, in_memory(fitted_columns(self, X)), *others, **bound.kwargs)

    return on_driver


def r_squared(
    self: BaseEstimator, X: Table, y: PerRow, sample_weight: PerRow | None = None
) -> float:
    """R² by the law of total variance, in units of the largest spread to avoid overflow."""
    check_is_fitted(self)
    parts = np.array(with_target(X, y, sample_weight).reduce(_spreads, self))
    shares, unit = parts[:, 0] / parts[:, 0].sum(), parts[:, 2:].max() or 1.0
    between = center_and_spread(parts[:, 1], shares)[1]
    within, errors = shares @ (parts[:, 2:] / unit) ** 2
    variance = within + (between / unit) ** 2
    return float(1 - errors / variance if variance > 0 else errors == 0)


def _spreads(block: RowBlock, model: BaseEstimator) -> list[tuple[float, ...]]:
    """The weight, the target's mean and standard deviation, and the root mean squared error."""
    y, weights = read_target(block.row_arrays["y"], len(block.rows)), block.weights_or_ones
    errors = y - model.predict(block.X)
    if not (counted := weights > 0).any():
        return []
    means, spreads = center_and_spread(np.column_stack([y, errors])[counted], weights[counted])
    return [(weights.sum(), means[0], spreads[0], np.hypot(means[1], spreads[1]))]


def share_right(
    self: BaseEstimator, X: Table, y: PerRow, sample_weight: PerRow | None = None
) -> float:
    check_is_fitted(self)
    right, weight = with_target(X, y, sample_weight).reduce(_count_right, self)
    return float(right / weight)


def _count_right(block: RowBlock, model: BaseEstimator) -> np.ndarray:
    labels, codes = distinct_labels(block.row_arrays["y"], len(block.rows))
    weights = block.weights_or_ones
    return np.array([weights @ (model.predict(block.X) == labels[codes]), weights.sum()])
