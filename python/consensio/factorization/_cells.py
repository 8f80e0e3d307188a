"""Rows of cells with their confidence, and the native solves on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from consensio._consensio_native import factorization as als
from consensio._core import add_up, as_native, chunks, thread_count


class Equations(NamedTuple):
    """The columns' normal equations over some rows. Those of two blocks add up."""

    #: The weighted squared residuals plus the factors' penalty.
    loss: float
    #: (columns, rank, rank)
    grams: np.ndarray
    #: (columns, rank)
    targets: np.ndarray
    #: (rank, rank): the factors' outer products, unweighted.
    factor_gram: np.ndarray


@dataclass(frozen=True)
class Cells:
    """Dense rows. A row has one layer of cells per class, and its layers share their gaps."""

    #: (rows, layers, columns), NaN where missing.
    values: np.ndarray
    #: (rows, columns), or (1, columns) if the rows share it.
    confidence: np.ndarray
    #: What errors call row 0.
    first_row: int = 0

    def __getitem__(self, rows: slice) -> "Cells":
        confidence = self.confidence[rows] if len(self.confidence) > 1 else self.confidence
        return Cells(self.values[rows], confidence, self.first_row + rows.start)

    def with_column(self, values: np.ndarray, confidence: np.ndarray) -> "Cells":
        """One more column, given its cells, (rows, layers), and each row's confidence in them."""
        # Equal values keep confidence shared, and with it one factorisation per pattern.
        confidence = confidence[:1] if np.ptp(confidence) == 0 else confidence
        joined = np.empty((max(len(confidence), len(self.confidence)), self.values.shape[2] + 1))
        joined[:, :-1], joined[:, -1] = self.confidence, confidence
        return Cells(np.dstack([self.values, values]), joined, self.first_row)

    def observed(self) -> np.ndarray:
        """Which cells count, of shape (rows, columns)."""
        return ~np.isnan(self.values[:, 0]) & (self.confidence > 0)

    def observed_confidence(self) -> np.ndarray:
        """Of shape (rows, columns), and 0 where a cell is missing."""
        return np.where(self.observed(), self.confidence, 0.0)

    def parts(self) -> Iterator["Cells"]:
        return (self[rows] for rows in chunks(len(self.values), self.values[:1].size))

    def column_sums(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of rows, each column's count of cells, and its sum in each layer."""
        return add_up(part._column_sums() for part in self.parts())

    def centred(self, means: np.ndarray) -> Iterator[np.ndarray]:
        """Matrices of centred cells, one row a layer, with zeros in the gaps."""
        return (part._centred(means) for part in self.parts())

    def fold_in(
        self, loadings: np.ndarray, ridge: float, offsets: np.ndarray | None = None
    ) -> np.ndarray:
        """Each row's best factors, of shape (rows, layers, rank)."""
        return als.fold_in(*self._native(loadings, ridge, offsets), thread_count())

    def equations(self, loadings: np.ndarray, ridge: float) -> Equations:
        native = self._native(loadings, ridge)
        return Equations(*als.sweep(*native, False, False, thread_count())[:4])

    def equations_and_factors(
        self, loadings: np.ndarray, ridge: float
    ) -> tuple[Equations, np.ndarray]:
        native = self._native(loadings, ridge)
        sums = als.sweep(*native, False, True, thread_count())
        return Equations(*sums[:4]), sums[5]

    def posterior_moments(self, loadings: np.ndarray, offsets: np.ndarray) -> tuple:
        """The E step under standard normal factors: `Equations`, then the factors' sums."""
        return als.sweep(*self._native(loadings, 1.0, offsets), True, False, thread_count())[:5]

    def influence(self, loadings: np.ndarray, ridge: float, directions: np.ndarray) -> np.ndarray:
        """How a row's direction times its factors changes with each of its cells."""
        directions = np.broadcast_to(directions, (len(self.values), loadings.shape[1]))
        slopes = []
        for rows in chunks(len(self.values), loadings.size):
            confidence = self[rows].observed_confidence()
            grams = np.einsum("nui,uj->nij", confidence[:, :, None] * loadings, loadings)
            pulls = solve(grams, directions[rows, None], ridge, side="row")
            slopes.append(confidence * np.einsum("ni,ui->nu", pulls[:, 0], loadings))
        return np.concatenate(slopes)

    def _column_sums(self) -> tuple[int, np.ndarray, np.ndarray]:
        observed = self.observed()
        values = self.values if observed.all() else np.where(observed[:, None], self.values, 0.0)
        ones = np.ones(len(values))
        return len(values), ones @ observed, np.tensordot(ones, values, axes=1)

    def _centred(self, means: np.ndarray) -> np.ndarray:
        centred = self.values - means
        np.copyto(centred, 0.0, where=~self.observed()[:, None])
        return centred.reshape(-1, means.shape[1])

    def _native(
        self, loadings: np.ndarray, ridge: float, offsets: np.ndarray | None = None
    ) -> tuple[tuple[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray, float]]:
        offsets = np.zeros(self.values.shape[1:]) if offsets is None else offsets
        cells = as_native(self.values), as_native(self.confidence), self.first_row
        return cells, (as_native(loadings), as_native(offsets), ridge)


class SparseCells:
    """The stored cells of a compressed matrix, all of them observed."""

    def __init__(self, matrix: sparse.csr_array, confidence: np.ndarray, side: str = "row") -> None:
        self._matrix, self._confidence, self._side = matrix, as_native(confidence), side
        self._indices = as_native(matrix.indptr, np.uintp), as_native(matrix.indices, np.uintp)

    def transposed(self) -> "SparseCells":
        confidence = self._like(self._confidence).tocsc().data
        return SparseCells(self._matrix.tocsc().T, confidence, side="column")

    def column_sums(self) -> tuple[int, np.ndarray, np.ndarray]:
        (n_rows, n_columns), columns = self._matrix.shape, self._matrix.indices
        sums = np.bincount(columns, self._matrix.data, n_columns)
        return n_rows, np.bincount(columns, minlength=n_columns), sums[None]

    def centred(self, means: np.ndarray) -> Iterator[sparse.csr_array]:
        yield self._like(self._matrix.data - means[0, self._matrix.indices])

    def fold_in(self, loadings: np.ndarray, ridge: float) -> tuple[np.ndarray, float]:
        """Each row's best factors, and the loss as in `Equations`."""
        cells = *self._indices, as_native(self._matrix.data), self._confidence
        return als.fold_in_sparse(cells, as_native(loadings), ridge, self._side, thread_count())

    def equations(self, loadings: np.ndarray, ridge: float) -> Equations:
        """For a part of the rows. With all of them at hand, fold in the transpose instead."""
        factors, loss = self.fold_in(loadings, ridge)
        confidence = self._like(self._confidence).T
        grams = np.stack([confidence @ (factors * one[:, None]) for one in factors.T], axis=1)
        targets = self._like(self._confidence * self._matrix.data).T @ factors
        return Equations(loss, grams, targets, factors.T @ factors)

    def _like(self, data: np.ndarray) -> sparse.csr_array:
        matrix = self._matrix
        return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def solve(grams: np.ndarray, right: np.ndarray, ridge: float, side: str = "column") -> np.ndarray:
    """`x[u, j]` such that `(grams[u] + ridge I) x[u, j] = right[u, j]`."""
    return als.solve(as_native(grams), as_native(right), ridge, side, thread_count())


def best_loadings(grams: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    return solve(grams, targets[:, None], ridge)[:, 0]


def rebuild(factors: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """Factors times loadings. BLAS would round a row differently in each batch."""
    return np.einsum("...d,ud->...u", as_native(factors), as_native(loadings))
