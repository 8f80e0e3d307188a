"""What the parts of an encoder share. Each part gives a block of the encoded columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from consensio._table._columns import Column


@dataclass(frozen=True)
class Batch:
    """Rows that are being encoded."""

    #: By position. Dropped columns are never read.
    columns: dict[int, Column]
    #: None to say nothing, and to take infinity for a missing value.
    warn: Callable[[str], None] | None
    #: In `fit`, if the rows have any. They are positive, with a mean of 1.
    weights: np.ndarray | None = None
    #: For each category, every row's level number. A new level has the last.
    levels: dict[int, np.ndarray] = field(default_factory=dict)
    #: For training rows on a cluster: each one's fold, and a hash that seeds its noise.
    folds: np.ndarray | None = None
    hashes: np.ndarray | None = None

    def take(self, rows: np.ndarray | slice) -> "Batch":
        columns = {position: column.take(rows) for position, column in self.columns.items()}
        weights, folds, hashes = (
            None if array is None else array[rows]
            for array in (self.weights, self.folds, self.hashes)
        )
        return Batch(columns, self.warn, weights, folds=folds, hashes=hashes)


@dataclass(frozen=True, eq=False)
class Block(ABC):
    #: The positions of the one or two input columns that it reads.
    sources: tuple[int, ...]

    @property
    @abstractmethod
    def roles(self) -> list[str]:
        """What each of its encoded columns is."""

    @abstractmethod
    def encode(self, batch: Batch) -> np.ndarray:
        """Finite values of shape (rows, roles)."""

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float] | None:
        """A shortcut to `encode` for one row, or None if its values need more care."""
        return None

    def alternatives(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """If it encodes an unknown value as a mean of known ones, given its training values.

        They are that mean and then each known value, as rows, and the known values' shares.
        """
        return None


#: A block and its encoding of the training rows, which is cross-fitted if it uses the target.
FittedBlock = tuple[Block, np.ndarray]
