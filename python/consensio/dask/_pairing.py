"""Keeping each row of X with its target, weight and group.

Two computations of one Dask frame may differ in the count and lengths of their partitions, and
after a shuffle in the order of their rows. So one task gives a block of X with all that belongs
to it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from consensio._core import Table, check_length
from consensio.dask._blocks import blocks_of, by_rows, cut_again, is_frame, is_pandas, known_lengths
from consensio.dask._scheduler import compute
from consensio.dask._types import Collection, Frame, Lengths, Part, PerRow

# Prefixes of the task keys that mark a shuffle on disk, and a peer-to-peer one.
_DISK_SHUFFLE, _PEER_SHUFFLE = "zpartd-", "shuffle-barrier-"


@dataclass(frozen=True)
class Paired:
    """Blocks of X and of the arrays that have an entry for each of its rows."""

    #: Each gives a dict of that block's "X" and arrays, all from one computation.
    blocks: list[Delayed]
    #: None where they are not known yet.
    lengths: Lengths | None
    #: Whether computing a block again costs a shuffle.
    shuffled: bool


def pair(X: Collection | Part, row_arrays: Mapping[str, PerRow]) -> Paired:
    """`X` is `by_rows`. Columns of one shuffle are cut alike, and the rest pair by position."""
    given = {"X": X} | {name: _as_collection(X, values) for name, values in row_arrays.items()}
    frames = {name: values for name, values in given.items() if _cut_alike(X, values)}
    blocks = _joint_blocks(frames) if frames else {}
    blocks |= {name: blocks_of(values) for name, values in given.items() if name not in frames}
    shuffles = _shuffles(blocks["X"])
    for name in row_arrays:
        if _shuffles(blocks[name]) != shuffles:
            raise _unpaired(name)
    lengths = known_lengths(X)
    if row_arrays and not (shuffles and len(frames) == len(given)):
        counts = _count_rows(given, blocks)
        lengths = counts["X"]
        for name in row_arrays:
            check_length(name, sum(counts[name]), sum(lengths))
            if counts[name] != lengths:
                blocks[name] = cut_again(blocks[name], counts[name], lengths)
    # Dask optimises a block that is passed in a list or by keyword, which drops its futures.
    join = dask.delayed(_checked)
    joined = [join(tuple(blocks), *parts) for parts in zip(*blocks.values(), strict=True)]
    return Paired(joined, lengths, bool(shuffles))


def in_memory(X: Table) -> Table:
    """For the methods that are not lazy, whose results have only their order to go by."""
    if not dask.is_dask_collection(X):
        return X
    if _shuffles(blocks_of(X)):
        raise ValueError(
            "This method's results have no index, and Dask does not fix the order of rows after "
            "a shuffle, merge or set_index. Pass X.compute(), or persist X first."
        )
    return compute(X)[0]


def _as_collection(X: Collection | Part, values: PerRow) -> Collection | Part:
    """A pandas object keeps its index beside a Dask frame, so that the two can be compared."""
    keeps = dask.is_dask_collection(values) or (is_frame(X) and is_pandas(values))
    return by_rows(values if keeps else np.asarray(values))


def _cut_alike(X: Frame, values: Frame) -> bool:
    return is_frame(X) and is_frame(values) and values.npartitions == X.npartitions


def _unpaired(name: str) -> ValueError:
    return ValueError(
        f"The rows of X and {name} cannot be paired, since Dask does not fix the order of rows "
        "after a shuffle, merge or set_index. Pass columns of one Dask frame, such as "
        "frame[columns] and frame['target']. To make arrays of them, persist that whole frame "
        "first; never persist X and y separately."
    )


def _joint_blocks(frames: dict[str, Frame]) -> dict[str, list[Delayed]]:
    """Optimised as one query, so that a shuffle is shared and unused columns are never read."""
    unaligned = [frame.clear_divisions() for frame in frames.values()]
    joint = dd.map_partitions(_as_tuple, *unaligned, meta={"X": float}, enforce_metadata=False)
    blocks = blocks_of(joint)
    if _shuffles(blocks):
        counts = {name: _count_shuffles(frame) for name, frame in frames.items()}
        # Pushing a filter or a projection down can give each branch a shuffle of its own.
        if len(_shuffles(blocks)) > counts["X"]:
            blocks = joint.to_delayed(optimize_graph=False)
        if len(_shuffles(blocks)) > counts["X"] or len(set(counts.values())) > 1:
            raise _unpaired(" and ".join(list(frames)[1:]))
    return {name: [block[place] for block in blocks] for place, name in enumerate(frames)}


def _as_tuple(*parts: Part) -> tuple[Part, ...]:
    return parts


def _count_shuffles(frame: Frame) -> int:
    return len(_shuffles(frame.to_delayed(optimize_graph=False)))


def _shuffles(blocks: list[Delayed]) -> set[str]:
    """The steps behind these blocks, all of one collection, that put rows in an arbitrary order."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in blocks[0].dask}
    # An array's peer-to-peer rechunk has a barrier too, and keeps the order.
    rechunked = any(name.startswith("rechunk-") for name in names)
    marks = (_DISK_SHUFFLE,) if rechunked else (_DISK_SHUFFLE, _PEER_SHUFFLE)
    return {name for name in names if name.startswith(marks)}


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
    """Catches what the graph does not show, such as a target that from_pandas did not sort."""
    block = dict(zip(names, parts, strict=True))
    X = block["X"]
    for name, values in block.items():
        if _length(values) != _length(X):
            raise _unpaired(name)
        if is_pandas(X) and is_pandas(values) and _in_other_order(X, values):
            raise ValueError(
                f"The rows of X and {name} cannot be paired, since their indexes are in "
                "different orders (from_pandas sorts by the index). Pass columns of one Dask "
                "frame, or make X with from_pandas(..., sort=False)."
            )
    return block


def _in_other_order(X: pd.DataFrame, values: pd.Series) -> bool:
    """Different labels alone are no sign, since each file of a set numbers its rows from 0."""
    if values.index.equals(X.index):
        return False
    same_rows = values.index.isin(X.index).all() and X.index.isin(values.index).all()
    return bool(same_rows or not values.index.is_monotonic_increasing)
