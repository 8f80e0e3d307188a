"""Keeping each row of X with its target, weight and group.

Two computations of one Dask frame may differ in the count and lengths of their partitions, and
after a shuffle in the order of their rows. So whatever goes with a frame must come from the same
frame, and one task gives a block of X with all that belongs to it. Arrays pair by position.
"""

import numbers
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from sklearn.base import BaseEstimator

from consensio._core.inputs import Table, check_length, check_same_order
from consensio.dask.blocks import (
    Collection,
    Lengths,
    Part,
    PerRow,
    blocks_of,
    by_rows,
    cut_again,
    is_frame,
    is_pandas,
    known_lengths,
    map_together,
    source_of,
)
from consensio.dask.scheduler import compute

# Prefixes of the task keys that mark a shuffle: on disk, by tasks, or peer to peer.
_SHUFFLES = (
    "zpartd-",
    "simpleshuffle-",
    "taskshuffle-",
    "shuffle-transfer-",
    "hash-join-transfer-",
)
# The name of the layer that holds a frame's whole graph, under the array that is made from it.
_FROM_FRAME = re.compile(r"(^|-)(values|to_records)-[0-9a-f]+$")
# In a graph, one of these types replaces a task that has been computed.
_PERSISTED = distributed.Future | pd.DataFrame | pd.Series | np.ndarray


@dataclass(frozen=True)
class Paired:
    """Blocks of X and of the arrays that have an entry for each of its rows."""

    #: Each delayed object gives a dict of that block's "X" and arrays, all from one computation.
    blocks: list[Delayed]
    #: The blocks' lengths, or None if they are not known yet.
    lengths: Lengths | None
    #: Whether computing a block again costs a shuffle.
    shuffled: bool


def split_named(X: Table, **row_arrays: PerRow | None) -> tuple[Table, dict[str, PerRow]]:
    """X without the columns that the arguments name, and the arguments that are not None."""
    found = {name: values for name, values in row_arrays.items() if values is not None}
    if not found or not (labels := _column_labels(X)):
        return X, found
    named = []
    for name, values in found.items():
        if not (wanted := _labels_in(name, values, labels)):
            continue
        if missing := [label for label in wanted if label not in labels]:
            raise ValueError(
                f"{name}={values!r} names a column, but X has no column {missing[0]!r}. Pass a "
                "frame that has it."
            )
        found[name] = _select(X, wanted) if name == "inputs" else X[values]
        named += wanted
    return _select(X, [one for one in labels if one not in named]) if named else X, found


def _labels_in(name: str, values: object, labels: list[Hashable]) -> list[object]:
    """The columns that an argument names. A number as `sample_weight` is every row's weight."""
    if name == "sample_weight" and isinstance(values, numbers.Real):
        return []
    if name == "inputs" and isinstance(values, list) and all(map(pd.api.types.is_scalar, values)):
        return values
    # A MultiIndex labels its columns with tuples.
    is_label = pd.api.types.is_scalar(values) or (isinstance(values, tuple) and values in labels)
    return [values] if is_label else []


def fitted_columns(model: BaseEstimator, X: Table) -> Table:
    """X without further columns, such as those that named the target or the weights in `fit`."""
    fitted = list(getattr(model, "feature_names_in_", ()))
    return _select(X, fitted) if fitted and set(fitted) < set(_column_labels(X)) else X


def _column_labels(X: Table) -> list[Hashable]:
    if isinstance(X, dd.DataFrame | pd.DataFrame):
        return list(X.columns)
    frame = None if dask.is_dask_collection(X) else nw.from_native(X, pass_through=True)
    return list(frame.columns) if isinstance(frame, nw.DataFrame) else []


def _select(X: Table, labels: list) -> Table:
    if is_frame(X) or is_pandas(X):
        return X[labels]
    return nw.from_native(X).select(labels).to_native()


def pair(X: Collection | Part, row_arrays: Mapping[str, PerRow]) -> Paired:
    """Pair each block of X, which must come from `by_rows`, with its rows of the other arrays."""
    check_sources(X, row_arrays)
    if not is_frame(X):
        return _pair_by_position(X, row_arrays)
    join = partial(_checked, ("X", *row_arrays))
    blocks = blocks_of(map_together(join, [X, *row_arrays.values()], meta={"X": float}))
    return Paired(blocks, None, bool(_shuffles(blocks)))


def check_sources(X: Collection | Part, row_arrays: Mapping[str, PerRow]) -> None:
    for name, values in row_arrays.items():
        if _source_name(values) != _source_name(X):
            raise ValueError(
                f"The rows of X and {name} cannot be paired, since they are not columns of one "
                "Dask frame, and Dask may order each differently. Put both in one frame, and "
                "filter, shuffle, map or persist that whole frame. Then pass frame[columns] and "
                f"frame[column], or give {name} as the name of a column of X."
            )


def _source_name(values: PerRow) -> str | None:
    return source_of(values.expr)._name if isinstance(values, dd.DataFrame | dd.Series) else None


def _pair_by_position(X: Collection | Part, row_arrays: Mapping[str, PerRow]) -> Paired:
    if not dask.is_dask_collection(X):
        check_same_order(X, **row_arrays)
    given = {"X": X} | {
        name: by_rows(values if dask.is_dask_collection(values) else np.asarray(values))
        for name, values in row_arrays.items()
    }
    blocks = {name: blocks_of(values) for name, values in given.items()}
    for name in row_arrays:
        if _row_order(given[name]) != _row_order(X):
            raise ValueError(
                f"The rows of X and {name} cannot be paired, since an array that is made from a "
                "Dask frame has that frame's order, which the other may not share. Pass columns "
                "of one Dask frame, or persist that whole frame and make both arrays from it."
            )
    lengths = known_lengths(X)
    if row_arrays:
        counts = _count_rows(given, blocks)
        lengths = counts["X"]
        for name in row_arrays:
            check_length(name, sum(counts[name]), sum(lengths))
            if counts[name] != lengths:
                blocks[name] = cut_again(blocks[name], counts[name], lengths)
    # Blocks are passed positionally. In a list or by keyword, Dask would optimise their graphs and
    # drop their futures.
    join = dask.delayed(_checked)
    joined = [join(tuple(blocks), *parts) for parts in zip(*blocks.values(), strict=True)]
    return Paired(joined, lengths, bool(_shuffles(blocks["X"])))


def in_memory(X: Table) -> Table:
    """Compute X for a method that is not lazy. Its result has no index, so a shuffle is refused."""
    if not dask.is_dask_collection(X):
        return X
    if _shuffles(blocks_of(X)):
        raise ValueError(
            "This method's results have no index, and Dask does not fix the order of rows after "
            "a shuffle, merge or set_index. Pass X.compute(), or persist X first."
        )
    return compute(X)[0]


def _row_order(values: Collection | Part) -> set[str] | None:
    """The shuffles and persisted data behind an array that is made from a frame. Otherwise None."""
    layers = values.dask.layers if isinstance(values, da.Array) else {}
    if not (frames := [layer for name, layer in layers.items() if _FROM_FRAME.search(name)]):
        return None
    return {
        _step_name(key)
        for layer in frames
        for key, task in layer.items()
        if _step_name(key).startswith(_SHUFFLES) or isinstance(task, _PERSISTED)
    }


def _step_name(key: object) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _shuffles(blocks: list[Delayed]) -> set[str]:
    """The names of the shuffle steps in the blocks' graph. The blocks are of one collection."""
    return {name for name in map(_step_name, blocks[0].dask) if name.startswith(_SHUFFLES)}


def _count_rows(
    given: dict[str, Collection | Part], blocks: dict[str, list[Delayed]]
) -> dict[str, Lengths]:
    """The lengths of each array's blocks. Those that Dask does not know take one pass in all."""
    length = dask.delayed(_length)
    wanted = {name: known_lengths(given[name]) or list(map(length, blocks[name])) for name in given}
    return {name: tuple(lengths) for name, lengths in compute(wanted)[0].items()}


def _length(part: Part) -> int:
    return part.shape[0]


def _checked(names: tuple[str, ...], *parts: Part) -> dict[str, Part]:
    """Name a block's parts and check their lengths, since an array's stated chunks may be wrong."""
    block = dict(zip(names, parts, strict=True))
    for name, values in block.items():
        if _length(values) != _length(block["X"]):
            raise ValueError(
                f"X and {name} have different numbers of rows in a partition. Persist them before "
                "the fit, and call compute_chunk_sizes() on arrays."
            )
    return block
