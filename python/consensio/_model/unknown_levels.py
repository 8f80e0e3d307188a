"""A value that `fit` never saw, in a column of a few common ones, is any of them by its share.

It is encoded as their mean, but a model that splits or clusters would put that on one side. So the
row is predicted under each known value, and the predictions are averaged.
"""

from typing import NamedTuple

import numpy as np

from consensio._core.estimator import part

MAX_SCENARIOS = 16


class Scenarios(NamedTuple):
    """Versions of some rows. A draw from 0 to 1 picks the values of all of a row's unknowns."""

    rows: np.ndarray
    draws: np.ndarray
    #: Those of one row sum to 1.
    weights: np.ndarray


@part("unknown_levels")
class UnknownLevels:
    #: For each such column: its first encoded column, and the value there of an unknown level.
    starts: np.ndarray
    means: np.ndarray
    #: For each such column: the encoded known values, and their cumulative shares but the last.
    options: list[np.ndarray]
    cuts: list[np.ndarray]

    def find(self, values: np.ndarray) -> np.ndarray:
        """(rows, such columns): whether the level is unknown."""
        return values[:, self.starts] == self.means

    def scenarios(self, values: np.ndarray) -> Scenarios | None:
        """The draws cut the unit interval wherever one of a row's columns changes its value."""
        if not (unknown := self.find(values)).any():
            return None
        rows = np.flatnonzero(unknown.any(axis=1))
        patterns, of_row = np.unique(unknown[rows], axis=0, return_inverse=True)
        parts = []
        for number, pattern in enumerate(patterns):
            edges = np.unique(
                np.concatenate([[0, 1], *(self.cuts[i] for i in np.flatnonzero(pattern))])
            )
            if len(edges) > MAX_SCENARIOS + 1:
                edges = edges[np.linspace(0, len(edges) - 1, MAX_SCENARIOS + 1).astype(int)]
            own, widths = rows[of_row == number], np.diff(edges)
            draws = edges[:-1] + widths / 2
            parts.append(
                (own.repeat(len(draws)), np.tile(draws, len(own)), np.tile(widths, len(own)))
            )
        return Scenarios(*map(np.concatenate, zip(*parts, strict=True)))

    def drawn(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """`values`, changed in place to hold the known levels that their rows' `draws` pick."""
        unknown = self.find(values)
        for index in np.flatnonzero(unknown.any(axis=0)):
            rows, start, options = unknown[:, index], self.starts[index], self.options[index]
            picked = options[np.searchsorted(self.cuts[index], draws[rows])]
            values[rows, start : start + options.shape[1]] = picked
        return values
