"""Levels and target statistics from all the rows of a table that is spread over a cluster.

The encoder is fitted to a sample, but gets level counts and target sums from the `Population`.
A row's fold is fixed by a hash, so its statistics exclude its own target wherever it is encoded.
"""

import numbers
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import numpy as np
from scipy import special

from consensio._data.blocks import FittedBlock, level_names, levels_named, merge_spellings
from consensio._data.duplicates import float_bits, hash_step
from consensio._data.statistics import PRIOR_ROWS, noise_size
from consensio._data.target import Target
from consensio._model.blocks import Batch, Block
from consensio._model.categories import Levels, Statistics, level_keys
from consensio._parsing.column import STRINGS, Column, as_text
from consensio._parsing.spelling import tidy_value

_Result = TypeVar("_Result")
Sources = tuple[int, ...]

# The limits on a column's levels, of which the commonest are kept, and on the sums of one pass.
_MAX_LEVELS, _MAX_SUMS = 250_000, 6_000_000


@dataclass(frozen=True, kw_only=True)
class FoldedBatch(Batch):
    """Training rows, with each one's fold and a hash that seeds its noise."""

    folds: np.ndarray
    hashes: np.ndarray

    def take(self, rows: slice) -> "FoldedBatch":
        columns = {position: column.take(rows) for position, column in self.columns.items()}
        weights = None if self.weights is None else self.weights[rows]
        return FoldedBatch(
            columns, self.warn, weights, folds=self.folds[rows], hashes=self.hashes[rows]
        )


class Reduce(Protocol):
    """Merges `work(batch, y)` over the partitions, whose batches have `folds` and `weights`."""

    def __call__(
        self,
        work: Callable[[FoldedBatch, np.ndarray], _Result],
        merge: Callable[[_Result, _Result], _Result],
    ) -> _Result: ...


def rehash(hashes: np.ndarray, values: np.ndarray | int) -> np.ndarray:
    """Two rounds of `hash_step`, after which every bit depends on all those of both arguments."""
    return hash_step(hash_step(hashes, values), 0)


def hash_rows(columns: Iterable[Column]) -> np.ndarray:
    """Hash each row. Equal rows get equal hashes in any partition and process."""
    hashes = np.zeros(1, np.uint64)
    for column in columns:
        hashes = rehash(hashes, column.per_row(_value_bits(column.values)))
    return hashes


def _value_bits(values: np.ndarray) -> np.ndarray:
    """64 bits to hash for each value. 7 and 7.0 agree, since NaN turns integers into floats."""
    if values.dtype == object:
        return np.array([_object_bits(value) for value in values], np.uint64)
    if values.dtype.kind in "mM":
        return values.view(np.uint64)
    bits = float_bits(values)
    if values.dtype.kind in "iu":
        return np.where(np.abs(values.astype(float)) < 2**53, bits, values.astype(np.uint64))
    return bits


def _object_bits(value: object) -> int:
    if isinstance(value, numbers.Real) and (values := np.array([value])).dtype != object:
        return int(_value_bits(values)[0])
    return zlib.crc32(ascii(as_text(value)).encode())


@dataclass(frozen=True)
class _Sums:
    keys: np.ndarray
    #: (keys, folds, 1 + outputs): Σ w, and then Σ w y.
    cells: np.ndarray

    def largest(self, most: int) -> "_Sums":
        if len(self.keys) <= most:
            return self
        kept = np.sort(np.argsort(-self.cells[:, :, 0].sum(axis=1), kind="stable")[:most])
        return _Sums(self.keys[kept], self.cells[kept])

    def plus(self, other: "_Sums") -> "_Sums":
        keys = np.union1d(self.keys, other.keys)
        cells = np.zeros((len(keys), *self.cells.shape[1:]))
        for part in (self, other):
            cells[np.searchsorted(keys, part.keys)] += part.cells
        return _Sums(keys, cells)


@dataclass(frozen=True, eq=False)
class _HeldOutStatistics(Statistics):
    """`Statistics` for training rows. `table` is (keys, folds, columns), from the other folds."""

    prior_rows: float
    spread: np.ndarray
    grouped: bool

    @property
    def roles(self) -> list[str]:
        return ["statistic"] * (self.table.shape[2] - 1) + ["count"]

    def look_up(self, batch: FoldedBatch) -> np.ndarray:
        keys = level_keys(self.sources, batch)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.table[places, batch.folds] * (self.keys[places] == keys)[:, None]

    def encode(self, batch: Batch) -> np.ndarray:
        assert isinstance(batch, FoldedBatch)
        found = self.look_up(batch)
        counts = found[:, -1:]
        if not self.grouped:
            counts = np.maximum(
                counts - (1 if batch.weights is None else batch.weights[:, None]), 0
            )
        seeds = np.random.default_rng(self.sources).integers(2**63, size=found.shape[1] - 1)
        bits = rehash(batch.hashes[:, None], seeds.astype(np.uint64)) >> np.uint64(12)
        draws = special.ndtri((bits + 0.5) / 2**52)
        noise = noise_size(counts, self.prior_rows) * self.spread[: len(seeds)] * draws
        return np.hstack([found[:, :-1] + noise, np.log1p(counts)]).astype(np.float32)


@dataclass(frozen=True, eq=False)
class _ByFold(Block):
    """Encodes each training row by the block that was fitted without that row's fold."""

    blocks: list[Block]

    @property
    def roles(self) -> list[str]:
        return self.blocks[0].roles

    def encode(self, batch: Batch) -> np.ndarray:
        assert isinstance(batch, FoldedBatch)
        encoded = np.zeros((len(batch.folds), len(self.roles)))
        for fold in np.unique(batch.folds):
            rows = np.flatnonzero(batch.folds == fold)
            columns = {source: batch.columns[source].take(rows) for source in self.sources}
            encoded[rows] = self.blocks[fold].encode(Batch(columns, None))
        return encoded


@dataclass(frozen=True)
class Population:
    n_rows: int
    n_folds: int
    reduce: Reduce
    #: The fold and the hash of each row of the sample, in which every fold has a test row.
    folds: np.ndarray
    hashes: np.ndarray
    levels: dict[int, Levels] = field(default_factory=dict)
    #: This maps each block that was fitted to the target to its cross-fitted version, which encodes
    #: the training rows.
    twins: dict[Block, Block] = field(default_factory=dict)

    def fit_levels(
        self, samples: dict[int, Column], apart: dict[int, set[str]]
    ) -> dict[int, Levels]:
        sources = list(samples)

        def count(batch: FoldedBatch, y: np.ndarray) -> list[Counter[str]]:
            tallies = []
            for source in sources:
                names, rows = level_names(batch.columns[source].respelled(tidy_value))
                counts = np.bincount(rows, np.asarray(batch.weights) > 0).astype(int).tolist()
                tallies.append(+Counter(dict(zip(names, counts, strict=True))))
            return tallies

        def merge(first: list[Counter[str]], second: list[Counter[str]]) -> list[Counter[str]]:
            totals = (a + b for a, b in zip(first, second, strict=True))
            return [Counter(dict(total.most_common(_MAX_LEVELS))) for total in totals]

        tallies = self.reduce(count, merge) if sources else []
        for source, tally in zip(sources, tallies, strict=True):
            common = list(merge_spellings(tally, apart[source]).items())[:_MAX_LEVELS]
            novelty = 1 - sum(n for _, n in common if n > 1) / self.n_rows
            self.levels[source] = levels_named(
                [name for name, _ in common], STRINGS in samples[source].holds, novelty
            )
        return dict(self.levels)

    def tally(self, wanted: list[Sources], batch: Batch, target: Target) -> Iterator["_FoldSums"]:
        """Sum the target by level and fold, in one pass for all `wanted` categories or pairs."""
        if not wanted:
            return
        folded = FoldedBatch(**vars(batch), folds=self.folds, hashes=self.hashes)
        levels = {source: self.levels[source] for sources in wanted for source in sources}
        n_folds, to_outputs = self.n_folds, target.to_outputs
        most = _MAX_SUMS // (len(wanted) * n_folds * (1 + target.outputs.shape[1]))

        def add_up(batch: FoldedBatch, y: np.ndarray) -> list[_Sums]:
            for source, own in levels.items():
                batch.levels[source] = own.look_up(
                    batch.columns[source].respelled(own.respell), None
                )
            terms, sums = batch.weights * np.vstack([np.ones(len(y)), to_outputs(y).T]), []
            for sources in wanted:
                keys, places = np.unique(level_keys(sources, batch), return_inverse=True)
                cells = [
                    np.bincount(places * n_folds + batch.folds, term, len(keys) * n_folds)
                    for term in terms
                ]
                sums.append(
                    _Sums(keys, np.stack(cells, 1).reshape(len(keys), n_folds, -1)).largest(most)
                )
            return sums

        def merge(first: list[_Sums], second: list[_Sums]) -> list[_Sums]:
            return [a.plus(b).largest(most) for a, b in zip(first, second, strict=True)]

        for sources, sums in zip(wanted, self.reduce(add_up, merge), strict=True):
            yield _FoldSums(sources, sums, folded, target, self)

    def cross_fit(self, block: Block, by_fold: list[Block]) -> None:
        self.twins[block] = _ByFold(block.sources, by_fold)


class _FoldSums:
    """A category's target statistics as on one machine, from each level's sums in each fold."""

    def __init__(
        self,
        sources: Sources,
        sums: _Sums,
        batch: FoldedBatch,
        target: Target,
        population: Population,
    ) -> None:
        self.sources, self._keys = sources, sums.keys
        self._batch, self._twins = batch, population.twins
        weights, totals = sums.cells[:, :, :1], sums.cells[:, :, 1:]
        self._counts, self._grouped = weights.sum(axis=1), target.groups is not None
        others, other_totals = self._counts[:, None] - weights, totals.sum(axis=1)[:, None] - totals
        means = other_totals.sum(axis=0) / np.maximum(others.sum(axis=0), np.finfo(float).tiny)
        residuals, other_residuals = totals - weights * means, other_totals - others * means

        def gain(prior_rows: float) -> float:
            """The fall in out-of-fold squared error: Σ w r² - Σ w (r - s)² for statistics s."""
            statistics = other_residuals / (others + prior_rows)
            return float((statistics * (2 * residuals - weights * statistics)).sum())

        self._prior_rows = prior_rows = max(PRIOR_ROWS, key=gain)
        centered = totals.sum(axis=1) - self._counts * totals.sum(axis=(0, 1)) / weights.sum()
        self._statistics = centered / (self._counts + prior_rows)
        by_fold = other_residuals / (others + prior_rows)
        # A row's own group is in its fold, so its count is estimated from the other folds.
        scale = population.n_folds / (population.n_folds - 1)
        counts = (
            others * scale
            if self._grouped
            else np.broadcast_to(self._counts[:, None], others.shape)
        )
        self._by_fold = np.concatenate([by_fold, counts], axis=2, dtype=np.float32)
        self.held_out = self._twin(slice(None), np.empty(0)).look_up(batch)[:, :-1].astype(float)
        self._spread = np.sqrt(np.mean((target.residuals - self.held_out) ** 2, axis=0))
        # A row's gain has a standard deviation of about twice its statistic times its error.
        deviation = 2 * np.sqrt((weights * (by_fold * self._spread) ** 2).sum())
        significant = bool(gain(prior_rows) > 2 * deviation)
        self.useful = (
            target.is_significant(target.gains(self.held_out)) if self._grouped else significant
        )

    def _twin(self, kept: slice, spread: np.ndarray) -> _HeldOutStatistics:
        table = np.ascontiguousarray(self._by_fold[:, :, kept])
        return _HeldOutStatistics(
            self.sources, self._keys, table, self._prior_rows, spread, self._grouped
        )

    def fitted(self) -> FittedBlock:
        kept = slice(None if self.useful else -1, None)
        table = np.hstack([self._statistics, np.log1p(self._counts)])[:, kept]
        block = Statistics(self.sources, self._keys, table.astype(np.float32))
        self._twins[block] = twin = self._twin(kept, self._spread)
        return block, twin.encode(self._batch)
