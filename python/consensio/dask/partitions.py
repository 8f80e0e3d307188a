"""Training rows on a cluster: passes that return merged statistics, and bounded samples."""

import numbers
import operator
import pickle
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

import cloudpickle
import dask
import distributed
import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from consensio._core.estimator import aligned
from consensio._core.inputs import Table, take_rows
from consensio._core.targets import check_largest_weight, read_row_weights, read_target
from consensio.dask.blocks import (
    Lengths,
    Part,
    PerRow,
    Result,
    by_rows,
    known_lengths,
    run_on_block,
    stack,
)
from consensio.dask.pairing import pair, split_named
from consensio.dask.scheduler import compute, current_client

Merge = Callable[[Result, Result], Result]
#: A block's result, the error that its data raised, or None if it has no rows.
Attempt: TypeAlias = Result | Exception | None

# Workers merge this many results at a time, so the driver never gets more.
_FAN_IN = 8
# Rows that take less than this share of the memory are kept there between passes.
_KEPT_SHARE = 0.25
# Large arguments are sent in pieces of this size, since Dask warns of a graph over 10 MB.
_PIECE_BYTES = 2**22


class NoRowsError(ValueError):
    """X is empty."""


class RowBlock(NamedTuple):
    """Consecutive rows as the user holds them. Only the weights have been checked."""

    X: Part
    weights: np.ndarray | None
    #: Whatever else has one entry a row, such as `y`.
    row_arrays: dict[str, Part]
    #: The rows' positions in all of X.
    rows: np.ndarray | range

    @property
    def weights_or_ones(self) -> np.ndarray:
        return np.ones(len(self.rows)) if self.weights is None else self.weights


class Partitions:
    """The non-empty blocks of X, each with its weights and its part of the `row_arrays`.

    A block that is computed again may hold its rows in another order, or even other rows.
    """

    def __init__(
        self, X: Table, sample_weight: PerRow | None = None, **row_arrays: PerRow | None
    ) -> None:
        self.weighted = sample_weight is not None
        self._common_weight = sample_weight if isinstance(sample_weight, numbers.Real) else None
        if self._common_weight is None:
            row_arrays = {**row_arrays, "sample_weight": sample_weight}
        X, given = split_named(by_rows(X), **row_arrays)
        paired = pair(X, given)
        self.client, blocks = current_client(), paired.blocks
        self.n_columns = int(np.prod(X.shape[1:]))
        lengths = paired.lengths
        #: Whether the blocks are persisted between passes. On a cluster, shuffled ones always are,
        #: since shuffling in every pass costs more than spilling to disk.
        self.kept = bool(self.client and paired.shuffled)
        if not self.kept:
            lengths, n_bytes = _measure(blocks, lengths)
            self.kept = n_bytes < _KEPT_SHARE * _total_memory(self.client)
        if self.kept:
            blocks = _keep(self.client, blocks)
            lengths = known_lengths(X) or _measure(blocks, None)[0]
        assert lengths is not None
        self.n_rows, used = sum(lengths), np.flatnonzero(lengths)
        if not self.n_rows:
            raise NoRowsError("X has 0 samples, and needs a row at least.")
        self._blocks = [blocks[index] for index in used]
        self._n_weighted_in = self.lengths = np.array(lengths)[used]
        self.starts = np.cumsum(self.lengths) - self.lengths
        if self.weighted:
            self._n_weighted_in = np.zeros_like(self.lengths)
            firsts, counts, largest = zip(*self.reduce(_weigh), strict=True)
            check_largest_weight(max(largest))
            self._n_weighted_in[np.searchsorted(self.starts, firsts)] = counts
        #: How many rows have a positive weight.
        self.n_weighted = int(self._n_weighted_in.sum())

    def task(self, index: int, work: Delayed | Callable, wrap: Callable = operator.call) -> Delayed:
        """A task that runs `work` on one block. An error in the data is returned, not raised.

        An empty block gives None. The task is `wrap(function, *inputs)`.
        """
        reading = _Reading(int(self.starts[index]), self._common_weight)
        return dask.delayed(partial(wrap, reading.attempt), pure=False)(self._blocks[index], work)

    def share(self, work: Callable[..., object], *arguments: object) -> Delayed | Callable:
        """Bind `arguments` to `work` for `task`, so that large ones go to each worker only once."""
        bound = partial(_call, work, arguments)
        if self.client is None or len(payload := cloudpickle.dumps(bound)) < _PIECE_BYTES / 16:
            return bound
        pieces = [
            self.client.submit(bytes, payload[start : start + _PIECE_BYTES], pure=False)
            for start in range(0, len(payload), _PIECE_BYTES)
        ]
        return dask.delayed(_unpickle)(*pieces)

    def reduce(
        self,
        work: Callable[..., Result],
        *arguments: object,
        merge: Merge[Result] = operator.add,
        bulky: bool = False,
    ) -> Result:
        """Call `work(block, *arguments)` where each block lives, and merge the results in order.

        The first block in order to fail gives the error. If the results are `bulky`, the workers
        merge them all, and the driver gets only one.
        """
        shared = self.share(work, *arguments)
        tasks = [self.task(index, shared) for index in range(len(self._blocks))]
        return _merged(tasks, merge, 1 if bulky else _FAN_IN)

    def take(self, rows: np.ndarray | list[int]) -> RowBlock:
        """The given rows, in rising order, brought to the driver."""
        return self._gather(np.sort(rows), self.lengths, _pick)

    def draw(self, size: int, seed: int) -> np.ndarray:
        """At most `size` rising positions among the rows of positive weight."""
        if self.n_weighted <= size:
            return np.arange(self.n_weighted)
        return np.sort(np.random.default_rng(seed).choice(self.n_weighted, size, replace=False))

    def take_weighted(
        self, positions: np.ndarray, prepare: Callable[[RowBlock], RowBlock] = lambda block: block
    ) -> RowBlock:
        """As `take`, for positions from `draw`. The rows are taken from `prepare(block)`."""
        return self._gather(positions, self._n_weighted_in, partial(_pick_weighted, prepare))

    def sample(self, size: int, seed: int) -> RowBlock:
        """Sample at most `size` rows of positive weight. The partitioning does not affect which."""
        return self.take_weighted(self.draw(size, seed))

    def _gather(self, positions: np.ndarray, counts: np.ndarray, pick: Callable) -> RowBlock:
        ends = np.cumsum(counts)
        tasks = [
            self.task(index, partial(_call, pick, (own - (ends[index] - counts[index]),)))
            for index, own in enumerate(np.split(positions, np.searchsorted(positions, ends[:-1])))
            if len(own)
        ]
        tables, weights, row_arrays, rows = zip(*_merged(tasks, operator.add, _FAN_IN), strict=True)
        return RowBlock(
            stack(*tables),
            None if weights[0] is None else np.concatenate(weights),
            {name: stack(*(own[name] for own in row_arrays)) for name in row_arrays[0]},
            np.concatenate(rows),
        )


def with_target(
    X: Table, y: PerRow, sample_weight: PerRow | None, groups: PerRow | None = None
) -> Partitions:
    if y is None:
        read_target(y, 0)  # This raises the same error as a local fit.
    return Partitions(X, sample_weight, y=y, groups=groups)


def _total_memory(client: distributed.Client | None) -> int:
    # Without a client, or if the workers have no memory limit, this machine's memory is used.
    return (client and client.scheduler_info()["total_memory"]) or distributed.system.MEMORY_LIMIT


def _measure(blocks: list[Delayed], lengths: Lengths | None) -> tuple[Lengths, float]:
    """The blocks' lengths and total bytes. With known lengths, one block gives an estimate."""
    if lengths is None:
        lengths, sizes = zip(*compute(*map(dask.delayed(_size), blocks)), strict=True)
        return lengths, sum(sizes)
    length, size = compute(dask.delayed(_size)(blocks[np.argmax(lengths)]))[0]
    return lengths, size * sum(lengths) / max(length, 1)


def _size(parts: dict[str, Part]) -> tuple[int, int]:
    return parts["X"].shape[0], sum(map(sizeof, parts.values()))


def _keep(client: distributed.Client | None, blocks: list[Delayed]) -> list[Delayed]:
    if client:
        return client.persist(blocks)
    return [dask.delayed(parts, traverse=False) for parts in compute(*blocks)]


def _call(work: Callable[..., Result], arguments: tuple[object, ...], block: object) -> Result:
    return work(block, *aligned(arguments))


def _unpickle(*pieces: bytes) -> object:
    return pickle.loads(b"".join(pieces))


class _Reading(NamedTuple):
    first_row: int
    common_weight: numbers.Real | None

    def attempt(self, parts: dict[str, Part], work: Callable[[RowBlock], object]) -> object:
        def read_and_work() -> object:
            row_arrays = dict(parts)
            X, weights = row_arrays.pop("X"), row_arrays.pop("sample_weight", None)
            if not (n_rows := X.shape[0]):
                return None
            if self.common_weight is not None:
                weights = np.full(n_rows, self.common_weight)
            weights = None if weights is None else read_row_weights(weights, n_rows)
            block = RowBlock(X, weights, row_arrays, range(self.first_row, self.first_row + n_rows))
            return work(block)

        return attempt(read_and_work, self.first_row)


def attempt(work: Callable[[], Result], first_row: int) -> Result | Exception:
    """Run `work`, and return any data error, so that the earliest block's error is raised."""
    try:
        return run_on_block(work, first_row)
    except (TypeError, ValueError) as error:
        return error


def merge_attempts(merge: Merge[Result], *results: Attempt[Result]) -> Attempt[Result]:
    found = []
    for result in results:
        if isinstance(result, Exception):
            return result
        if result is not None:
            found.append(result)
    return reduce(merge, found) if found else None


def _merged(tasks: list[Delayed], merge: Merge[Result], most_returned: int) -> Result:
    while len(tasks) > most_returned:
        groups = (tasks[start : start + _FAN_IN] for start in range(0, len(tasks), _FAN_IN))
        tasks = [dask.delayed(partial(merge_attempts, merge))(*group) for group in groups]
    return outcome(merge_attempts(merge, *compute(*tasks)))


def outcome(merged: Attempt[Result]) -> Result:
    if isinstance(merged, Exception):
        raise merged
    if merged is None:
        raise ValueError("X gave other rows when it was computed again. Persist it first.")
    return aligned(merged)


def _weigh(block: RowBlock) -> list[tuple[int, int, float]]:
    assert block.weights is not None
    return [(block.rows[0], int(np.count_nonzero(block.weights)), block.weights.max())]


def _pick(block: RowBlock, rows: np.ndarray) -> list[RowBlock]:
    rows = rows[rows < len(block.rows)]
    weights = None if block.weights is None else block.weights[rows]
    row_arrays = {name: take_rows(values, rows) for name, values in block.row_arrays.items()}
    return [RowBlock(take_rows(block.X, rows), weights, row_arrays, block.rows[0] + rows)]


def _pick_weighted(
    prepare: Callable[[RowBlock], RowBlock], block: RowBlock, positions: np.ndarray
) -> list[RowBlock]:
    block = prepare(block)
    if block.weights is None:
        return _pick(block, positions)
    weighted = np.flatnonzero(block.weights)
    return _pick(block, weighted[positions[positions < len(weighted)]])
