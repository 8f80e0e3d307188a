"""Blocks of whole rows: cutting a table into them, joining them, and working on one."""

import itertools
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import dask
import dask.array as da
import dask.dataframe as dd
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from dask.core import flatten
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed
from numpy.typing import ArrayLike
from scipy import sparse

from consensio._core.inputs import Table, rows_counted_from
from consensio._core.threads import one_thread, serial_blas

Frame: TypeAlias = dd.DataFrame | dd.Series
Collection: TypeAlias = da.Array | Frame
#: Rows in memory. A frame of another library, such as polars, may stand for one of pandas.
Part: TypeAlias = np.ndarray | sparse.csr_array | pd.DataFrame | pd.Series
#: Something with an entry for each row of X, such as targets or weights, or a column's name.
PerRow: TypeAlias = ArrayLike | Collection
#: A result for each row, which is lazy for Dask input.
Output: TypeAlias = np.ndarray | Collection
#: The number of rows in each block.
Lengths: TypeAlias = tuple[int, ...]
Result = TypeVar("Result")

# A frame in memory is cut into blocks of this many rows.
_BLOCK_ROWS = 250_000


def is_frame(X: object) -> bool:
    return isinstance(X, dd.DataFrame | dd.Series)


def is_pandas(X: object) -> bool:
    return isinstance(X, pd.DataFrame | pd.Series)


def by_rows(X: Table) -> Collection | Part:
    """A frame, or a Dask array whose chunks are whole rows."""
    if is_frame(X):
        return X
    frame = nw.from_native(X, pass_through=True, allow_series=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame of another library. Collect it, or pass a Dask frame.")
    if isinstance(frame, nw.DataFrame | nw.Series):
        return X
    if isinstance(X, list) and X and isinstance(X[0], dict):
        raise TypeError("consensio.dask fits arrays and frames. Make a frame of the dicts.")
    if sparse.issparse(X):
        X = da.from_array(X.tocsr(), asarray=False)
    elif not dask.is_dask_collection(X):
        X = np.asanyarray(X)
        # Dask cannot size the chunks of an array of objects, such as strings.
        X = da.from_array(X, chunks=_BLOCK_ROWS if X.dtype == object else "auto")
    if X.ndim == 0:
        raise TypeError("Expected rows of data, got a single value.")
    if np.isnan(X.shape[1:]).any():
        X = X.copy().compute_chunk_sizes()
    return X.rechunk(dict.fromkeys(range(1, X.ndim), -1))


def blocks_of(values: Collection | Part) -> list[Delayed]:
    """`values` is `by_rows`."""
    if isinstance(values, da.Array):
        # Optimising an array's graph drops its futures, and with them the persisted blocks.
        return list(flatten(values.to_delayed(optimize_graph=False).tolist()))
    if isinstance(values, dd.DataFrame | dd.Series):
        # The later stages of `optimize` fuse files, in a way that depends on the columns read.
        return values.simplify().to_delayed(optimize_graph=False)
    # `from_pandas` would turn dates and other objects into strings.
    return [
        dask.delayed(_slice(values, start, start + _BLOCK_ROWS), traverse=False)
        for start in range(0, len(values) or 1, _BLOCK_ROWS)
    ]


def known_lengths(values: Collection | Part) -> Lengths | None:
    if isinstance(values, da.Array) and not np.isnan(values.shape[0]):
        return values.chunks[0]
    return None


def cut_again(blocks: list[Delayed], old: Lengths, new: Lengths) -> list[Delayed]:
    """The same rows in blocks of the `new` lengths."""
    edges, cut = np.cumsum([0, *old]), []
    for start, stop in itertools.pairwise(np.cumsum([0, *new])):
        first = min(np.searchsorted(edges, start, "right") - 1, len(blocks) - 1)
        last = max(np.searchsorted(edges, stop), first + 1)
        pieces = [
            dask.delayed(_slice)(blocks[i], max(start - edges[i], 0), stop - edges[i])
            for i in range(first, last)
        ]
        cut.append(dask.delayed(stack)(*pieces))
    return cut


def _slice(part: Part, start: int, stop: int) -> Part:
    return getattr(part, "iloc", part)[start:stop]


def stack(*parts: Part) -> Part:
    """Blocks, one after another."""
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    if is_pandas(parts[0]):
        return concat(list(parts))  # Unlike pandas, it unites the categories.
    if hasattr(parts[0], "columns"):
        frames: list[nw.DataFrame[Table]] = [nw.from_native(part) for part in parts]
        return nw.concat(frames).to_native()
    return np.concatenate(parts)


def run_on_block(work: Callable[[], Result], first_row: int | None) -> Result:
    """Run on one thread, since Dask shares out the work. Errors number rows as all of X does."""
    with one_thread(), serial_blas, rows_counted_from(first_row):
        return work()
