"""Four estimates of a row's quantiles, and how they are mixed."""

import itertools
from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio._intervals._levels import LEVELS
from consensio._intervals._support import Support
from consensio._loss import first_unless_beaten

_KNOTS = np.linspace(0, 1, 21)
# Every knot also sees the whole sample, with the weight of this many rows.
_PRIOR_ROWS = 3.0
#: The levels on which the mixtures for the lower and the upper half are judged.
_JUDGED = [np.flatnonzero(np.isin(LEVELS.round(3), half)) for half in ([0.05, 0.2], [0.8, 0.95])]
#: Every way to share three thirds among the four estimates. The first is all on the first.
_MIXTURES = np.array(
    [np.bincount(c, minlength=4) / 3 for c in itertools.combinations_with_replacement(range(4), 3)]
)


@dataclass(frozen=True, eq=False)
class Shapes:
    """Quantiles at `LEVELS`, from which come four estimates of a row's."""

    #: Of the errors over their scales: overall, and as (knots, levels) by the prediction's rank.
    errors: np.ndarray
    local_errors: np.ndarray
    #: Likewise of the targets, which keeps their ties and bounds.
    targets: np.ndarray
    local_targets: np.ndarray

    @classmethod
    def fit(cls, y: np.ndarray, errors: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> Self:
        def overall(values: np.ndarray) -> np.ndarray:
            return np.quantile(values, LEVELS, weights=weights, method="inverted_cdf")

        local_errors, local_y = (_local_quantiles(values, ranks, weights) for values in (errors, y))
        return cls(overall(errors), local_errors, overall(y), local_y)

    def estimates(self, prediction: np.ndarray, scale: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """(4, rows, levels)."""
        found = np.empty((4, len(ranks), len(LEVELS)))
        found[0] = prediction[:, None] + scale[:, None] * self.errors
        found[1] = prediction[:, None] + scale[:, None] * _at_ranks(self.local_errors, ranks)
        found[2] = self.targets
        found[3] = _at_ranks(self.local_targets, ranks)
        return found


def _local_quantiles(values: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(knots, `LEVELS`): quantiles of the `values`, by a triangular kernel about even `ranks`."""
    order = np.argsort(values, kind="stable")
    n_rows = weights.sum() ** 2 / (weights @ weights)
    bandwidth = 2 * n_rows ** (-1 / 3)
    kernel = np.maximum(1 - np.abs(ranks[order] - _KNOTS[:, None]) / bandwidth, 0)
    cumulative = np.cumsum((kernel + _PRIOR_ROWS / n_rows) * weights[order], axis=1)
    # A knot's own extremes are too noisy to use. Calibration moves these levels outward.
    least = min(2 / (n_rows * bandwidth), 0.5)
    levels = LEVELS.clip(least, 1 - least)
    return values[order[[np.searchsorted(row, levels * row[-1]) for row in cumulative]]]


def _at_ranks(table: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """(rows, `LEVELS`), from a table of `_local_quantiles`."""
    positions = ranks * (len(table) - 1)
    below = np.minimum(positions.astype(np.intp), len(table) - 2)
    return table[below] + (positions - below)[:, None] * np.diff(table, axis=0)[below]


def mix(estimates: np.ndarray, mixture: np.ndarray, support: Support) -> np.ndarray:
    return (estimates.clip(*support.bounds) * mixture[:, None]).sum(axis=0)


def choose_mixture(
    estimates: np.ndarray, y: np.ndarray, weights: np.ndarray, support: Support
) -> np.ndarray:
    """For each half of the levels, the mixture of least held-out pinball loss."""
    halves = []
    for judged in _JUDGED:
        chosen = estimates[:, :, judged].clip(*support.bounds).transpose(0, 2, 1)
        errors = y - np.tensordot(_MIXTURES, chosen, 1)
        levels = LEVELS[judged, None]
        losses = errors * (levels - (errors < 0)) / np.sqrt(levels * (1 - levels))
        halves.append(_MIXTURES[first_unless_beaten(weights * losses.sum(axis=1))])
    return np.array([np.interp(LEVELS, [0.3, 0.7], pair) for pair in zip(*halves, strict=True)])
