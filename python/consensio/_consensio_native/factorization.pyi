from typing import TypeAlias

import numpy as np

__all__ = ["fold_in", "fold_in_sparse", "solve", "sweep"]

# Values of shape (rows, layers, columns), confidence, and the number of the first row.
_Dense: TypeAlias = tuple[np.ndarray, np.ndarray, int]
# Row starts, columns, values and confidence.
_Sparse: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
# Loadings, offsets and regularisation.
_Columns: TypeAlias = tuple[np.ndarray, np.ndarray, float]

def sweep(
    cells: _Dense, columns: _Columns, posterior: bool, keep_factors: bool, threads: int
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]: ...
def fold_in(cells: _Dense, columns: _Columns, threads: int) -> np.ndarray: ...
def fold_in_sparse(
    cells: _Sparse, loadings: np.ndarray, regularization: float, side: str, threads: int
) -> tuple[np.ndarray, float]: ...
def solve(
    matrices: np.ndarray, right: np.ndarray, regularization: float, side: str, threads: int
) -> np.ndarray: ...
