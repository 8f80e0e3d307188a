"""Checking a table and its confidence."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from consensio._core import Table, as_native, read_matrix
from consensio.factorization._cells import Cells, SparseCells


def read_cells(X: Table, confidence: Table) -> Cells | SparseCells:
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    X = read_matrix(X)
    stored = X.data if sparse.issparse(X) else X
    if np.isinf(
        [np.fmin.reduce(stored, None, initial=0), np.fmax.reduce(stored, None, initial=0)]
    ).any():
        raise ValueError("X contains infinity. Use NaN for a cell that is missing.")
    confidence = _read_confidence(confidence, X.shape)
    if sparse.issparse(X):
        return _read_sparse(sparse.csr_array(X), confidence)
    if sparse.issparse(confidence):
        confidence = confidence.toarray()
    check_confidence(confidence, X)
    return Cells(as_native(X)[:, None], as_native(confidence))


def _read_confidence(confidence: Table, shape: tuple[int, int]) -> Any:
    if confidence is None:
        return np.ones((1, shape[1]))
    if not sparse.issparse(confidence):
        confidence = np.atleast_2d(confidence)
    if confidence.shape not in (shape, (1, shape[1])):
        raise ValueError(
            f"confidence has shape {confidence.shape}. Give one value a column, {shape[1:]}, or "
            f"one a cell, {shape}."
        )
    return check_array(
        confidence, "csr", dtype=np.float64, ensure_all_finite=False, input_name="confidence"
    )


def check_confidence(confidence: np.ndarray, values: np.ndarray) -> None:
    """Anything may stand where the value is missing."""
    if confidence.min(initial=0) >= 0 and confidence.max(initial=0) < np.inf:
        return
    wrong = ~((confidence >= 0) & (confidence < np.inf)) & ~np.isnan(values)
    if wrong.any():
        raise ValueError(
            "confidence must be finite and not negative, but an observed cell has "
            f"{np.broadcast_to(confidence, wrong.shape)[wrong][0]}. Use 0 to ignore a cell."
        )


def _read_sparse(matrix: sparse.csr_array, confidence: Table) -> SparseCells:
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
    return SparseCells(matrix, confidence)
