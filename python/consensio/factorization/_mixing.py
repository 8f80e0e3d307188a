"""Matrix scaling: a last linear map between the scores of three or more classes.

Weights that all classes share cannot say that one class's score needs a steeper slope, or that it
is evidence for another class.
"""

from collections.abc import Callable

import numpy as np

from consensio._core import add_up, chunks
from consensio.factorization._cells import rebuild
from consensio.factorization._logistic import Labels, Penalty, newton

_RIDGE_TOWARD_IDENTITY = 5.0
# A Newton step's cost grows with the fifth power of the layers.
_MOST_LAYERS = 12


def contrasts(scores: np.ndarray) -> np.ndarray:
    """Several classes' scores, less their common level, which means nothing."""
    return scores - scores.mean(axis=1, keepdims=True) if scores.shape[1] > 1 else scores


def expand_mixing(scores: np.ndarray, labels: Labels, parameters: np.ndarray) -> tuple:
    """As `Labels.expand`, by the entries of the matrix and then the shifts."""
    n_rows, n_layers = scores.shape
    return add_up(
        labels[rows].expand(np.kron(np.eye(n_layers), scores[rows, None]), parameters)
        for rows in chunks(n_rows, n_layers**3)
    )


def fit_mixing(expand: Callable[[np.ndarray], tuple], n_layers: int) -> np.ndarray | None:
    """The matrix with the shifts as a last column, or None where it has no use."""
    if not 1 < n_layers <= _MOST_LAYERS:
        return None
    identity = np.append(np.eye(n_layers), np.zeros(n_layers))
    penalty = Penalty(_RIDGE_TOWARD_IDENTITY * np.eye(len(identity)), identity)
    matrix, shifts = np.split(newton(expand, identity, penalty).parameters, [n_layers**2])
    return np.column_stack([matrix.reshape(n_layers, n_layers), shifts])


def mix(scores: np.ndarray, mixing: np.ndarray | None) -> np.ndarray:
    return scores if mixing is None else rebuild(scores, mixing[:, :-1]) + mixing[:, -1]
