"""Tables whose entries each have a confidence, and the native least-squares solves on them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from consensio._consensio_native import factorization as als
from consensio._core.inputs import Table, read_matrix
from consensio._core.memory import add_up, chunks
from consensio._core.numerics import as_native
from consensio._core.threads import thread_count


class Equations(NamedTuple):
    """The columns' normal equations over some rows. The equations of two blocks add up."""

    #: The weighted squared residuals plus the factors' penalty.
    loss: float
    #: (columns, rank, rank)
    grams: np.ndarray
    #: (columns, rank)
    targets: np.ndarray
    #: (rank, rank): the factors' outer products, unweighted.
    factor_gram: np.ndarray


@dataclass(frozen=True)
class Entries:
    """Dense rows. Each has one layer of entries per class, and the same missing values in all."""

    #: (rows, layers, columns), NaN where missing.
    values: np.ndarray
    #: (rows, columns), or (1, columns) if the rows share it.
    confidence: np.ndarray
    #: The number that error messages give to the first row.
    first_row: int = 0

    def __getitem__(self, rows: slice) -> "Entries":
        confidence = self.confidence[rows] if len(self.confidence) > 1 else self.confidence
        return Entries(self.values[rows], confidence, self.first_row + rows.start)

    def with_column(self, values: np.ndarray, confidence: np.ndarray) -> "Entries":
        """Append a column, given its `values` as (rows, layers) and each row's confidence."""
        # If all rows have the same confidence, store it once. Rows with the same missing entries
        # can then share one matrix factorisation.
        confidence = confidence[:1] if np.ptp(confidence) == 0 else confidence
        joined = np.empty((max(len(confidence), len(self.confidence)), self.values.shape[2] + 1))
        joined[:, :-1], joined[:, -1] = self.confidence, confidence
        return Entries(np.dstack([self.values, values]), joined, self.first_row)

    def observed(self) -> np.ndarray:
        """Which entries count, of shape (rows, columns)."""
        return ~np.isnan(self.values[:, 0]) & (self.confidence > 0)

    def observed_confidence(self) -> np.ndarray:
        """The confidence, of shape (rows, columns), with 0 where an entry is missing."""
        return np.where(self.observed(), self.confidence, 0.0)

    def parts(self) -> Iterator["Entries"]:
        return (self[rows] for rows in chunks(len(self.values), self.values[:1].size))

    def column_sums(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The number of rows, each column's count of entries, and its sum in each layer."""
        return add_up(part._column_sums() for part in self.parts())

    def centred(self, means: np.ndarray) -> Iterator[np.ndarray]:
        """Matrices of centred entries, one row a layer, with zeros where missing."""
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
        """The derivative of each row's score, `directions` · factors, by each of its entries."""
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


class SparseEntries:
    """The stored entries of a compressed matrix, all of them observed."""

    def __init__(self, matrix: sparse.csr_array, confidence: np.ndarray, side: str = "row") -> None:
        self._matrix, self._confidence, self._side = matrix, as_native(confidence), side
        self._indices = as_native(matrix.indptr, np.uintp), as_native(matrix.indices, np.uintp)

    def transposed(self) -> "SparseEntries":
        confidence = self._like(self._confidence).tocsc().data
        return SparseEntries(self._matrix.tocsc().T, confidence, side="column")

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
        """The normal equations of one block of rows.

        If all rows are in memory, `transposed().fold_in` solves for the loadings without them.
        """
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


def read_entries(X: Table, confidence: Table) -> Entries | SparseEntries:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    X = read_matrix(X)
    stored = X.data if sparse.issparse(X) else X
    if np.isinf(
        [np.fmin.reduce(stored, None, initial=0), np.fmax.reduce(stored, None, initial=0)]
    ).any():
        raise ValueError("X contains infinity. Use NaN for a missing value.")
    confidence = _read_confidence(confidence, X.shape)
    if sparse.issparse(X):
        return _read_sparse(sparse.csr_array(X), confidence)
    if sparse.issparse(confidence):
        confidence = confidence.toarray()
    check_confidence(confidence, X)
    return Entries(as_native(X)[:, None], as_native(confidence))


def _read_confidence(confidence: Table, shape: tuple[int, int]) -> Any:
    if confidence is None:
        return np.ones((1, shape[1]))
    if not sparse.issparse(confidence):
        confidence = np.atleast_2d(confidence)
    if confidence.shape not in (shape, (1, shape[1])):
        raise ValueError(
            f"confidence has shape {confidence.shape}. Give one value a column, {shape[1:]}, or "
            f"one an entry, {shape}."
        )
    return check_array(
        confidence, "csr", dtype=np.float64, ensure_all_finite=False, input_name="confidence"
    )


def check_confidence(confidence: np.ndarray, values: np.ndarray) -> None:
    """Refuse a negative or non-finite confidence, except where the value is missing."""
    if confidence.min(initial=0) >= 0 and confidence.max(initial=0) < np.inf:
        return
    wrong = ~((confidence >= 0) & (confidence < np.inf)) & ~np.isnan(values)
    if wrong.any():
        raise ValueError(
            "confidence must be finite and not negative, but an observed entry has "
            f"{np.broadcast_to(confidence, wrong.shape)[wrong][0]}. Use 0 to ignore an entry."
        )


def _read_sparse(matrix: sparse.csr_array, confidence: Table) -> SparseEntries:
    matrix.check_format()
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    if confidence.shape[0] == 1:
        row = confidence.toarray() if sparse.issparse(confidence) else confidence
        confidence = row[0, matrix.indices]
    elif matrix.nnz:
        lookup = sparse.csr_array(confidence) if sparse.issparse(confidence) else confidence
        confidence = lookup[matrix.tocoo().coords]
    else:
        confidence = np.empty(0)
    check_confidence(confidence, matrix.data)
    kept = (confidence > 0) & ~np.isnan(matrix.data)
    if not kept.all():
        starts = np.concatenate([[0], np.cumsum(kept)])[matrix.indptr]
        matrix = sparse.csr_array((matrix.data[kept], matrix.indices[kept], starts), matrix.shape)
        confidence = confidence[kept]
    return SparseEntries(matrix, confidence)
