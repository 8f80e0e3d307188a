"""Cutting Dask arrays and frames into blocks of whole rows, and working on one block."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from consensio._core import check_length, one_thread, rows_counted_from, serial_blas


def is_frame(X: Any) -> bool:
    return dask.is_dask_collection(X) and hasattr(X, "map_partitions")


def by_rows(X: Any) -> Any:
    """A Dask frame, or a Dask array whose chunks are whole rows."""
    if is_frame(X):
        return X
    if hasattr(X, "iloc"):
        from dask import dataframe

        return dataframe.from_pandas(X, sort=False)
    X = da.from_array(X.tocsr(), asarray=False) if sparse.issparse(X) else da.asarray(X)
    if X.ndim == 0:
        raise TypeError("Expected rows of data, got a single value.")
    if np.isnan(X.shape[1:]).any():
        X = measured(X)
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


def measured(X: da.Array) -> da.Array:
    """`X` with known chunk sizes. Dask finds them in place, so the user's array is copied."""
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def block_lengths(X: Any) -> tuple[int, ...]:
    """The rows in each block, which takes a pass over `X` if Dask does not know them."""
    lengths = X.map_partitions(len).compute() if is_frame(X) else measured(X).chunks[0]
    return tuple(map(int, lengths))


def blocks_of(X: Any) -> list[Any]:
    # Optimising an array's graph drops its futures, and with them the workers' persisted blocks.
    return list(X.to_delayed() if is_frame(X) else X.to_delayed(optimize_graph=False).ravel())


def cut_alike(name: str, values: Any, lengths: tuple[int, ...]) -> Any:
    """`values`, with one entry a row of X, in blocks of those lengths."""
    if is_frame(values):
        if block_lengths(values) == lengths:
            return values
        values = values.to_dask_array(lengths=True)
    values = measured(by_rows(values if dask.is_dask_collection(values) else np.asarray(values)))
    check_length(name, len(values), sum(lengths))
    return values.rechunk({0: lengths})


def run_on_block(work: Callable[[], Any], first_row: int | None) -> Any:
    """Run on one thread, as Dask does the sharing out. Errors number rows as all of X does."""
    with one_thread(), serial_blas, rows_counted_from(first_row):
        return work()
