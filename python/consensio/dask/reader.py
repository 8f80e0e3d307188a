"""Turning a partition into numbers, in the same way on every worker."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from consensio._core.inputs import rows_counted_from
from consensio._core.targets import distinct_labels, read_target
from consensio._data.encoding import Kinds, RawTable
from consensio._model.encoder import Encoder
from consensio._parsing.column import Column, TableWarning
from consensio.dask.partitions import RowBlock
from consensio.dask.population import FoldedBatch, hash_rows, rehash

# Workers encode this many rows at a time, since the encoded table can be far wider than X.
_SLICE_ROWS = 40_000
# These name the columns of the result of `_hashes`.
BY_CONTENT, BY_ROW, BY_GROUP = range(3)


def _hashes(block: RowBlock, columns: dict[int, Column]) -> np.ndarray:
    """(rows, 3): a hash of the row's values, a hash unique to the row, and a hash of its group.

    None depends on the order of the block's rows, except that equal rows may trade places.
    """
    extra = {name: Column.of_array(name, block.row_arrays[name]) for name in block.row_arrays}
    contents = hash_rows([*columns.values(), extra["y"]])
    order = np.argsort(contents, kind="stable")
    ordered, repeats = contents[order], np.empty(len(order), np.uint64)
    repeats[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    singles = rehash(contents, repeats + np.uint64(block.rows[0]))
    groups = hash_rows([extra["groups"]]) if "groups" in extra else singles
    return np.column_stack([contents, singles, groups])


def with_hashes(kinds: Kinds | None, block: RowBlock) -> RowBlock:
    """Attach the rows' hashes before sampling, since they depend on the whole block."""
    hashes = _hashes(block, RawTable.read(block.X, kinds).columns)
    return block._replace(row_arrays=block.row_arrays | {"hashes": hashes})


@dataclass(frozen=True)
class RowReader:
    """Turns a block into numbers in the same way on every worker."""

    kinds: Kinds | None
    classes: np.ndarray | None
    #: Each class's weight multiplier, scaled so that the positive row weights average 1.
    factors: np.ndarray
    n_folds: int
    #: Which of a row's `_hashes` decides its fold.
    unit: int
    #: The sorted hashes of the sample's rows or groups. The i-th goes to fold i mod `n_folds`, so
    #: that no fold is empty.
    sampled: np.ndarray
    seed: int
    #: The cross-fitted encoder of training rows, once there is one.
    encoder: Encoder | None = None

    def read(self, block: RowBlock) -> tuple[FoldedBatch, np.ndarray]:
        """The rows, and their targets or class indices."""
        y, n_rows = block.row_arrays["y"], len(block.rows)
        columns = RawTable.read(block.X, self.kinds).columns
        if (hashes := block.row_arrays.get("hashes")) is None:
            hashes = _hashes(block, columns)
        if self.classes is None:
            y, factors = read_target(y, n_rows), np.full(n_rows, self.factors[0])
        else:
            labels, codes = distinct_labels(y, n_rows)
            y = np.searchsorted(self.classes, labels)[codes]
            factors = self.factors[y]
        units = rehash(hashes[:, self.unit], self.seed)
        places = np.searchsorted(self.sampled, units).clip(max=len(self.sampled) - 1)
        folds = np.where(self.sampled[places] == units, places, (units >> 8).astype(np.int64))
        weights = factors * block.weights_or_ones
        own = hashes[:, BY_CONTENT if self.unit == BY_CONTENT else BY_ROW]
        return FoldedBatch(columns, None, weights, folds=folds % self.n_folds, hashes=own), y

    def encode(
        self, batch: FoldedBatch, warn: Callable[[str], None] = lambda message: None
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of the rows, each with its encoded values."""
        assert self.encoder is not None
        for start in range(0, len(batch.folds), _SLICE_ROWS):
            rows = slice(start, start + _SLICE_ROWS)
            with rows_counted_from(start):
                some = replace(batch.take(rows), warn=warn)
                values = self.encoder.encode(some, len(some.folds))
            yield rows, values


def merge_warnings(first: dict[str, str], second: dict[str, str]) -> dict[str, str]:
    return second | first


def note_warning(found: dict[str, str], message: str) -> None:
    """Keep only the first warning about each column. A message starts with its column's name."""
    found.setdefault(message.partition(", ")[0], message)


def warn_of(found: dict[str, str]) -> None:
    for message in found.values():
        warnings.warn(f"{message} Only some rows were counted.", TableWarning, stacklevel=4)
