"""Blocks of whole rows: cutting a table into them, joining them, and running work on one.

The second half reads Dask's expression graphs. It finds the step that fixes a frame's row order
(`source_of`), and maps a function over frames that share that step (`map_together`).
"""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import dask
import dask.array as da
import dask.dataframe as dd
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from dask.core import flatten
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._categorical import Categorize
from dask.dataframe.dask_expr._dummies import GetDummies
from dask.dataframe.dask_expr._expr import (
    Binop,
    Elemwise,
    Expr,
    MapPartitions,
    Projection,
    UFuncElemwise,
)
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed
from dask.utils import methodcaller
from numpy.typing import ArrayLike
from scipy import sparse

from consensio._core.inputs import Table, rows_counted_from
from consensio._core.threads import one_thread, serial_blas

Frame: TypeAlias = dd.DataFrame | dd.Series
Collection: TypeAlias = da.Array | Frame
#: Rows in memory. A frame of another library, such as polars, may take the place of a pandas one.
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
#: The `token` of a `map_partitions` whose function keeps every row in its place.
ROW_WISE = "consensio-row-wise"


def is_frame(X: object) -> bool:
    return isinstance(X, dd.DataFrame | dd.Series)


def is_pandas(X: object) -> bool:
    return isinstance(X, pd.DataFrame | pd.Series)


def by_rows(X: Table) -> Collection | Part:
    """X as a frame, or as a Dask array whose chunks are whole rows."""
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
    """One delayed object for each block of `values`, which must come from `by_rows`."""
    if isinstance(values, da.Array):
        # The graph is not optimised, since that would drop its futures and so the persisted blocks.
        return list(flatten(values.to_delayed(optimize_graph=False).tolist()))
    if isinstance(values, dd.DataFrame | dd.Series):
        # Only `simplify` is run, since `optimize` fuses partitions depending on the columns read.
        return values.simplify().to_delayed(optimize_graph=False)
    # The frame is sliced here, since `from_pandas` would turn dates and other objects into strings.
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
    """Concatenate blocks by rows."""
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    if is_pandas(parts[0]):
        return concat(list(parts))  # Unlike pandas, it unites the categories.
    if hasattr(parts[0], "columns"):
        frames: list[nw.DataFrame[Table]] = [nw.from_native(part) for part in parts]
        return nw.concat(frames).to_native()
    return np.concatenate(parts)


def run_on_block(work: Callable[[], Result], first_row: int | None) -> Result:
    """Run `work` on one thread, as Dask supplies the parallelism. Errors give row numbers in X."""
    with one_thread(), serial_blas, rows_counted_from(first_row):
        return work()


def source_of(expression: Expr) -> Expr:
    """The latest step that may read, drop or move rows. All later ones work row by row.

    Dask's own `are_co_aligned` is weaker: it also looks through filters and users' functions.
    """
    while _is_row_wise(expression):
        inputs = expression.dependencies()
        if isinstance(expression, Binop | UFuncElemwise):
            # pandas joins the operands by their indexes, and broadcasts those with fewer axes.
            inputs = [one for one in inputs if one.ndim == expression.ndim]
            if len(inputs) != 1:
                sources = {source._name: source for source in map(source_of, inputs)}
                return sources.popitem()[1] if len(sources) == 1 else expression
        expression = inputs[0]
    return expression


def _is_row_wise(expression: Expr) -> bool:
    if type(expression) is MapPartitions:
        # Dask writes `frame.sum(axis=1)` and its like as a call of pandas' method.
        across = isinstance(expression.func, methodcaller) and expression.kwargs.get("axis") == 1
        return across or expression.token == ROW_WISE
    return isinstance(expression, Elemwise | UFuncElemwise | Categorize | GetDummies)


def map_together(
    function: Callable[..., object], frames: Sequence[Frame], *arguments: object, meta: object
) -> Frame:
    """`function(*parts, *arguments)` for frames with one source, which is computed only once.

    Dask's optimiser may give each frame a copy of the source with only its own columns, and two
    copies of a shuffle order their rows differently. It cannot see through `map_partitions`, so
    one is put after the source as a barrier, and the columns in use are selected before it.
    """
    source = new_collection(source_of(frames[0].expr))
    if any(frame.divisions != frames[0].divisions for frame in frames):
        # Dask would otherwise align them by their indexes.
        frames = [frame.clear_divisions() for frame in frames]
    mapped = dd.map_partitions(function, *frames, *arguments, meta=meta, enforce_metadata=False)
    token = f"barrier-{source._name}"
    query = mapped.expr.substitute(source.expr, _barrier(source, token)).simplify()
    barrier = next(one for one in query.find_operations(MapPartitions) if one.token == token)
    readers = [
        one for one in query.walk() if barrier._name in {step._name for step in one.dependencies()}
    ]
    if source.ndim == 2 and all(isinstance(one, Projection) for one in readers):
        read = {label for one in readers for label in one.columns}
        source = source[[label for label in source.columns if label in read]]
    return new_collection(query.substitute(barrier, _barrier(source, token)))


def _barrier(frame: Frame, token: str) -> Expr:
    return frame.map_partitions(
        _unchanged, meta=frame._meta, enforce_metadata=False, token=token
    ).expr


def _unchanged(part: Part) -> Part:
    return part
