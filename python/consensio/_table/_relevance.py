"""How much each column says about a target."""

import numpy as np
from scipy import linalg

from consensio._core import serial_blas

_HINGES = np.array([0.0, 0.25, 0.5, 0.75])
# The shares only steer draws and distances, so bounded fits estimate them well enough.
_MOST_ROWS = 10_000
_MOST_COLUMNS = 128


@serial_blas
def relevance(
    ranks: np.ndarray, target: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Each column's share of the variance in an additive ridge fit on hinges of its ranks.

    `target` is (rows,) or (rows, outputs). The shares sum to 1.
    """
    rows = np.arange(len(ranks)) if weights is None else np.flatnonzero(weights)
    if len(rows) > _MOST_ROWS:
        rows = np.random.default_rng(0).choice(rows, _MOST_ROWS, replace=False)
    mass = np.ones(len(rows)) if weights is None else weights[rows]
    mass = mass / mass.sum()
    outputs = target[rows].reshape(len(rows), -1)
    outputs = outputs / (np.abs(outputs).max() or 1.0)
    outputs = (outputs - mass @ outputs) * np.sqrt(mass)[:, None]
    parts = np.array_split(ranks[rows], -(-ranks.shape[1] // _MOST_COLUMNS), axis=1)
    variances = np.concatenate([_term_variances(part, outputs, mass) for part in parts])
    total = variances.sum()
    return variances / total if total > 0 else np.full(len(variances), 1 / len(variances))


def _term_variances(ranks: np.ndarray, outputs: np.ndarray, mass: np.ndarray) -> np.ndarray:
    n_columns, n_hinges = ranks.shape[1], len(_HINGES)
    design = np.maximum(ranks[:, :, None] - _HINGES, 0).reshape(len(ranks), -1)
    design -= mass @ design
    design *= np.sqrt(mass)[:, None]
    gram = design.T @ design
    factor = linalg.cho_factor(gram + 1e-3 * np.eye(len(gram)))
    slopes = linalg.cho_solve(factor, design.T @ outputs).reshape(n_columns, n_hinges, -1)
    own = np.einsum("jajb->jab", gram.reshape(n_columns, n_hinges, n_columns, n_hinges))
    return np.maximum(np.einsum("jao,jab,jbo->j", slopes, own, slopes), 0)
