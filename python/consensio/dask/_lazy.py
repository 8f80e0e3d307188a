"""A fitted model's methods, applied to each partition when it is computed."""

import copy
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from consensio.dask import _blocks


def predict(model: Any, X: Any, *, inputs: Any = None) -> Any:
    """`model.predict` on every partition of a Dask array or frame, as a lazy Dask array.

    `model` is any fitted estimator or combiner of consensio, and `inputs` is for the combiners.

    Examples
    --------
    >>> import dask.array as da
    >>> from consensio import BregmanKMeans, dask
    >>> model = BregmanKMeans(2, init=[[0], [9]]).fit([[0], [1], [8], [9]])
    >>> dask.predict(model, da.from_array([[2], [7], [3]], chunks=2)).compute().tolist()
    [0, 1, 0]
    """
    return lazily(model.predict, X, inputs=inputs)


def predict_proba(model: Any, X: Any, *, inputs: Any = None) -> Any:
    """As `predict`, for `model.predict_proba`."""
    return lazily(model.predict_proba, X, inputs=inputs)


def transform(model: Any, X: Any) -> Any:
    """As `predict`, for `model.transform`."""
    return lazily(model.transform, X)


def lazily(method: Callable[..., Any], X: Any, empty: Any = None, /, **beside: Any) -> Any:
    """A lazy array for Dask input, and the bound `method`'s own result for any other.

    `empty` is its result for no rows, needed only if it is not one of the three above.
    """
    beside = {name: values for name, values in beside.items() if values is not None}
    if not dask.is_dask_collection(X):
        return method(X, **beside)
    model, name = method.__self__, method.__name__  # type: ignore[attr-defined]
    check_is_fitted(model)
    X = _blocks.by_rows(X)
    blocks = _blocks.blocks_of(X)
    lengths: Any = (np.nan,) * len(blocks) if _blocks.is_frame(X) else X.chunks[0]
    if beside:
        lengths = _blocks.block_lengths(X)
        beside = {k: _blocks.blocks_of(_blocks.cut_alike(k, v, lengths)) for k, v in beside.items()}
    empty = _empty_result(model, name, X) if empty is None else empty
    # The copy keeps a later fit from changing the result, and goes to each worker once.
    shared = dask.delayed(copy.copy(model), traverse=False)
    parts, first_row = [], 0
    for index, length in enumerate(lengths):
        task = dask.delayed(_apply)(
            shared,
            name,
            empty,
            None if np.isnan(first_row) else first_row,
            blocks[index],
            **{keyword: values[index] for keyword, values in beside.items()},
        )
        parts.append(da.from_delayed(task, (length, *empty.shape[1:]), meta=empty))
        first_row += length
    return da.concatenate(parts)


def _empty_result(model: Any, name: str, X: Any) -> np.ndarray:
    """The result for no rows. Probing with a row of zeros would break the positive divergences."""
    tags = get_tags(model)
    if name == "predict_proba":
        return np.empty((0, len(model.classes_)))
    if name == "transform":
        dtypes = set(X.dtypes) if _blocks.is_frame(X) else {X.dtype}
        kept = (
            dtypes == {np.dtype("float32")} and "float32" in tags.transformer_tags.preserves_dtype
        )
        return np.empty((0, len(model.get_feature_names_out())), "float32" if kept else "float64")
    if hasattr(model, "classes_"):
        return np.asarray(model.classes_)[:0]
    return np.empty(0, np.int32 if tags.estimator_type == "clusterer" else np.float64)


def _apply(
    model: Any, name: str, empty: np.ndarray, first_row: int | None, X: Any, **beside: Any
) -> np.ndarray:
    if not X.shape[0]:
        return empty
    result = _blocks.run_on_block(lambda: getattr(model, name)(X, **beside), first_row)
    return np.asarray(result, dtype=empty.dtype)
