"""The fixed grid of levels: calibrating a quantile on it, and interpolating between its levels."""

import numpy as np
from scipy import special

_LOWER = np.array([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])
LEVELS = np.concatenate([_LOWER, [0.5], 1 - _LOWER[::-1]])
# A tail's slope is taken over this many of the most extreme rows.
_TAIL_ROWS = 8


def at_levels(grid: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """From (rows, `LEVELS`) to (rows, `levels`), linearly in the logit: tails are exponential."""
    known, wanted = special.logit(LEVELS), special.logit(levels)
    below = (np.searchsorted(known, wanted, side="right") - 1).clip(0, len(known) - 2)
    fractions = (wanted - known[below]) / np.diff(known)[below]
    low, high = grid[:, below], grid[:, below + 1]
    found = low + fractions * (high - low)
    # Rounding must not carry a quantile past the next on the grid.
    return np.where(fractions < 1, np.minimum(found, high), np.maximum(found, high))


def conformal_quantiles(
    scores: np.ndarray, weights: np.ndarray, n_rows: float, levels: np.ndarray
) -> np.ndarray:
    """What a new score falls below with probability `levels`, given `n_rows` independent ones.

    The k-th smallest stands at k / (n + 1). Beyond the extremes the tails are exponential.
    """
    order = np.argsort(scores)
    scores, weights = scores[order], weights[order]
    midranks = (np.cumsum(weights) - weights / 2) / weights.sum()
    positions = (n_rows * midranks + 0.5) / (n_rows + 1)
    inner = min(_TAIL_ROWS / (n_rows + 1), 0.45)
    starts = np.interp([inner, 1 - inner], positions, scores)
    last = special.logit(max(n_rows, 2) / (max(n_rows, 2) + 1))
    slopes = np.abs(scores[[0, -1]] - starts) / (last + special.logit(inner))
    logits = special.logit(levels)
    tails = slopes[1] * (logits - last).clip(0) - slopes[0] * (-logits - last).clip(0)
    return np.interp(levels, positions, scores) + tails
