"""Training rows on a cluster: passes that return merged statistics, and bounded samples."""

import numbers
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from consensio._core import aligned, check_largest_weight, read_row_weights, take_rows
from consensio.dask._blocks import block_lengths, blocks_of, by_rows, cut_alike, run_on_block

# Workers merge this many results at a time, so the driver never gets more.
_FAN_IN = 8
# Rows that take less of the workers' memory than this stay there between passes.
_KEPT_SHARE = 0.25


class Block(NamedTuple):
    """Consecutive rows as the user holds them. Only the weights have been checked."""

    first_row: int
    X: Any
    weights: np.ndarray | None
    #: Whatever else has one entry a row, such as `y`.
    beside: dict[str, Any]


class Partitions:
    """The non-empty blocks of X, each with its weights and its part of the arrays `beside` it."""

    def __init__(self, X: Any, sample_weight: Any = None, **beside: Any) -> None:
        X = by_rows(X)
        lengths = block_lengths(X)
        self.n_rows = sum(lengths)
        if not self.n_rows:
            raise ValueError("X has 0 samples, and needs a row at least.")
        if isinstance(sample_weight, numbers.Real):
            sample_weight = da.full(self.n_rows, sample_weight, chunks=(lengths,))
        given = {"sample_weight": sample_weight, **beside}
        parts = {"X": X} | {
            name: cut_alike(name, values, lengths)
            for name, values in given.items()
            if values is not None
        }
        if _fits_in_memory(self.n_rows * int(np.prod(X.shape[1:])) * 8):
            parts = {name: part.persist() for name, part in parts.items()}
        # The workers keep persisted blocks only while these are alive.
        self._parts = parts
        blocks = {name: blocks_of(part) for name, part in parts.items()}
        used = np.flatnonzero(lengths)
        self._blocks = [{name: blocks[name][index] for name in blocks} for index in used]
        self._lengths = np.array(lengths)[used]
        self._starts = np.cumsum(self._lengths) - self._lengths
        self.weighted, self._n_weighted_in = sample_weight is not None, self._lengths
        if self.weighted:
            counts, largest = zip(*self.reduce(_weigh), strict=True)
            check_largest_weight(max(largest))
            self._n_weighted_in = np.array(counts)
        #: How many rows have a positive weight.
        self.n_weighted = int(self._n_weighted_in.sum())

    def reduce(
        self,
        work: Callable[..., Any],
        *arguments: Any,
        merge: Callable[[Any, Any], Any] = operator.add,
    ) -> Any:
        """Call `work(block, *arguments)` where each block lives, and merge the results in order.

        The first block in order to fail gives the error.
        """
        return self._reduce(dict.fromkeys(range(len(self._blocks)), arguments), work, merge)

    def take(self, rows: Any) -> Block:
        """The given rows, in rising order, brought to the driver."""
        return self._gather(np.sort(rows), self._lengths, _pick)

    def sample(self, size: int, seed: int) -> Block:
        """At most `size` rows of positive weight, drawn alike however X is cut."""
        if self.n_weighted <= size:
            return self._gather(np.arange(self.n_weighted), self._n_weighted_in, _pick_weighted)
        drawn = np.random.default_rng(seed).choice(self.n_weighted, size, replace=False)
        return self._gather(np.sort(drawn), self._n_weighted_in, _pick_weighted)

    def _gather(self, positions: np.ndarray, counts: np.ndarray, pick: Any) -> Block:
        ends = np.cumsum(counts)
        shares = np.split(positions, np.searchsorted(positions, ends[:-1]))
        jobs = {i: (own - (ends[i] - counts[i]),) for i, own in enumerate(shares) if len(own)}
        picked = self._reduce(jobs, pick, operator.add)
        first = picked[0]
        return Block(
            0,
            _stack([block.X for block in picked]),
            None if first.weights is None else _stack([block.weights for block in picked]),
            {name: _stack([block.beside[name] for block in picked]) for name in first.beside},
        )

    def _reduce(self, jobs: dict[int, tuple[Any, ...]], work: Any, merge: Any) -> Any:
        results = [
            dask.delayed(partial(_attempt, work, arguments, int(self._starts[index])))(
                **self._blocks[index]
            )
            for index, arguments in jobs.items()
        ]
        while len(results) > _FAN_IN:
            groups = (results[i : i + _FAN_IN] for i in range(0, len(results), _FAN_IN))
            results = [dask.delayed(partial(_merge_all, merge))(*group) for group in groups]
        merged = _merge_all(merge, *dask.compute(*results))
        if isinstance(merged, Exception):
            raise merged
        return aligned(merged)


def _fits_in_memory(n_bytes: int) -> bool:
    try:
        client = distributed.get_client()
    except ValueError:
        return False
    return n_bytes < _KEPT_SHARE * client.scheduler_info()["total_memory"]


def _attempt(
    work: Any, arguments: Any, first_row: int, X: Any, sample_weight: Any = None, **beside: Any
) -> Any:
    """A fault in the data is a result, so that the earliest wins and not the quickest."""

    def read_and_work() -> Any:
        weights = sample_weight
        if weights is not None:
            weights = read_row_weights(weights, X.shape[0])
        return work(Block(first_row, X, weights, beside), *aligned(arguments))

    try:
        return run_on_block(read_and_work, first_row)
    except (TypeError, ValueError) as error:
        return error


def _merge_all(merge: Any, *results: Any) -> Any:
    errors = [result for result in results if isinstance(result, Exception)]
    return errors[0] if errors else reduce(merge, results)


def _weigh(block: Block) -> list[tuple[int, float]]:
    assert block.weights is not None
    return [(int(np.count_nonzero(block.weights)), block.weights.max())]


def _pick(block: Block, rows: np.ndarray) -> list[Block]:
    weights = None if block.weights is None else block.weights[rows]
    beside = {name: take_rows(values, rows) for name, values in block.beside.items()}
    return [Block(block.first_row, take_rows(block.X, rows), weights, beside)]


def _pick_weighted(block: Block, positions: np.ndarray) -> list[Block]:
    weights = block.weights
    return _pick(block, positions if weights is None else np.flatnonzero(weights)[positions])


def _stack(parts: list[Any]) -> Any:
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, format="csr")
    if hasattr(parts[0], "columns"):
        return nw.concat([nw.from_native(part) for part in parts]).to_native()
    return np.concatenate(parts)
