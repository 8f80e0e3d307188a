"""Initial loadings from an SVD, computed from sums that can be added over blocks of rows."""

from typing import Any

import numpy as np
from scipy import linalg, sparse

from consensio._core.checks import check_count
from consensio._core.memory import Total
from consensio.factorization.entries import Entries, SparseEntries

_DEFAULT_RANK = 20
_HIGHEST_RANK = 512
# Above this many columns a randomised SVD is used, which is cheaper than the full scatter matrix.
_WIDEST_EXACT = 256
_SPARE_DIRECTIONS = 10
_POWER_STEPS = 3


def choose_rank(n_components: int | None, n_columns: int) -> int:
    wanted = _DEFAULT_RANK if n_components is None else check_count("n_components", n_components)
    if wanted > _HIGHEST_RANK:
        raise ValueError(
            f"n_components={wanted} is too many: each row's solve costs its cube. Use at most "
            f"{_HIGHEST_RANK}."
        )
    return min(wanted, n_columns)


def _column_sums(cells: Entries | SparseEntries) -> tuple:
    with np.errstate(over="ignore", invalid="ignore"):
        return cells.column_sums()


def column_means(total: Total) -> tuple[int, np.ndarray, np.ndarray]:
    """The number of rows, each column's count of entries, and its mean in each layer."""
    n_rows, counts, sums = total(_column_sums)
    return n_rows, counts, sums / np.maximum(counts, 1)


@np.errstate(over="ignore", invalid="ignore")
def scatter(
    cells: Entries | SparseEntries, means: np.ndarray, directions: np.ndarray | None = None
) -> tuple[np.ndarray]:
    """The centred entries' scatter matrix, times `directions` if there are any."""
    total = sum(
        part.T @ (part if directions is None else part @ directions)
        for part in cells.centred(means)
    )
    return (sparse.csr_array(total).toarray() if sparse.issparse(total) else np.asarray(total),)


def check_finite(values: Any) -> Any:
    if not np.isfinite(values).all():
        raise ValueError(
            "The values or their confidence are too large: their squares overflow. Rescale them."
        )
    return values


@np.errstate(over="ignore", invalid="ignore")
def singular_loadings(total: Total, rank: int, seed: int) -> np.ndarray:
    """Loadings V √S from the table's truncated SVD, with column means for missing values."""
    n_rows, counts, means = column_means(total)
    n_columns = len(counts)
    if n_columns <= max(_WIDEST_EXACT, rank + _SPARE_DIRECTIONS):
        gram = total(scatter, means)[0] + n_rows * means.T @ means
        squares, vectors = linalg.eigh(check_finite(gram))
    else:
        image = np.random.default_rng(seed).normal(size=(n_columns, rank + _SPARE_DIRECTIONS))
        for _ in range(_POWER_STEPS + 1):
            basis = linalg.qr(image, mode="economic")[0]
            image = total(scatter, means, basis)[0] + n_rows * means.T @ (means @ basis)
            check_finite(image)
        squares, rotation = linalg.eigh(basis.T @ image)
        vectors = basis @ rotation
    squares, vectors = squares[: -rank - 1 : -1], vectors[:, : -rank - 1 : -1]
    # Drop directions that are only rounding error, since they would differ between machines.
    squares = np.where(squares > 1e-14 * squares[0], squares, 0.0)
    return with_fixed_signs(vectors) * squares**0.25


def balanced(loadings: np.ndarray, factor_gram: np.ndarray) -> np.ndarray:
    """Rebalance factors and loadings to the least sum of squares with the same product.

    This returns the loadings. Only the penalty prefers one such pair to another, so ALS alone would
    converge to it slowly.
    """
    squares, directions = np.linalg.eigh(check_finite(factor_gram))
    product = check_finite(loadings @ (directions * np.sqrt(squares.clip(0))))
    vectors, singular_values, _ = np.linalg.svd(product, full_matrices=False)
    return with_fixed_signs(vectors) * np.sqrt(singular_values)


def with_fixed_signs(vectors: np.ndarray) -> np.ndarray:
    """Fix each eigenvector's sign by a weighted sum. Uneven weights avoid symmetric ties."""
    return vectors * np.where(np.sqrt(np.arange(2, len(vectors) + 2)) @ vectors < 0, -1.0, 1.0)
