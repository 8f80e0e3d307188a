"""The frame whose columns a Dask expression selects, and computing that frame only once."""

from collections.abc import Callable, Sequence

import dask.dataframe as dd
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
from dask.utils import methodcaller

from consensio.dask.blocks import Frame, Part

#: The `token` of a `map_partitions` whose function keeps every row in its place.
ROW_WISE = "consensio-row-wise"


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
